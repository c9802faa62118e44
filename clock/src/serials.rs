//! The set of pending timers, as a bitmap. Timers that start together share a block, so the bits of
//! a million timers stay in the CPU cache.

use std::num::{NonZeroU32, NonZeroU64};

const WORDS_PER_BLOCK: usize = 4;
const BLOCK_BITS: u32 = WORDS_PER_BLOCK as u32 * u64::BITS;

/// A timer's serial number: the index of its bit, and its block's generation. Both are in one word,
/// since a load that spans two recent stores cannot use store forwarding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Serial(NonZeroU64);

#[derive(Debug)]
struct SerialBlock {
    bits: [u64; WORDS_PER_BLOCK],
    /// How many of the block's numbers are pending or not yet issued. At 0, it can be reused.
    unremoved: u32,
    /// Changes when the block is reused, which invalidates its earlier serial numbers.
    generation: NonZeroU32,
}

#[derive(Debug, Default)]
pub(crate) struct Serials {
    blocks: Vec<SerialBlock>,
    free_blocks: Vec<u32>,
    /// The next bit to issue. At a block boundary, a new block is opened instead.
    next: u32,
    len: usize,
}

impl Serial {
    fn new(bit: u32, generation: NonZeroU32) -> Self {
        Self(NonZeroU64::from(generation) | u64::from(bit) << 32)
    }

    fn bit(self) -> u32 {
        (self.0.get() >> 32) as u32
    }

    fn generation(self) -> u32 {
        self.0.get() as u32
    }

    fn block(self) -> usize {
        (self.bit() / BLOCK_BITS) as usize
    }

    fn word(self) -> usize {
        (self.bit() / u64::BITS) as usize % WORDS_PER_BLOCK
    }

    fn mask(self) -> u64 {
        1 << (self.bit() % u64::BITS)
    }
}

impl Serials {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Chooses an unused serial number, and adds it to the set.
    #[inline]
    pub(crate) fn issue(&mut self) -> Serial {
        if self.next.is_multiple_of(BLOCK_BITS) {
            self.next = self.open_block() * BLOCK_BITS;
        }
        let block = &mut self.blocks[(self.next / BLOCK_BITS) as usize];
        let serial = Serial::new(self.next, block.generation);
        block.bits[serial.word()] |= serial.mask();
        self.next += 1;
        self.len += 1;
        serial
    }

    #[inline]
    pub(crate) fn contains(&self, serial: Serial) -> bool {
        self.blocks.get(serial.block()).is_some_and(|block| {
            block.generation.get() == serial.generation()
                && block.bits[serial.word()] & serial.mask() != 0
        })
    }

    /// Returns whether the number was present.
    #[inline]
    pub(crate) fn remove(&mut self, serial: Serial) -> bool {
        if !self.contains(serial) {
            return false;
        }
        let block = &mut self.blocks[serial.block()];
        block.bits[serial.word()] &= !serial.mask();
        block.unremoved -= 1;
        if block.unremoved == 0 {
            self.free_blocks.push(serial.block() as u32);
        }
        self.len -= 1;
        true
    }

    fn open_block(&mut self) -> u32 {
        let index = self.free_blocks.pop().unwrap_or_else(|| {
            self.blocks.push(SerialBlock {
                bits: [0; WORDS_PER_BLOCK],
                unremoved: 0,
                generation: NonZeroU32::MIN,
            });
            self.blocks.len() as u32 - 1
        });
        let block = &mut self.blocks[index as usize];
        block.generation = block.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        block.unremoved = BLOCK_BITS;
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_reused_and_its_old_numbers_stay_invalid() {
        let mut serials = Serials::default();
        let first = serials.issue();
        assert!(serials.remove(first));
        for _ in 0..10 * BLOCK_BITS {
            let serial = serials.issue();
            assert!(!serials.remove(first) && serials.remove(serial));
        }
        assert_eq!((serials.len(), serials.blocks.len()), (0, 1));
    }
}
