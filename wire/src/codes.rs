//! Sizes and times that the wire carries as small codes.

use std::time::Duration;

use crate::keywords;

keywords! {
    /// A path MTU: the most payload in one packet.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub enum Mtu {
        /// 256 bytes.
        Mtu256 = "256" as 1,
        /// 512 bytes.
        Mtu512 = "512",
        /// 1,024 bytes, which is what ordinary Ethernet carries.
        #[default]
        Mtu1024 = "1024",
        /// 2,048 bytes.
        Mtu2048 = "2048",
        /// 4,096 bytes.
        Mtu4096 = "4096",
    }
}

impl Mtu {
    /// The bytes of the Ethernet MTU that are not payload. This is rxe's figure, and is enough on
    /// IPv4. IPv6, UDP, a BTH, a RETH, immediate data and the ICRC come to 84 bytes.
    const HEADER_OVERHEAD_BYTES: usize = 80;

    /// The MTU of that code, as libibverbs and the CM number them.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.code() == code)
    }

    /// The MTU of exactly that size.
    pub fn from_bytes(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() == bytes)
    }

    /// The largest path MTU that fits an Ethernet MTU, chosen as rxe does so that both ends agree.
    pub fn fitting(ethernet_mtu: usize) -> Option<Self> {
        let fits = |mtu: &Self| mtu.bytes() + Self::HEADER_OVERHEAD_BYTES <= ethernet_mtu;
        Self::ALL.into_iter().rfind(fits)
    }

    /// The code.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        128 << self.code()
    }
}

/// How long a requester waits for an acknowledgement: 4.096 us times two to this power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AckTimeout(u8);

impl AckTimeout {
    /// Uses the low five bits of `code`.
    pub const fn from_code(code: u8) -> Self {
        Self(code & 0x1f)
    }

    /// The code whose time is nearest to `wanted`. Never code 0, which disables the timeout.
    pub fn nearest(wanted: Duration) -> Self {
        let distance = |&code: &u8| Self(code).duration().map(|time| time.abs_diff(wanted));
        Self((1..32).min_by_key(distance).unwrap_or(1))
    }

    /// The code.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The time, or `None` for code 0, which waits for ever.
    pub const fn duration(self) -> Option<Duration> {
        match self.0 {
            0 => None,
            code => Some(Duration::from_nanos(4096 << code)),
        }
    }
}

/// How long a requester waits after an RNR NAK. Code 1 is the shortest and code 0 the longest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// Uses the low five bits of `code`.
    pub const fn from_code(code: u8) -> Self {
        Self(code & 0x1f)
    }

    /// The code.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The time to wait. Codes 2, 3, 4, 5 and 6 are 20, 30, 40, 60 and 80 us, and so on.
    pub const fn duration(self) -> Duration {
        Duration::from_micros(match self.0 {
            0 => 10 << 16,
            1 => 10,
            code if code % 2 == 0 => 10 << (code / 2),
            code => 15 << (code / 2),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_codes_give_the_specified_times() {
        let micros = |code| RnrTimer::from_code(code).duration().as_micros();
        assert_eq!(
            [0, 1, 2, 3, 4, 5, 12, 30, 31].map(micros),
            [655_360, 10, 20, 30, 40, 60, 640, 327_680, 491_520]
        );
    }

    #[test]
    fn an_ack_timeout_of_zero_is_for_ever() {
        assert_eq!(AckTimeout::from_code(0).duration(), None);
        assert_eq!(AckTimeout::nearest(Duration::ZERO).code(), 1);
        assert_eq!(AckTimeout::nearest(Duration::from_millis(67)).code(), 14);
    }

    #[test]
    fn the_path_mtu_follows_from_the_ethernet_mtu() {
        let bytes = |ethernet| Mtu::fitting(ethernet).map_or(0, Mtu::bytes);
        assert_eq!(
            [335, 336, 1500, 4175, 4176, 9000].map(bytes),
            [0, 256, 1024, 2048, 4096, 4096]
        );
    }
}
