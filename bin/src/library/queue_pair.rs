//! Queue pairs.

use std::net::IpAddr;
use std::sync::Arc;

use rockfall_device::verbs::{self, Access, QpAttr, QpCap, QpInit, QpState, QpType};
use rockfall_wire::{Psn, Qkey, Qpn};

use super::completion::OwnedCq;
use super::device::DeviceRef;
use super::error::MapError;
use super::{CompletionQueue, ConnectOptions, Device, Error, Result, Slice, Work};

/// A send queue and a receive queue. Its [`Connection`](crate::Connection) keeps it alive.
pub struct QueuePair(pub(super) Arc<OwnedQp>);

pub(super) struct OwnedQp {
    pub(super) device_ref: DeviceRef,
    pub(super) qpn: Qpn,
    _cq: Arc<OwnedCq>,
}

/// What two QPs tell each other when they connect without the CM, as the stock pingpongs do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The port's address.
    pub ip: IpAddr,
    /// The QP's number.
    pub qpn: u32,
    /// The first PSN that the QP sends.
    pub psn: u32,
}

impl Device {
    /// Makes a QP in INIT, whose two queues hold `depth` requests each and complete on `cq`.
    pub fn create_qp(&self, kind: QpType, cq: &CompletionQueue, depth: u32) -> Result<QueuePair> {
        let ((), device_ref) = self.create(|_, _| Ok(()))?;
        device_ref.check_same(&cq.0.device_ref, "completion queue")?;
        let qpn = device_ref.call(|it| {
            let verbs = it.device.verbs();
            let max_sge = verbs.config().limits.max_sge;
            let mut init = QpInit::new(kind, it.store.pd, cq.0.cq);
            init.cap = QpCap {
                max_send_wr: depth,
                max_recv_wr: depth,
                max_send_sge: max_sge,
                max_recv_sge: max_sge,
                max_inline_data: 0,
            };
            let qpn = verbs.create_qp(init).map_error()?;
            verbs
                .modify_qp(qpn, &init_attr(kind))
                .map_error()
                .map(|()| qpn)
        })?;
        let _cq = cq.0.clone();
        Ok(QueuePair(Arc::new(OwnedQp {
            device_ref,
            qpn,
            _cq,
        })))
    }
}

/// The move to INIT. The QP allows a peer everything, so that each region's own access decides.
fn init_attr(kind: QpType) -> QpAttr {
    if kind != QpType::Ud {
        return QpAttr::init(Access::READ_WRITE | Access::FLUSH_GLOBAL);
    }
    let mut attr = QpAttr::from(QpState::Init);
    attr.qkey = Some(Qkey(0));
    attr
}

pub(super) fn checked_qpn(number: u32) -> Result<Qpn> {
    let qpn = Some(Qpn::new(number)).filter(|qpn| qpn.get() == number);
    qpn.ok_or_else(|| Error::refused(format!("{number:#x} is no QP number: those have 24 bits")))
}

impl QueuePair {
    /// The QP's number.
    pub fn qpn(&self) -> u32 {
        self.0.qpn.get()
    }

    /// The QP's state.
    pub fn state(&self) -> Result<QpState> {
        let status = self.0.device_ref.verbs(|verbs| verbs.query_qp(self.0.qpn));
        Ok(status?.state)
    }

    /// Posts a receive. Its completion will have this `id`.
    pub fn post_recv(&self, id: u64, into: &[Slice]) -> Result<()> {
        let sges: Vec<_> = into.iter().map(|slice| slice.0).collect();
        self.0
            .device_ref
            .verbs(|verbs| verbs.post_recv(self.0.qpn, id, &sges))
    }

    /// Posts to the send queue. Its completion will have this `id`.
    pub fn post_send(&self, id: u64, work: &Work) -> Result<()> {
        self.0.device_ref.call(|it| {
            let request = work.request(id, it.device)?;
            it.device
                .verbs()
                .post_send(self.0.qpn, &request)
                .map_error()
        })
    }

    /// Takes an RC or UC QP to RTS without the CM, to send from `psn` on, at the port's path MTU.
    pub fn pair(&self, psn: u32, peer: Endpoint, options: &ConnectOptions) -> Result<()> {
        self.0.device_ref.call(|it| {
            let path = it.device.path_to(peer.ip).map_error()?;
            let mut connection =
                verbs::QpConnection::new(path, it.device.mtu(), checked_qpn(peer.qpn)?);
            connection.sq_psn = Psn::new(psn);
            connection.rq_psn = Psn::new(peer.psn);
            options.apply_to(&mut connection);
            it.device
                .verbs()
                .connect_qp(self.0.qpn, &connection)
                .map_error()
        })
    }

    /// Takes a UD QP to RTS. It receives the datagrams that carry this Q_Key.
    pub fn activate(&self, qkey: u32) -> Result<()> {
        self.0
            .device_ref
            .verbs(|verbs| verbs.activate_ud_qp(self.0.qpn, Qkey(qkey)))
    }
}

impl Drop for OwnedQp {
    fn drop(&mut self) {
        // This fails only if a reboot has destroyed the object already.
        let _ = self.device_ref.verbs(|verbs| verbs.destroy_qp(self.qpn));
    }
}
