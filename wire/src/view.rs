//! A validated RoCEv2 packet that is not yet decoded from its frame.
//!
//! A [`Packet`] is large, and each `Result` or `Option` that it passes through copies it. So code
//! that handles every frame passes the view, and decodes it only where the value is stored.

use etherparse::{IpNumber, UdpHeaderSlice};

use crate::ip::IpDatagram;
use crate::layout::RawHeaders;
use crate::{Envelope, Malformed, Packet, ROCE_PORT, icrc};

/// A frame that holds a well-formed RoCEv2 packet, whose ICRC may still be wrong.
pub struct PacketView<'a> {
    datagram: IpDatagram<'a>,
    udp: UdpHeaderSlice<'a>,
    headers: RawHeaders<'a>,
    payload: &'a [u8],
}

impl<'a> PacketView<'a> {
    /// Checks all but the ICRC. A frame that is not UDP to the RoCEv2 port is `None`.
    #[inline(always)]
    pub fn of(frame: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Some(datagram) = IpDatagram::read(frame)?.filter(|it| it.protocol == IpNumber::UDP)
        else {
            return Ok(None);
        };
        let udp = UdpHeaderSlice::from_slice(datagram.body).map_err(|_| Malformed::Truncated)?;
        if udp.destination_port() != ROCE_PORT {
            return Ok(None);
        }
        if datagram.has_options() || !datagram.checksum_is_good() {
            return Err(Malformed::IpHeader);
        }
        if usize::from(udp.length()) != datagram.body.len() {
            return Err(Malformed::UdpLength);
        }
        let (transport, _) = datagram.body[udp.slice().len()..]
            .split_last_chunk::<{ icrc::LEN }>()
            .ok_or(Malformed::Truncated)?;
        let (headers, payload) = RawHeaders::split(transport)?;
        Ok(Some(Self {
            datagram,
            udp,
            headers,
            payload,
        }))
    }

    /// The same as [`icrc::is_good`] of its frame.
    pub fn has_good_icrc(&self) -> bool {
        icrc::is_good_in(self.datagram.bytes)
    }

    /// Decodes the packet.
    #[inline(always)]
    pub fn packet(&self) -> Packet<'a> {
        Packet {
            envelope: Envelope {
                source_port: self.udp.source_port(),
                udp_checksum: self.udp.checksum(),
                ..self.datagram.envelope()
            },
            headers: self.headers.value(),
            payload: self.payload,
        }
    }
}
