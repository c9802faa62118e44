//! What both sides do between the REQ and the RTU, and the refusal of alternate paths.

use rockfall_clock::Instant;
use rockfall_wire::CommId;
use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{AprStatus, CmTimeout, Kind, Subject, apr, mra};

use super::state::{CmState, ConnectionRecord, Phase};
use crate::error::Result;
use crate::port::Waiter;
use crate::{Address, Gsi, GsiEvent};

impl Gsi {
    /// Leaves two decisions to the application, as Linux's CM does. The REP's read depths are not
    /// reduced to the peer's. A DREQ raises [`GsiEvent::Disconnected`], but the DREP and timewait
    /// wait for [`disconnect`](Self::disconnect) or [`destroy`](Self::destroy).
    pub fn leave_to_owner(&mut self, id: CommId) -> Result<()> {
        self.connections.live_mut(id)?.is_manual = true;
        Ok(())
    }

    /// A connection's state. `None` once it has ended, and for SIDR.
    pub fn phase(&self, id: CommId) -> Option<Phase> {
        let connection = self.connections.get(id).filter(|it| !it.abandoned)?;
        Some(connection.state.phase())
    }

    /// Sends an MRA: our answer to the REQ or the REP may take `service_timeout`.
    ///
    /// Without this call, a repeated message gets an MRA of 65 s, as rdma_cm would send.
    pub fn mra(&mut self, id: CommId, service_timeout: CmTimeout) -> Result<()> {
        let connection = self.connections.live_mut(id)?;
        if let CmState::ReqReceived { mra_timeout, .. } | CmState::RepReceived { mra_timeout } =
            &mut connection.state
        {
            *mra_timeout = Some(service_timeout);
        }
        let mra = connection
            .mra()
            .ok_or(connection.wrong_state_error("send an MRA for"))?;
        self.port.send(connection.path, mra);
        Ok(())
    }

    /// Finishes the handshake. The active side sends the RTU that it held back. The passive side
    /// stops waiting for one, which is right once data has arrived. [`GsiEvent::Established`]
    /// follows, unless it was raised already.
    pub fn establish(&mut self, id: CommId) -> Result<()> {
        let connection = self.connections.live_mut(id)?;
        match connection.state {
            CmState::RepSent { .. } | CmState::RepReceived { .. } => self.finish_handshake(id),
            CmState::Established => {}
            _ => return Err(connection.wrong_state_error("establish")),
        }
        Ok(())
    }

    pub(super) fn finish_handshake(&mut self, id: CommId) {
        if let Some(connection) = self.connections.get(id)
            && matches!(connection.state, CmState::RepReceived { .. })
        {
            self.port
                .send(connection.path, connection.message(Kind::Rtu));
        }
        self.port.timers.stop(Waiter::Connection(id));
        self.connections.enter(id, CmState::Established);
        self.port.report(GsiEvent::Established { id });
    }

    /// Counts a duplicate message, and repeats the earlier answer if there is one.
    pub(super) fn repeat_answer(&mut self, to: Address, answer: Option<Mad>) {
        self.port.counters.cm_duplicates += 1;
        if let Some(answer) = answer {
            self.port.send_low_priority(to, answer);
        }
    }

    pub(crate) fn handle_mra(&mut self, now: Instant, from: Address, mad: &Mad) {
        let connection = self.connections.addressee_of(from, mad);
        let awaiting_answer = connection.and_then(|connection| {
            match (&mut connection.state, mad.get(mra::SUBJECT)) {
                (CmState::ReqSent { got_mra, .. }, Subject::REQ)
                | (CmState::RepSent { got_mra, .. }, Subject::REP) => Some((
                    connection.id,
                    connection.round_trip,
                    std::mem::replace(got_mra, true),
                )),
                _ => None,
            }
        });
        match awaiting_answer {
            Some((id, round_trip, false)) => {
                let service_timeout = mad.get(mra::SERVICE_TIMEOUT);
                let timeout = service_timeout.duration() + round_trip;
                self.port
                    .timers
                    .prolong(now, Waiter::Connection(id), timeout);
                self.port.report(GsiEvent::Delayed {
                    id,
                    service_timeout,
                });
            }
            // Only the first MRA counts, or a peer could keep us waiting for ever.
            Some(_) => self.port.counters.cm_duplicates += 1,
            None => self.port.counters.cm_unexpected += 1,
        }
    }

    pub(crate) fn handle_lap(&mut self, from: Address, lap: &Mad) {
        let status = match self.connections.addressee_of(from, lap) {
            Some(ConnectionRecord {
                state: CmState::Established,
                ..
            }) => AprStatus::UNSUPPORTED,
            _ => AprStatus::INVALID_COMM_ID,
        };
        self.port
            .send_low_priority(from, Kind::Apr.reply_to(lap).with(apr::STATUS, status));
    }
}
