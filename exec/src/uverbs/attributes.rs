//! Converts a QP's attributes between the kernel's structures and the transport's.

use nix::errno::Errno;
use rockfall_abi::rxe::rxe_sge;
use rockfall_abi::uverbs::{qp_mask::*, *};
use rockfall_device::verbs::{Access, QpAttr, QpCap, QpInit, QpState, QpStatus, QpType};
use rockfall_wire::{AckTimeout, Mtu, Psn, Qkey, Qpn, RnrTimer};

use super::context::UverbsContext;
use super::{MAX_INLINE, MAX_SGE, MAX_WR};
use crate::AdapterPort;
use crate::call::{Result, require};
use crate::port::NUMBER;

/// The attributes that the transport does not model, so that they are checked here.
const EXTRAS: u32 = CUR_STATE | EN_SQD_ASYNC_NOTIFY | PATH_MIG_STATE | PKEY_INDEX | PORT;

/// The supported attributes. There is no alternate path or rate limit, and a QP cannot be resized.
const SUPPORTED: u32 = (STATE | EXTRAS | ACCESS_FLAGS | QKEY)
    | (AV | PATH_MTU | DEST_QPN | RQ_PSN | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER)
    | (SQ_PSN | TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC);

/// The largest value of an encoded timeout or RNR timer.
const MAX_TIME_CODE: u8 = 31;

pub(crate) fn state(number: u32) -> Result<QpState> {
    use QpState::*;
    let states = [Reset, Init, Rtr, Rts, Sqd, Sqe, Error];
    Ok(*states.get(number as usize).ok_or(Errno::EINVAL)?)
}

pub(super) fn qp_init(context: &UverbsContext, command: &ib_uverbs_create_qp) -> Result<QpInit> {
    const SGE: u32 = size_of::<rxe_sge>() as u32;
    let qp_type = match command.qp_type {
        qp_type::RC => QpType::Rc,
        qp_type::UC => QpType::Uc,
        qp_type::UD => QpType::Ud,
        _ => return Err(Errno::EOPNOTSUPP.into()),
    };
    let (pd, send_cq) = (
        context.pds.get(command.pd_handle)?,
        context.cqs.get(command.send_cq_handle)?,
    );
    let mut init = QpInit::new(qp_type, pd, send_cq);
    init.recv_cq = context.cqs.get(command.recv_cq_handle)?;
    init.srq = ((command.is_srq != 0).then(|| context.srqs.get(command.srq_handle))).transpose()?;
    init.sq_sig_all = true;
    let (max_recv_wr, max_recv_sge) = match init.srq {
        None => (command.max_recv_wr, command.max_recv_sge),
        Some(_) => (0, 0),
    };
    require(command.max_send_wr.max(max_recv_wr) <= MAX_WR)?;
    require(
        command.max_send_sge.max(max_recv_sge) <= MAX_SGE && command.max_inline_data <= MAX_INLINE,
    )?;
    // A slot of the ring holds either the SGEs or the inline data, so both limits rise to its size.
    let room = (command.max_send_sge * SGE).max(command.max_inline_data);
    init.cap = QpCap {
        max_send_wr: command.max_send_wr,
        max_recv_wr,
        max_send_sge: room / SGE,
        max_recv_sge,
        max_inline_data: room,
    };
    Ok(init)
}

pub(super) fn created(qp_handle: u32, qpn: Qpn, cap: QpCap) -> ib_uverbs_create_qp_resp {
    ib_uverbs_create_qp_resp {
        qp_handle,
        qpn: qpn.get(),
        max_send_wr: cap.max_send_wr,
        max_recv_wr: cap.max_recv_wr,
        max_send_sge: cap.max_send_sge,
        max_recv_sge: cap.max_recv_sge,
        max_inline_data: cap.max_inline_data,
        reserved: 0,
    }
}

/// Which of [`EXTRAS`] a transition may have.
fn allowed_extras(qp_type: QpType, from: QpState, to: QpState) -> u32 {
    use QpState::*;
    let migration = if qp_type == QpType::Ud {
        0
    } else {
        PATH_MIG_STATE
    };
    match (from, to) {
        (_, Init) => PKEY_INDEX | PORT,
        (_, Rtr) => PKEY_INDEX,
        (Sqe, Rts) => CUR_STATE,
        (_, Rts) => CUR_STATE | migration,
        (Sqd, Sqd) if qp_type == QpType::Rc => PKEY_INDEX | PORT | migration,
        (Sqd, Sqd) => PKEY_INDEX | migration,
        (_, Sqd) => EN_SQD_ASYNC_NOTIFY,
        _ => 0,
    }
}

