//! A map for keys whose last field is a sequential number, such as a QPN or a connection id.
//!
//! An ordinary hash scatters new keys, so in a large map each misses the cache. This one gives each
//! run of eight numbers consecutive hashes. With plain FxHash, the `connections` benchmark misses
//! its target.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use rustc_hash::FxHasher;

const RUN_BITS: u32 = 3;

/// A map whose order of iteration depends only on its inserts and removals, with no random seed.
pub type IdMap<K, V> = HashMap<K, V, BuildHasherDefault<IdHasher>>;

/// The hasher of an [`IdMap`].
#[derive(Clone, Default)]
pub struct IdHasher {
    all_but_last: FxHasher,
    last: u64,
}

impl Hasher for IdHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.all_but_last.write(bytes);
    }

    #[inline]
    fn write_u32(&mut self, number: u32) {
        self.write_u64(number.into());
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        (self.all_but_last).write_u64(std::mem::replace(&mut self.last, number));
    }

    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.all_but_last.write_usize(number);
    }

    #[inline]
    fn finish(&self) -> u64 {
        let (mut run, offset) = (self.all_but_last.clone(), self.last % (1 << RUN_BITS));
        run.write_u64(self.last >> RUN_BITS);
        run.finish() << RUN_BITS | offset
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::hash::BuildHasher;

    use super::*;
    use crate::{Guid, Qpn};

    #[test]
    fn eight_numbers_hash_consecutively_and_every_field_affects_the_hash() {
        let hasher = BuildHasherDefault::<IdHasher>::new();
        let hash = |guid, qpn| hasher.hash_one((Guid(guid), Qpn::new(qpn)));
        assert_eq!(hash(1, 15) as u32, hash(1, 8) as u32 + 7);
        let keys = (0..32).flat_map(|guid| (0..32).map(move |qpn| (guid, qpn)));
        let places = BTreeSet::from_iter(keys.map(|(guid, qpn)| hash(guid, qpn) % (1 << 20)));
        assert!(places.len() > 1000, "{}", places.len());
    }
}
