//! A whole RoCEv2 packet, read from a frame or written into one.

use std::convert::Infallible;

use crate::layout::pad_for;
use crate::{Envelope, Frame, Headers, Malformed, Qpn, Service, icrc};

/// A RoCEv2 packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Ethernet, IP and UDP.
    pub envelope: Envelope,
    /// The BTH and what follows it.
    pub headers: Headers,
    /// The data, without its padding.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// Parses a frame that must be RoCEv2. The ICRC is not checked: use [`icrc::is_good`].
    pub fn parse(frame: &'a [u8]) -> Result<Self, Malformed> {
        match Frame::parse(frame)? {
            Frame::Roce(packet) => Ok(packet),
            _ => Err(Malformed::NotRoce),
        }
    }

    /// Whether this is a datagram for QP 1, so that its payload should be a MAD.
    #[inline]
    pub fn is_mad(&self) -> bool {
        let bth = &self.headers.bth;
        bth.dest_qp == Qpn::GSI && bth.opcode.service() == Service::Ud
    }

    /// The 40 bytes that a UD receive begins with: the IPv6 header, or zeros and the IPv4 header.
    pub fn grh(&self) -> [u8; 40] {
        self.envelope
            .grh(udp_payload_len(&self.headers, self.payload.len()))
    }

    /// The length of the frame that holds such a packet.
    #[inline]
    pub fn frame_len(envelope: &Envelope, headers: &Headers, payload_len: usize) -> usize {
        envelope.wire_len() + udp_payload_len(headers, payload_len)
    }

    /// Writes a packet whose payload `fill` copies into place.
    ///
    /// # Panics
    /// If `frame` is not [`frame_len`](Self::frame_len) long.
    pub fn write_with<E>(
        envelope: &Envelope,
        headers: &Headers,
        payload_len: usize,
        frame: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        assert_eq!(frame.len(), Self::frame_len(envelope, headers, payload_len));
        let (front, rest) = frame.split_at_mut(envelope.wire_len());
        envelope.write(rest.len(), front);
        let (front, rest) = rest.split_at_mut(headers.wire_len());
        headers.write(payload_len, front);
        let (payload, trailer) = rest.split_at_mut(payload_len);
        fill(payload)?;
        trailer.fill(0);
        icrc::seal_datagram(&mut frame[envelope.ethernet.wire_len()..]);
        Ok(())
    }

    /// The frame, with its ICRC.
    pub fn to_vec(&self) -> Vec<u8> {
        let (envelope, headers, len) = (&self.envelope, &self.headers, self.payload.len());
        let mut frame = vec![0; Self::frame_len(envelope, headers, len)];
        let Ok(()) = Self::write_with::<Infallible>(envelope, headers, len, &mut frame, |out| {
            out.copy_from_slice(self.payload);
            Ok(())
        });
        frame
    }

    /// Edits a packet in place. Recomputes the IP checksum and the ICRC; zeroes the UDP checksum.
    ///
    /// If the length of the headers would change, they stay as they were, and the result is
    /// [`Malformed::Truncated`]. A change to the payload then remains, with the old ICRC.
    pub fn edit(
        frame: &mut [u8],
        change: impl FnOnce(&mut Envelope, &mut Headers, &mut [u8]),
    ) -> Result<(), Malformed> {
        let Packet {
            mut envelope,
            mut headers,
            payload,
        } = Packet::parse(frame)?;
        let payload_len = payload.len();
        let is_as_rxe = icrc::covered_twice(frame) > 0;
        let lengths = (envelope.wire_len(), headers.wire_len());
        let payload = &mut frame[lengths.0 + lengths.1..][..payload_len];
        change(&mut envelope, &mut headers, payload);
        if lengths != (envelope.wire_len(), headers.wire_len()) {
            return Err(Malformed::Truncated);
        }
        envelope.udp_checksum = 0;
        let frame = &mut frame[..Self::frame_len(&envelope, &headers, payload_len)];
        Self::write_with(&envelope, &headers, payload_len, frame, |_| Ok(()))?;
        if is_as_rxe {
            icrc::seal_as_rxe(frame);
        }
        Ok(())
    }
}

#[inline]
fn udp_payload_len(headers: &Headers, payload_len: usize) -> usize {
    headers.wire_len() + payload_len + pad_for(payload_len) + icrc::LEN
}
