//! A management message of any length, and how it is cut into MADs.

use std::fmt;

use rockfall_wire::mad::{Mad, MadStatus, Method, header, rmpp};

/// A management message: the headers of its class, and data of any length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Only the header bytes are used. Setting [`rmpp::ACTIVE`] sends even a short message by RMPP.
    pub headers: Box<Mad>,
    /// The data after the headers. A message received without RMPP is padded to fill its MAD.
    pub data: Vec<u8>,
}

impl Message {
    /// The response to this request, with the status of success.
    pub fn response(&self, data: Vec<u8>) -> Self {
        let method = match self.headers.method() {
            Method::SET => Method::GET_RESP,
            Method::TRAP => Method::TRAP_REPRESS,
            method => method.reversed(),
        };
        let headers = without_rmpp(&self.headers)
            .with(header::METHOD, method)
            .with(header::STATUS, MadStatus::SUCCESS);
        Self {
            headers: Box::new(headers),
            data,
        }
    }

    /// The transaction id.
    pub fn tid(&self) -> u64 {
        self.headers.tid()
    }

    /// The message that a MAD without RMPP carries.
    pub(super) fn from_mad(mad: &Mad) -> Self {
        Self {
            headers: Box::new(headers_of(mad)),
            data: mad.area(mad.class().data()).to_vec(),
        }
    }

    fn segment_size(&self) -> usize {
        self.headers.class().data().size()
    }

    pub(super) fn needs_rmpp(&self) -> bool {
        self.headers.class().has_rmpp()
            && (self.headers.get(rmpp::ACTIVE) || self.data.len() > self.segment_size())
    }

    pub(super) fn segment_count(&self) -> u32 {
        self.data.len().div_ceil(self.segment_size()).max(1) as u32
    }

    /// The length that RMPP announces, which counts the class's header once for each segment.
    pub(super) fn payload_len(&self) -> usize {
        self.data.len() + self.segment_count() as usize * class_header_len(&self.headers)
    }

    /// Builds DATA segment `number`. Segments are numbered from 1.
    pub(super) fn segment(&self, number: u32) -> Mad {
        let data = self
            .data
            .chunks(self.segment_size())
            .nth(number as usize - 1)
            .unwrap_or_default();
        let (first, last) = (number == 1, number == self.segment_count());
        let payload_len = match (first, last) {
            (_, true) => class_header_len(&self.headers) + data.len(),
            (true, false) => self.payload_len(),
            (false, false) => 0,
        };
        let mut mad = rmpp_packet(&self.headers, rmpp::Type::DATA)
            .with(rmpp::FIRST, first)
            .with(rmpp::LAST, last)
            .with(rmpp::SEGMENT, number)
            .with(rmpp::PAYLOAD_LENGTH, payload_len as u32);
        mad.area_mut(self.headers.class().data())[..data.len()].copy_from_slice(data);
        mad
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (class, method) = (self.headers.class().0, self.headers.method().0);
        let (len, tid) = (self.data.len(), self.tid());
        write!(
            f,
            "{len} bytes of class {class:#04x}, method {method:#04x}, transaction {tid:#x}"
        )
    }
}

/// The bytes between the RMPP header and the data.
pub(super) fn class_header_len(mad: &Mad) -> usize {
    rmpp::PAYLOAD_LEN - mad.class().data().size()
}

pub(super) fn headers_of(mad: &Mad) -> Mad {
    let mut headers = mad.clone();
    headers.area_mut(mad.class().data()).fill(0);
    headers
}

/// The headers of `mad`, with the RMPP header cleared.
pub(super) fn without_rmpp(mad: &Mad) -> Mad {
    let mut headers = headers_of(mad);
    if mad.class().has_rmpp() {
        headers.area_mut(rmpp::HEADER).fill(0);
    }
    headers
}

/// An RMPP packet in the same direction as `mad`.
fn rmpp_packet(mad: &Mad, kind: rmpp::Type) -> Mad {
    without_rmpp(mad)
        .with(rmpp::VERSION, rmpp::SUPPORTED_VERSION)
        .with(rmpp::TYPE, kind)
        .with(rmpp::RESPONSE_TIME, rmpp::NO_RESPONSE_TIME)
        .with(rmpp::ACTIVE, true)
}

/// An RMPP packet in the opposite direction to `mad`.
fn reply_packet(mad: &Mad, kind: rmpp::Type) -> Mad {
    rmpp_packet(mad, kind).with(header::METHOD, mad.method().reversed())
}

pub(super) fn ack(received: &Mad, segment: u32, window_last: u32) -> Mad {
    reply_packet(received, rmpp::Type::ACK)
        .with(rmpp::SEGMENT, segment)
        .with(rmpp::NEW_WINDOW_LAST, window_last)
}

/// The STOP or ABORT that answers `received`.
pub(super) fn refusal(received: &Mad, status: rmpp::Status) -> Mad {
    let kind = match status {
        rmpp::Status::RESOURCES_EXHAUSTED => rmpp::Type::STOP,
        _ => rmpp::Type::ABORT,
    };
    reply_packet(received, kind).with(rmpp::STATUS, status)
}

/// The ABORT with which the sender of `sent` gives up.
pub(super) fn sender_abort(sent: &Mad, status: rmpp::Status) -> Mad {
    rmpp_packet(sent, rmpp::Type::ABORT).with(rmpp::STATUS, status)
}
