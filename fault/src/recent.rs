//! A bounded map that drops its least recently used entries, so that no peer can make it grow for
//! ever.
//!
//! There are two generations. Using an entry moves it to the young generation. When that is full,
//! it replaces the old generation. So the last `limit` keys used are always present, and the map
//! never holds more than twice as many.

use std::hash::Hash;

use rockfall_wire::IdMap;

#[derive(Debug)]
pub(crate) struct Recent<K, V> {
    young: IdMap<K, V>,
    old: IdMap<K, V>,
    limit: usize,
}

impl<K: Copy + Eq + Hash, V> Recent<K, V> {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            young: IdMap::default(),
            old: IdMap::default(),
            limit,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.young.is_empty() && self.old.is_empty()
    }

    /// Looks a key up, without counting that as a use.
    pub(crate) fn peek(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if !self.old.is_empty()
            && let Some(value) = self.old.remove(key)
        {
            return Some(self.insert(*key, value));
        }
        self.young.get_mut(key)
    }

    pub(crate) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let from_old = if self.old.is_empty() {
            None
        } else {
            self.old.remove(&key)
        };
        if self.young.len() >= self.limit && !self.young.contains_key(&key) {
            self.old = std::mem::take(&mut self.young);
        }
        self.young
            .entry(key)
            .or_insert_with(|| from_old.unwrap_or_else(make))
    }

    pub(crate) fn insert(&mut self, key: K, value: V) -> &mut V {
        self.remove(&key);
        self.get_or_insert_with(key, || value)
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        self.young.remove(key).or_else(|| self.old.remove(key))
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&V) -> bool) {
        self.young.retain(|_, value| keep(value));
        self.old.retain(|_, value| keep(value));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.old.iter().chain(&self.young)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_keys_evicts_only_unused_ones() {
        let mut map = Recent::new(10);
        map.insert(0, "busy");
        map.insert(1, "idle");
        for key in 2..1000 {
            map.insert(key, "flood");
            assert_eq!(map.get_mut(&0), Some(&mut "busy"));
            assert!(map.iter().count() <= 20);
        }
        assert_eq!(map.peek(&1), None);
        assert!((991..1000).all(|key| map.peek(&key).is_some()));
    }
}
