//! The side that receives the REQ.

use rockfall_clock::Instant;
use rockfall_wire::CommId;
use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{Kind, RejectReason, rej, rep, req};

use super::messages::{REQ_FIELDS, build_rep, check_req};
use super::state::{CmState, ConnectionRecord, RemoteEnd};
use super::{Agreement, ConnParam, Request};
use crate::error::Result;
use crate::port::Waiter;
use crate::service::{Admitted, Refusal};
use crate::{Address, Gsi, GsiEvent, Retry};

impl Gsi {
    /// Answers a [`GsiEvent::Request`] with a REP, whose read depths are limited to those in the
    /// REQ. Move the QP to RTS before the next transmit. [`GsiEvent::Established`] follows, or
    /// else [`GsiEvent::Rejected`], [`GsiEvent::Unreachable`] or [`GsiEvent::Disconnected`].
    pub fn accept(&mut self, now: Instant, id: CommId, param: &ConnParam) -> Result<Agreement> {
        let connection = self.connections.live_mut(id)?;
        let req = connection.unanswered_req_for("accept")?;
        let mut rep = build_rep(&mut self.port, id, req, param)?;
        if connection.is_manual {
            rep = (rep.with(rep::RESPONDER_RESOURCES, param.responder_resources))
                .with(rep::INITIATOR_DEPTH, param.initiator_depth);
        }
        let agreement = Agreement::of_passive(connection.path, req, &rep);
        connection.qpn = param.qpn;
        self.port.send(connection.path, rep.clone());
        self.port
            .timers
            .start(now, Waiter::Connection(id), connection.retry);
        self.connections.enter(
            id,
            CmState::RepSent {
                rep: Box::new(rep),
                got_mra: false,
            },
        );
        Ok(agreement)
    }

    /// The attributes that [`accept`](Self::accept) would return, for an application that modifies
    /// its QP first. Give both calls the same starting PSN. Read depths are always limited here.
    pub fn preview(&mut self, id: CommId, param: &ConnParam) -> Result<Agreement> {
        let connection = self.connections.live_mut(id)?;
        let req = connection.unanswered_req_for("accept")?;
        let rep = build_rep(&mut self.port, id, req, param)?;
        Ok(Agreement::of_passive(connection.path, req, &rep))
    }

    /// Discards a [`GsiEvent::Request`] without answering, for an application that has no room for
    /// it. The peer's retry arrives as a new request.
    pub fn ignore(&mut self, id: CommId) -> Result<()> {
        self.connections
            .live_mut(id)?
            .unanswered_req_for("ignore")?;
        self.port.counters.cm_refused_limit += 1;
        self.connections.remove(id);
        Ok(())
    }

    pub(crate) fn handle_req(&mut self, now: Instant, from: Address, req: &Mad) {
        let remote = RemoteEnd::of(&REQ_FIELDS, req);
        if let Some(connection) = self.connections.find_by_remote_id(remote.guid, remote.id) {
            let answer = match &connection.state {
                CmState::RepSent { rep, .. } => Some(Mad::clone(rep)),
                CmState::TimeWait => Some(
                    Kind::Rej
                        .reply_to(req)
                        .with(rej::REASON, RejectReason::STALE_CONNECTION),
                ),
                _ => connection.mra(),
            };
            self.repeat_answer(from, answer);
        } else if let Some(stale_id) = self.connections.id_by_remote_qp(remote) {
            self.refuse(from, req, Refusal::Stale);
            self.end_stale(now, stale_id);
        } else if let Err(refusal) = self.open_connection(from, req, remote) {
            self.refuse(from, req, refusal);
        }
    }

    fn open_connection(
        &mut self,
        from: Address,
        req: &Mad,
        remote: RemoteEnd,
    ) -> Result<(), Refusal> {
        let (qp_type, path) =
            check_req(req, from.path, self.port.config.mtu).map_err(Refusal::Invalid)?;
        let service = req.get(req::SERVICE_ID);
        let Admitted {
            id,
            ip,
            private_data,
        } = self.admit(service, req.area(req::PRIVATE_DATA))?;
        let retry = Retry {
            timeout: req.get(req::LOCAL_CM_RESPONSE_TIMEOUT).duration(),
            retries: req.get(req::MAX_CM_RETRIES).into(),
        };
        let state = CmState::ReqReceived {
            req: Box::new(req.clone()),
            mra_timeout: None,
        };
        self.connections
            .insert(ConnectionRecord::new(id, path, req, retry, state));
        self.connections.set_remote(id, remote);
        let peer = ConnParam {
            private_data,
            ..REQ_FIELDS.read(req)
        };
        self.port.report(GsiEvent::Request(Request {
            id,
            service,
            path,
            ip,
            qp_type,
            peer,
        }));
        Ok(())
    }

    pub(crate) fn handle_rtu(&mut self, from: Address, rtu: &Mad) {
        match self.connections.addressee_of(from, rtu) {
            Some(&mut ConnectionRecord {
                id,
                state: CmState::RepSent { .. },
                ..
            }) => self.finish_handshake(id),
            Some(_) => self.port.counters.cm_duplicates += 1,
            None => self.port.counters.cm_unexpected += 1,
        }
    }
}
