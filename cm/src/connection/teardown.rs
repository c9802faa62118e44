//! Every way that a connection ends: REJ, DREQ, a timeout, a stale QP, or the application's
//! `destroy`.

use rockfall_clock::Instant;
use rockfall_wire::CommId;
use rockfall_wire::mad::cm::{Kind, LOCAL_COMM_ID, RejectReason, dreq, rej};
use rockfall_wire::mad::{Mad, header};

use super::state::{CmState, ConnectionRecord};
use crate::error::Result;
use crate::port::Waiter;
use crate::tracker::Expiry;
use crate::{Address, DisconnectCause, Gsi, GsiEvent, Retry};

impl Gsi {
    /// Rejects a REQ, a REP or a SIDR REQ, or withdraws our own REP. The id ends with no further
    /// event. A REJ holds 148 bytes of private data; a SIDR REP holds 136, and no reason.
    pub fn reject(
        &mut self,
        now: Instant,
        id: CommId,
        reason: RejectReason,
        private_data: &[u8],
    ) -> Result<()> {
        if self.lookups.contains(id) {
            return self.reject_lookup(id, private_data);
        }
        let connection = self.connections.live_mut(id)?;
        let (CmState::ReqReceived { .. } | CmState::RepSent { .. } | CmState::RepReceived { .. }) =
            connection.state
        else {
            return Err(connection.wrong_state_error("reject"));
        };
        let rej = connection.rej(reason, self.port.config.guid);
        self.port.send(
            connection.path,
            rej.with_area(rej::PRIVATE_DATA, private_data)?,
        );
        self.close(now, id, None);
        Ok(())
    }

    /// Sends a DREQ, at any time after the REP. [`GsiEvent::Disconnected`] follows, unless it has
    /// come already. If a DREP was [left to the application](Self::leave_to_owner), that is sent
    /// instead.
    pub fn disconnect(&mut self, now: Instant, id: CommId) -> Result<()> {
        let connection = self.connections.live_mut(id)?;
        if !connection.state.is_past_rep() {
            return Err(connection.wrong_state_error("disconnect"));
        }
        match connection.state {
            CmState::DreqReceived { .. } => self.send_drep(now, id),
            _ => self.send_dreq(now, id),
        }
        Ok(())
    }

    /// Destroys an id in any state, and returns at once. The peer gets a REJ or a DREQ, and the
    /// application gets no further event. Does nothing for an id that has ended.
    pub fn destroy(&mut self, now: Instant, id: CommId) {
        let Ok(connection) = self.connections.live_mut(id) else {
            return self.destroy_lookup(id);
        };
        connection.abandoned = true;
        match connection.state {
            CmState::ReqSent { .. } => self.give_up(now, id, RejectReason::TIMEOUT, None),
            CmState::Established => self.send_dreq(now, id),
            CmState::DreqReceived { .. } => self.send_drep(now, id),
            CmState::DreqSent { .. } | CmState::TimeWait => {}
            _ => self.give_up(now, id, RejectReason::CONSUMER, None),
        }
    }

    /// Drops a connection as a crash does: the peer gets no REJ and no DREQ.
    pub fn forget(&mut self, id: CommId) {
        if self.connections.live_mut(id).is_err() {
            return self.destroy_lookup(id);
        }
        self.port.timers.stop(Waiter::Connection(id));
        self.connections.remove(id);
    }

    fn send_drep(&mut self, now: Instant, id: CommId) {
        if let Some(connection) = self.connections.get(id)
            && let CmState::DreqReceived { from, drep } = &connection.state
        {
            self.port.send(**from, Mad::clone(drep));
            self.enter_timewait(now, id);
        }
    }

    fn enter_timewait(&mut self, now: Instant, id: CommId) {
        if let Some(connection) = self.connections.get(id) {
            let retry = Retry::once(connection.round_trip);
            self.port.timers.start(now, Waiter::Connection(id), retry);
            self.connections.enter(id, CmState::TimeWait);
        }
    }

    fn send_dreq(&mut self, now: Instant, id: CommId) {
        let Some(connection) = self.connections.get(id) else {
            return;
        };
        if let CmState::RepSent { .. } | CmState::RepReceived { .. } | CmState::Established =
            connection.state
        {
            let dreq = connection
                .message(Kind::Dreq)
                .with(header::TID, self.port.next_tid())
                .with(dreq::REMOTE_QPN, connection.remote.qpn);
            self.port.send(connection.path, dreq.clone());
            self.port
                .timers
                .start(now, Waiter::Connection(id), connection.retry);
            let dreq = Box::new(dreq);
            self.connections.enter(id, CmState::DreqSent { dreq });
        }
    }

    /// Ends a connection whose remote QP has appeared in a new REQ or REP.
    pub(super) fn end_stale(&mut self, now: Instant, id: CommId) {
        let Some(connection) = self.connections.get_mut(id) else {
            return;
        };
        if connection.state.is_past_rep() {
            connection.stale = true;
            self.send_dreq(now, id);
        } else {
            let reason = RejectReason::STALE_CONNECTION;
            let private_data = Vec::new();
            self.give_up(
                now,
                id,
                reason,
                Some(GsiEvent::Rejected {
                    id,
                    reason,
                    private_data,
                }),
            );
        }
    }

