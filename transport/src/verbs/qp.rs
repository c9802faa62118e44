//! Verbs for queue pairs. A QP's handle is its number.

use rockfall_wire::{Psn, Qkey, Qpn};

use crate::error::{Result, check_range};
use crate::qp::Qp;
use crate::resources::Resources;
use crate::table::Users;
use crate::{
    Object, QpAttr, QpConnection, QpInit, QpState, QpStatus, ReceiveRing, SendWr, Sge, Transport,
};

impl Transport {
    /// Creates a queue pair, in RESET.
    pub fn create_qp(&mut self, init: QpInit) -> Result<Qpn> {
        let (cap, limits) = (init.cap, &self.config().limits);
        check_range("max_send_wr", cap.max_send_wr, 0, limits.max_wr)?;
        check_range("max_send_sge", cap.max_send_sge, 0, limits.max_sge)?;
        check_range(
            "max_inline_data",
            cap.max_inline_data,
            0,
            limits.max_inline_data,
        )?;
        if init.srq.is_none() {
            check_range("max_recv_wr", cap.max_recv_wr, 0, limits.max_wr)?;
            check_range("max_recv_sge", cap.max_recv_sge, 0, limits.max_sge)?;
        }
        for_each_dependency(&mut self.resources, &init, |_| ())?;
        let config = &self.resources.config;
        let id = self
            .qps
            .insert(|id| Box::new(Qp::new(Qpn::new(id), init, config)))?;
        for_each_dependency(&mut self.resources, &init, Users::add)?;
        Ok(Qpn::new(id))
    }

    /// Changes a QP's state and attributes, by the rules of `ibv_modify_qp`.
    pub fn modify_qp(&mut self, qpn: Qpn, attr: &QpAttr) -> Result<()> {
        let qp = self.qps.get_mut(qpn.get())?;
        qp.modify(attr, &mut self.resources)?;
        qp.schedule(&mut self.ready, &mut self.resources);
        Ok(())
    }

    /// Takes an RC or UC QP from RESET or INIT to RTS.
    pub fn connect_qp(&mut self, qpn: Qpn, connection: &QpConnection) -> Result<()> {
        let QpStatus { init, state, .. } = self.query_qp(qpn)?;
        let steps = [
            QpAttr::init(connection.access),
            connection.rtr(init.qp_type),
            connection.rts(init.qp_type),
        ];
        self.modify_in_steps(qpn, state, &steps)
    }

    /// Takes a UD QP from RESET or INIT to RTS.
    pub fn activate_ud_qp(&mut self, qpn: Qpn, qkey: Qkey) -> Result<()> {
        let steps = [
            QpAttr {
                qkey: Some(qkey),
                ..QpState::Init.into()
            },
            QpState::Rtr.into(),
            QpAttr {
                sq_psn: Some(Psn::new(0)),
                ..QpState::Rts.into()
            },
        ];
        self.modify_in_steps(qpn, self.query_qp(qpn)?.state, &steps)
    }

    /// A QP's state and attributes.
    pub fn query_qp(&self, qpn: Qpn) -> Result<QpStatus> {
        Ok(self.qps.get(qpn.get())?.status())
    }

    /// Destroys a QP at once, in any state. Its outstanding work does not complete, but its queued
    /// acknowledgements are still sent.
    pub fn destroy_qp(&mut self, qpn: Qpn) -> Result<()> {
        let groups = self.qps.get(qpn.get())?.groups;
        groups.require_none(Object::Qp, "detach it from its multicast groups")?;
        let windows = self.resources.keys.windows_bound_by(qpn);
        windows.require_none(Object::Qp, "invalidate or destroy its type 2 windows")?;
        let mut qp = self.qps.remove(qpn.get())?;
        qp.reset(&mut self.resources);
        self.forget_destroyed_qps();
        for_each_dependency(&mut self.resources, qp.init(), Users::remove)
    }

    /// Posts a send work request, from RTS on. In the error state it is flushed at once.
    pub fn post_send(&mut self, qpn: Qpn, wr: &SendWr<'_>) -> Result<()> {
        let qp = self.qps.get_mut(qpn.get())?;
        qp.post_send(wr, &mut self.resources)?;
        qp.schedule(&mut self.ready, &mut self.resources);
        Ok(())
    }

    /// Posts a receive, from INIT on. In the error state it is flushed at once.
    pub fn post_recv(&mut self, qpn: Qpn, wr_id: u64, sges: &[Sge]) -> Result<()> {
        let qp = self.qps.get_mut(qpn.get())?;
        qp.post_recv(wr_id, sges, &mut self.resources)
    }

    /// Makes a QP take receives from `ring` when its own queue is empty, until it is reset.
    /// Receives put in the ring after the QP has entered the error state are not flushed.
    pub fn set_receive_ring(&mut self, qpn: Qpn, ring: impl ReceiveRing + 'static) -> Result<()> {
        let qp = self.qps.get_mut(qpn.get())?;
        qp.set_receive_ring(Box::new(ring));
        Ok(())
    }

    /// Applies all the steps, or none if any would be refused.
    fn modify_in_steps(&mut self, qpn: Qpn, mut from: QpState, steps: &[QpAttr]) -> Result<()> {
        let qp_type = self.qps.get(qpn.get())?.init().qp_type;
        for step in steps {
            from = step.check(qp_type, from, self.config().mtu)?;
        }
        steps.iter().try_for_each(|step| self.modify_qp(qpn, step))
    }
}

/// Visits the user count of each object that a QP depends on, and fails if one is missing.
fn for_each_dependency(
    resources: &mut Resources,
    init: &QpInit,
    visit: fn(&mut Users),
) -> Result<()> {
    visit(resources.pds.get_mut(init.pd.0)?);
    visit(&mut resources.cqs.get_mut(init.send_cq.0)?.qps);
    visit(&mut resources.cqs.get_mut(init.recv_cq.0)?.qps);
    if let Some(srq) = init.srq {
        visit(&mut resources.srqs.get_mut(srq.0)?.qps);
    }
    Ok(())
}
