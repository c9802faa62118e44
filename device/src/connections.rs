//! Connections that move their QP as rdma_cm does: to RTS on the REP, and to ERR when they end.

use std::net::{IpAddr, SocketAddr};

use rockfall_clock::Instant;
use rockfall_cm::{Agreement, ConnParam, Connect, GsiEvent, PortSpace, RejectReason, ServiceId};
use rockfall_transport::{QpConnection, QpState, QpType};
use rockfall_wire::{CommId, IdMap, Qpn};

use crate::Device;

/// Why a call on a device was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The verbs refused the call.
    #[error(transparent)]
    Verbs(#[from] rockfall_transport::VerbsError),
    /// The CM refused the call.
    #[error(transparent)]
    Cm(#[from] rockfall_cm::GsiError),
    /// The device has no address of the peer's family.
    #[error("cannot reach {0}: give the device an address of that family")]
    NoRoute(IpAddr),
    /// The QP is UD, or is past INIT, or already belongs to a connection.
    #[error(
        "QP {0} cannot be connected: that takes an RC or UC QP in RESET or INIT, not yet in use"
    )]
    NotConnectable(Qpn),
}

/// Which QP belongs to which connection.
#[derive(Default)]
pub(crate) struct QpBindings {
    qps: IdMap<CommId, Qpn>,
    ids: IdMap<Qpn, CommId>,
    /// The accepted connections whose RTU has not arrived.
    awaiting_rtu: IdMap<Qpn, CommId>,
    /// The last connection whose QP refused the parameters of its REP. Its later events are
    /// dropped.
    abandoned: Option<CommId>,
}

impl QpBindings {
    fn bind(&mut self, id: CommId, qpn: Qpn) {
        self.qps.insert(id, qpn);
        self.ids.insert(qpn, id);
    }

    fn unbind(&mut self, id: CommId) -> Option<Qpn> {
        let qpn = self.qps.remove(&id)?;
        self.ids.remove(&qpn);
        self.awaiting_rtu.remove(&qpn);
        Some(qpn)
    }

    pub(crate) fn len(&self) -> usize {
        self.qps.len()
    }
}

impl Device {
    /// Listens for connection requests on a port of rdma_cm's TCP port space.
    pub fn listen(&mut self, port: u16) -> Result<(), DeviceError> {
        Ok(self.gsi.listen(ServiceId::new(PortSpace::TCP, port))?)
    }

    /// Undoes [`Device::listen`].
    pub fn stop_listening(&mut self, port: u16) {
        self.gsi
            .stop_listening(ServiceId::new(PortSpace::TCP, port));
    }

    /// The request that would connect a QP to an rdma_cm port, to adjust before [`Device::connect`].
    pub fn request_to(&self, peer: SocketAddr, qpn: Qpn) -> Result<Connect, DeviceError> {
        let service = ServiceId::new(PortSpace::TCP, peer.port());
        let mut connect = Connect::new(self.path_to(peer.ip())?, service, qpn);
        let init = self.verbs.query_qp(qpn)?.init;
        connect.param.srq = init.srq.is_some();
        if init.qp_type == QpType::Uc {
            connect.qp_type = rockfall_cm::ConnectedQpType::Uc;
        }
        Ok(connect)
    }

    /// Sends a REQ. The QP goes to RTS when the REP comes.
    pub fn connect(&mut self, now: Instant, connect: &Connect) -> Result<CommId, DeviceError> {
        self.check_connectable(connect.param.qpn)?;
        let id = self.gsi.connect(now, connect)?;
        self.bindings.bind(id, connect.param.qpn);
        Ok(id)
    }

    /// Sends a REP, and takes the QP to RTS. Data from the peer counts as its RTU.
    pub fn accept(
        &mut self,
        now: Instant,
        id: CommId,
        param: &ConnParam,
    ) -> Result<(), DeviceError> {
        self.check_connectable(param.qpn)?;
        let agreement = self.gsi.accept(now, id, param)?;
        self.move_qp_to_rts(&agreement)
            .inspect_err(|_| self.gsi.destroy(now, id))?;
        self.bindings.bind(id, param.qpn);
        self.bindings.awaiting_rtu.insert(param.qpn, id);
        Ok(())
    }

