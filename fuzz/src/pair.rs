//! Two devices, the first behind rules, on a wire that the input controls.
//!
//! The devices make good traffic for whatever state they are in, and steps lose, repeat, damage and
//! forge its frames. Every ICRC is made right again, so that the damage gets past that check.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use etherparse::PacketBuilder;
use rockfall_clock::{Instant, earliest};
use rockfall_device::{Device, Node, Profile};
use rockfall_fault::Faults;
use rockfall_sim::Sim;
use rockfall_wire::{Batch, Frame, ROCE_PORT, icrc};

use crate::script::Step;

/// The first byte of a step. Each comment lists the step's further bytes in brackets.
pub(crate) mod op {
    /// Delivers frames (how many).
    pub(crate) const DELIVER: u8 = 0;
    /// Lets time pass (log2 of the nanoseconds).
    pub(crate) const WAIT: u8 = 1;
    /// Loses a frame (which).
    pub(crate) const LOSE: u8 = 2;
    /// Puts a delivered frame back at the head of the wire (how many frames ago).
    pub(crate) const REPEAT: u8 = 3;
    /// Flips bits in a frame (which, a word for where, the bits).
    pub(crate) const DAMAGE: u8 = 4;
    /// Delivers a packet (to which end, its bytes from the BTH on).
    pub(crate) const FORGE: u8 = 5;
    /// Delivers a frame (to which end, its bytes).
    pub(crate) const FRAME: u8 = 6;
    /// Adds a rule (its text).
    pub(crate) const RULE: u8 = 7;
    /// Releases a rule or removes it (which rule, which of the two).
    pub(crate) const RELEASE_OR_REMOVE: u8 = 8;
    /// The fuzz target defines the steps from this number on.
    pub(crate) const CALL: u8 = 9;
}

const MAX_FRAMES_IN_FLIGHT: usize = 256;
const TIMEOUTS_PER_WAIT: usize = 32;

/// A frame, and the end that it is for.
type InFlight = (usize, Vec<u8>);

pub(crate) struct NodePair {
    pub(crate) now: Instant,
    pub(crate) nodes: [Node; 2],
    wire: VecDeque<InFlight>,
    delivered: Vec<InFlight>,
}

impl NodePair {
    /// The step chooses IPv4 or IPv6, and each end's profile. Only end 0 is ever given rules.
    pub(crate) fn new(step: &mut Step, limits: rockfall_device::cm::GsiLimits) -> Self {
        let is_ipv6 = step.flag();
        let nodes = [0, 1].map(|end| {
            let mut config = Sim::config(end, 0);
            if is_ipv6 {
                config.addresses = vec![format!("2001:db8::{}/64", end + 1).parse().unwrap()];
            }
            config.profile = step.pick(&[Profile::Rxe, Profile::Mlx5]);
            config.cm_limits = limits;
            let mut rules = rockfall_fault::FaultConfig::default();
            (rules.abilities, rules.limits.held_bytes) = (Sim::abilities(), 1 << 18);
            let builder = Node::builder(config).faults(Faults::new(rules));
            let mut node = builder.build().unwrap();
            node.keep_unclaimed();
            node
        });
        Self {
            now: Instant::ZERO,
            nodes,
            wire: VecDeque::new(),
            delivered: Vec::new(),
        }
    }

    pub(crate) fn device(&mut self, end: usize) -> &mut Device {
        self.nodes[end].device_mut()
    }

    pub(crate) fn address(&self, end: usize) -> IpAddr {
        self.nodes[end].device().address()
    }

