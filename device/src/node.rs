//! A device with its apps, behind its rules: all that a driver or the simulator runs.

use std::collections::VecDeque;
use std::net::IpAddr;

use rockfall_clock::{Instant, earliest};
use rockfall_cm::GsiEvent;
use rockfall_fault::{Abilities, Direction, Effect, Faults, Injected};
use rockfall_wire::Batch;

use crate::apps::Apps;
use crate::device::Route;
use crate::event::EventQueue;
use crate::observer::{apply_rules, poll_injected};
use crate::{
    App, AppError, AppId, AppStatus, ConfigError, Device, DeviceConfig, DeviceEvent, Interest,
    Observer,
};

/// How many frames from rules may wait for the link. Later ones are lost.
const MAX_INJECTED_FRAMES: usize = 65_536;
/// How many empty buffers are kept: enough for a batch in which every frame loops back.
const MAX_SPARE_BUFFERS: usize = 64;

/// An event that the code which drives a node may want to show.
#[derive(Clone, Debug)]
pub enum NodeEvent {
    /// From the device. Completion notifications are left out.
    Device(DeviceEvent),
    /// From the rules.
    Fault(rockfall_fault::FaultEvent),
    /// An app finished or failed.
    AppEnded(AppId),
}

/// A [`Device`], its [`App`]s, and the [`Faults`] between it and the link.
///
/// Its driver repeats these steps:
///
/// 1. [`Node::handle_frame`] for each frame that has come;
/// 2. [`Node::handle_timeout`], once [`Node::next_deadline`] has passed;
/// 3. [`Node::poll_transmit`], and again while [`Node::wants_transmit`] holds and the link has room;
/// 4. [`Node::poll_effect`] until it is empty, once the frames of step 3 are sent.
///
/// Steps 3 and 4 also follow any change to the device or the rules.
pub struct Node {
    device: Device,
    faults: Faults,
    apps: Apps,
    /// The addresses at which the apps take connections, if not all of the device's.
    app_addresses: Option<Vec<IpAddr>>,
    /// Outbound frames that the rules wrote or released, which wait for `poll_transmit`.
    injected: VecDeque<Injected>,
    /// Frames for the device that have passed the rules. They wait until no batch is being filled.
    inbound: VecDeque<Vec<u8>>,
    /// Empty buffers for `inbound`, kept for reuse.
    spare_buffers: Vec<Vec<u8>>,
    effects: VecDeque<Effect>,
    events: EventQueue,
    unclaimed: Option<EventQueue>,
    injected_lost: u64,
}

/// Builds a [`Node`]. By default the node has no rules yet, and rules get the device's seed.
#[must_use]
pub struct NodeBuilder {
    config: DeviceConfig,
    abilities: Abilities,
    faults: Option<Faults>,
}

impl NodeBuilder {
    /// Sets what rules can do to the link. By default they can act only on frames.
    pub fn abilities(self, abilities: Abilities) -> Self {
        Self { abilities, ..self }
    }

    /// Uses this fault layer, with its own seed and abilities.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.faults = Some(faults);
        self
    }

    /// Checks the device's settings, and makes the node.
    pub fn build(self) -> Result<Node, ConfigError> {
        let faults = rockfall_fault::FaultConfig {
            seed: self.config.seed,
            abilities: self.abilities,
            ..Default::default()
        };
        Ok(Node {
            device: Device::new(self.config)?,
            faults: self.faults.unwrap_or_else(|| Faults::new(faults)),
            apps: Apps::default(),
            app_addresses: None,
            injected: VecDeque::new(),
            inbound: VecDeque::new(),
            spare_buffers: Vec::new(),
            effects: VecDeque::new(),
            events: EventQueue::default(),
            unclaimed: None,
            injected_lost: 0,
        })
    }
}

