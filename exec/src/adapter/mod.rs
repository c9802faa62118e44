//! The engine: a node, and the programs that use it.

mod build;
mod host_events;
mod jobs;
mod requests;

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rockfall_clock::{Instant, earliest};
use rockfall_device::{DeviceEvent, Node, Observer};
use rockfall_fault::{DelayedCall, Effect, Faults, PortId, Side};
use rockfall_host::{Engine, NodeEngine};
use rockfall_wire::Batch;

use self::host_events::EventInForce;
use crate::call::Core;
use crate::netlink::Netlink;
use crate::server::{PipeObject, ShimRequest};
use crate::ucma::Ucma;
use crate::uverbs::{EventTarget, Uverbs};

/// The most round trips that packets between programs make in one turn of the driver.
const ROUNDS_PER_TURN: usize = 6;
/// The most frames that are built in each round.
const FRAMES_PER_ROUND: usize = 64;
/// How often we poll for what no command announces, such as a receive posted to a QP in the error
/// state.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A device that programs can use, for a [`Driver`](rockfall_host::Driver) to run.
pub struct Adapter {
    pub(crate) core: Core,
    uverbs: Uverbs,
    pub(crate) ucma: Ucma,
    /// The batch for outgoing frames if there is no link. Its frames are discarded.
    unlinked_batch: Batch,
    has_link: bool,
    /// The effects that the driver has yet to apply to the link.
    link_effects: VecDeque<Effect>,
    jobs_admitted: u64,
    /// The host events that have not been undone, oldest first. No two are the same.
    in_force: Vec<EventInForce>,
    /// The host to which an event with no `side` applies. `None` means every host.
    default_side: Option<Side>,
    /// Whether the packets of some QPs are stopped because their GID has moved.
    has_stale_qps: bool,
    /// The commands that `delay` rules hold.
    delayed: Vec<(DelayedCall, ShimRequest)>,
    /// When [`Engine::advance`] is due, although no program calls and no timer of the node's fires.
    due: Option<Instant>,
    poll_due: Option<Instant>,
}

impl NodeEngine for Adapter {
    fn node(&self) -> &Node {
        &self.core.node
    }

    fn node_mut(&mut self) -> &mut Node {
        // The caller may add a rule, which must see every call from then on.
        self.uverbs.end_streams(&mut self.core);
        &mut self.core.node
    }
}

impl Adapter {
    fn close(&mut self, object: PipeObject) {
        match object {
            PipeObject::Context(file) => {
                self.uverbs.close_context(&mut self.core, file);
                if self.has_stale_qps {
                    self.stop_packets();
                }
            }
            PipeObject::CompletionChannel(file) => self.uverbs.close_channel(file),
            PipeObject::CmChannel(file) => self.ucma.close_channel(&mut self.core, file),
        }
    }

    /// Performs host events, and delivers pending events to programs. Returns whether any occurred.
    fn deliver(&mut self) -> bool {
        self.core.staging.flush();
        let mut any = self.perform_host_events(EventTarget::All);
        while let Some(effect) = self.core.node.poll_effect() {
            match effect {
                Effect::CarrierDown(port) => self.report_carrier(port, false),
                Effect::CarrierUp(port) => self.report_carrier(port, true),
                _ => {}
            }
            // With no link there is no carrier to change. The rules drop the frames themselves.
            self.link_effects.extend(self.has_link.then_some(effect));
        }
        while let Some(event) = self.core.node.poll_unclaimed() {
            any = true;
            match event {
                DeviceEvent::Verbs(event) => self.uverbs.handle_event(&mut self.core, event),
                DeviceEvent::Cm(event) => self.ucma.handle_event(&mut self.core, event),
                _ => {}
            }
        }
        any
    }

    fn write_counters(&mut self) {
        for owner in Vec::from_iter(self.core.jobs.0.keys().copied()) {
            let job = self.core.jobs.0.get_mut(&owner);
            let Some(mut written) = job.and_then(|job| job.written_counters.take()) else {
                continue;
            };
            let job = &self.core.jobs.0[&owner];
            for nic in job.nics.iter().filter(|nic| nic.is_present()) {
                for (name, count) in self.core.hardware_counters(nic) {
                    if written.insert((nic.id.nic(), name), count).unwrap_or(0) != count {
                        // If this fails, netlink still gives the right count.
                        let _ = job.folder.write_counter(nic, name, count);
                    }
                }
            }
            (self.core.jobs.0.entry(owner)).and_modify(|job| job.written_counters = Some(written));
        }
    }

