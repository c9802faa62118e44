//! Verbs for shared receive queues.

use crate::error::{Result, check_range, require};
use crate::queue::recv::RecvQueue;
use crate::queue::srq::SharedQueue;
use crate::table::Users;
use crate::{Object, Pd, ReceiveRing, Sge, Srq, SrqAttr, Transport};

impl Transport {
    /// Creates a shared receive queue. Its buffers are in `pd`, whichever QP fills them.
    pub fn create_srq(&mut self, pd: Pd, attr: SrqAttr) -> Result<Srq> {
        self.check_srq_attr(attr, 0)?;
        let users = self.resources.pds.get_mut(pd.0)?;
        let id = self.resources.srqs.insert(|id| SharedQueue {
            handle: Srq(id),
            pd,
            queue: RecvQueue::new(attr.max_wr, attr.max_sge),
            limit: attr.limit,
            qps: Users::default(),
        })?;
        users.add();
        Ok(Srq(id))
    }

    /// An SRQ's size, and its limit: zero once that has been reached.
    pub fn query_srq(&self, srq: Srq) -> Result<SrqAttr> {
        let srq = self.resources.srqs.get(srq.0)?;
        Ok(SrqAttr {
            max_wr: srq.queue.max_wr,
            max_sge: srq.queue.max_sge,
            limit: srq.limit,
        })
    }

    /// Resizes an SRQ, to no less than the number of receives in it, and sets its limit.
    pub fn modify_srq(&mut self, srq: Srq, attr: SrqAttr) -> Result<()> {
        let queue = &self.resources.srqs.get(srq.0)?.queue;
        require(
            attr.max_sge == queue.max_sge,
            "an SRQ's max_sge cannot change: pass what query_srq returns",
        )?;
        self.check_srq_attr(attr, queue.len())?;
        let srq = self.resources.srqs.get_mut(srq.0)?;
        (srq.queue.max_wr, srq.limit) = (attr.max_wr, attr.limit);
        Ok(())
    }

    /// Destroys an SRQ that no QP uses. Its receives do not complete.
    pub fn destroy_srq(&mut self, srq: Srq) -> Result<()> {
        let qps = self.resources.srqs.get(srq.0)?.qps;
        qps.require_none(Object::Srq, "destroy its QPs")?;
        let pd = self.resources.srqs.remove(srq.0)?.pd;
        self.resources.pds.get_mut(pd.0).map(Users::remove)
    }

    /// Posts a receive to an SRQ.
    pub fn post_srq_recv(&mut self, srq: Srq, wr_id: u64, sges: &[Sge]) -> Result<()> {
        self.resources.srqs.get_mut(srq.0)?.queue.push(wr_id, sges)
    }

    /// Makes an SRQ take receives from `ring` when its own queue is empty.
    pub fn set_srq_ring(&mut self, srq: Srq, ring: impl ReceiveRing + 'static) -> Result<()> {
        self.resources.srqs.get_mut(srq.0)?.queue.ring = Some(Box::new(ring));
        Ok(())
    }

    fn check_srq_attr(&self, attr: SrqAttr, posted: u32) -> Result<()> {
        let limits = &self.config().limits;
        check_range(
            "the SRQ's max_wr",
            attr.max_wr,
            posted.max(1),
            limits.max_wr,
        )?;
        check_range("the SRQ's max_sge", attr.max_sge, 0, limits.max_sge)?;
        check_range("the SRQ's limit", attr.limit, 0, attr.max_wr)
    }
}
