//! Any number of devices on one switch, in virtual time.
//!
//! Time jumps to whatever is due next, so a minute of retries costs only its packets. The same
//! calls with the same seeds give the same frames at the same instants. No kernel is imitated.

#![forbid(unsafe_code)]

mod port;

use std::net::Ipv4Addr;

use rockfall_clock::{Instant, earliest};
use rockfall_device::{ConfigError, DeviceConfig, IpNet, Node, Observer, Switch};
use rockfall_fault::{Abilities, Ability, Effect, Faults, HopEnd, PortId, Ports};
use rockfall_wire::{Batch, Ethernet};

use port::{LATENCY, SwitchPort};

/// How many frames a device sends at once. Received frames and timers are handled between bursts.
const BURST_FRAMES: usize = 16;

/// What one step did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepOutcome {
    /// Something happened: a frame was sent or arrived, a timer fired, or a rule took effect.
    Busy,
    /// Nothing was due before the deadline, and the clock has advanced to the deadline.
    Deadline,
    /// No frame is on its way and no timer runs. The time has not changed.
    Idle,
}

/// A simulated network.
pub struct Sim {
    now: Instant,
    ports: Vec<SwitchPort>,
    batch: Batch,
    /// The switch's own rules, if it has any. Otherwise each device has its own.
    switch: Option<Switch>,
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl Sim {
    /// A switch with nothing plugged in, at time zero.
    pub fn new() -> Self {
        Self {
            now: Instant::ZERO,
            ports: Vec::new(),
            batch: Batch::new(BURST_FRAMES),
            switch: None,
        }
    }

    /// A switch with rules of its own, which apply to the frames between any two devices. Add
    /// rockfall's own device first, and then one device for each of [`Faults::ports`], in order.
    pub fn with_rules(faults: Faults) -> Self {
        Self {
            switch: Some(Switch::new(faults)),
            ..Self::new()
        }
    }

    /// The rules of the switch, or else those of the first device.
    pub fn faults(&self) -> &Faults {
        (self.switch.as_ref()).map_or_else(|| self.node(0).faults(), |switch| &switch.faults)
    }

    /// Like [`Sim::faults`], but mutable.
    pub fn faults_mut(&mut self) -> &mut Faults {
        match &mut self.switch {
            Some(switch) => &mut switch.faults,
            None => self.ports[0].node.faults_mut(),
        }
    }

    /// What rules can do to a simulated device.
    pub fn abilities() -> Abilities {
        Self::abilities_on(Ports::of_hosts([1]))
    }

    /// What rules can do to a switch with these ports.
    pub fn abilities_on(ports: Ports) -> Abilities {
        let port_abilities =
            |port: PortId| [Ability::Carrier, Ability::Stall, Ability::Pause].map(|it| it(port));
        let all = ports
            .iter()
            .flat_map(port_abilities)
            .chain([Ability::Reboot]);
        all.fold(Abilities::default().with_ports(ports), Abilities::allow)
    }

    /// Settings for the device at `index`: the address 10.0.0.1/8 plus `index`, and its own seed.
    pub fn config(index: usize, seed: u64) -> DeviceConfig {
        let ip = Ipv4Addr::from_bits(0x0a00_0001_u32.wrapping_add(index as u32));
        let mut config = DeviceConfig::new(IpNet::new_assert(ip.into(), 8));
        config.seed = seed.wrapping_add((index as u64) << 32);
        config
    }

    /// Connects a device to the switch, and returns the device's index.
    pub fn add(&mut self, node: Node) -> usize {
        self.ports.push(SwitchPort::new(node));
        self.ports.len() - 1
    }

    /// Plugs in a device with the [default settings](Self::config), whose rules get `seed`.
    pub fn add_default(&mut self, seed: u64) -> Result<usize, ConfigError> {
        let faults = Faults::new(rockfall_fault::FaultConfig {
            seed,
            abilities: Self::abilities(),
            ..Default::default()
        });
        let builder = Node::builder(Self::config(self.ports.len(), seed));
        Ok(self.add(builder.faults(faults).build()?))
    }

    /// The devices, by index.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.ports.iter().map(|port| &port.node)
    }

    /// The device at an index that [`Sim::add`] gave.
    pub fn node(&self, index: usize) -> &Node {
        &self.ports[index].node
    }

    /// Like [`Sim::node`], but mutable.
    pub fn node_mut(&mut self, index: usize) -> &mut Node {
        &mut self.ports[index].node
    }

