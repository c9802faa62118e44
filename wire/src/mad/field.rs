//! Where a value sits in a MAD, and how its bits become a Rust type.
//!
//! Fields are big-endian, and bit 0 is a byte's most significant bit, as in the specification's
//! tables. A field that does not fit in a MAD does not compile, so no access can panic.

use std::marker::PhantomData;
use std::ops::Range;

use super::MAD_LEN;
use crate::{AckTimeout, CommId, Gid, Guid, Psn, Qkey, Qpn};

/// A type that a [`Field`] can hold. Every bit pattern of the field is a value.
pub trait Value: Copy {
    /// The value that the field's bits stand for.
    fn from_bits(bits: u128) -> Self;
    /// The bits that stand for the value.
    fn to_bits(self) -> u128;
}

/// A run of at most 128 bits in a MAD, which holds a `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<T> {
    first_bit: usize,
    width: usize,
    value: PhantomData<T>,
}

impl<T> Field<T> {
    pub(super) const fn new(byte: usize, bit: usize, width: usize) -> Self {
        assert!(bit < 8 && width > 0 && bit + width <= 128);
        assert!(byte * 8 + bit + width <= MAD_LEN * 8);
        Self {
            first_bit: byte * 8 + bit,
            width,
            value: PhantomData,
        }
    }

    /// The same bits as a plain number, for callers that pick a field by name.
    pub const fn raw(self) -> Field<u64> {
        Field {
            first_bit: self.first_bit,
            width: self.width,
            value: PhantomData,
        }
    }

    /// The number of bits in the field.
    pub const fn width(self) -> u32 {
        self.width as u32
    }

    fn bytes(&self) -> Range<usize> {
        self.first_bit / 8..(self.first_bit + self.width).div_ceil(8)
    }

    fn shift(&self) -> usize {
        self.bytes().end * 8 - self.first_bit - self.width
    }

    fn mask(&self) -> u128 {
        u128::MAX >> (128 - self.width) << self.shift()
    }

    fn load(&self, mad: &[u8; MAD_LEN]) -> u128 {
        mad[self.bytes()]
            .iter()
            .fold(0, |word, &byte| word << 8 | u128::from(byte))
    }
}

impl<T: Value> Field<T> {
    /// Reads the field from a MAD's bytes, which need not be copied out of their frame.
    pub fn read(self, mad: &[u8; MAD_LEN]) -> T {
        T::from_bits((self.load(mad) & self.mask()) >> self.shift())
    }

    /// Writes the field in place and leaves every other bit alone. Bits beyond its width are cut.
    pub fn write(self, mad: &mut [u8; MAD_LEN], value: T) {
        let word = self.load(mad) & !self.mask() | value.to_bits() << self.shift() & self.mask();
        let bytes = self.bytes();
        mad[bytes.clone()].copy_from_slice(&word.to_be_bytes()[16 - bytes.len()..]);
    }
}

/// A run of whole bytes in a MAD, such as private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Area {
    start: usize,
    size: usize,
}

impl Area {
    pub(super) const fn new(start: usize, size: usize) -> Self {
        assert!(start + size <= MAD_LEN);
        Self { start, size }
    }

    /// The number of bytes that the area holds.
    pub const fn size(self) -> usize {
        self.size
    }

    pub(super) fn range(self) -> Range<usize> {
        self.start..self.start + self.size
    }
}

/// Implements [`Value`] by a cast (`as`), field 0 (`wraps`), `new` (`new`) or `from_code` (`code`).
macro_rules! values {
    (as: $($type:ty),+) => {
        $(values!(@impl $type, |bits| bits as $type, |value| value);)+
    };
    (wraps: $($type:ty),+) => {
        $(values!(@impl $type, |bits| Self(bits as _), |value| value.0);)+
    };
    (new: $($type:ty),+) => {
        $(values!(@impl $type, |bits| Self::new(bits as _), |value| value.get());)+
    };
    (code: $($type:ty),+) => {
        $(values!(@impl $type, |bits| Self::from_code(bits as _), |value| value.code());)+
    };
    (@impl $type:ty, |$bits:ident| $from:expr, |$value:ident| $to:expr) => {
        impl $crate::mad::Value for $type {
            fn from_bits($bits: u128) -> Self {
                $from
            }
            fn to_bits(self) -> u128 {
                let $value = self;
                $to.into()
            }
        }
    };
}
pub(super) use values;

values!(as: u8, u16, u32, u64);
values!(wraps: CommId, Guid, Qkey);
values!(new: Psn, Qpn);
values!(code: AckTimeout);
values!(@impl bool, |bits| bits != 0, |value| value);
values!(@impl Gid, |bits| Self(bits.to_be_bytes()), |gid| u128::from_be_bytes(gid.0));

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bit(mad: &[u8; MAD_LEN], index: usize) -> bool {
        mad[index / 8] & 0x80 >> (index % 8) != 0
    }

    proptest! {
        #[test]
        fn a_write_changes_only_its_own_bits(
            byte in 0..247usize, first in 0..8usize, width in 1..=64usize, value: u64, fill: u8,
        ) {
            let field = Field::<u64>::new(byte, first, width);
            let before = [fill; MAD_LEN];
            let mut after = before;
            field.write(&mut after, value);
            prop_assert_eq!(field.read(&after), value & u64::MAX >> (64 - width));
            let own = byte * 8 + first..byte * 8 + first + width;
            for index in 0..MAD_LEN * 8 {
                let expected = if own.contains(&index) {
                    value >> (own.end - 1 - index) & 1 == 1
                } else {
                    bit(&before, index)
                };
                prop_assert_eq!(bit(&after, index), expected);
            }
        }
    }
}
