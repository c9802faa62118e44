//! A shared receive queue and its limit.

use std::collections::VecDeque;

use super::recv::{RecvQueue, RecvWqe};
use crate::table::Users;
use crate::{Event, Pd, Sge};

/// A shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Srq(pub(crate) u32);

impl Srq {
    /// The SRQ's number on the device.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// The size and the limit of a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqAttr {
    /// The most receives that the SRQ can hold.
    pub max_wr: u32,
    /// The longest scatter list.
    pub max_sge: u32,
    /// [`Event::SrqLimitReached`] is raised once, when fewer receives than this are left.
    pub limit: u32,
}

impl SrqAttr {
    /// An SRQ of this size, with no limit set.
    pub fn new(max_wr: u32, max_sge: u32) -> Self {
        Self {
            max_wr,
            max_sge,
            limit: 0,
        }
    }
}

pub(crate) struct SharedQueue {
    pub(crate) handle: Srq,
    pub(crate) pd: Pd,
    pub(crate) queue: RecvQueue,
    pub(crate) limit: u32,
    pub(crate) qps: Users,
}

impl SharedQueue {
    pub(crate) fn pop(
        &mut self,
        sges: &mut Vec<Sge>,
        events: &mut VecDeque<Event>,
    ) -> Option<RecvWqe> {
        let wqe = self.queue.pop(sges)?;
        if self.queue.len() < self.limit {
            self.limit = 0;
            events.push_back(Event::SrqLimitReached(self.handle));
        }
        Some(wqe)
    }
}
