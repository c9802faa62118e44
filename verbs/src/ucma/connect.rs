//! What a program does in a handshake, and to end a connection.

use nix::errno::Errno;
use rockfall_device::cm::{
    self, Answer, ConnParam, Connect, Ece, RejectReason, Resolve, ServiceId,
};
use rockfall_wire::{CommId, Qkey, Qpn};

use super::Ucma;
use super::id::{Id, State};
use crate::abi::ucma::*;
use crate::abi::uverbs::event;
use crate::call::{Call, Core, Result, require};
use crate::claims::Claim;

/// The largest retry count.
const FOR_EVER: u8 = 7;
/// The one reason for a rejection, besides "consumer", that a program may give.
const VENDOR_OPTION_UNSUPPORTED: RejectReason = RejectReason(35);

impl Id {
    fn connection(&self) -> Result<CommId> {
        Ok(self.connection.ok_or(Errno::EINVAL)?)
    }
}

impl Ucma {
    pub(super) fn connect(&mut self, core: &mut Core, call: &Call<'_>) -> Result {
        let command: rdma_ucm_connect = call.read_short(size_of::<rdma_ucm_ece>())?;
        let id = self.ids.of(call, command.id)?;
        require(id.state == State::RouteResolved && command.conn_param.valid != 0)?;
        let (path, destination) = id.path.zip(id.destination).ok_or(Errno::EINVAL)?;
        let service = ServiceId::new(id.space, destination.port());
        let source_port = id.source.map(|source| source.port());
        let timing = (core.tenants.0.get(&id.owner)).ok_or(Errno::ENODEV)?.timing;
        let (param, now) = (parameters(&command.conn_param, command.ece), core.now);
        let connection = match id.qp_type {
            Some(qp_type) => {
                let usual = Connect::new(path, service, param.qpn);
                let request = Connect {
                    source_port,
                    param,
                    qp_type,
                    ack_timeout: id.options.ack_timeout.unwrap_or(usual.ack_timeout),
                    retry_count: command.conn_param.retry_count.min(FOR_EVER),
                    timing,
                    // The library readies its QP first, and then accepts the reply.
                    manual_rtu: true,
                    ..usual
                };
                core.gsi().connect(now, &request)?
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
                core.gsi().resolve(now, &request)?
            }
        };
        (id.state, id.connection) = (State::Active, Some(connection));
        core.tenants.claim(id.owner, Claim::Connection(connection));
        self.connections.insert(connection, id.handle);
        Ok(())
    }

    pub(super) fn accept(&mut self, core: &mut Core, call: &Call<'_>) -> Result {
        let command: rdma_ucm_accept = call.read_short(size_of::<rdma_ucm_ece>())?;
        let id = self.ids.of(call, command.id)?;
        let (connection, now) = (id.connection()?, core.now);
        if id.state == State::Active {
            return Ok(core.gsi().establish(connection)?);
        }
        require(command.conn_param.valid != 0)?;
        let mut param = parameters(&command.conn_param, command.ece);
        match id.agreement {
            Some(offered) => {
                param.starting_psn = Some(offered.rq_psn);
                id.agreement = Some(core.gsi().accept(now, connection, &param)?);
            }
            None => {
                let answer = Answer {
                    qpn: param.qpn,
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
        id.uid = command.uid;
        Ok(())
    }

    pub(super) fn reject(&mut self, core: &mut Core, call: &Call<'_>) -> Result {
        let command: rdma_ucm_reject = call.read()?;
        let (connection, now) = (self.ids.of(call, command.id)?.connection()?, core.now);
        let reason = match RejectReason(command.reason.into()) {
            RejectReason(0) => RejectReason::CONSUMER,
            reason @ (RejectReason::CONSUMER | VENDOR_OPTION_UNSUPPORTED) => reason,
            _ => return Err(Errno::EINVAL.into()),
        };
        let private_data = &command.private_data[..command.private_data_len.into()];
        Ok(core.gsi().reject(now, connection, reason, private_data)?)
    }

    pub(super) fn notify(&mut self, core: &mut Core, call: &Call<'_>) -> Result {
        let command: rdma_ucm_notify = call.read()?;
        let id = self.ids.of(call, command.id)?;
        require(command.event == event::COMM_EST && id.state == State::Passive)?;
        Ok(core.gsi().establish(id.connection()?)?)
    }

    pub(super) fn disconnect(&mut self, core: &mut Core, call: &Call<'_>) -> Result {
        let command: rdma_ucm_disconnect = call.read()?;
        let (connection, now) = (self.ids.of(call, command.id)?.connection()?, core.now);
        match core.gsi().disconnect(now, connection) {
            // As in Linux, there may be nothing to do.
            Ok(()) | Err(cm::Error::UnknownId(_) | cm::Error::WrongState { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

fn parameters(param: &rdma_ucm_conn_param, ece: rdma_ucm_ece) -> ConnParam {
    ConnParam {
        qpn: Qpn::new(param.qp_num),
        starting_psn: None,
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        rnr_retry_count: param.rnr_retry_count.min(FOR_EVER),
        flow_control: param.flow_control != 0,
        srq: param.srq != 0,
        ece: Ece {
            vendor_id: ece.vendor_id,
            options: ece.attr_mod,
        },
        private_data: param.private_data[..param.private_data_len.into()].to_vec(),
    }
}