    /// Sends a DREQ, and flushes the QP.
    pub fn disconnect(&mut self, now: Instant, id: CommId) -> Result<(), DeviceError> {
        self.gsi.disconnect(now, id)?;
        self.flush_qp(id);
        Ok(())
    }

    /// Destroys a connection in any state, and flushes its QP. The peer may get a REJ or a DREQ.
    pub fn destroy_id(&mut self, now: Instant, id: CommId) {
        self.gsi.destroy(now, id);
        self.flush_qp(id);
    }

    pub(crate) fn data_arrived(&mut self, qpn: Qpn) {
        if !self.bindings.awaiting_rtu.is_empty()
            && let Some(id) = self.bindings.awaiting_rtu.remove(&qpn)
        {
            // This fails only if the connection is ending, and then no RTU is awaited.
            let _ = self.gsi.establish(id);
        }
    }

    /// The CM's next event. The state of the connection's QP is changed first.
    pub(crate) fn poll_cm_event(&mut self, now: Instant) -> Option<GsiEvent> {
        let is_abandoned = |event: &GsiEvent| {
            event
                .id()
                .is_some_and(|id| self.bindings.abandoned == Some(id))
        };
        let event =
            std::iter::from_fn(|| self.gsi.poll_event()).find(|event| !is_abandoned(event))?;
        Some(self.update_qp_for_event(now, event))
    }

    fn update_qp_for_event(&mut self, now: Instant, event: GsiEvent) -> GsiEvent {
        let Some((id, &qpn)) = event
            .id()
            .and_then(|id| Some((id, self.bindings.qps.get(&id)?)))
        else {
            return event;
        };
        match &event {
            GsiEvent::Reply(reply) if self.move_qp_to_rts(&reply.agreement).is_err() => {
                self.destroy_id(now, id);
                self.bindings.abandoned = Some(id);
                return GsiEvent::Rejected {
                    id,
                    reason: RejectReason::NO_RESOURCES,
                    private_data: Vec::new(),
                };
            }
            GsiEvent::Established { .. } => drop(self.bindings.awaiting_rtu.remove(&qpn)),
            GsiEvent::Disconnected { .. } => self.flush_qp(id),
            _ if event.ends() => self.flush_qp(id),
            _ => {}
        }
        event
    }

    fn check_connectable(&self, qpn: Qpn) -> Result<(), DeviceError> {
        let status = self.verbs.query_qp(qpn)?;
        let is_unused = matches!(status.state, QpState::Reset | QpState::Init);
        match is_unused
            && status.init.qp_type != QpType::Ud
            && !self.bindings.ids.contains_key(&qpn)
        {
            true => Ok(()),
            false => Err(DeviceError::NotConnectable(qpn)),
        }
    }

    fn move_qp_to_rts(&mut self, agreement: &Agreement) -> Result<(), DeviceError> {
        let current_attr = self.verbs.query_qp(agreement.qpn)?.attr;
        let mut connection =
            QpConnection::new(agreement.path, agreement.path_mtu, agreement.dest_qpn);
        connection.access = current_attr.access.unwrap_or(connection.access);
        connection.rq_psn = agreement.rq_psn;
        connection.sq_psn = agreement.sq_psn;
        connection.max_dest_rd_atomic = agreement.max_dest_rd_atomic;
        connection.max_rd_atomic = agreement.max_rd_atomic;
        connection.timeout = agreement.timeout;
        connection.retry_cnt = agreement.retry_cnt;
        connection.rnr_retry = agreement.rnr_retry;
        Ok(self.verbs.connect_qp(agreement.qpn, &connection)?)
    }

    fn flush_qp(&mut self, id: CommId) {
        if let Some(qpn) = self.bindings.unbind(id) {
            // This fails only if the application has destroyed or reset the QP already.
            let _ = self.verbs.modify_qp(qpn, &QpState::Error.into());
        }
    }
}
