//! Objects by number. Numbers count up and wrap, so a stale handle, key or packet names nothing
//! until the whole range has been used.

use std::ops::RangeInclusive;

use rockfall_wire::IdMap;

use crate::error::{Result, check_room};
use crate::{Object, VerbsError};

pub(crate) struct Table<T> {
    entries: IdMap<u32, T>,
    ids: RangeInclusive<u32>,
    next: u32,
    limit: u32,
    object: Object,
}

impl<T> Table<T> {
    pub(crate) fn new(object: Object, ids: RangeInclusive<u32>, limit: u32) -> Self {
        Self {
            entries: IdMap::default(),
            next: *ids.start(),
            limit: limit.min(ids.end() - ids.start() + 1),
            ids,
            object,
        }
    }

    /// Counts from `first`, or from the lowest number if `first` is out of range.
    pub(crate) fn restart_at(&mut self, first: u32) {
        self.next = if self.ids.contains(&first) {
            first
        } else {
            *self.ids.start()
        };
    }

    /// Drops every object, and goes on counting from where it was.
    pub(crate) fn clear(&mut self) {
        self.entries.clear();
    }

    /// The first number to try for the next object.
    pub(crate) fn next_id(&self) -> u32 {
        self.next
    }

    pub(crate) fn insert(&mut self, make: impl FnOnce(u32) -> T) -> Result<u32> {
        check_room(self.limit_name(), self.len(), self.limit)?;
        let mut id = self.next;
        while self.entries.contains_key(&id) {
            id = self.id_after(id);
        }
        self.next = self.id_after(id);
        self.entries.insert(id, make(id));
        Ok(id)
    }

    pub(crate) fn get(&self, id: u32) -> Result<&T> {
        self.entries.get(&id).ok_or(VerbsError::NoSuch(self.object))
    }

    pub(crate) fn get_mut(&mut self, id: u32) -> Result<&mut T> {
        self.entries
            .get_mut(&id)
            .ok_or(VerbsError::NoSuch(self.object))
    }

    pub(crate) fn remove(&mut self, id: u32) -> Result<T> {
        self.entries
            .remove(&id)
            .ok_or(VerbsError::NoSuch(self.object))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.entries.iter().map(|(id, entry)| (*id, entry))
    }

    fn id_after(&self, id: u32) -> u32 {
        if id == *self.ids.end() {
            *self.ids.start()
        } else {
            id + 1
        }
    }

    fn limit_name(&self) -> &'static str {
        match self.object {
            Object::Pd => "max_pd",
            Object::Mr => "max_mr",
            Object::Mw => "max_mw",
            Object::Cq => "max_cq",
            Object::Srq => "max_srq",
            Object::Qp => "max_qp",
        }
    }
}

/// A count of an object's dependents. The object cannot be destroyed while there are any.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Users(u32);

impl Users {
    pub(crate) fn add(&mut self) {
        self.0 += 1;
    }

    pub(crate) fn remove(&mut self) {
        self.0 -= 1;
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn require_none(self, object: Object, remedy: &'static str) -> Result<()> {
        if self.is_empty() {
            Ok(())
        } else {
            Err(VerbsError::Busy { object, remedy })
        }
    }
}
