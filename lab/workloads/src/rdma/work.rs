//! Posts work requests.
//!
//! An invalid request is passed on, so that the device reports the error. It is refused here only
//! if the provider, which runs in this process, would follow a bad pointer.

use std::ffi::c_int;
use std::ptr;

use super::error::{check_status, require_verb};
use super::{
    CallError, IbvQp, IbvQpType, IbvSendFlags, IbvSendWr, IbvSge, IbvSrq, RemoteBuffer, Result,
    SendOp, VerbsSession, sys,
};

impl VerbsSession {
    /// `ibv_post_send` for each request, up to the first that is refused.
    pub fn post_sends(&mut self, qp: IbvQp, requests: Vec<IbvSendWr>) -> Result<()> {
        requests
            .iter()
            .try_for_each(|request| self.post_send(qp, request))
    }

    pub(crate) fn post_send(&mut self, qp: IbvQp, request: &IbvSendWr) -> Result<()> {
        let qp = self.qps.get(qp.handle)?;
        if (qp.qp_type == IbvQpType::Ud) != matches!(request.op, SendOp::SendTo { .. }) {
            return Err(CallError::other(
                "SendTo is for UD QPs, and they take nothing else",
            ));
        }
        let inline = request.flags.contains(IbvSendFlags::INLINE);
        if inline && !request.sg_list.iter().all(|sge| self.is_mapped(sge)) {
            return Err(CallError::other("inline data must lie in a region"));
        }
        let Some(mut wr) = self.send_wr(request)? else {
            return self.post_to_ring(qp, request);
        };
        let post = require_verb("ibv_post_send", self.context().ops.post_send)?;
        // SAFETY: all that the request points to is in a table, or was checked above.
        let status = unsafe { post(qp.raw, &mut wr, &mut ptr::null_mut()) };
        check_status("ibv_post_send", status)?;
        if let SendOp::BindMw { mw, rkey, .. } = request.op {
            // SAFETY: the window is in its table. Its next bind names it by this key, and keeping
            // a type 2 window's key current is left to the caller.
            unsafe { (**self.mws.get(mw.handle)?).rkey = rkey };
        }
        Ok(())
    }

    /// `None` for ATOMIC WRITE and FLUSH, which `ibv_post_send` does not know.
    fn send_wr(&self, request: &IbvSendWr) -> Result<Option<sys::ibv_send_wr>> {
        let mut wr = sys::ibv_send_wr {
            wr_id: request.wr_id,
            sg_list: request.sg_list.as_ptr().cast_mut().cast(),
            num_sge: sge_count(&request.sg_list),
            send_flags: request.flags.bits(),
            ..Default::default()
        };
        (wr.opcode, wr.anon1.imm_data) = match request.op {
            SendOp::Send { imm } => send_opcode_and_imm(imm),
            SendOp::SendWithInv { rkey } => (sys::IBV_WR_SEND_WITH_INV, rkey),
            SendOp::SendTo { ah, qpn, qkey, imm } => {
                wr.wr.ud.ah = *self.ahs.get(ah.0)?;
                wr.wr.ud.remote_qpn = qpn;
                wr.wr.ud.remote_qkey = qkey;
                send_opcode_and_imm(imm)
            }
            SendOp::Write { remote, imm } => {
                set_rdma(&mut wr, remote);
                imm.map_or((sys::IBV_WR_RDMA_WRITE, 0), |imm| {
                    (sys::IBV_WR_RDMA_WRITE_WITH_IMM, imm.to_be())
                })
            }
            SendOp::Read { remote } => {
                set_rdma(&mut wr, remote);
                (sys::IBV_WR_RDMA_READ, 0)
            }
            SendOp::CompareSwap {
                remote,
                compare,
                swap,
            } => {
                set_atomic(&mut wr, remote, compare, swap);
                (sys::IBV_WR_ATOMIC_CMP_AND_SWP, 0)
            }
            SendOp::FetchAdd { remote, add } => {
                set_atomic(&mut wr, remote, add, 0);
                (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, 0)
            }
            SendOp::LocalInv { rkey } => (sys::IBV_WR_LOCAL_INV, rkey),
            SendOp::BindMw { mw, rkey, bind } => {
                wr.anon2.bind_mw.mw = *self.mws.get(mw.handle)?;
                wr.anon2.bind_mw.rkey = rkey;
                wr.anon2.bind_mw.bind_info = self.bind_info(bind)?;
                (sys::IBV_WR_BIND_MW, 0)
            }
            SendOp::AtomicWrite { .. } | SendOp::Flush { .. } => return Ok(None),
        };
        Ok(Some(wr))
    }

    /// `ibv_post_recv`. On UD, the first 40 bytes take the GRH.
    pub fn post_recv(&mut self, qp: IbvQp, wr_id: u64, sg_list: Vec<IbvSge>) -> Result<()> {
        let qp = self.qps.get(qp.handle)?.raw;
        let post = require_verb("ibv_post_recv", self.context().ops.post_recv)?;
        // SAFETY: the QP is in its table, and the scatter list outlives the call.
        let status = unsafe { post(qp, &mut recv_wr(wr_id, &sg_list), &mut ptr::null_mut()) };
        check_status("ibv_post_recv", status)
    }

    /// `ibv_post_srq_recv`.
    pub fn post_srq_recv(&mut self, srq: IbvSrq, wr_id: u64, sg_list: Vec<IbvSge>) -> Result<()> {
        let srq = *self.srqs.get(srq.0)?;
        let post = require_verb("ibv_post_srq_recv", self.context().ops.post_srq_recv)?;
        // SAFETY: the SRQ is in its table, and the scatter list outlives the call.
        let status = unsafe { post(srq, &mut recv_wr(wr_id, &sg_list), &mut ptr::null_mut()) };
        check_status("ibv_post_srq_recv", status)
    }
}

fn send_opcode_and_imm(imm: Option<u32>) -> (u32, u32) {
    imm.map_or((sys::IBV_WR_SEND, 0), |imm| {
        (sys::IBV_WR_SEND_WITH_IMM, imm.to_be())
    })
}

fn set_rdma(wr: &mut sys::ibv_send_wr, remote: RemoteBuffer) {
    wr.wr.rdma.remote_addr = remote.addr;
    wr.wr.rdma.rkey = remote.rkey;
}

fn set_atomic(wr: &mut sys::ibv_send_wr, remote: RemoteBuffer, compare_add: u64, swap: u64) {
    wr.wr.atomic.remote_addr = remote.addr;
    wr.wr.atomic.compare_add = compare_add;
    wr.wr.atomic.swap = swap;
    wr.wr.atomic.rkey = remote.rkey;
}

fn recv_wr(wr_id: u64, sg_list: &[IbvSge]) -> sys::ibv_recv_wr {
    sys::ibv_recv_wr {
        wr_id,
        next: ptr::null_mut(),
        sg_list: sg_list.as_ptr().cast_mut().cast(),
        num_sge: sge_count(sg_list),
    }
}

fn sge_count(sg_list: &[IbvSge]) -> c_int {
    c_int::try_from(sg_list.len()).unwrap_or(c_int::MAX)
}