/// Converts a `modify_qp` command. Checks the masks and values that the transport cannot check.
pub(super) fn change(
    command: &ib_uverbs_modify_qp,
    qp: &QpStatus,
    port: &AdapterPort,
) -> Result<QpAttr> {
    let from = qp.state;
    let has = |attributes| command.attr_mask & attributes == attributes;
    let mut change = QpAttr::default();
    change.state = has(STATE)
        .then(|| state(command.qp_state.into()))
        .transpose()?;
    require(command.attr_mask & !SUPPORTED == 0)?;
    let allowed = allowed_extras(qp.init.qp_type, from, change.state.unwrap_or(from));
    require(command.attr_mask & EXTRAS & !allowed == 0)?;
    require(!has(AV) || (qp.init.qp_type, from) != (QpType::Uc, QpState::Sqd))?;
    require(!has(ACCESS_FLAGS) || Access::from_bits(command.qp_access_flags).is_some())?;
    require(!has(CUR_STATE) || command.cur_qp_state == from as u8)?;
    require(!has(PORT) || command.port_num == NUMBER)?;
    require(!has(PKEY_INDEX) || command.pkey_index == 0)?;
    require(!has(TIMEOUT) || command.timeout <= MAX_TIME_CODE)?;
    require(!has(MIN_RNR_TIMER) || command.min_rnr_timer <= MAX_TIME_CODE)?;
    require(
        (from, change.state) != (QpState::Reset, Some(QpState::Init)) || has(PORT | PKEY_INDEX),
    )?;

    let mtu = || Mtu::from_code(command.path_mtu).ok_or(Errno::EINVAL);
    change.path = has(AV)
        .then(|| port.path(&vector(&command.dest)))
        .transpose()?;
    change.path_mtu = has(PATH_MTU).then(mtu).transpose()?;
    change.access = has(ACCESS_FLAGS).then(|| Access::from_bits_truncate(command.qp_access_flags));
    change.qkey = has(QKEY).then_some(Qkey(command.qkey));
    change.dest_qpn = has(DEST_QPN).then(|| Qpn::new(command.dest_qp_num));
    change.rq_psn = has(RQ_PSN).then(|| Psn::new(command.rq_psn));
    change.sq_psn = has(SQ_PSN).then(|| Psn::new(command.sq_psn));
    change.max_dest_rd_atomic =
        has(MAX_DEST_RD_ATOMIC).then_some(rounded(command.max_dest_rd_atomic));
    change.max_rd_atomic = has(MAX_QP_RD_ATOMIC).then_some(rounded(command.max_rd_atomic));
    change.min_rnr_timer = has(MIN_RNR_TIMER).then(|| RnrTimer::from_code(command.min_rnr_timer));
    change.timeout = has(TIMEOUT).then(|| AckTimeout::from_code(command.timeout));
    change.retry_cnt = has(RETRY_CNT).then_some(command.retry_cnt);
    change.rnr_retry = has(RNR_RETRY).then_some(command.rnr_retry);
    Ok(change)
}

/// rxe and NICs round a read depth up to a power of two.
fn rounded(depth: u8) -> u8 {
    (depth.checked_next_power_of_two().filter(|_| depth > 0)).unwrap_or(depth)
}

pub(super) fn describe(status: &QpStatus, port: &AdapterPort) -> ib_uverbs_query_qp_resp {
    let (attr, cap) = (&status.attr, status.init.cap);
    ib_uverbs_query_qp_resp {
        dest: (attr.path.map(|path| destination(&port.vector(&path)))).unwrap_or_default(),
        max_send_wr: cap.max_send_wr,
        max_recv_wr: cap.max_recv_wr,
        max_send_sge: cap.max_send_sge,
        max_recv_sge: cap.max_recv_sge,
        max_inline_data: cap.max_inline_data,
        qkey: attr.qkey.unwrap_or_default().0,
        rq_psn: attr.rq_psn.unwrap_or_default().get(),
        sq_psn: attr.sq_psn.unwrap_or_default().get(),
        dest_qp_num: attr.dest_qpn.unwrap_or_default().get(),
        qp_access_flags: attr.access.unwrap_or_default().bits(),
        qp_state: status.state as u8,
        cur_qp_state: status.state as u8,
        path_mtu: attr.path_mtu.unwrap_or(Mtu::Mtu256).code(),
        sq_draining: status.sq_draining.into(),
        max_rd_atomic: attr.max_rd_atomic.unwrap_or(0),
        max_dest_rd_atomic: attr.max_dest_rd_atomic.unwrap_or(0),
        min_rnr_timer: attr.min_rnr_timer.map_or(0, RnrTimer::code),
        port_num: NUMBER,
        timeout: attr.timeout.map_or(0, AckTimeout::code),
        retry_cnt: attr.retry_cnt.unwrap_or(0),
        rnr_retry: attr.rnr_retry.unwrap_or(0),
        ..Default::default()
    }
}

fn vector(dest: &ib_uverbs_qp_dest) -> ib_uverbs_ah_attr {
    ib_uverbs_ah_attr {
        grh: ib_uverbs_global_route {
            dgid: dest.dgid,
            flow_label: dest.flow_label,
            sgid_index: dest.sgid_index,
            hop_limit: dest.hop_limit,
            traffic_class: dest.traffic_class,
            reserved: 0,
        },
        is_global: dest.is_global,
        port_num: dest.port_num,
        ..Default::default()
    }
}

fn destination(vector: &ib_uverbs_ah_attr) -> ib_uverbs_qp_dest {
    ib_uverbs_qp_dest {
        dgid: vector.grh.dgid,
        flow_label: vector.grh.flow_label,
        sgid_index: vector.grh.sgid_index,
        hop_limit: vector.grh.hop_limit,
        traffic_class: vector.grh.traffic_class,
        is_global: vector.is_global,
        port_num: vector.port_num,
        ..Default::default()
    }
}
