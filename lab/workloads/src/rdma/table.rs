//! Objects by handle. Handles are never reused, so a stale one is an error and not another object.

use std::collections::BTreeMap;

use super::{CallError, Result};

pub(super) struct HandleTable<T> {
    kind: &'static str,
    objects: BTreeMap<usize, T>,
    next: usize,
}

impl<T> HandleTable<T> {
    pub(super) fn new(kind: &'static str) -> Self {
        Self {
            kind,
            objects: BTreeMap::new(),
            next: 0,
        }
    }

    pub(super) fn insert(&mut self, object: T) -> usize {
        let handle = self.next;
        self.next += 1;
        self.objects.insert(handle, object);
        handle
    }

    pub(super) fn get(&self, handle: usize) -> Result<&T> {
        let object = self.objects.get(&handle);
        object.ok_or_else(|| unknown_handle_error(self.kind, handle))
    }

    pub(super) fn get_mut(&mut self, handle: usize) -> Result<&mut T> {
        let object = self.objects.get_mut(&handle);
        object.ok_or_else(|| unknown_handle_error(self.kind, handle))
    }

    pub(super) fn remove(&mut self, handle: usize) -> Result<T> {
        let object = self.objects.remove(&handle);
        object.ok_or_else(|| unknown_handle_error(self.kind, handle))
    }

    pub(super) fn handle_of(&self, matches: impl Fn(&T) -> bool) -> Option<usize> {
        let mut objects = self.objects.iter();
        objects.find_map(|(&handle, object)| matches(object).then_some(handle))
    }
}

fn unknown_handle_error(kind: &str, handle: usize) -> CallError {
    CallError::other(format!("there is no {kind} {handle}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_object_leaves_nothing_and_its_handle_stays_dead() {
        let mut table = HandleTable::new("QP");
        let first = table.insert('a');
        assert_eq!(table.remove(first), Ok('a'));
        assert!(table.objects.is_empty());
        let second = table.insert('b');
        assert_eq!(table.get(first), Err(CallError::other("there is no QP 0")));
        assert_eq!(table.handle_of(|&object| object == 'b'), Some(second));
    }
}