    /// The virtual time.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Advances to the next instant at which something is due, up to `deadline`, and handles it.
    /// The observer sees the frames that pass through the [rules](Self::faults).
    pub fn step(&mut self, deadline: Instant, observer: &mut dyn Observer) -> StepOutcome {
        let changed = self.transmit(observer);
        let due = match self.next_due() {
            Some(due) if due <= deadline.max(self.now) => due,
            _ if changed => return StepOutcome::Busy,
            None => return StepOutcome::Idle,
            Some(_) => {
                self.now = self.now.max(deadline);
                return StepOutcome::Deadline;
            }
        };
        self.now = self.now.max(due);
        let observed_index = self.switch.is_none().then_some(0);
        for (index, port) in self.ports.iter_mut().enumerate() {
            port.receive(
                self.now,
                &mut (observed_index == Some(index)).then_some(&mut *observer),
            );
        }
        self.transmit(observer);
        StepOutcome::Busy
    }

    /// Steps until the time is `deadline`, whether or not anything happens.
    pub fn run_until(&mut self, deadline: Instant, observer: &mut dyn Observer) {
        while self.step(deadline, observer) == StepOutcome::Busy {}
        self.now = self.now.max(deadline);
    }

    /// Describes each piece of unfinished work, if no frame or timer remains that could finish it.
    pub fn stuck_work(&self) -> Option<Vec<String>> {
        let work = self.ports.iter().flat_map(SwitchPort::outstanding);
        let work = self.next_due().is_none().then(|| work.collect::<Vec<_>>());
        work.filter(|work| !work.is_empty())
    }

    fn next_due(&self) -> Option<Instant> {
        let rules = self.switch.as_ref().map(|it| it.faults.next_deadline());
        earliest(self.ports.iter().map(SwitchPort::next_due).chain(rules))
    }

    /// Lets each device send. Returns whether any did, or a rule of the switch took effect.
    fn transmit(&mut self, observer: &mut dyn Observer) -> bool {
        if self.switch.is_some() {
            return self.transmit_through_rules(observer);
        }
        let mut has_changed = false;
        for from in 0..self.ports.len() {
            let (now, batch) = (self.now, &mut self.batch);
            batch.clear();
            has_changed |=
                self.ports[from].transmit(now, batch, &mut (from == 0).then_some(&mut *observer));
            for frame in batch.iter() {
                let arrival = self.ports[from].put_on_wire(now, frame);
                let Ok(Ethernet { destination, .. }) = Ethernet::parse(frame) else {
                    continue;
                };
                let others = self
                    .ports
                    .iter_mut()
                    .enumerate()
                    .filter(|(to, _)| *to != from);
                for (_, port) in others.filter(|(_, port)| port.accepts(destination)) {
                    port.enqueue(arrival, frame);
                }
            }
        }
        has_changed
    }

    fn transmit_through_rules(&mut self, observer: &mut dyn Observer) -> bool {
        let Self {
            now,
            ports,
            batch,
            switch: Some(switch),
        } = self
        else {
            return false;
        };
        let (now, port_ids) = (*now, switch.faults.ports());
        let index = |end: HopEnd| end.port().map_or(0, |port| 1 + port_ids.position(port));
        let deliver = |ports: &mut [SwitchPort], arrival, to, frame: &[u8]| {
            let port = &mut ports[index(to)];
            if Ethernet::parse(frame).is_ok_and(|it| port.accepts(it.destination)) {
                port.enqueue(arrival, frame);
            }
        };
        switch.advance(now, observer, &mut |to, frame| {
            deliver(ports, now + LATENCY, to, frame)
        });
        let mut has_changed = false;
        for from in [HopEnd::Device]
            .into_iter()
            .chain(port_ids.iter().map(HopEnd::Port))
        {
            has_changed |= apply_effects(now, switch, ports);
            batch.clear();
            has_changed |= ports[index(from)].transmit(now, batch, &mut ());
            for position in 0..batch.len() {
                let Some(frame) = batch.get_mut(position) else {
                    break;
                };
                let arrival = ports[index(from)].put_on_wire(now, frame);
                let mut deliver = |to, frame: &[u8]| deliver(ports, arrival, to, frame);
                switch.handle_frame(now, from, frame, observer, &mut deliver);
            }
        }
        has_changed | apply_effects(now, switch, ports)
    }
}

/// Applies the effects of the switch's rules to the devices, and says whether there were any.
fn apply_effects(now: Instant, switch: &mut Switch, ports: &mut [SwitchPort]) -> bool {
    let port_ids = switch.faults.ports();
    let mut has_changed = false;
    while let Some(effect) = switch.faults.poll_effect() {
        has_changed = true;
        let index = match effect {
            Effect::CarrierDown(id) | Effect::CarrierUp(id) => 1 + port_ids.position(id),
            _ => 0,
        };
        ports[index].node.apply_effect(now, effect);
    }
    for (id, port) in port_ids.iter().zip(&mut ports[1..]) {
        let state = switch.faults.link_state(id);
        port.tx_stopped = state.stalled || state.paused;
    }
    has_changed
}
