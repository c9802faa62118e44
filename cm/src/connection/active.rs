//! The side that sends the REQ.

use rockfall_clock::Instant;
use rockfall_wire::CommId;
use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{Kind, RejectReason};

use super::messages::{REP_FIELDS, build_req};
use super::state::{CmState, ConnectionRecord, RemoteEnd};
use super::{Agreement, Connect, Reply};
use crate::error::Result;
use crate::port::Waiter;
use crate::service::Refusal;
use crate::{Address, Gsi, GsiEvent};

impl Gsi {
    /// Sends a REQ. [`GsiEvent::Reply`] and [`GsiEvent::Established`] follow, or else
    /// [`GsiEvent::Rejected`] or [`GsiEvent::Unreachable`].
    pub fn connect(&mut self, now: Instant, connect: &Connect) -> Result<CommId> {
        let (retry, id) = (connect.timing.retry()?, self.new_id()?);
        let req = build_req(&mut self.port, id, connect)?;
        let state = CmState::ReqSent {
            req: Box::new(req.clone()),
            manual_rtu: connect.manual_rtu,
            got_mra: false,
        };
        let mut connection = ConnectionRecord::new(id, connect.path, &req, retry, state);
        connection.qpn = connect.param.qpn;
        self.connections.insert(connection);
        self.port.send(connect.path, req);
        self.port.timers.start(now, Waiter::Connection(id), retry);
        Ok(id)
    }

    pub(crate) fn handle_rep(&mut self, now: Instant, from: Address, rep: &Mad) {
        let Some(connection) = self.connections.addressee_of(from, rep) else {
            return self.refuse(from, rep, Refusal::Invalid(RejectReason::INVALID_COMM_ID));
        };
        let CmState::ReqSent {
            ref req,
            manual_rtu,
            ..
        } = connection.state
        else {
            let answer = match connection.state {
                CmState::Established => Some(connection.message(Kind::Rtu)),
                _ => connection.mra(),
            };
            return self.repeat_answer(from, answer);
        };
        let (id, remote) = (connection.id, RemoteEnd::of(&REP_FIELDS, rep));
        let agreement = Agreement::of_active(connection.path, req, rep);
        if self
            .connections
            .find_by_remote_id(remote.guid, remote.id)
            .is_some()
        {
            self.port.counters.cm_unexpected += 1;
        } else if let Some(stale_id) = self.connections.id_by_remote_qp(remote) {
            // Keep retrying our REQ, which can succeed once the old connection is gone.
            self.refuse(from, rep, Refusal::Stale);
            self.end_stale(now, stale_id);
        } else {
            self.port.timers.stop(Waiter::Connection(id));
            self.connections.set_remote(id, remote);
            self.connections
                .enter(id, CmState::RepReceived { mra_timeout: None });
            self.port.report(GsiEvent::Reply(Reply {
                id,
                peer: REP_FIELDS.read(rep),
                agreement,
            }));
            if !manual_rtu {
                self.finish_handshake(id);
            }
        }
    }
}
