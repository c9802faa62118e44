//! Objects by handle. Handles are never reused, so a stale one is an error and not another object.

use super::{Error, Result};

pub(super) struct Table<T> {
    kind: &'static str,
    slots: Vec<Option<T>>,
}

impl<T> Table<T> {
    pub(super) fn new(kind: &'static str) -> Self {
        Self {
            kind,
            slots: Vec::new(),
        }
    }

    pub(super) fn insert(&mut self, object: T) -> usize {
        self.slots.push(Some(object));
        self.slots.len() - 1
    }

    pub(super) fn get(&self, handle: usize) -> Result<&T> {
        let object = self.slots.get(handle).and_then(Option::as_ref);
        object.ok_or_else(|| unknown(self.kind, handle))
    }

    pub(super) fn get_mut(&mut self, handle: usize) -> Result<&mut T> {
        let object = self.slots.get_mut(handle).and_then(Option::as_mut);
        object.ok_or_else(|| unknown(self.kind, handle))
    }

    pub(super) fn remove(&mut self, handle: usize) -> Result<T> {
        let object = self.slots.get_mut(handle).and_then(Option::take);
        object.ok_or_else(|| unknown(self.kind, handle))
    }

    pub(super) fn position(&self, wanted: impl Fn(&T) -> bool) -> Option<usize> {
        let mut slots = self.slots.iter();
        slots.position(|slot| slot.as_ref().is_some_and(&wanted))
    }
}

fn unknown(kind: &str, handle: usize) -> Error {
    Error::other(format!("there is no {kind} {handle}"))
}
