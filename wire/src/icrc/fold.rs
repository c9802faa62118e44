//! CRC-32 for an x86 processor that has no carry-less multiplication, such as the lab's emulated one.
//!
//! A table-driven CRC needs a load or two for every byte, and loads are slow to emulate. The CRC's
//! polynomial divides x^300 + x^155 + x^117 + x^89 + 1, so a bit can be removed from a message by
//! XORing it into the bits 145, 183, 211 and 300 places later. That takes one load for eight bytes,
//! and leaves only the last few words to the tables. (Sam Russell, "Chorba: A novel CRC32
//! implementation", 2024.)

use crc32fast::Hasher;

/// The maximum distance, in words, by which a word's bits are moved.
const CARRY_WORDS: usize = 5;
/// For fewer bytes, folding is not faster.
const MIN_FOLD_BYTES: usize = 128;

/// Adds bytes to a CRC, with the method that is faster on this CPU.
#[inline]
pub(super) fn update(crc: &mut Hasher, bytes: &[u8]) {
    match bytes.len() >= MIN_FOLD_BYTES && lacks_clmul() {
        true => fold(crc, bytes),
        false => crc.update(bytes),
    }
}

#[inline]
fn lacks_clmul() -> bool {
    cfg_select! {
        target_arch = "x86_64" => !std::arch::is_x86_feature_detected!("pclmulqdq"),
        _ => false,
    }
}

/// `bytes` must have at least [`CARRY_WORDS`] words.
fn fold(crc: &mut Hasher, bytes: &[u8]) {
    let (words, tail_bytes) = bytes.as_chunks::<8>();
    let (body, last) = words.split_at(words.len() - CARRY_WORDS);
    // A CRC's register is the complement of its value, and is added to the next four bytes.
    let register = !std::mem::replace(crc, Hasher::new_with_initial(!0)).finalize();
    let mut carries: [u64; CARRY_WORDS] = [register.into(), 0, 0, 0, 0];
    for word in body {
        let word = u64::from_le_bytes(*word) ^ carries[0];
        carries = [
            carries[1],
            carries[2] ^ (word << 17) ^ (word << 55),
            carries[3] ^ (word >> 47) ^ (word >> 9) ^ (word << 19),
            carries[4] ^ (word >> 45) ^ (word << 44),
            word >> 20,
        ];
    }
    let with_carry = |at: usize| (u64::from_le_bytes(last[at]) ^ carries[at]).to_le_bytes();
    crc.update(std::array::from_fn::<_, CARRY_WORDS, _>(with_carry).as_flattened());
    crc.update(tail_bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_gives_the_table_crc_for_many_lengths_and_prefixes() {
        let noise = |index: u32| crc32fast::hash(&index.to_le_bytes()) as u8;
        let message: Vec<_> = (0..4200).map(noise).collect();
        for len in (8 * CARRY_WORDS..300).chain(4090..4110) {
            let (start, rest) = message[..len % 53 + len].split_at(len % 53);
            let mut crc = Hasher::new();
            crc.update(start);
            fold(&mut crc, rest);
            assert_eq!(crc.finalize(), crc32fast::hash(&[start, rest].concat()));
        }
    }
}