impl Node {
    /// Begins to build a node whose device has these settings.
    pub fn builder(config: DeviceConfig) -> NodeBuilder {
        NodeBuilder {
            config,
            abilities: Abilities::default(),
            faults: None,
        }
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The device, to call its verbs and its CM.
    pub fn device_mut(&mut self) -> &mut Device {
        &mut self.device
    }

    /// The rules.
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// The rules, to change.
    pub fn faults_mut(&mut self) -> &mut Faults {
        &mut self.faults
    }

    /// Offers the apps only the connection requests for these addresses. Others are unclaimed.
    pub fn confine_apps(&mut self, addresses: Vec<IpAddr>) {
        self.app_addresses = Some(addresses);
    }

    /// Starts an app.
    pub fn start(&mut self, now: Instant, app: Box<dyn App>) -> Result<AppId, AppError> {
        self.apps.start(now, &mut self.device, app)
    }

    /// An app's outcome and counters.
    pub fn status(&self, app: AppId) -> AppStatus {
        self.apps.status(app)
    }

    /// An app that has started, taken an event or handled a timeout since this last returned it.
    /// Polling is optional.
    pub fn poll_changed_app(&mut self) -> Option<AppId> {
        self.apps.poll_changed()
    }

    /// Takes a frame from the link. A rule may change it in place.
    pub fn handle_frame(&mut self, now: Instant, frame: &mut [u8], observer: &mut dyn Observer) {
        // Frames and effects that are pending from before this call come first.
        self.process_pending(now, observer);
        if apply_rules(&mut self.faults, now, Direction::In.into(), frame, observer) {
            self.device.handle_frame(now, frame);
        }
        self.process_pending(now, observer);
    }

    /// Fires the timers that are due.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.faults.handle_timeout(now);
        self.take_effects(now);
        self.device.handle_timeout(now);
        self.run_apps(now);
        self.apps.handle_timeout(now, &mut self.device);
        self.run_apps(now);
    }

