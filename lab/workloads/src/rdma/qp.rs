//! Queue pairs, shared receive queues, address handles and multicast groups.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::net::{IpAddr, UdpSocket};
use std::ptr;

use super::error::{check_created, check_status, checked};
use super::port::{address_of, gid_of};
use super::rxe_ring::{DeviceMappings, SendRing};
use super::{
    CallError, CmId, IbvAccess, IbvAh, IbvPd, IbvQp, IbvQpInit, IbvQpState, IbvQpType, IbvSrq,
    QpSetup, Result, VerbsSession, sys,
};

/// The sizes in bytes of the `ibv_mtu` codes 1 to 5.
const MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];

pub(super) struct OpenQp {
    pub(super) raw: *mut sys::ibv_qp,
    pub(super) qp_type: IbvQpType,
    /// `None` unless the device is rxe.
    pub(super) send_ring: Option<SendRing>,
    /// The CM id that the QP was created on, whose `qp` field points to it.
    cm_id: Option<CmId>,
    /// The attached multicast groups, each with the socket that holds its IP membership.
    groups: BTreeMap<IpAddr, UdpSocket>,
}

impl VerbsSession {
    /// `ibv_create_qp`.
    pub fn create_qp(&mut self, init: IbvQpInit) -> Result<IbvQp> {
        self.create_qp_for(None, init)
    }

    /// `rdma_create_qp`: librdmacm moves this QP through its states.
    pub fn cm_create_qp(&mut self, id: CmId, init: IbvQpInit) -> Result<IbvQp> {
        self.create_qp_for(Some(id), init)
    }

    fn create_qp_for(&mut self, cm_id: Option<CmId>, init: IbvQpInit) -> Result<IbvQp> {
        let pd = *self.pds.get(init.pd.0)?;
        let mut attr = self.init_attr(&init)?;
        let cmd_fd = self.is_rxe.then_some(self.context().cmd_fd);
        let mappings_before = cmd_fd.and_then(DeviceMappings::snapshot);
        // SAFETY: the PD, the id and all that `attr` points to are in their tables.
        let raw = unsafe {
            if let Some(id) = cm_id {
                let id = *self.ids.get(id.0)?;
                check_status("rdma_create_qp", self.cm.rdma_create_qp(id, pd, &mut attr))?;
                (*id).qp
            } else {
                check_created("ibv_create_qp", self.verbs.ibv_create_qp(pd, &mut attr))?
            }
        };
        let handle = self.qps.insert(OpenQp {
            raw,
            qp_type: init.qp_type,
            send_ring: mappings_before.and_then(DeviceMappings::new_send_ring),
            cm_id,
            groups: BTreeMap::new(),
        });
        self.qp_of(handle)
    }

    fn init_attr(&self, init: &IbvQpInit) -> Result<sys::ibv_qp_init_attr> {
        let cq = *self.cqs.get(init.cq.0)?;
        Ok(sys::ibv_qp_init_attr {
            qp_context: ptr::null_mut(),
            send_cq: cq,
            recv_cq: cq,
            srq: match init.srq {
                Some(srq) => *self.srqs.get(srq.0)?,
                None => ptr::null_mut(),
            },
            cap: sys::ibv_qp_cap {
                max_send_wr: init.max_send_wr,
                max_recv_wr: init.max_recv_wr,
                max_send_sge: init.max_send_sge,
                max_recv_sge: init.max_recv_sge,
                max_inline_data: init.max_inline_data,
            },
            qp_type: init.qp_type.code(),
            sq_sig_all: 0,
        })
    }

    pub(super) fn qp_of(&self, handle: usize) -> Result<IbvQp> {
        // SAFETY: the QP is in its table.
        let qpn = unsafe { (*self.qps.get(handle)?.raw).qp_num };
        Ok(IbvQp { handle, qpn })
    }

    /// `ibv_destroy_qp`, also for a QP of `cm_create_qp`.
    pub fn destroy_qp(&mut self, qp: IbvQp) -> Result<()> {
        // SAFETY: the QP is in its table.
        unsafe { checked!(self.verbs.ibv_destroy_qp(self.qps.get(qp.handle)?.raw)) }?;
        let cm_id = self.qps.remove(qp.handle)?.cm_id;
        if let Some(&id) = cm_id.and_then(|id| self.ids.get(id.0).ok()) {
            // SAFETY: the id is in its table. `rdma_destroy_qp` does the same, but hides failure.
            unsafe { (*id).qp = ptr::null_mut() };
        }
        Ok(())
    }

