//! The commands that connect, accept, reject and disconnect.

use nix::errno::Errno;
use rockfall_abi::ucma::*;
use rockfall_abi::uverbs::event;
use rockfall_device::cm::{
    Answer, ConnParam, Connect, Ece, Phase, RejectReason, Resolve, ServiceId,
};
use rockfall_wire::{CommId, Qkey, Qpn};

use super::UcmaHandler;
use super::id::{Id, IdState};
use crate::call::{Core, Result, require};
use crate::claims::PacketClaim;

/// The largest retry count. For RNR retries it means no limit.
const MAX_RETRIES: u8 = 7;
/// The one reason for a rejection, besides "consumer", that a program may give.
const VENDOR_OPTION_UNSUPPORTED: RejectReason = RejectReason(35);

impl Id {
    fn connection(&self) -> Result<CommId> {
        Ok(self.connection.ok_or(Errno::EINVAL)?)
    }
}

impl UcmaHandler<'_> {
    pub(super) fn connect(&mut self, command: rdma_ucm_connect) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        require(id.state == IdState::RouteResolved && command.conn_param.valid != 0)?;
        let (path, destination) = id.path.zip(id.destination).ok_or(Errno::EINVAL)?;
        let service = ServiceId::new(id.space, destination.port());
        let source_port = id.source.map(|source| source.port());
        let timing = (self.core.jobs.0.get(&id.owner))
            .ok_or(Errno::ENODEV)?
            .timing;
        let (param, now) = (parameters(&command.conn_param, command.ece), self.core.now);
        (id.qpn, id.serves_reads) = (Some(param.qpn), param.responder_resources > 0);
        let connection = match id.qp_type {
            Some(qp_type) => {
                let defaults = Connect::new(path, service, param.qpn);
                let request = Connect {
                    source_port,
                    param,
                    qp_type,
                    ack_timeout: id.options.ack_timeout.unwrap_or(defaults.ack_timeout),
                    retry_count: command.conn_param.retry_count.min(MAX_RETRIES),
                    timing,
                    mtu: Some(self.core.active_mtu(id.device(&self.core.jobs)?)),
                    // librdmacm first moves its QP to RTS, and then accepts the reply.
                    manual_rtu: true,
                    ..defaults
                };
                let connection = self.core.gsi().connect(now, &request)?;
                self.core.gsi().leave_to_owner(connection)?;
                connection
            }
            None => {
                let private_data = param.private_data;
                let request = Resolve {
                    path,
                    service,
                    source_port,
                    private_data,
                    timing,
                };
                self.core.gsi().resolve(now, &request)?
            }
        };
        (id.state, id.connection) = (IdState::Active, Some(connection));
        self.core
            .jobs
            .claim(id.owner, PacketClaim::Connection(connection));
        self.ucma.connections.insert(connection, id.handle);
        Ok(())
    }

    pub(super) fn accept(&mut self, command: rdma_ucm_accept) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        let (connection, now) = (id.connection()?, self.core.now);
        if command.conn_param.valid == 0 {
            require(self.core.gsi().phase(connection) == Some(Phase::ReplyReceived))?;
            return Ok(self.core.gsi().establish(connection)?);
        }
        // As in Linux, an accept that fails is a reject.
        answer(self.core, id, connection, &command).inspect_err(|_| {
            let _ = self
                .core
                .gsi()
                .reject(now, connection, RejectReason::CONSUMER, &[]);
        })?;
        id.uid = command.uid;
        Ok(())
    }

    pub(super) fn reject(&mut self, command: rdma_ucm_reject) -> Result {
        let (connection, now) = (
            self.ucma.ids.of(self.call, command.id)?.connection()?,
            self.core.now,
        );
        let reason = match RejectReason(command.reason.into()) {
            RejectReason(0) => RejectReason::CONSUMER,
            reason @ (RejectReason::CONSUMER | VENDOR_OPTION_UNSUPPORTED) => reason,
            _ => return Err(Errno::EINVAL.into()),
        };
        if self.core.gsi().phase(connection) == Some(Phase::RequestSent) {
            self.core.gsi().destroy(now, connection);
            return Ok(());
        }
        let private_data = &command.private_data[..command.private_data_len.into()];
        Ok(self
            .core
            .gsi()
            .reject(now, connection, reason, private_data)?)
    }

    pub(super) fn notify(&mut self, command: rdma_ucm_notify) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        require(command.event == event::COMM_EST)?;
        let connection = id.connection()?;
        match self.core.gsi().phase(connection) {
            Some(Phase::ReplySent) => Ok(self.core.gsi().establish(connection)?),
            Some(Phase::Established) => Err(Errno::EISCONN.into()),
            _ => Err(Errno::EINVAL.into()),
        }
    }

    pub(super) fn disconnect(&mut self, command: rdma_ucm_disconnect) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        if id.state == IdState::Listening && id.nic.is_some() {
            return Ok(());
        }
        let (connection, now) = (id.connection()?, self.core.now);
        match self.core.gsi().phase(connection) {
            Some(Phase::Established | Phase::DisconnectReceived) => {
                Ok(self.core.gsi().disconnect(now, connection)?)
            }
            // As in Linux, nothing is sent in any other state, and the call succeeds.
            _ => Ok(()),
        }
    }
}

/// Sends the REP or the SIDR REP.
fn answer(core: &mut Core, id: &mut Id, connection: CommId, command: &rdma_ucm_accept) -> Result {
    let (mut param, now) = (parameters(&command.conn_param, command.ece), core.now);
    let qpn = param.qpn;
    match id.agreement {
        Some(offered) => {
            param.starting_psn = Some(offered.rq_psn);
            id.agreement = Some(core.gsi().accept(now, connection, &param)?);
        }
        None => {
            let answer = Answer {
                qpn,
                qkey: match command.conn_param.qkey {
                    0 => Answer::RDMA_UDP_QKEY,
                    qkey => Qkey(qkey),
                },
                ece: param.ece,
                private_data: param.private_data,
            };
            core.gsi().answer(connection, &answer)?;
        }
    }
    id.qpn = Some(qpn);
    Ok(())
}

fn parameters(param: &rdma_ucm_conn_param, ece: rdma_ucm_ece) -> ConnParam {
    ConnParam {
        qpn: Qpn::new(param.qp_num),
        starting_psn: None,
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        rnr_retry_count: param.rnr_retry_count.min(MAX_RETRIES),
        flow_control: param.flow_control != 0,
        srq: param.srq != 0,
        ece: Ece {
            vendor_id: ece.vendor_id,
            options: ece.attr_mod,
        },
        private_data: param.private_data[..param.private_data_len.into()].to_vec(),
    }
}