    /// Performs a step. If the step is a call, returns the call's number (from 0) instead.
    pub(crate) fn perform(&mut self, step: &mut Step) -> Option<u8> {
        self.transmit();
        match step.byte() % 32 {
            op::DELIVER => self.deliver_frames(step.byte().into()),
            op::WAIT => self.wait(Duration::from_nanos(1 << (step.byte() % 40))),
            op::LOSE => drop(self.wire.remove(step.index(self.wire.len()))),
            op::REPEAT => {
                let ago = step.index(self.delivered.len());
                let frame = self.delivered.iter().nth_back(ago)?.clone();
                self.wire.push_front(frame);
            }
            op::DAMAGE => {
                let (_, frame) = self.wire.get_mut(step.index(self.wire.len()))?;
                let bytes = frame.iter_mut().skip(step.word().into());
                bytes
                    .zip(step.rest())
                    .for_each(|(byte, bits)| *byte ^= bits);
                icrc::seal(frame);
            }
            op::FORGE => {
                let to = step.index(2);
                let frame = self.add_udp_headers(to, step.rest())?;
                self.deliver_sealed(to, frame);
            }
            op::FRAME => self.deliver_sealed(step.index(2), step.rest().to_vec()),
            op::RULE => {
                let rule = str::from_utf8(step.rest()).ok()?.parse().ok()?;
                self.nodes[0].faults_mut().add(self.now, rule).ok()?;
            }
            op::RELEASE_OR_REMOVE => {
                let faults = self.nodes[0].faults_mut();
                let which = step.index(faults.rules().count());
                let name = faults.rules().nth(which)?.name.to_string();
                match step.flag() {
                    true => faults.remove(self.now, &name).unwrap(),
                    false => drop(faults.release(self.now, &name)),
                }
            }
            call => return Some(call - op::CALL),
        }
        None
    }

    /// Delivers up to `frames` frames, including the replies that they cause.
    pub(crate) fn deliver_frames(&mut self, frames: usize) {
        for _ in 0..frames {
            self.transmit();
            let Some((to, frame)) = self.wire.pop_front() else {
                return;
            };
            self.deliver(to, frame);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        earliest(self.nodes.iter().map(Node::next_deadline))
    }

    pub(crate) fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..TIMEOUTS_PER_WAIT {
            let due = self.next_deadline().filter(|&due| due <= end);
            self.now = self.now.max(due.unwrap_or(end));
            for node in &mut self.nodes {
                node.handle_timeout(self.now);
            }
            self.transmit();
            if due.is_none() {
                return;
            }
        }
    }

    /// The packets that have been delivered, as steps that forge them.
    pub(crate) fn delivered_as_steps(&self) -> Vec<Vec<u8>> {
        let forgery = |(to, frame): &InFlight| match Frame::parse(frame) {
            Ok(Frame::Roce(packet)) => {
                let transport = &frame[packet.envelope.wire_len()..];
                [&[op::FORGE, *to as u8], transport].concat()
            }
            _ => [&[op::FRAME, *to as u8], &frame[..]].concat(),
        };
        self.delivered.iter().map(forgery).collect()
    }

    fn add_udp_headers(&self, to: usize, transport: &[u8]) -> Option<Vec<u8>> {
        let [source, destination] = [1 - to, to].map(|end| self.nodes[end].device());
        let ethernet = PacketBuilder::ethernet2(source.mac().0, destination.mac().0);
        let ip = match (source.address(), destination.address()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
            (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
            _ => unreachable!("the ends are of one family"),
        };
        let mut frame = Vec::new();
        let written = ip.udp(0xc000, ROCE_PORT).write(&mut frame, transport);
        written.ok().map(|()| frame)
    }

    fn deliver_sealed(&mut self, to: usize, mut frame: Vec<u8>) {
        icrc::seal(&mut frame);
        self.deliver(to, frame);
    }

    fn deliver(&mut self, to: usize, mut frame: Vec<u8>) {
        self.delivered.push((to, frame.clone()));
        self.nodes[to].handle_frame(self.now, &mut frame, &mut ());
    }

    fn transmit(&mut self) {
        for (from, node) in self.nodes.iter_mut().enumerate() {
            let mut batch = Batch::new(8);
            // The first round may produce only an ARP request or a neighbour solicitation.
            for _ in 0..2 {
                node.poll_transmit(self.now, &mut batch, &mut ());
            }
            while node.poll_effect().is_some() {}
            if from == 1 {
                batch.iter().for_each(assert_well_formed);
            }
            let room = MAX_FRAMES_IN_FLIGHT.saturating_sub(self.wire.len());
            let frames = batch.iter().take(room);
            (self.wire).extend(frames.map(|frame| (1 - from, frame.to_vec())));
        }
    }
}

/// A device without rules sends only valid frames, whatever it receives.
fn assert_well_formed(frame: &[u8]) {
    if let Frame::Roce(_) = Frame::parse(frame).unwrap() {
        assert!(icrc::is_good(frame));
    }
}

pub(crate) fn rule_step(rule: &str) -> Vec<u8> {
    [&[op::RULE], rule.as_bytes()].concat()
}
