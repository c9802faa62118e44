//! A queue pair: checks packets, passes them to its requester or responder, and schedules both.
//!
//! The requester and the responder know nothing of each other, or of the QP's state machine. Either
//! reports a fatal error as [`Broken`], and the QP then flushes both.

pub(crate) mod attr;
mod congestion;
mod post;
mod requester;
mod responder;
pub(crate) mod seq;
mod settings;
mod state;
mod transition;

use std::collections::VecDeque;

use rockfall_clock::{Instant, TimerId, earliest};
use rockfall_wire::{Ecn, Packet, PacketSink, Qpn, Service};

use self::congestion::{Notifier, Pacer};
use self::requester::Requester;
use self::responder::Responder;
use self::settings::QpSettings;
use crate::resources::Resources;
use crate::table::Users;
use crate::{Config, DropReason, Event, QpInit, QpState};

/// The most packets that the requester or the responder sends before the next QP's turn.
const PACKETS_PER_TURN: usize = 16;

/// A fatal QP error. The failed work request, if there is one, has already been completed.
#[derive(Clone, Copy, Debug)]
struct Broken;

/// Why a packet was not processed normally.
#[derive(Clone, Copy, Debug)]
enum PacketFailure {
    Dropped(DropReason),
    Broken,
}

impl From<DropReason> for PacketFailure {
    fn from(reason: DropReason) -> Self {
        Self::Dropped(reason)
    }
}

impl From<Broken> for PacketFailure {
    fn from(_: Broken) -> Self {
        Self::Broken
    }
}

pub(crate) struct Qp {
    settings: QpSettings,
    requester: Requester,
    responder: Responder,
    pacer: Pacer,
    notifier: Notifier,
    pub(crate) groups: Users,
    /// The QP's timer, which is never later than its first deadline.
    timer: Option<(TimerId, Instant)>,
    /// Whether the QP is in the port's `ready` list.
    queued: bool,
    raised_comm_est: bool,
}

impl Qp {
    pub(crate) fn new(qpn: Qpn, init: QpInit, config: &Config) -> Self {
        Self {
            settings: QpSettings::new(qpn, init, config),
            requester: Requester::default(),
            responder: Responder::new(&init.cap),
            pacer: Pacer::default(),
            notifier: Notifier::default(),
            groups: Users::default(),
            timer: None,
            queued: false,
            raised_comm_est: false,
        }
    }

    pub(crate) fn init(&self) -> &QpInit {
        &self.settings.init
    }

    pub(crate) fn handle_packet(
        &mut self,
        now: Instant,
        packet: &Packet<'_>,
        shared: &mut Resources,
    ) -> Result<(), DropReason> {
        self.check_packet(packet)?;
        shared.counters.rcvd_pkts += 1;
        let opcode = packet.headers.bth.opcode;
        if opcode.service() == Service::Cnp {
            shared.counters.rp_cnp_handled += 1;
            self.pacer.slow_down(now);
            return Ok(());
        }
        if packet.envelope.ecn() == Ecn::Ce {
            self.notifier.notify(now, packet, &self.settings, shared);
        }
        let outcome = if opcode.is_request() {
            self.report_establishment(shared);
            self.responder
                .handle_request(packet, &self.settings, shared)
        } else {
            self.requester
                .handle_response(now, packet, &self.settings, shared)
        };
        match outcome {
            Ok(()) => {}
            Err(PacketFailure::Dropped(reason)) => return Err(reason),
            Err(PacketFailure::Broken) => self.fail(shared),
        }
        Ok(())
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant, shared: &mut Resources) {
        self.timer = None;
        self.pacer.handle_timeout(now);
        if let Err(Broken) = self.requester.handle_timeout(now, &self.settings, shared) {
            self.fail(shared);
        }
    }

    /// Sends up to [`PACKETS_PER_TURN`] reply packets, and then up to as many request packets.
    pub(crate) fn take_turn(
        &mut self,
        now: Instant,
        sink: &mut impl PacketSink,
        shared: &mut Resources,
    ) {
        self.queued = false;
        for _ in 0..PACKETS_PER_TURN {
            if !sink.has_room() || !self.can_reply() {
                break;
            }
            match self.responder.transmit(sink, &self.settings, shared) {
                Ok(bytes) => self.pacer.charge(now, bytes),
                Err(Broken) => self.fail(shared),
            }
        }
        for _ in 0..PACKETS_PER_TURN {
            if !sink.has_room() || !self.can_request() {
                break;
            }
            match self.requester.transmit(now, sink, &self.settings, shared) {
                Ok(bytes) => self.pacer.charge(now, bytes),
                Err(Broken) => self.fail_sending(shared),
            }
        }
    }

    /// Adds the QP to `ready` and arms its timer, where needed. Call it after anything that changes
    /// the QP.
    pub(crate) fn schedule(&mut self, ready: &mut VecDeque<Qpn>, shared: &mut Resources) {
        if !self.queued && (self.can_reply() || self.can_request()) {
            self.queued = true;
            ready.push_back(self.settings.qpn);
        }
        // An ACK only moves the deadline later. The timer is then left to expire early and be
        // re-armed.
        if let Some(deadline) = earliest([self.requester.deadline(), self.pacer.deadline()])
            && self.timer.is_none_or(|(_, armed)| deadline < armed)
        {
            self.cancel_timer(shared);
            self.timer = Some((shared.timers.insert(deadline, self.settings.qpn), deadline));
        }
    }

    pub(crate) fn outstanding(&self) -> Option<String> {
        self.requester.outstanding(&self.settings)
    }

    fn can_reply(&self) -> bool {
        self.responder.can_transmit(self.pacer.is_holding())
    }

    fn can_request(&self) -> bool {
        !self.pacer.is_holding() && self.requester.can_transmit(&self.settings)
    }

    fn cancel_timer(&mut self, shared: &mut Resources) {
        if let Some((id, _)) = self.timer.take() {
            shared.timers.cancel(id);
        }
    }

    fn check_packet(&self, packet: &Packet<'_>) -> Result<(), DropReason> {
        let Packet {
            envelope, headers, ..
        } = packet;
        let (qp, opcode) = (&self.settings, headers.bth.opcode);
        let state_accepts_packet = match qp.state {
            QpState::Reset | QpState::Init | QpState::Error => false,
            QpState::Rtr => !opcode.is_response(),
            QpState::Rts | QpState::Sqd | QpState::Sqe => true,
        };
        let addresses = (envelope.destination, envelope.source);
        if ![qp.service(), Service::Cnp].contains(&opcode.service()) {
            Err(DropReason::WrongService)
        } else if !state_accepts_packet {
            Err(DropReason::WrongState)
        } else if qp
            .attr
            .path
            .is_some_and(|path| (path.local, path.remote) != addresses)
        {
            Err(DropReason::WrongAddress)
        } else if !headers.bth.in_default_partition() {
            Err(DropReason::BadPkey)
        } else if headers
            .deth
            .is_some_and(|deth| Some(deth.qkey) != qp.attr.qkey)
        {
            Err(DropReason::BadQkey)
        } else {
            Ok(())
        }
    }

    fn report_establishment(&mut self, shared: &mut Resources) {
        let qp = &self.settings;
        if qp.state == QpState::Rtr && qp.service() != Service::Ud && !self.raised_comm_est {
            self.raised_comm_est = true;
            shared.events.push_back(Event::CommEstablished(qp.qpn));
        }
    }
}
