//! The data that the benchmarks move, and memory that checks every byte as it lands.
//!
//! Each message is cut from the same random bytes, at the next of 61 offsets. So a stale, repeated
//! or misplaced packet is wrong too.

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use rockfall_device::verbs::{Memory, MemoryFault};

const OFFSET_STEP_BYTES: u64 = 64;
const OFFSET_COUNT: u64 = 61;

/// The bytes that all messages of that length are cut from.
pub(super) fn bytes(message_len: u32) -> Vec<u8> {
    let mut bytes = vec![0; message_len as usize + (OFFSET_STEP_BYTES * OFFSET_COUNT) as usize];
    ChaCha8Rng::seed_from_u64(0).fill_bytes(&mut bytes);
    bytes
}

/// Where in [`bytes`] the message with this number begins.
pub(super) fn offset_of(message: u64) -> u64 {
    message % OFFSET_COUNT * OFFSET_STEP_BYTES
}

/// A buffer for one message. Writing anything but the next expected bytes is a memory fault.
pub(super) struct CheckedMemory {
    received: Vec<u8>,
    pattern: Vec<u8>,
    message: u64,
    filled: usize,
}

impl CheckedMemory {
    pub(super) fn new(message_len: u32) -> Self {
        Self {
            received: vec![0; message_len as usize],
            pattern: bytes(message_len),
            message: 0,
            filled: 0,
        }
    }
}

impl Memory for CheckedMemory {
    fn size(&self) -> u64 {
        self.received.size()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), MemoryFault> {
        self.received.read(offset, into)
    }

    fn write(&mut self, offset: u64, from: &[u8]) -> Result<(), MemoryFault> {
        let expected = &self.pattern[offset_of(self.message) as usize + self.filled..];
        if offset != self.filled as u64 || !expected.starts_with(from) {
            return Err(MemoryFault);
        }
        self.received.write(offset, from)?;
        self.filled += from.len();
        if self.filled == self.received.len() {
            (self.message, self.filled) = (self.message + 1, 0);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_bytes_of_the_next_message_may_land() {
        let (pattern, mut memory) = (bytes(16), CheckedMemory::new(16));
        let message = |number| pattern[offset_of(number) as usize..][..16].to_vec();
        assert_eq!(memory.write(8, &message(0)[..8]), Err(MemoryFault));
        assert_eq!(memory.write(0, &message(0)[..8]), Ok(()));
        assert_eq!(memory.write(8, &message(0)[8..]), Ok(()));
        assert_eq!(memory.write(0, &message(0)), Err(MemoryFault));
        let mut damaged = message(1);
        damaged[15] ^= 1;
        assert_eq!(memory.write(0, &damaged), Err(MemoryFault));
        assert_eq!(memory.write(0, &message(1)), Ok(()));
    }
}