    /// Takes a QP of any type from RESET to RTS.
    pub fn set_up_qp(&mut self, qp: IbvQp, setup: QpSetup) -> Result<()> {
        use sys::*;
        let mut attr = ibv_qp_attr {
            port_num: self.port.number,
            qkey: QpSetup::QKEY,
            qp_access_flags: setup.qp_access_flags.bits(),
            ah_attr: self.ah_attr(setup.dest, setup.traffic_class)?,
            path_mtu: mtu_code(setup.path_mtu)?,
            dest_qp_num: setup.dest_qp_num,
            rq_psn: setup.rq_psn,
            sq_psn: setup.sq_psn,
            timeout: setup.timeout,
            retry_cnt: setup.retry_cnt,
            rnr_retry: setup.rnr_retry,
            min_rnr_timer: setup.min_rnr_timer,
            max_rd_atomic: setup.max_rd_atomic,
            max_dest_rd_atomic: setup.max_dest_rd_atomic,
            ..Default::default()
        };
        let peer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        let requester =
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        let (init, rtr, rts) = match self.qps.get(qp.handle)?.qp_type {
            IbvQpType::Ud => (IBV_QP_QKEY, 0, 0),
            IbvQpType::Rc => (IBV_QP_ACCESS_FLAGS, peer | responder, requester),
            _ => (IBV_QP_ACCESS_FLAGS, peer, 0),
        };
        for (state, mask) in [
            (IbvQpState::Init, init | IBV_QP_PORT | IBV_QP_PKEY_INDEX),
            (IbvQpState::Rtr, rtr),
            (IbvQpState::Rts, rts | IBV_QP_SQ_PSN),
        ] {
            attr.qp_state = state.code();
            self.modify_qp(qp, attr, mask | IBV_QP_STATE)?;
        }
        Ok(())
    }

    /// Changes only a QP's state. A move to SQD asks for the `SqDrained` event.
    pub fn set_qp_state(&mut self, qp: IbvQp, state: IbvQpState) -> Result<()> {
        let (mut attr, mut mask) = (sys::ibv_qp_attr::default(), sys::IBV_QP_STATE);
        attr.qp_state = state.code();
        if state == IbvQpState::Sqd {
            attr.en_sqd_async_notify = 1;
            mask |= sys::IBV_QP_EN_SQD_ASYNC_NOTIFY;
        }
        self.modify_qp(qp, attr, mask)
    }

    /// Changes only a QP's `qp_access_flags`.
    pub fn set_qp_access(&mut self, qp: IbvQp, access: IbvAccess) -> Result<()> {
        let attr = sys::ibv_qp_attr {
            qp_access_flags: access.bits(),
            ..Default::default()
        };
        self.modify_qp(qp, attr, sys::IBV_QP_ACCESS_FLAGS)
    }

    fn modify_qp(&self, qp: IbvQp, mut attr: sys::ibv_qp_attr, mask: u32) -> Result<()> {
        let qp = self.qps.get(qp.handle)?.raw;
        // SAFETY: the QP is in its table.
        unsafe { checked!(self.verbs.ibv_modify_qp(qp, &mut attr, mask as c_int)) }
    }

    /// `ibv_query_qp`. An attribute that was never set has no meaning.
    pub fn query_qp(&mut self, qp: IbvQp) -> Result<(IbvQpState, QpSetup)> {
        const ALL_ATTRIBUTES: c_int = ((sys::IBV_QP_DEST_QPN as c_int) << 1) - 1;
        let qp = self.qps.get(qp.handle)?.raw;
        let (mut raw, mut init) = Default::default();
        // SAFETY: the QP is in its table.
        unsafe {
            checked!(
                self.verbs
                    .ibv_query_qp(qp, &mut raw, ALL_ATTRIBUTES, &mut init)
            )
        }?;
        let path_mtu = MTUS.get((raw.path_mtu as usize).wrapping_sub(1));
        let setup = QpSetup {
            qp_access_flags: IbvAccess::from_bits_retain(raw.qp_access_flags),
            dest: destination_of(&raw.ah_attr),
            traffic_class: raw.ah_attr.grh.traffic_class,
            path_mtu: path_mtu.copied().unwrap_or(0),
            dest_qp_num: raw.dest_qp_num,
            rq_psn: raw.rq_psn,
            sq_psn: raw.sq_psn,
            timeout: raw.timeout,
            retry_cnt: raw.retry_cnt,
            rnr_retry: raw.rnr_retry,
            min_rnr_timer: raw.min_rnr_timer,
            max_rd_atomic: raw.max_rd_atomic,
            max_dest_rd_atomic: raw.max_dest_rd_atomic,
        };
        Ok((raw.qp_state.into(), setup))
    }

