//! The attributes with which the library takes an id's QP to INIT, RTR and RTS.

use nix::errno::Errno;
use rockfall_abi::ucma::rdma_ucm_init_qp_attr;
use rockfall_abi::uverbs::{ib_uverbs_qp_attr, qp_mask::*};
use rockfall_device::cm::{Agreement, Answer, ConnectedQpType, Phase};
use rockfall_device::verbs::{Access, QpState};

use super::UcmaHandler;
use super::id::{Id, IdState};
use crate::AdapterPort;
use crate::call::{Result, require};
use crate::uverbs::qp_state;

impl UcmaHandler<'_> {
    pub(super) fn init_qp_attr(&mut self, command: rdma_ucm_init_qp_attr) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        let has_connection = id.connection.is_some() && id.qp_type.is_some();
        let phase = id.connection.and_then(|it| self.core.gsi().phase(it));
        let has_ended = matches!(
            phase,
            None | Some(Phase::Disconnecting | Phase::DisconnectReceived)
        );
        let port = &id.device(&self.core.jobs)?.port;
        require(id.state != IdState::Listening && !(has_connection && has_ended))?;
        let mut attr = match (qp_state(command.qp_state)?, &id.agreement) {
            (QpState::Init, _) => init(id, has_connection),
            _ if !has_connection => init(id, has_connection),
            (QpState::Rtr, Some(agreement)) => ready_to_receive(id, agreement, port),
            (QpState::Rts, Some(agreement)) => ready_to_send(id, agreement),
            _ => return Err(Errno::EINVAL.into()),
        };
        attr.qp_state = command.qp_state;
        self.call.respond(command.response, &attr)
    }
}

fn init(id: &Id, has_connection: bool) -> ib_uverbs_qp_attr {
    let flushes = Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT;
    let serves_reads = (id.agreement).map_or(id.serves_reads, |it| it.max_dest_rd_atomic > 0);
    let access = match (has_connection, serves_reads) {
        (false, _) => Access::empty(),
        (true, false) => Access::REMOTE_WRITE,
        (true, true) => {
            Access::REMOTE_WRITE | Access::REMOTE_READ | Access::REMOTE_ATOMIC | flushes
        }
    };
    let access_or_qkey = if id.qp_type.is_some() {
        ACCESS_FLAGS
    } else {
        QKEY
    };
    ib_uverbs_qp_attr {
        qp_attr_mask: STATE | PKEY_INDEX | PORT | access_or_qkey,
        port_num: crate::port::NUMBER,
        qkey: Answer::RDMA_UDP_QKEY.0,
        qp_access_flags: access.bits(),
        ..Default::default()
    }
}

/// As in Linux, the RNR timer is left at 0, which is the longest.
fn ready_to_receive(id: &Id, agreement: &Agreement, port: &AdapterPort) -> ib_uverbs_qp_attr {
    let reliable = if_reliable(id, MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER);
    ib_uverbs_qp_attr {
        qp_attr_mask: STATE | AV | PATH_MTU | DEST_QPN | RQ_PSN | reliable,
        ah_attr: port.vector(&agreement.path),
        path_mtu: agreement.path_mtu.code().into(),
        dest_qp_num: agreement.dest_qpn.get(),
        rq_psn: agreement.rq_psn.get(),
        max_dest_rd_atomic: agreement.max_dest_rd_atomic,
        port_num: crate::port::NUMBER,
        ..Default::default()
    }
}

fn ready_to_send(id: &Id, agreement: &Agreement) -> ib_uverbs_qp_attr {
    let reliable = if_reliable(id, TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC);
    ib_uverbs_qp_attr {
        qp_attr_mask: STATE | SQ_PSN | reliable,
        sq_psn: agreement.sq_psn.get(),
        timeout: id.options.ack_timeout.unwrap_or(agreement.timeout).code(),
        retry_cnt: agreement.retry_cnt,
        rnr_retry: agreement.rnr_retry,
        max_rd_atomic: agreement.max_rd_atomic,
        port_num: crate::port::NUMBER,
        ..Default::default()
    }
}

fn if_reliable(id: &Id, attributes: u32) -> u32 {
    match id.qp_type {
        Some(ConnectedQpType::Rc) => attributes,
        _ => 0,
    }
}
