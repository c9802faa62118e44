//! The eleven messages of the connection manager, one module of fields for each.
//!
//! "Local" and "remote" are as the message's sender sees them.

mod codes;
mod ip;
mod layouts;

pub use codes::{AprStatus, CmTimeout, RejectReason, SidrStatus, Subject, TransportType};
pub use ip::{IpHeader, PortSpace, ServiceId};
pub use layouts::{PathFields, apr, drep, dreq, lap, mra, rej, rep, req, rtu, sidr_rep, sidr_req};

use super::{Area, Class, Field, Mad, Method, header};
use crate::{CommId, keywords};

/// The version of the CM class.
pub const CLASS_VERSION: u8 = 2;

/// The sender's id, in every message. In both SIDR messages it is the requester's.
pub const LOCAL_COMM_ID: Field<CommId> = Field::new(header::LEN, 0, 32);
/// The receiver's id, in every message but REQ and the two of SIDR.
pub const REMOTE_COMM_ID: Field<CommId> = Field::new(header::LEN + 4, 0, 32);

keywords! {
    /// Which message a CM MAD is. The discriminant is its attribute id, and the word is the
    /// specification's abbreviation.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
    pub enum Kind {
        /// Request for a connection.
        Req = "req" as 0x10,
        /// Message receipt acknowledgement: the answer will be late.
        Mra = "mra",
        /// Reject.
        Rej = "rej",
        /// Reply to a request for a connection.
        Rep = "rep",
        /// Ready to use.
        Rtu = "rtu",
        /// Request to disconnect.
        Dreq = "dreq",
        /// Reply to a request to disconnect.
        Drep = "drep",
        /// Service id resolution request: which UD QP serves this?
        SidrReq = "sidr-req",
        /// Service id resolution reply.
        SidrRep = "sidr-rep",
        /// Load alternate path.
        Lap = "lap",
        /// Alternate path response.
        Apr = "apr",
    }
}

impl Kind {
    /// The kind of `mad`, if it is a CM message.
    pub fn of(mad: &Mad) -> Option<Self> {
        if mad.class() != Class::CM || mad.method() != Method::SEND {
            return None;
        }
        let attribute = mad.get(header::ATTRIBUTE_ID);
        Self::ALL.into_iter().find(|&kind| kind as u16 == attribute)
    }

    /// A message of this kind with transaction id `tid`, and zeros after the MAD header.
    pub fn message(self, tid: u64) -> Mad {
        Mad::new(Class::CM, CLASS_VERSION, Method::SEND, self as u16, tid)
    }

    /// A message of this kind that answers `received`: the same TID, the communication ids swapped.
    pub fn reply_to(self, received: &Mad) -> Mad {
        let reply = self.message(received.tid());
        let sender = received.get(LOCAL_COMM_ID);
        match Self::of(received) {
            Some(Self::SidrReq) => reply.with(LOCAL_COMM_ID, sender),
            Some(Self::Req) => reply.with(REMOTE_COMM_ID, sender),
            _ => reply
                .with(REMOTE_COMM_ID, sender)
                .with(LOCAL_COMM_ID, received.get(REMOTE_COMM_ID)),
        }
    }

    /// Where this kind carries its consumer's data.
    pub fn private_data(self) -> Area {
        match self {
            Self::Req => req::PRIVATE_DATA,
            Self::Mra => mra::PRIVATE_DATA,
            Self::Rej => rej::PRIVATE_DATA,
            Self::Rep => rep::PRIVATE_DATA,
            Self::Rtu => rtu::PRIVATE_DATA,
            Self::Dreq => dreq::PRIVATE_DATA,
            Self::Drep => drep::PRIVATE_DATA,
            Self::SidrReq => sidr_req::PRIVATE_DATA,
            Self::SidrRep => sidr_rep::PRIVATE_DATA,
            Self::Lap => lap::PRIVATE_DATA,
            Self::Apr => apr::PRIVATE_DATA,
        }
    }

    /// How a REJ or an MRA names a message of this kind.
    pub fn subject(self) -> Subject {
        match self {
            Self::Req => Subject::REQ,
            Self::Rep => Subject::REP,
            _ => Subject::OTHER,
        }
    }

    /// The pieces of the ECE vendor id, most significant first, in formerly reserved bytes.
    fn vendor_id(self) -> &'static [Field<u32>] {
        match self {
            Self::Req => &[req::VENDOR_ID],
            Self::Rep => &rep::VENDOR_ID,
            Self::SidrRep => &sidr_rep::VENDOR_ID,
            _ => &[],
        }
    }
}

/// Enhanced connection establishment: a vendor's options, in a REQ, a REP or a SIDR REP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ece {
    /// The vendor's 24-bit OUI; 0 when there are no options.
    pub vendor_id: u32,
    /// The options, which travel as the attribute modifier.
    pub options: u32,
}

impl Ece {
    /// The options that `mad` carries.
    pub fn of(mad: &Mad) -> Self {
        let pieces = Kind::of(mad).map_or(&[][..], Kind::vendor_id);
        Self {
            vendor_id: pieces
                .iter()
                .fold(0, |id, &piece| id << piece.width() | mad.get(piece)),
            options: mad.get(header::ATTRIBUTE_MODIFIER),
        }
    }

    /// Puts the options in `mad`.
    pub fn write(self, mad: &mut Mad) {
        mad.set(header::ATTRIBUTE_MODIFIER, self.options);
        let mut rest = self.vendor_id;
        for &piece in Kind::of(mad).map_or(&[][..], Kind::vendor_id).iter().rev() {
            mad.set(piece, rest);
            rest >>= piece.width();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mad::MAD_LEN;

    #[test]
    fn each_kind_is_recognised_and_ends_with_its_private_data() {
        for kind in Kind::ALL {
            assert_eq!(Kind::of(&kind.message(1)), Some(kind));
            assert_eq!(kind.private_data().range().end, MAD_LEN);
        }
        assert_eq!(
            Kind::of(&Kind::Req.message(1).with(header::METHOD, Method::GET)),
            None
        );
    }

    #[test]
    fn the_vendor_id_is_spread_over_reserved_bytes() {
        let ece = Ece {
            vendor_id: 0xaa_bbcc,
            options: 0x0102_0304,
        };
        let offsets = [
            (Kind::Req, [29, 30, 31]),
            (Kind::Rep, [39, 43, 47]),
            (Kind::SidrRep, [30, 31, 35]),
        ];
        for (kind, bytes) in offsets {
            let mut mad = kind.message(0);
            ece.write(&mut mad);
            assert_eq!(bytes.map(|byte| mad.as_bytes()[byte]), [0xaa, 0xbb, 0xcc]);
            assert_eq!(Ece::of(&mad), ece);
        }
    }

    #[test]
    fn a_reply_to_a_req_does_not_take_its_vendor_id_for_a_comm_id() {
        let req = Kind::Req
            .message(9)
            .with(LOCAL_COMM_ID, CommId(5))
            .with(req::VENDOR_ID, 0x15b3);
        let rej = Kind::Rej.reply_to(&req);
        assert_eq!(
            (rej.get(LOCAL_COMM_ID), rej.get(REMOTE_COMM_ID)),
            (CommId(0), CommId(5))
        );
        assert_eq!(rej.tid(), 9);
    }
}