    /// `ibv_create_srq`, for receives with one scatter entry.
    pub fn create_srq(&mut self, pd: IbvPd, max_wr: u32) -> Result<IbvSrq> {
        let mut init = sys::ibv_srq_init_attr::default();
        (init.attr.max_wr, init.attr.max_sge) = (max_wr, 1);
        // SAFETY: the PD is in its table.
        let srq = unsafe { self.verbs.ibv_create_srq(*self.pds.get(pd.0)?, &mut init) };
        Ok(IbvSrq(
            self.srqs.insert(check_created("ibv_create_srq", srq)?),
        ))
    }

    /// `ibv_modify_srq`, to arm the limit.
    pub fn set_srq_limit(&mut self, srq: IbvSrq, srq_limit: u32) -> Result<()> {
        let (srq, mask) = (*self.srqs.get(srq.0)?, sys::IBV_SRQ_LIMIT as c_int);
        let mut attr = sys::ibv_srq_attr {
            srq_limit,
            ..Default::default()
        };
        // SAFETY: the SRQ is in its table.
        unsafe { checked!(self.verbs.ibv_modify_srq(srq, &mut attr, mask)) }
    }

    /// `ibv_query_srq`, for the limit, which is 0 if it is not armed.
    pub fn srq_limit(&mut self, srq: IbvSrq) -> Result<u32> {
        let mut attr = sys::ibv_srq_attr::default();
        // SAFETY: the SRQ is in its table.
        unsafe { checked!(self.verbs.ibv_query_srq(*self.srqs.get(srq.0)?, &mut attr)) }?;
        Ok(attr.srq_limit)
    }

    /// `ibv_destroy_srq`.
    pub fn destroy_srq(&mut self, srq: IbvSrq) -> Result<()> {
        // SAFETY: the SRQ is in its table.
        unsafe { checked!(self.verbs.ibv_destroy_srq(*self.srqs.get(srq.0)?)) }?;
        self.srqs.remove(srq.0).map(drop)
    }

    /// `ibv_create_ah`.
    pub fn create_ah(&mut self, pd: IbvPd, dest: IpAddr) -> Result<IbvAh> {
        let mut attr = self.ah_attr(dest, 0)?;
        // SAFETY: the PD is in its table.
        let ah = unsafe { self.verbs.ibv_create_ah(*self.pds.get(pd.0)?, &mut attr) };
        Ok(IbvAh(self.ahs.insert(check_created("ibv_create_ah", ah)?)))
    }

    fn ah_attr(&self, dest: IpAddr, traffic_class: u8) -> Result<sys::ibv_ah_attr> {
        Ok(sys::ibv_ah_attr {
            grh: sys::ibv_global_route {
                dgid: gid(dest),
                flow_label: 0,
                sgid_index: self.port.index_towards(dest)?,
                hop_limit: 64,
                traffic_class,
            },
            is_global: 1,
            port_num: self.port.number,
            ..Default::default()
        })
    }

    /// `ibv_attach_mcast`. The interface joins the IP group too, which rxe does not do itself.
    pub fn attach_mcast(&mut self, qp: IbvQp, group: IpAddr) -> Result<()> {
        let qp = self.qps.get_mut(qp.handle)?;
        // SAFETY: the QP is in its table.
        unsafe { checked!(self.verbs.ibv_attach_mcast(qp.raw, &gid(group), 0)) }?;
        qp.groups.insert(group, self.port.join(group)?);
        Ok(())
    }

    /// `ibv_detach_mcast`.
    pub fn detach_mcast(&mut self, qp: IbvQp, group: IpAddr) -> Result<()> {
        let qp = self.qps.get_mut(qp.handle)?;
        // SAFETY: the QP is in its table.
        unsafe { checked!(self.verbs.ibv_detach_mcast(qp.raw, &gid(group), 0)) }?;
        qp.groups.remove(&group);
        Ok(())
    }
}

pub(super) fn destination_of(attr: &sys::ibv_ah_attr) -> IpAddr {
    // SAFETY: both members of the union are 16 bytes without padding.
    address_of(unsafe { attr.grh.dgid.raw })
}

fn gid(address: IpAddr) -> sys::ibv_gid {
    let raw = gid_of(address);
    sys::ibv_gid { raw }
}

fn mtu_code(bytes: u32) -> Result<u32> {
    let code = (1..).zip(MTUS).find(|&(_, size)| size == bytes);
    let (code, _) =
        code.ok_or_else(|| CallError::other(format!("{bytes} is not one of {MTUS:?}")))?;
    Ok(code)
}
