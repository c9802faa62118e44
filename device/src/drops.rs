//! Frames that the port dropped before the transport or QP 1 saw them, counted by reason.

use rockfall_wire::Malformed;

/// Why the port discarded a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PortDrop {
    Malformed(Malformed),
    BadIcrc,
    /// The destination is another Ethernet or IP address, or the source is not a unicast address.
    WrongAddress,
    WrongVlan,
}

const COUNTER_NAMES: [&str; 10] = [
    "drop_truncated",
    "drop_bad_ip_header",
    "drop_bad_udp_length",
    "drop_bad_transport_version",
    "drop_unknown_opcode",
    "drop_bad_padding",
    "drop_not_roce",
    "drop_bad_icrc",
    "drop_wrong_address",
    "drop_wrong_vlan",
];

#[derive(Default)]
pub(crate) struct PortDrops([u64; COUNTER_NAMES.len()]);

impl PortDrops {
    pub(crate) fn count(&mut self, reason: PortDrop) {
        let index = match reason {
            PortDrop::Malformed(Malformed::Truncated) => 0,
            PortDrop::Malformed(Malformed::IpHeader) => 1,
            PortDrop::Malformed(Malformed::UdpLength) => 2,
            PortDrop::Malformed(Malformed::TransportVersion) => 3,
            PortDrop::Malformed(Malformed::UnknownOpcode) => 4,
            PortDrop::Malformed(Malformed::Padding) => 5,
            PortDrop::Malformed(Malformed::NotRoce) => 6,
            PortDrop::BadIcrc => 7,
            PortDrop::WrongAddress => 8,
            PortDrop::WrongVlan => 9,
        };
        self.0[index] += 1;
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        COUNTER_NAMES.into_iter().zip(self.0)
    }
}

impl From<Malformed> for PortDrop {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}
