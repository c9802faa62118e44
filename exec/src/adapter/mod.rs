//! The engine: a node, and the programs that use it.

mod jobs;
mod requests;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rockfall_clock::{Instant, earliest};
use rockfall_device::verbs::Profile;
use rockfall_device::{DeviceEvent, Node, Observer};
use rockfall_fault::{Abilities, Ability, Effect, Faults, HostEventKind, Owner, PortId, Side};
use rockfall_host::{Cable, Engine, HostError};
use rockfall_wire::Batch;

use crate::AdapterPort;
use crate::call::Core;
use crate::claims::PortViewpoint;
use crate::job::{Health, JobTable};
use crate::netlink::Netlink;
use crate::server::{PipeObject, ShimServer};
use crate::staging::Staging;
use crate::ucma::Ucma;
use crate::uverbs::{EventTarget, Uverbs};

/// The most round trips that packets between programs make in one turn of the driver.
const ROUNDS: usize = 6;
/// The most frames that are built in each round.
const FRAMES_PER_ROUND: usize = 64;
/// How often we poll for what no command announces, such as a receive posted to a QP in the error
/// state.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A device that programs can use, for a [`Driver`](rockfall_host::Driver) to run.
pub struct Adapter {
    core: Core,
    uverbs: Uverbs,
    ucma: Ucma,
    /// The batch for outgoing frames if there is no link. Its frames are discarded.
    unlinked_batch: Batch,
    has_link: bool,
    admitted: u64,
    /// When [`Engine::advance`] is due, although no program calls and no timer of the node's fires.
    due: Option<Instant>,
    poll_due: Option<Instant>,
}

impl Adapter {
    /// The node must have the port's addresses, and its rules must have the
    /// [`abilities`](Self::abilities) of the link that it will run on.
    pub fn new(mut node: Node, port: AdapterPort) -> Result<Self, HostError> {
        let failed = |cause| HostError::cannot("wait for programs", cause);
        node.keep_unclaimed();
        if node.device().config().profile == Profile::Mlx5 {
            node.device_mut().verbs().use_hardware_statuses();
        }
        (node.faults_mut()).set_viewpoint(Arc::new(PortViewpoint(port.gids().to_vec())));
        Ok(Self {
            ucma: Ucma::new(node.device().config().seed),
            uverbs: Uverbs::default(),
            core: Core {
                now: Instant::ZERO,
                node,
                port,
                server: ShimServer::new().map_err(failed)?,
                staging: Staging::default(),
                jobs: JobTable::default(),
            },
            unlinked_batch: Batch::new(FRAMES_PER_ROUND),
            has_link: false,
            admitted: 0,
            due: None,
            poll_due: None,
        })
    }

    /// What the rules of an adapter can do on this link, or on none.
    pub fn abilities(cable: Option<&Cable>) -> Abilities {
        let unplugged = || {
            let why = "there is no link; use `hold` or `delay`";
            (Abilities::default().allow(Ability::Carrier(PortId::A)))
                .refuse(Ability::Stall(PortId::A), why)
                .refuse(Ability::Pause(PortId::A), why)
        };
        let why = "programs hold its objects; use `raise event=device-fatal`";
        let abilities = (cable.map_or_else(unplugged, Cable::abilities))
            .refuse(Ability::Reboot, why)
            .allow(Ability::Verbs);
        let events = HostEventKind::NAMED.iter().map(|&(_, kind)| kind);
        (events.filter(|&kind| kind <= HostEventKind::DeviceRemoval))
            .fold(abilities, |all, kind| {
                all.allow(Ability::Raise(kind, Side::A))
            })
    }

    /// The node.
    pub fn node(&self) -> &Node {
        &self.core.node
    }

    /// The node, to start apps on.
    pub fn node_mut(&mut self) -> &mut Node {
        // The caller may add a rule, which must see every call from then on.
        self.uverbs.end_streams(&mut self.core);
        &mut self.core.node
    }

    fn close(&mut self, object: PipeObject) {
        match object {
            PipeObject::Context(file) => self.uverbs.close_context(&mut self.core, file),
            PipeObject::CompletionChannel(file) => self.uverbs.close_channel(file),
            PipeObject::CmChannel(file) => self.ucma.close_channel(&mut self.core, file),
        }
    }

    /// Delivers the pending events to programs, and returns whether there were any.
    fn deliver(&mut self) -> bool {
        self.core.staging.flush();
        let mut any = self.perform_host_events(EventTarget::All);
        while let Some(event) = self.core.node.poll_unclaimed() {
            any = true;
            match event {
                DeviceEvent::Verbs(event) => self.uverbs.handle_event(&mut self.core, event),
                DeviceEvent::Cm(event) => self.ucma.handle_event(&mut self.core, event),
                DeviceEvent::PortDown => self.report_carrier(HostEventKind::PortError),
                DeviceEvent::PortUp => self.report_carrier(HostEventKind::PortActive),
                _ => {}
            }
        }
        any
    }