    /// Sends a REJ, and closes the connection.
    fn give_up(&mut self, now: Instant, id: CommId, reason: RejectReason, event: Option<GsiEvent>) {
        if let Some(connection) = self.connections.get(id) {
            self.port.send(
                connection.path,
                connection.rej(reason, self.port.config.guid),
            );
            self.close(now, id, event);
        }
    }

    /// Reports `event` unless the id is abandoned. Frees the id, after timewait if there was a REP.
    fn close(&mut self, now: Instant, id: CommId, event: Option<GsiEvent>) {
        let Some(connection) = self.connections.get_mut(id) else {
            return;
        };
        let event = event.filter(|_| !connection.abandoned);
        connection.abandoned = event.as_ref().is_none_or(GsiEvent::ends);
        self.port.events.extend(event);
        let waiter = Waiter::Connection(id);
        match connection.state {
            CmState::ReqSent { .. } | CmState::ReqReceived { .. } | CmState::TimeWait => {
                self.port.timers.stop(waiter);
                self.connections.remove(id);
            }
            _ => self.enter_timewait(now, id),
        }
    }

    fn end_disconnected(&mut self, now: Instant, id: CommId, cause: DisconnectCause) {
        let stale = self
            .connections
            .get(id)
            .is_some_and(|connection| connection.stale);
        let cause = if stale { DisconnectCause::Stale } else { cause };
        self.close(now, id, Some(GsiEvent::Disconnected { id, cause }));
    }

    pub(crate) fn handle_rej(&mut self, now: Instant, from: Address, rej: &Mad) {
        let reason = rej.get(rej::REASON);
        let connection = match self.connections.addressee_of(from, rej) {
            Some(connection) => Some(&*connection),
            None if reason == RejectReason::TIMEOUT => self
                .connections
                .find_by_remote_id(rej.get(rej::TIMEOUT_CA_GUID), rej.get(LOCAL_COMM_ID))
                .filter(|connection| connection.path.remote == from.path.remote),
            None => None,
        };
        match connection.map(|connection| (connection.id, &connection.state)) {
            None => self.port.counters.cm_unexpected += 1,
            Some((_, CmState::TimeWait | CmState::DreqReceived { .. })) => {
                self.port.counters.cm_duplicates += 1
            }
            Some((id, CmState::DreqSent { .. })) => {
                self.end_disconnected(now, id, DisconnectCause::Confirmed)
            }
            Some((id, _)) => {
                let private_data = rej.area(rej::PRIVATE_DATA).to_vec();
                self.close(
                    now,
                    id,
                    Some(GsiEvent::Rejected {
                        id,
                        reason,
                        private_data,
                    }),
                );
            }
        }
    }

    pub(crate) fn handle_dreq(&mut self, now: Instant, from: Address, dreq: &Mad) {
        let drep = Kind::Drep.reply_to(dreq);
        let Some(connection) = self.connections.addressee_of(from, dreq) else {
            // Probably our DREP was lost, and timewait has since ended.
            return self.repeat_answer(from, Some(drep));
        };
        let cause = match connection.state {
            // Ignore a DREQ that arrives before the REP. The peer will repeat it.
            ref state if !state.is_past_rep() || connection.qpn != dreq.get(dreq::REMOTE_QPN) => {
                self.port.counters.cm_unexpected += 1;
                return;
            }
            CmState::TimeWait => return self.repeat_answer(from, Some(drep)),
            CmState::DreqReceived { .. } => return self.repeat_answer(from, None),
            CmState::DreqSent { .. } => DisconnectCause::Confirmed,
            _ => DisconnectCause::Peer,
        };
        let id = connection.id;
        if connection.is_manual && !connection.abandoned {
            let (from, drep) = (Box::new(from), Box::new(drep));
            self.port.timers.stop(Waiter::Connection(id));
            self.connections
                .enter(id, CmState::DreqReceived { from, drep });
            return self.port.report(GsiEvent::Disconnected { id, cause });
        }
        self.port.send(from, drep);
        self.end_disconnected(now, id, cause);
    }

    pub(crate) fn handle_drep(&mut self, now: Instant, from: Address, drep: &Mad) {
        match self.connections.addressee_of(from, drep) {
            Some(&mut ConnectionRecord {
                id,
                state: CmState::DreqSent { .. },
                ..
            }) => {
                self.end_disconnected(now, id, DisconnectCause::Confirmed);
            }
            Some(ConnectionRecord {
                state: CmState::TimeWait,
                ..
            }) => self.port.counters.cm_duplicates += 1,
            _ => self.port.counters.cm_unexpected += 1,
        }
    }

    pub(crate) fn connection_expired(&mut self, now: Instant, id: CommId, expiry: Expiry) {
        let Some(connection) = self.connections.get(id) else {
            return;
        };
        let Some(unanswered) = connection.state.unanswered() else {
            return self.close(now, id, Some(GsiEvent::TimewaitExit { id }));
        };
        if expiry == Expiry::Repeat {
            self.port.counters.cm_retries += 1;
            return self.port.send(connection.path, unanswered.clone());
        }
        self.port.counters.cm_timeouts += 1;
        match connection.state {
            CmState::DreqSent { .. } => self.end_disconnected(now, id, DisconnectCause::TimedOut),
            _ => self.give_up(
                now,
                id,
                RejectReason::TIMEOUT,
                Some(GsiEvent::Unreachable { id }),
            ),
        }
    }
}
