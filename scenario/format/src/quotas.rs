//! Limits on what reading one file may cost. A short file could otherwise use any amount of memory.

use std::cell::Cell;

use crate::Result;
use crate::document::FilePosition;

/// A limit on one resource, and how much of it the file has used.
pub(crate) struct Quota {
    what: &'static str,
    limit: usize,
    used: Cell<usize>,
}

impl Quota {
    pub(crate) fn new(limit: usize, what: &'static str) -> Self {
        let used = Cell::new(0);
        Self { what, limit, used }
    }

    pub(crate) fn spend(&self, amount: usize, position: &FilePosition) -> Result<()> {
        self.used.set(self.used.get().saturating_add(amount));
        let Self { what, limit, used } = self;
        match used.get() <= *limit {
            true => Ok(()),
            false => Err(position.error(format!("a scenario may have at most {limit} {what}"))),
        }
    }
}