    /// When [`Node::handle_timeout`] is next due.
    pub fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.device.next_deadline(),
            self.faults.next_deadline(),
            self.apps.next_deadline(),
        ])
    }

    /// Adds frames for the link to `batch`. Copies that a rule makes can overfill the batch.
    pub fn poll_transmit(&mut self, now: Instant, batch: &mut Batch, observer: &mut dyn Observer) {
        self.process_pending(now, observer);
        while batch.has_room()
            && let Some(injected) = self.injected.pop_front()
        {
            batch.push(&injected.frame);
            self.route(now, batch, batch.len() - 1);
        }
        let mut index = batch.len();
        self.device.poll_transmit(now, batch);
        while let Some(frame) = batch.get_mut(index) {
            if apply_rules(
                &mut self.faults,
                now,
                Direction::Out.into(),
                frame,
                observer,
            ) {
                index = self.route(now, batch, index);
            } else {
                batch.remove(index);
            }
            self.take_injected(now, observer);
            while let Some(injected) = self.injected.pop_front() {
                batch.insert(index, &injected.frame);
                index = self.route(now, batch, index);
            }
        }
        self.process_pending(now, observer);
    }

    /// Whether [`Node::poll_transmit`] has more to give at once.
    pub fn wants_transmit(&self) -> bool {
        !self.injected.is_empty() || self.device.wants_transmit()
    }

    /// The next effect to apply to the link. It is never a reboot, which the node performs itself.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Makes the device reboot, or see its carrier change. The node does this itself for its own
    /// rules, so call it only for the rules of a [`Switch`](crate::Switch).
    pub fn apply_effect(&mut self, now: Instant, effect: Effect) {
        match effect {
            Effect::Reboot { same_qpns } => {
                self.device.reboot(same_qpns);
                self.run_apps(now);
            }
            Effect::CarrierDown(_) => self.device.set_carrier(false),
            Effect::CarrierUp(_) => self.device.set_carrier(true),
            Effect::Stall(_) | Effect::Resume(_) => {}
        }
    }

    /// The next event. Polling is optional, as the queues are bounded.
    pub fn poll_event(&mut self) -> Option<NodeEvent> {
        (self.faults.poll_event().map(NodeEvent::Fault))
            .or_else(|| self.events.pop().map(NodeEvent::Device))
            .or_else(|| self.apps.poll_ended().map(NodeEvent::AppEnded))
    }

    /// Keeps the events that no app takes, for code that calls the device itself.
    pub fn keep_unclaimed(&mut self) {
        self.unclaimed.get_or_insert_default();
    }

    /// The oldest event that no app took. Always `None` before [`Node::keep_unclaimed`].
    pub fn poll_unclaimed(&mut self) -> Option<DeviceEvent> {
        self.unclaimed.as_mut()?.pop()
    }

    /// Every counter of the device and the rules, by name.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        self.counters_behind(&self.faults)
    }

    /// Like [`Node::counters`], for a node whose rules are a switch's `faults`.
    pub fn counters_behind(&self, faults: &Faults) -> Vec<(&'static str, u64)> {
        let mut counters = self.device.counters();
        counters.extend(faults.counters().pairs());
        counters.push(("fault_unsent", self.injected_lost));
        let unclaimed_lost = self.unclaimed.as_ref().map_or(0, |events| events.lost);
        counters.push(("events_lost", self.events.lost + unclaimed_lost));
        counters
    }

    /// The work that is begun and not finished, in words.
    pub fn outstanding(&self) -> Vec<String> {
        let apps = self.apps.running().filter_map(App::waiting_for);
        apps.chain(self.device.outstanding()).collect()
    }

    /// Loops the frame at `index` back if it is for this port. Returns the next frame's index.
    fn route(&mut self, now: Instant, batch: &mut Batch, index: usize) -> usize {
        let frame = batch.get(index).unwrap_or_default();
        let route = self.device.route(frame);
        if route == Route::Loopback && self.inbound.is_empty() {
            // No frame is queued before this one, so it needs no copy.
            self.take_effects(now);
            self.run_apps(now);
            self.device.handle_frame(now, frame);
            self.run_apps(now);
        } else if route != Route::Link {
            let mut copy = self.spare_buffers.pop().unwrap_or_default();
            frame.clone_into(&mut copy);
            self.inbound.push_back(copy);
        }
        if route == Route::Loopback {
            batch.remove(index);
            return index;
        }
        index + 1
    }

    fn take_injected(&mut self, time: Instant, observer: &mut dyn Observer) {
        while let Some(injected) = poll_injected(&mut self.faults, time, observer) {
            match injected.hop.direction {
                Direction::In => self.inbound.push_back(injected.frame),
                Direction::Out if self.injected.len() < MAX_INJECTED_FRAMES => {
                    self.injected.push_back(injected);
                }
                Direction::Out => self.injected_lost += 1,
            }
        }
    }

    /// Applies the rules' effects, delivers the queued inbound frames, and runs the apps.
    fn process_pending(&mut self, now: Instant, observer: &mut dyn Observer) {
        self.take_effects(now);
        self.take_injected(now, observer);
        self.run_apps(now);
        while let Some(frame) = self.inbound.pop_front() {
            self.device.handle_frame(now, &frame);
            self.run_apps(now);
            if self.spare_buffers.len() < MAX_SPARE_BUFFERS {
                self.spare_buffers.push(frame);
            }
        }
    }

    fn take_effects(&mut self, now: Instant) {
        while let Some(effect) = self.faults.poll_effect() {
            self.apply_effect(now, effect);
            if !matches!(effect, Effect::Reboot { .. }) {
                self.effects.push_back(effect);
            }
        }
    }

    fn is_for_apps(&self, address: IpAddr) -> bool {
        (self.app_addresses.as_ref()).is_none_or(|addresses| addresses.contains(&address))
    }

    fn run_apps(&mut self, now: Instant) {
        while let Some(event) = self.device.poll_event(now) {
            let interest = match &event {
                DeviceEvent::Cm(GsiEvent::Request(request))
                    if !self.is_for_apps(request.path.local) =>
                {
                    Interest::NotMine
                }
                _ => self.apps.offer(now, &mut self.device, &event),
            };
            if !matches!(
                event,
                DeviceEvent::Verbs(rockfall_transport::Event::Completion(_))
            ) {
                self.events.push(event.clone());
            }
            if let (Interest::NotMine, Some(unclaimed)) = (interest, &mut self.unclaimed) {
                unclaimed.push(event);
            }
        }
    }
}
