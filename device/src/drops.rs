//! Frames that never reached a QP, counted by reason.

use rockfall_wire::Malformed;

/// Why the port discarded a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DropReason {
    Malformed(Malformed),
    BadIcrc,
    /// For another Ethernet or IP address, or from one that nobody can have.
    WrongAddress,
    WrongVlan,
}

const NAMES: [&str; 10] = [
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
pub(crate) struct Drops([u64; NAMES.len()]);

impl Drops {
    pub(crate) fn count(&mut self, reason: DropReason) {
        let index = match reason {
            DropReason::Malformed(Malformed::Truncated) => 0,
            DropReason::Malformed(Malformed::IpHeader) => 1,
            DropReason::Malformed(Malformed::UdpLength) => 2,
            DropReason::Malformed(Malformed::TransportVersion) => 3,
            DropReason::Malformed(Malformed::UnknownOpcode) => 4,
            DropReason::Malformed(Malformed::Padding) => 5,
            DropReason::Malformed(Malformed::NotRoce) => 6,
            DropReason::BadIcrc => 7,
            DropReason::WrongAddress => 8,
            DropReason::WrongVlan => 9,
        };
        self.0[index] += 1;
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        NAMES.into_iter().zip(self.0)
    }
}

impl From<Malformed> for DropReason {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}
