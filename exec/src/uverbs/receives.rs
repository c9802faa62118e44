//! Receive rings. Posting a receive makes no call, so the transport reads the ring on each message.

use std::sync::Arc;

use parking_lot::Mutex;
use rockfall_abi::rxe::{rxe_recv_wqe, rxe_sge};
use rockfall_abi::uverbs::wc_flag;
use rockfall_device::verbs::{Cq, ReceiveRing, Sge, Wc, WcStatus};
use rockfall_fault::Verb;
use zerocopy::FromBytes;

use super::{MAX_SGE, Uverbs, cq, work};
use crate::call::{Core, Result};
use crate::ring::{Arena, Ring};

/// The receive ring of a QP or an SRQ, shared with the transport.
#[derive(Clone)]
pub(super) struct UverbsReceives {
    pub(super) ring: Arc<Mutex<Ring>>,
    max_sge: u32,
}

const fn element_size(max_sge: u32) -> usize {
    size_of::<rxe_recv_wqe>() + max_sge as usize * size_of::<rxe_sge>()
}

impl UverbsReceives {
    pub(super) fn new(arena: &Arc<Arena>, max_wr: u32, max_sge: u32) -> Result<Self> {
        let ring = Arc::new(Mutex::new(arena.ring(max_wr, element_size(max_sge))?));
        Ok(Self { ring, max_sge })
    }

    pub(super) fn discard(&self) {
        let mut ring = self.ring.lock();
        ring.skip();
        ring.release(ring.index());
    }
}

impl ReceiveRing for UverbsReceives {
    fn posted(&self) -> u32 {
        self.ring.lock().posted()
    }

    fn take(&mut self, sges: &mut Vec<Sge>) -> Option<u64> {
        let (mut ring, mut buffer) = (self.ring.lock(), [0; element_size(MAX_SGE)]);
        let (wqe, list) = rxe_recv_wqe::read_from_prefix(ring.take(&mut buffer)?).ok()?;
        ring.release(ring.index());
        sges.extend(work::sges(list).take(wqe.dma.num_sge.min(self.max_sge) as usize));
        Some(wqe.wr_id)
    }
}

impl Uverbs {
    pub(super) fn finish_receive(&mut self, core: &mut Core, cq: Cq, wc: &Wc) {
        let Some(qp) = self.qps.get_mut(&wc.qpn) else {
            return;
        };
        let imposed = match wc.status {
            // This receive completed in the same batch as a receive that a rule failed.
            WcStatus::Success if qp.has_failed_receive => Some(WcStatus::Flushed.code()),
            WcStatus::Success => (core.node.faults_mut()).handle_work(
                core.now,
                qp.owner,
                qp.describe(Verb::PostRecv),
            ),
            _ => None,
        };
        qp.has_failed_receive |= imposed.is_some();
        if imposed.is_some() {
            self.fail_qp(core, wc.qpn);
        } else if wc.status != WcStatus::Success {
            self.note_state(core, wc.qpn);
        }
        let failure = imposed.map(|status| cq::failed(wc.qpn, wc.wr_id, status));
        let mut entry = failure.unwrap_or_else(|| cq::entry(wc));
        if entry.status == WcStatus::Success as u32 && !core.imitates_mlx5() {
            // rxe sets the GRH flag on every receive, though only a datagram has a GRH.
            entry.wc_flags |= wc_flag::GRH;
        }
        self.complete(core, cq, &entry, wc.solicited);
    }
}
