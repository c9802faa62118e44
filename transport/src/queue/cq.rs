//! A completion queue, with its notification and its overrun.

use std::collections::VecDeque;

use crate::table::Users;
use crate::{Event, Notify, Wc, WcStatus};

/// A completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Cq(pub(crate) u32);

impl Cq {
    /// The CQ's number on the device.
    pub fn number(self) -> u32 {
        self.0
    }
}

/// The CQ was full, and the completion is lost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overrun;

pub(crate) struct CqState {
    handle: Cq,
    pub(crate) entries: VecDeque<Wc>,
    pub(crate) depth: u32,
    pub(crate) armed: Option<Notify>,
    pub(crate) qps: Users,
    overrun_reported: bool,
}

impl CqState {
    pub(crate) fn new(handle: Cq, depth: u32) -> Self {
        Self {
            handle,
            entries: VecDeque::new(),
            depth,
            armed: None,
            qps: Users::default(),
            overrun_reported: false,
        }
    }

    pub(crate) fn push(&mut self, wc: Wc, events: &mut VecDeque<Event>) -> Result<(), Overrun> {
        if self.entries.len() >= self.depth as usize {
            if !std::mem::replace(&mut self.overrun_reported, true) {
                events.push_back(Event::CqError(self.handle));
            }
            return Err(Overrun);
        }
        self.overrun_reported = false;
        self.entries.push_back(wc);
        let is_solicited_or_failed = wc.solicited || wc.status != WcStatus::Success;
        if self
            .armed
            .take_if(|armed| *armed == Notify::Next || is_solicited_or_failed)
            .is_some()
        {
            events.push_back(Event::Completion(self.handle));
        }
        Ok(())
    }
}
