//! Completion queues.

use std::sync::Arc;
use std::time::Duration;

use rockfall_device::verbs::{Cq, Wc, WcOpcode, WcStatus};
use rockfall_wire::Qpn;

use super::device::{DeviceRef, LockedDevice};
use super::error::MapError;
use super::{Device, Result};

/// Where work requests report their end. If dropped, it lasts until no QP uses it.
pub struct CompletionQueue(pub(super) Arc<OwnedCq>);

pub(super) struct OwnedCq {
    pub(super) device_ref: DeviceRef,
    pub(super) cq: Cq,
}

/// The end of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The id with which the request was posted.
    pub id: u64,
    /// How the request ended.
    pub status: WcStatus,
    /// The operation that completed.
    pub opcode: WcOpcode,
    /// The QP that did the work.
    pub qpn: u32,
    /// The length of the message. That of a datagram includes its 40-byte GRH.
    pub len: u32,
    /// The immediate data that was received.
    pub immediate: Option<u32>,
    /// The QP that a received datagram is from.
    pub source_qpn: Option<u32>,
}

impl Device {
    /// Makes a completion queue. Completions beyond its depth are lost, as on hardware.
    pub fn create_cq(&self, depth: u32) -> Result<CompletionQueue> {
        let (cq, device_ref) =
            self.create(|device, _| device.verbs().create_cq(depth).map_error())?;
        Ok(CompletionQueue(Arc::new(OwnedCq { device_ref, cq })))
    }
}

impl CompletionQueue {
    /// Takes the oldest completion, if there is one. In a simulator this lets no time pass.
    pub fn poll(&self) -> Result<Option<Completion>> {
        self.0.device_ref.call(|locked| self.take(locked))
    }

    /// Waits for a completion.
    pub fn wait(&self, timeout: Duration) -> Result<Completion> {
        self.0
            .device_ref
            .wait("completion", timeout, |locked| self.take(locked))
    }

    fn take(&self, locked: LockedDevice<'_>) -> Result<Option<Completion>> {
        let wc = locked.device.verbs().poll_cq(self.0.cq).map_error()?;
        Ok(wc.map(Completion::new))
    }
}

impl Completion {
    fn new(wc: Wc) -> Self {
        Self {
            id: wc.wr_id,
            status: wc.status,
            opcode: wc.opcode,
            qpn: wc.qpn.get(),
            len: wc.byte_len,
            immediate: wc.imm,
            source_qpn: wc.src_qp.map(Qpn::get),
        }
    }
}

impl Drop for OwnedCq {
    fn drop(&mut self) {
        // This fails only if a reboot has destroyed the object already.
        let _ = self.device_ref.verbs(|verbs| verbs.destroy_cq(self.cq));
    }
}
