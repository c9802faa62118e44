//! How an ICRC changes with a header field, such as one that a socket hides or a sniffer rewrites.
//!
//! A CRC is linear: changing four bytes changes it by those bytes times a power of x. So a field
//! can be changed without reading the payload, and an ICRC that a rule corrupted stays corrupt. An
//! unknown field can also be solved for. Polynomials are bit-reflected, as in the CRC.

const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;
const X: u32 = ONE >> 1;
const X_INVERSE: u32 = (ONE ^ POLYNOMIAL) << 1 | 1;

/// Multiplying by entry k gives the effect of a change that is 2^k bytes further from the end.
const FORWARD_POWERS: [u32; 17] = byte_powers(X);
const BACKWARD_POWERS: [u32; 17] = byte_powers(X_INVERSE);

const fn multiply(mut a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    while a != 0 {
        product ^= b * (a >> 31);
        b = (b >> 1) ^ (POLYNOMIAL * (b & 1));
        a <<= 1;
    }
    product
}

const fn byte_powers(base: u32) -> [u32; 17] {
    let (mut table, mut power, mut k) = ([0; 17], base, 0);
    while k < 3 + table.len() {
        if k >= 3 {
            table[k - 3] = power;
        }
        power = multiply(power, power);
        k += 1;
    }
    table
}

fn shift(value: u32, bytes: usize, powers: &[u32]) -> u32 {
    let factors = powers
        .iter()
        .enumerate()
        .filter(|(k, _)| bytes >> k & 1 == 1);
    factors.fold(value, |value, (_, &power)| multiply(value, power))
}

/// The XOR on the ICRC when `change` is XORed in `distance` bytes before it (below 128 KiB).
pub fn effect(change: [u8; 4], distance: usize) -> u32 {
    shift(u32::from_le_bytes(change), distance, &FORWARD_POWERS)
}

/// The inverse of [`effect`]: the four bytes at `distance` that change the ICRC by `effect`.
pub fn cause(effect: u32, distance: usize) -> [u8; 4] {
    shift(effect, distance, &BACKWARD_POWERS).to_le_bytes()
}
