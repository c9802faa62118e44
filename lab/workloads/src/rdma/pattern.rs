//! Seeded bytes and their digest, so that two machines compare payloads without exchanging them.

/// The pattern repeats after this many bytes, which keeps large buffers cheap on an emulated CPU.
/// It is a prime, so a packet that is misplaced by a multiple of the MTU is still detected.
const PERIOD_BYTES: usize = 65_521;

/// The first `length` bytes of the pattern that `seed` names.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fill(seed, &mut bytes);
    bytes
}

/// The CRC-32 of `bytes`.
pub fn digest(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

pub(super) fn fill(seed: u64, bytes: &mut [u8]) {
    let (block, rest) = bytes.split_at_mut(PERIOD_BYTES.min(bytes.len()));
    let mut state = scramble(seed);
    for word in block.chunks_mut(8) {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        word.copy_from_slice(&scramble(state).to_le_bytes()[..word.len()]);
    }
    for repeat in rest.chunks_mut(PERIOD_BYTES) {
        repeat.copy_from_slice(&block[..repeat.len()]);
    }
}

/// SplitMix64's output function.
fn scramble(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_short_pattern_is_the_start_of_a_long_one() {
        let long = pattern(7, 3 * PERIOD_BYTES);
        for length in [0, 1, 9, PERIOD_BYTES, PERIOD_BYTES + 1] {
            assert_eq!(pattern(7, length), long[..length]);
        }
    }

    #[test]
    fn every_256_byte_packet_of_two_seeds_is_distinct() {
        let messages = [pattern(0, 1 << 20), pattern(1, 1 << 20)];
        let packets = messages.iter().flat_map(|message| message.chunks(256));
        assert_eq!(packets.collect::<BTreeSet<_>>().len(), 2 * 4096);
    }
}
