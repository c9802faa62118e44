//! Verbs for completion queues.

use crate::error::{Result, check_range};
use crate::queue::cq::CqState;
use crate::{Cq, Notify, Object, Transport, Wc};

impl Transport {
    /// Creates a completion queue that holds exactly `depth` completions.
    pub fn create_cq(&mut self, depth: u32) -> Result<Cq> {
        check_range("the CQ's depth", depth, 1, self.config().limits.max_cqe)?;
        let cqs = &mut self.resources.cqs;
        cqs.insert(|id| CqState::new(Cq(id), depth)).map(Cq)
    }

    /// Changes a CQ's depth, to no less than the number of completions in it.
    pub fn resize_cq(&mut self, cq: Cq, depth: u32) -> Result<()> {
        let max = self.config().limits.max_cqe;
        let cq = self.resources.cqs.get_mut(cq.0)?;
        check_range("the CQ's depth", depth, cq.entries.len().max(1) as u32, max)?;
        cq.depth = depth;
        Ok(())
    }

    /// Destroys a CQ that no QP uses, with any completions in it.
    pub fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        let qps = self.resources.cqs.get(cq.0)?.qps;
        qps.require_none(Object::Cq, "destroy its QPs")?;
        self.resources.cqs.remove(cq.0).map(drop)
    }

    /// Takes the oldest completion.
    pub fn poll_cq(&mut self, cq: Cq) -> Result<Option<Wc>> {
        Ok(self.resources.cqs.get_mut(cq.0)?.entries.pop_front())
    }

    /// Asks for one [`Event::Completion`](crate::Event::Completion). Completions that are in the
    /// queue already do not raise it.
    pub fn req_notify_cq(&mut self, cq: Cq, notify: Notify) -> Result<()> {
        let cq = self.resources.cqs.get_mut(cq.0)?;
        cq.armed = cq.armed.max(Some(notify));
        Ok(())
    }
}
