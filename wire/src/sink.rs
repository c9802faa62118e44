//! Where the protocol code puts the packets that it builds.

use crate::{Headers, Path, Qpn};

/// Takes transport headers and payloads, and adds Ethernet, IP, UDP, padding and the ICRC.
pub trait PacketSink {
    /// Whether the sink can take another packet now.
    fn has_room(&self) -> bool;

    /// Sends one packet. `fill` copies the payload straight into the frame; if it fails, nothing
    /// is sent. Call this only while there is room.
    fn send<E>(
        &mut self,
        path: &Path,
        source_port: u16,
        headers: &Headers,
        payload_len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E>;
}

/// A UDP source port for a QP's packets: a hash of the QPN, from 0xc000 to 0xffff.
pub const fn source_port(qpn: Qpn) -> u16 {
    // Fibonacci hashing sends neighbouring QPs along different paths.
    0xc000 | (qpn.get().wrapping_mul(0x9e37_79b9) >> 18) as u16
}
