//! PSNs extended to 64 bits, so that they do not wrap. One message can span half of the 24-bit
//! space, so a PSN is extended once, on arrival, and all other code compares plain numbers.

use std::ops::{Add, AddAssign, Sub};

use rockfall_wire::{Mtu, Psn};

const PSN_SPACE: u64 = 1 << 24;

/// The most PSNs that may be unacknowledged. Beyond it, old and new could not be told apart.
pub(crate) const HALF_PSN_SPACE: u64 = PSN_SPACE / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seq(u64);

impl Seq {
    /// Starts at 2^24, so that earlier PSNs can be represented too.
    pub(crate) fn starting_at(psn: Psn) -> Self {
        Self(PSN_SPACE + u64::from(psn.get()))
    }

    pub(crate) fn psn(self) -> Psn {
        Psn::new((self.0 % PSN_SPACE) as u32)
    }

    /// Extends `psn` to the nearest value: less than half the space ahead, or at most half behind.
    pub(crate) fn nearest(self, psn: Psn) -> Self {
        let ahead = u64::from(psn.get()).wrapping_sub(self.0) % PSN_SPACE;
        Self(self.0 + ahead - if ahead < HALF_PSN_SPACE { 0 } else { PSN_SPACE })
    }

    pub(crate) fn previous(self) -> Self {
        Self(self.0 - 1)
    }
}

impl Default for Seq {
    fn default() -> Self {
        Self(PSN_SPACE)
    }
}

impl Add<u64> for Seq {
    type Output = Self;

    fn add(self, packets: u64) -> Self {
        Self(self.0 + packets)
    }
}

impl AddAssign<u64> for Seq {
    fn add_assign(&mut self, packets: u64) {
        self.0 += packets;
    }
}

impl Sub for Seq {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

/// How many packets a message needs: one if it is empty.
pub(crate) fn packet_count(length: u32, mtu: Mtu) -> u64 {
    u64::from(length).div_ceil(mtu.bytes() as u64).max(1)
}

/// The part of a message that one packet carries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub(crate) offset: u32,
    pub(crate) len: u32,
    pub(crate) is_last: bool,
}

impl Segment {
    /// The part in packet `index`, counted from 0, which must exist.
    pub(crate) fn of(length: u32, mtu: Mtu, index: u64) -> Self {
        let mtu = mtu.bytes() as u32;
        let offset = index as u32 * mtu;
        Self {
            offset,
            len: (length - offset).min(mtu),
            is_last: length - offset <= mtu,
        }
    }
}
