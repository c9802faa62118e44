//! What the device reports: completions, their notifications, asynchronous events and counters.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::time::{Duration, Instant};

use super::error::{check_created, check_status, checked, require_verb};
use super::{
    AsyncEvent, EventObject, IbvCq, IbvSrq, IbvWc, Result, VerbsSession, sys, wait_until_readable,
};

/// The sleep between polls of a CQ. Spinning would starve rxe in a guest with one CPU.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(1);

impl VerbsSession {
    /// `ibv_create_cq`, with a completion channel of its own.
    pub fn create_cq(&mut self, entries: u32) -> Result<IbvCq> {
        let entries = entries as c_int;
        // SAFETY: the context is open, and the channel is destroyed only if no CQ has it.
        let cq = unsafe {
            let channel = self.verbs.ibv_create_comp_channel(self.context);
            let channel = check_created("ibv_create_comp_channel", channel)?;
            let cq = self
                .verbs
                .ibv_create_cq(self.context, entries, ptr::null_mut(), channel, 0);
            check_created("ibv_create_cq", cq).inspect_err(|_| {
                self.verbs.ibv_destroy_comp_channel(channel);
            })?
        };
        Ok(IbvCq(self.cqs.insert(cq)))
    }

    /// `ibv_resize_cq`. Returns the size that was granted.
    pub fn resize_cq(&mut self, cq: IbvCq, entries: u32) -> Result<u32> {
        let cq = *self.cqs.get(cq.0)?;
        // SAFETY: the CQ is in its table.
        unsafe {
            checked!(self.verbs.ibv_resize_cq(cq, entries as c_int))?;
            Ok((*cq).cqe as u32)
        }
    }

    /// `ibv_destroy_cq`.
    pub fn destroy_cq(&mut self, cq: IbvCq) -> Result<()> {
        let raw = *self.cqs.get(cq.0)?;
        // SAFETY: the CQ is in its table, and no other CQ uses its channel.
        unsafe {
            let channel = (*raw).channel;
            checked!(self.verbs.ibv_destroy_cq(raw))?;
            self.verbs.ibv_destroy_comp_channel(channel);
        }
        self.cqs.remove(cq.0).map(drop)
    }

    /// Polls until `count` completions have come or the time is up. A timeout is not an error.
    pub fn poll_cq(&mut self, cq: IbvCq, count: usize, timeout: Duration) -> Result<Vec<IbvWc>> {
        let cq = *self.cqs.get(cq.0)?;
        let poll = require_verb("ibv_poll_cq", self.context().ops.poll_cq)?;
        let start = Instant::now();
        let mut completions = Vec::new();
        while completions.len() < count {
            let mut wc = sys::ibv_wc::default();
            // SAFETY: the CQ is in its table, and there is room for one completion.
            match unsafe { poll(cq, 1, &mut wc) } {
                0 if start.elapsed() >= timeout => break,
                0 => std::thread::sleep(POLL_INTERVAL),
                1 => completions.push(completion(&wc, self.is_rxe)),
                failure => check_status("ibv_poll_cq", failure)?,
            }
        }
        Ok(completions)
    }

    /// `ibv_req_notify_cq`.
    pub fn req_notify_cq(&mut self, cq: IbvCq, solicited_only: bool) -> Result<()> {
        let cq = *self.cqs.get(cq.0)?;
        let notify = require_verb("ibv_req_notify_cq", self.context().ops.req_notify_cq)?;
        // SAFETY: the CQ is in its table.
        let status = unsafe { notify(cq, solicited_only.into()) };
        check_status("ibv_req_notify_cq", status)
    }

    /// Takes one notification. Returns whether one came in time.
    pub fn get_cq_event(&mut self, cq: IbvCq, timeout: Duration) -> Result<bool> {
        let mut cq = *self.cqs.get(cq.0)?;
        // SAFETY: the CQ is in its table, and its channel reports no other CQ.
        unsafe {
            let channel = (*cq).channel;
            if !wait_until_readable((*channel).fd, timeout)? {
                return Ok(false);
            }
            checked!(
                self.verbs
                    .ibv_get_cq_event(channel, &mut cq, &mut ptr::null_mut())
            )?;
            self.verbs.ibv_ack_cq_events(cq, 1);
        }
        Ok(true)
    }

    /// Takes one asynchronous event, if one comes in time.
    pub fn get_async_event(&mut self, timeout: Duration) -> Result<Option<AsyncEvent>> {
        if !wait_until_readable(self.context().async_fd, timeout)? {
            return Ok(None);
        }
        let mut event = sys::ibv_async_event::default();
        // SAFETY: the context is open, and only an event that was received is acknowledged. The
        // union started as zeroes, so it can be read as a pointer whichever member was set.
        let object = unsafe {
            checked!(self.verbs.ibv_get_async_event(self.context, &mut event))?;
            self.verbs.ibv_ack_async_event(&mut event);
            event.element.qp.cast()
        };
        Ok(Some(AsyncEvent {
            kind: event.event_type.into(),
            element: self.event_object(object)?,
        }))
    }

    fn event_object(&self, object: *mut c_void) -> Result<EventObject> {
        Ok(
            if let Some(handle) = self.qps.handle_of(|qp| qp.raw.cast() == object) {
                EventObject::Qp(self.qp_of(handle)?)
            } else if let Some(handle) = self.cqs.handle_of(|cq| cq.cast() == object) {
                EventObject::Cq(IbvCq(handle))
            } else if let Some(handle) = self.srqs.handle_of(|srq| srq.cast() == object) {
                EventObject::Srq(IbvSrq(handle))
            } else {
                EventObject::Device
            },
        )
    }

    /// The port's `hw_counters`, such as rxe's `duplicate_request` and `rcvd_rnr_err`.
    pub fn counters(&self) -> Result<BTreeMap<String, u64>> {
        Ok(self.port.counters())
    }
}

fn completion(wc: &sys::ibv_wc, is_rxe: bool) -> IbvWc {
    // rxe hands over the kernel's own flag, which is not the bit that libibverbs declares.
    const IB_WC_WITH_INVALIDATE: u32 = 1 << 2;
    let with_invalidate = match is_rxe {
        true => sys::IBV_WC_WITH_INV | IB_WC_WITH_INVALIDATE,
        false => sys::IBV_WC_WITH_INV,
    };
    // SAFETY: both members of the union are a `u32`.
    let imm_data = unsafe { wc.anon1.imm_data };
    let has = |flag| wc.wc_flags & flag != 0;
    IbvWc {
        wr_id: wc.wr_id,
        status: wc.status.into(),
        opcode: wc.opcode.into(),
        byte_len: wc.byte_len,
        imm: has(sys::IBV_WC_WITH_IMM).then_some(u32::from_be(imm_data)),
        invalidated_rkey: has(with_invalidate).then_some(imm_data),
        qp_num: wc.qp_num,
        src_qp: wc.src_qp,
        grh: has(sys::IBV_WC_GRH),
    }
}
