//! Send rings: from the doorbell to the completion.
//!
//! The transport reports every send, signalled or not, since a slot is free only once its request
//! has completed. They complete in order, so each report is of the oldest that is pending.

use std::collections::VecDeque;

use rockfall_abi::rxe::{rxe_send_wqe, rxe_send_wr};
use rockfall_abi::uverbs::{ib_uverbs_post_send, ib_uverbs_wc};
use rockfall_device::verbs::{Cq, QpState, Wc, WcStatus};
use rockfall_fault::{Verb, VerbCall};
use rockfall_wire::Qpn;
use zerocopy::FromBytes;

use super::describe::work_opcode;
use super::{MAX_INLINE, Uverbs, UverbsCommand, UverbsHandler, cq, work};
use crate::call::{Core, Result, VerbsCall, require};
use crate::ring::Ring;

pub(super) struct UverbsSends {
    ring: Ring,
    pending: VecDeque<PendingSend>,
    /// The error completion of a request that will not run. It waits for earlier requests.
    early_failure: Option<ib_uverbs_wc>,
    /// Whether requests have been read from the ring since the last doorbell, as a stream's are.
    is_ahead: bool,
}

struct PendingSend {
    is_signalled: bool,
    /// The flags that rxe sets in the request's completion.
    rxe_flags: u32,
    /// The total length of its scatter list.
    length: u32,
    /// The ring index after its slot. The slots before that index are released when it completes.
    end: u32,
}

impl UverbsSends {
    pub(super) fn new(ring: Ring) -> Self {
        Self {
            ring,
            pending: VecDeque::new(),
            early_failure: None,
            is_ahead: false,
        }
    }

    /// The opcodes of the requests that have been posted, and not yet read.
    pub(super) fn posted_opcodes(&self) -> impl Iterator<Item = u32> {
        (0..self.ring.posted()).filter_map(|ahead| {
            let mut buffer = [0; size_of::<rxe_send_wr>()];
            let request = rxe_send_wr::read_from_bytes(self.ring.peek(ahead, &mut buffer));
            Some(request.ok()?.opcode)
        })
    }

    pub(super) fn discard(&mut self) {
        self.pending.clear();
        self.early_failure = None;
        self.take_back();
    }

    /// Discards the requests of a failed `ibv_post_send`. The provider has already put them in the
    /// ring.
    fn take_back(&mut self) {
        if self.early_failure.is_none() {
            self.ring.skip();
            self.release_if_idle();
        }
    }

    fn release_if_idle(&self) {
        if self.pending.is_empty() && self.early_failure.is_none() {
            self.ring.release(self.ring.index());
        }
    }
}

impl UverbsHandler<'_> {
    pub(super) fn post_send(&mut self, command: ib_uverbs_post_send) -> Result {
        let qp = self.uverbs.qp(self.call, command.qp_handle)?;
        let qpn = qp.qpn;
        qp.sends.is_ahead = false;
        // As on rxe, a request posted before RTS stays in the ring for the next doorbell.
        require(can_post(self.core, qpn) && command.wr_count == 0)?;
        self.uverbs.fetch_sends(self.core, qpn);
        self.uverbs
            .consider_stream(self.core, self.call.file, command.qp_handle, qpn);
        Ok(())
    }
}

impl Uverbs {
    /// Reads newly posted requests from the ring without waiting for their doorbell.
    pub(super) fn fetch_unannounced(&mut self, core: &mut Core, qpn: Qpn) {
        let Some(qp) = (self.qps.get_mut(&qpn)).filter(|qp| qp.sends.ring.posted() > 0) else {
            return;
        };
        if can_post(core, qpn) {
            qp.sends.is_ahead = true;
            self.fetch_sends(core, qpn);
        }
    }

    /// Whether a call is a doorbell whose requests were already read from the ring. Such a call
    /// began before any rule that matches it, so no rule can fail it.
    pub(crate) fn is_done_already(&mut self, call: &VerbsCall, command: &UverbsCommand) -> bool {
        (self.sends_of_doorbell(call, command))
            .is_some_and(|sends| sends.is_ahead && sends.ring.posted() == 0)
    }

    /// Discards the requests that the provider posted, if the call that a rule fails is a doorbell.
    pub(crate) fn take_back_sends(&mut self, call: &VerbsCall, command: &UverbsCommand) {
        if let Some(sends) = self.sends_of_doorbell(call, command) {
            sends.is_ahead = false;
            sends.take_back();
        }
    }