    /// Performs the events of `raise` rules, and returns whether there were any.
    fn perform_host_events(&mut self, target: EventTarget) -> bool {
        let mut any = false;
        while let Some(request) = self.core.node.faults_mut().poll_host_event() {
            any = true;
            let only = request.owner;
            for owner in only.map_or_else(|| self.owners(), |owner| self.core.jobs.family(owner)) {
                match request.undo {
                    true => self.restore(owner),
                    false => self.raise(request.event.kind, owner, target),
                }
            }
            (self.core.node.faults_mut()).finish_host_event(self.core.now, request.id, Ok(()));
        }
        any
    }

    fn report_carrier(&mut self, event: HostEventKind) {
        for owner in self.owners() {
            self.write_port_state(owner);
            (self.uverbs).raise(&mut self.core, event, owner, EventTarget::All);
        }
    }

    fn raise(&mut self, event: HostEventKind, owner: Owner, target: EventTarget) {
        let job = self.core.jobs.0.get_mut(&owner);
        let Some(job) = job.filter(|job| job.health != Health::Removed) else {
            return;
        };
        match event {
            HostEventKind::PortError | HostEventKind::PortActive => {
                job.has_port_error = event == HostEventKind::PortError;
                self.write_port_state(owner);
            }
            HostEventKind::DeviceFatal => job.health = Health::Fatal,
            HostEventKind::DeviceRemoval => {
                job.health = Health::Removed;
                // If this fails, programs still list the device, but cannot open it.
                let _ = job.folder.remove_device();
                self.ucma.remove_device(&mut self.core, owner);
            }
            _ => {}
        }
        self.uverbs.raise(&mut self.core, event, owner, target);
    }

    /// Gives a job a working device again. The contexts and ids that have failed stay failed.
    fn restore(&mut self, owner: Owner) {
        let guid = self.core.guid();
        let Some(job) = self.core.jobs.0.get_mut(&owner) else {
            return;
        };
        if std::mem::replace(&mut job.health, Health::Working) == Health::Removed {
            // Netlink lists the device even if the disk is full.
            let _ = job.folder.add_device(&self.core.port, guid);
            job.written_counters = None;
        }
        match job.has_port_error {
            true => self.raise(HostEventKind::PortActive, owner, EventTarget::All),
            false => self.write_port_state(owner),
        }
    }

    fn write_port_state(&self, owner: Owner) {
        let job = self.core.jobs.0.get(&owner);
        if let Some(job) = job.filter(|job| job.health != Health::Removed) {
            // If the disk is full, `ibv_query_port` still gives the right state.
            let _ = job.folder.write_port_state(self.core.is_port_active(owner));
        }
    }

    fn write_counters(&mut self) {
        let counters = Vec::from_iter(self.core.hardware_counters());
        for job in self.core.jobs.0.values_mut() {
            let Some(shown) = &mut job.written_counters else {
                continue;
            };
            for &(name, count) in &counters {
                if shown.insert(name, count).unwrap_or(0) != count {
                    // The files are gone with a device that has been removed.
                    let _ = job.folder.write_counter(name, count);
                }
            }
        }
    }

    fn has_counter_readers(&self) -> bool {
        (self.core.jobs.0.values()).any(|job| job.written_counters.is_some())
    }

    fn owners(&self) -> Vec<Owner> {
        self.core.jobs.0.keys().copied().collect()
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

    /// Exchanges packets for at most [`ROUNDS`] rounds, and returns whether nothing is left to do.
    fn exchange(&mut self, out: &mut [Batch], observer: &mut impl Observer) -> bool {
        (0..ROUNDS).any(|_| {
            let Core {
                now, node, jobs, ..
            } = &mut self.core;
            self.unlinked_batch.clear();
            let batch = out.first_mut().unwrap_or(&mut self.unlinked_batch);
            node.handle_timeout(*now);
            node.poll_transmit(*now, batch, &mut (&mut *observer, jobs));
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
            ("exec_listeners", self.ucma.listening() as u64),
            (
                "exec_objects",
                (self.uverbs.objects() + self.ucma.objects()) as u64,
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

    /// Replies are sent last. Until then the programs sleep, which leaves the CPU to the device.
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
        let replies = Vec::from_iter(events.requests.into_iter().map(|it| self.serve(it)));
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
        earliest([self.core.node.next_deadline(), self.due, self.poll_due])
    }

    fn poll_effect(&mut self) -> Option<Effect> {
        // With no link there is no carrier to change. The rules drop the frames themselves.
        std::iter::from_fn(|| self.core.node.poll_effect()).find(|_| self.has_link)
    }

    fn poll_event(&mut self) -> Option<rockfall_host::DriverEvent> {
        Engine::poll_event(&mut self.core.node)
    }

    fn descriptor(&self) -> Option<Arc<dyn AsFd + Send + Sync>> {
        Some(self.core.server.poller.clone())
    }
}
