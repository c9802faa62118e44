//! Identifiers and keys, each with its own type so that they cannot be confused.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

const MASK_24: u32 = 0x00ff_ffff;

/// A packet sequence number. It wraps at 24 bits, so it has no total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    /// Half the sequence space: the furthest that two PSNs can be apart and still be ordered.
    pub const HALF: u32 = 1 << 23;

    /// Uses the low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK_24)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The next PSN.
    pub const fn next(self) -> Self {
        Self::new(self.0 + 1)
    }

    /// This PSN minus `earlier`, modulo 2^24.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK_24
    }

    /// Whether this lies in the half of the sequence space behind `other`.
    pub const fn is_before(self, other: Self) -> bool {
        self.since(other) >= Self::HALF
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    fn add(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_add(steps))
    }
}

impl AddAssign<u32> for Psn {
    fn add_assign(&mut self, steps: u32) {
        *self = *self + steps;
    }
}

impl Sub<u32> for Psn {
    type Output = Self;

    fn sub(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_sub(steps))
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A queue pair number, of 24 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(u32);

impl Qpn {
    /// The general services QP, which carries every MAD.
    pub const GSI: Self = Self(1);
    /// The destination of a multicast packet.
    pub const MULTICAST: Self = Self(MASK_24);

    /// Uses the low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK_24)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The key for local access to a memory region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lkey(pub u32);

/// The key for remote access to a memory region or window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rkey(pub u32);

/// The key that admits a datagram to a UD QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qkey(pub u32);

impl Qkey {
    /// The key of [`Qpn::GSI`].
    pub const GSI: Self = Self(0x8001_0000);
}

/// A communication id: the number that one end chooses for a CM connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommId(pub u32);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn psn_order_holds_across_the_wrap() {
        let last = Psn::new(MASK_24);
        assert_eq!(last.next(), Psn::new(0));
        assert_eq!(Psn::new(0) - 1, last);
        assert_eq!((last + 5).since(last), 5);
        assert!(last.is_before(last + 5) && !(last + 5).is_before(last));
        assert!(!last.is_before(last));
    }

    #[test]
    fn a_psn_exactly_half_the_space_ahead_counts_as_before() {
        let psn = Psn::new(7);
        assert!(!(psn + (Psn::HALF - 1)).is_before(psn));
        assert!((psn + Psn::HALF).is_before(psn));
    }
}