    fn sends_of_doorbell(
        &mut self,
        call: &VerbsCall,
        command: &UverbsCommand,
    ) -> Option<&mut UverbsSends> {
        let UverbsCommand::PostSend(doorbell) = command else {
            return None;
        };
        Some(&mut self.qp(call, doorbell.qp_handle).ok()?.sends)
    }

    pub(super) fn finish_send(&mut self, core: &mut Core, cq: Cq, wc: &Wc) {
        let Some(sends) = self.qps.get_mut(&wc.qpn).map(|qp| &mut qp.sends) else {
            return;
        };
        let Some(pending) = sends.pending.pop_front() else {
            return;
        };
        sends.ring.release(pending.end);
        sends.release_if_idle();
        let has_early_failure = sends.early_failure.is_some();
        if wc.status != WcStatus::Success {
            self.note_state(core, wc.qpn);
        }
        if pending.is_signalled || wc.status != WcStatus::Success {
            let mut entry = cq::entry(wc);
            if wc.status == WcStatus::Success && !core.imitates_mlx5() {
                entry.byte_len = pending.length;
                entry.wc_flags |= pending.rxe_flags;
            }
            self.complete(core, cq, &entry, false);
        }
        if has_early_failure {
            self.fetch_sends(core, wc.qpn);
        }
    }

    fn fetch_sends(&mut self, core: &mut Core, qpn: Qpn) {
        // Counted first, since the program can fill the ring as fast as it is emptied.
        let posted = self.qps.get(&qpn).map_or(0, |qp| qp.sends.ring.posted());
        for _ in 0..posted {
            if !self.report_early_failure(core, qpn) || self.fetch_one(core, qpn).is_none() {
                return;
            }
        }
        self.report_early_failure(core, qpn);
    }

    fn fetch_one(&mut self, core: &mut Core, qpn: Qpn) -> Option<()> {
        let qp = self.qps.get_mut(&qpn)?;
        if qp.sends.pending.len() >= qp.sends.ring.capacity() as usize {
            return None;
        }
        let mut buffer = [0; size_of::<rxe_send_wqe>() + MAX_INLINE as usize];
        let (wqe, data) = rxe_send_wqe::read_from_prefix(qp.sends.ring.take(&mut buffer)?).ok()?;
        let context = self.contexts.0.get(&qp.context)?;
        let request = VerbCall {
            opcodes: work_opcode(wqe.wr.opcode).into_iter().collect(),
            ..qp.describe(Verb::PostSend)
        };
        let posted = match (core.node.faults_mut()).handle_work(core.now, qp.owner, request) {
            Some(status) => Err(status),
            None => work::post(core, context, qp, &wqe, data).map_err(WcStatus::code),
        };
        match posted {
            Ok(()) => qp.sends.pending.push_back(PendingSend {
                is_signalled: qp.signals_all || work::is_signalled(&wqe),
                rxe_flags: work::rxe_flags(&wqe),
                length: wqe.dma.length,
                end: qp.sends.ring.index(),
            }),
            Err(status) => qp.sends.early_failure = Some(cq::failed(qpn, wqe.wr.wr_id, status)),
        }
        Some(())
    }

    /// Reports the `early_failure` completion once earlier requests are done. Returns whether later
    /// requests may run.
    fn report_early_failure(&mut self, core: &mut Core, qpn: Qpn) -> bool {
        let Some(qp) = self.qps.get_mut(&qpn) else {
            return false;
        };
        let Some(mut early_failure) = qp
            .sends
            .early_failure
            .take_if(|_| qp.sends.pending.is_empty())
        else {
            return qp.sends.early_failure.is_none();
        };
        qp.sends.release_if_idle();
        let cq = qp.init.send_cq;
        if !self.fail_qp(core, qpn) {
            early_failure.status = WcStatus::Flushed as u32;
        }
        self.complete(core, cq, &early_failure, false);
        true
    }
}

pub(super) fn can_post(core: &mut Core, qpn: Qpn) -> bool {
    let state = core.verbs().query_qp(qpn).map(|status| status.state);
    state.is_ok_and(|state| !matches!(state, QpState::Reset | QpState::Init | QpState::Rtr))
}