    fn has_counter_readers(&self) -> bool {
        (self.core.jobs.0.values()).any(|job| job.written_counters.is_some())
    }

    fn poll_periodically(&mut self) {
        if self.poll_due.take_if(|due| *due <= self.core.now).is_some() {
            self.uverbs.poll_periodically(&mut self.core);
            self.ucma.take_early_requests(&mut self.core);
            if self.has_counter_readers() {
                self.write_counters();
            }
            let captures = self.core.jobs.captures();
            (captures.filter(|capture| capture.has_unwritten()))
                .for_each(|capture| capture.flush());
        }
    }

    fn schedule_poll(&mut self) {
        let has_unwritten = (self.core.jobs.captures()).any(|capture| capture.has_unwritten());
        if has_unwritten
            || self.has_counter_readers()
            || self.uverbs.needs_polling()
            || self.ucma.has_early_requests()
        {
            (self.poll_due).get_or_insert(self.core.now + POLL_INTERVAL);
        }
    }

    /// Exchanges packets for at most [`ROUNDS_PER_TURN`] rounds. Returns whether no work remains.
    fn exchange(&mut self, out: &mut [Batch], observer: &mut impl Observer) -> bool {
        (0..ROUNDS_PER_TURN).any(|_| {
            let Core {
                now,
                node,
                jobs,
                topology,
                ..
            } = &mut self.core;
            self.unlinked_batch.clear();
            let batch = out.first_mut().unwrap_or(&mut self.unlinked_batch);
            node.handle_timeout(*now);
            node.poll_transmit(*now, batch, &mut (&mut *observer, (jobs, topology)));
            let can_go_on = node.wants_transmit() && batch.has_room();
            !self.deliver() && !can_go_on
        })
    }
}

impl Engine for Adapter {
    fn faults(&self) -> &Faults {
        self.core.node.faults()
    }

    fn faults_mut(&mut self) -> &mut Faults {
        self.node_mut().faults_mut()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut counters = self.core.node.counters();
        counters.extend([
            ("exec_jobs", self.jobs() as u64),
            ("exec_listeners", self.ucma.listener_count() as u64),
            (
                "exec_objects",
                (self.uverbs.object_count() + self.ucma.object_count()) as u64,
            ),
            (
                "device_objects",
                self.core.node.device().live_objects() as u64,
            ),
        ]);
        counters
    }

    fn handle_frame(
        &mut self,
        now: Instant,
        _: PortId,
        frame: &mut [u8],
        _: &mut [Batch],
        observer: &mut impl Observer,
    ) {
        let Core { node, jobs, .. } = &mut self.core;
        node.handle_frame(now, frame, &mut (observer, jobs));
    }

    /// Replies are sent last. Until then the programs wait, and one that shares our CPU sleeps.
    fn advance(&mut self, now: Instant, out: &mut [Batch], observer: &mut impl Observer) {
        (self.core.now, self.has_link) = (now, !out.is_empty());
        // Completions caused by frames from the link are delivered before a command can destroy
        // their QP.
        self.deliver();
        let events = self.core.server.poll();
        // Requests that were posted before a command are taken first, since the command may end the
        // stream.
        self.uverbs.follow_streams(&mut self.core);
        for object in events.closed {
            self.close(object);
        }
        let replies = self.serve_all(events.requests);
        self.uverbs.follow_streams(&mut self.core);
        self.poll_periodically();
        self.due = (!self.exchange(out, observer)).then_some(now);
        for reply in replies {
            self.core.server.reply(reply);
        }
        for (token, owner, query) in events.queries {
            let (core, uverbs, ucma) = (&mut self.core, &self.uverbs, &self.ucma);
            let datagrams = Netlink {
                core,
                uverbs,
                ucma,
                owner,
            }
            .answer(&query);
            self.core.server.answer(token, datagrams);
        }
        self.schedule_poll();
        self.remove_finished_jobs();
    }

    fn wants_transmit(&self) -> bool {
        self.core.node.wants_transmit()
    }

    fn next_deadline(&self) -> Option<Instant> {
        let delayed = self.delayed.iter().map(|(call, _)| call.until).min();
        earliest([
            self.core.node.next_deadline(),
            self.due,
            self.poll_due,
            delayed,
        ])
    }

    fn poll_effect(&mut self) -> Option<Effect> {
        self.link_effects.pop_front()
    }

    fn poll_event(&mut self) -> Option<rockfall_host::DriverEvent> {
        Engine::poll_event(&mut self.core.node)
    }

    fn descriptor(&self) -> Option<Arc<dyn AsFd + Send + Sync>> {
        Some(self.core.server.poller.clone())
    }
}
