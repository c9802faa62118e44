//! The verbs objects that an app works with, made together and destroyed together.

use std::net::SocketAddr;

use rockfall_clock::Instant;
use rockfall_device::cm::{self, DisconnectCause, RejectReason};
use rockfall_device::verbs::{
    Access, Cq, Mr, Notify, Pd, QpAttr, QpCap, QpInit, QpType, Srq, SrqAttr, VerbsError, Wc,
    WcStatus,
};
use rockfall_device::{AppError, Device};
use rockfall_wire::{CommId, Qpn};

/// A PD with its regions, an optional SRQ, and one CQ. Poll the CQ until empty to arm it again.
pub(super) struct Queues {
    pd: Pd,
    pub(super) cq: Cq,
    regions: Vec<Mr>,
    srq: Option<Srq>,
}

/// A CQ takes memory only as it fills, so a depth that never overflows costs nothing.
const CQ_DEPTH: u32 = 1 << 20;

impl Queues {
    pub(super) fn new(device: &mut Device) -> Result<Self, VerbsError> {
        let verbs = device.verbs();
        let depth = CQ_DEPTH.min(verbs.config().limits.max_cqe);
        let pd = verbs.alloc_pd()?;
        let cq = verbs
            .create_cq(depth)
            .inspect_err(|_| _ = verbs.dealloc_pd(pd))?;
        verbs.req_notify_cq(cq, Notify::Next)?;
        let (regions, srq) = (Vec::new(), None);
        Ok(Self {
            pd,
            cq,
            regions,
            srq,
        })
    }

    /// Registers zeroed memory that the peer may read and write.
    pub(super) fn register(&mut self, device: &mut Device, len: usize) -> Result<Mr, VerbsError> {
        let region = device
            .verbs()
            .reg_mr(self.pd, vec![0; len], Access::READ_WRITE)?;
        self.regions.push(region);
        Ok(region)
    }

    /// Makes an SRQ, which every QP that is made later will use.
    pub(super) fn create_srq(
        &mut self,
        device: &mut Device,
        max_wr: u32,
    ) -> Result<Srq, VerbsError> {
        let attr = SrqAttr::new(max_wr, 1);
        Ok(*self.srq.insert(device.verbs().create_srq(self.pd, attr)?))
    }

    /// Makes a QP in INIT. The caller must destroy it.
    pub(super) fn create_qp(
        &self,
        device: &mut Device,
        qp_type: QpType,
        depth: u32,
    ) -> Result<Qpn, VerbsError> {
        let mut init = QpInit::new(qp_type, self.pd, self.cq);
        init.srq = self.srq;
        init.cap = QpCap {
            max_send_wr: depth,
            ..init.cap
        };
        let qpn = device.verbs().create_qp(init)?;
        device
            .verbs()
            .modify_qp(qpn, &QpAttr::init(Access::READ_WRITE))?;
        Ok(qpn)
    }

    /// Takes a completion. If there is none, arms the CQ for the next.
    pub(super) fn poll(&self, device: &mut Device) -> Result<Option<Wc>, VerbsError> {
        let completion = device.verbs().poll_cq(self.cq)?;
        if completion.is_none() {
            device.verbs().req_notify_cq(self.cq, Notify::Next)?;
        }
        Ok(completion)
    }

    /// Destroys every object. Destroy the QPs first. Errors are ignored, as a reboot may have
    /// destroyed the objects.
    pub(super) fn destroy(self, device: &mut Device) {
        let verbs = device.verbs();
        let _ = self.srq.map(|srq| verbs.destroy_srq(srq));
        for region in self.regions {
            let _ = verbs.dereg_mr(region);
        }
        let _ = verbs.destroy_cq(self.cq);
        let _ = verbs.dealloc_pd(self.pd);
    }
}

/// Refuses a size from the user if allocating that much would abort the process.
pub(super) fn check_allocatable(size: u32) -> Result<usize, AppError> {
    let mut probe = Vec::<u8>::new();
    let reserved = probe.try_reserve_exact(size as usize);
    // An allocation that nothing uses may be optimised into a success.
    std::hint::black_box(&probe);
    reserved.map_err(|_| format!("there is no memory for {size} bytes; lower `size`"))?;
    Ok(size as usize)
}

/// Begins to connect a QP. On failure, destroys the QP.
pub(super) fn connect_qp(
    now: Instant,
    device: &mut Device,
    peer: SocketAddr,
    qpn: Qpn,
) -> Result<CommId, AppError> {
    let request = device.request_to(peer, qpn);
    let id = request.and_then(|request| device.connect(now, &request));
    Ok(id.inspect_err(|_| _ = device.verbs().destroy_qp(qpn))?)
}

/// Ends a connection in any state, and destroys its QP.
pub(super) fn close_connection(now: Instant, device: &mut Device, id: CommId, qpn: Qpn) {
    device.destroy_id(now, id);
    // A reboot may have destroyed the QP already.
    let _ = device.verbs().destroy_qp(qpn);
}

/// Rejects a connection request with the reason "no resources".
pub(super) fn send_rej(now: Instant, device: &mut Device, id: CommId) {
    // The peer may have given the request up already.
    let _ = device
        .gsi()
        .reject(now, id, RejectReason::NO_RESOURCES, &[]);
}

/// Whether the connection carries no more data after this event.
pub(super) fn closes_connection(event: &cm::GsiEvent) -> bool {
    event.ends() || matches!(event, cm::GsiEvent::Disconnected { .. })
}

/// Why a client's connection closed, if the client did not ask for that.
pub(super) fn closing_error(event: &cm::GsiEvent) -> Option<AppError> {
    use DisconnectCause::{Peer, Stale};
    let text = match event {
        cm::GsiEvent::Rejected { reason, .. } => {
            format!("the connection was rejected with {reason}")
        }
        cm::GsiEvent::Unreachable { .. } => "the peer never answered the connection request".into(),
        cm::GsiEvent::Disconnected {
            cause: cause @ (Peer | Stale),
            ..
        } => {
            format!("the connection ended early, {cause}")
        }
        _ => return None,
    };
    Some(text.into())
}

pub(super) fn check_success(completion: &Wc) -> Result<(), AppError> {
    let Wc { opcode, status, .. } = completion;
    match status {
        WcStatus::Success => Ok(()),
        _ => Err(format!(
            "{opcode:?} completed with status {}: {status}",
            status.code()
        )
        .into()),
    }
}

pub(super) const REBOOTED_MESSAGE: &str = "the device rebooted, and forgot the connection";
