//! A switch with rockfall's own device on it, for a driver that has a link to each NIC.

use rockfall_clock::{Instant, earliest};
use rockfall_fault::{Effect, HopEnd, PortId, Ports};
use rockfall_wire::Batch;

use crate::{Node, Observer, Switch};

/// The size of the batch that the node fills in one [`Fabric::advance`].
const BURST_FRAMES: usize = 32;

/// Joins several links, and a node whose services every host can reach. The switch has the rules,
/// and the node has none. In each call, `out` holds one batch for each link, in the order of their ports.
pub struct Fabric {
    /// The switch.
    pub switch: Switch,
    /// rockfall's own device.
    pub node: Node,
    to_node: Batch,
    from_node: Batch,
    effects: Vec<Effect>,
}

impl Fabric {
    /// Plugs the node into the switch.
    pub fn new(switch: Switch, node: Node) -> Self {
        Self {
            switch,
            node,
            to_node: Batch::new(BURST_FRAMES),
            from_node: Batch::new(BURST_FRAMES),
            effects: Vec::new(),
        }
    }

    /// Takes a frame from a link. A rule may change the frame in place.
    pub fn handle_frame(
        &mut self,
        now: Instant,
        from: PortId,
        frame: &mut [u8],
        out: &mut [Batch],
        observer: &mut dyn Observer,
    ) {
        let mut deliver = deliver_into(self.switch.faults.ports(), out, &mut self.to_node);
        (self.switch).handle_frame(now, HopEnd::Port(from), frame, observer, &mut deliver);
        drop(deliver);
        self.feed_node(now);
    }

    /// Fires the timers that are due, and forwards a burst of the node's frames. The node does not
    /// wait for a full link, or one stopped guest would block the node's frames to every host.
    pub fn advance(&mut self, now: Instant, out: &mut [Batch], observer: &mut dyn Observer) {
        let ports = self.switch.faults.ports();
        (self.switch).advance(
            now,
            observer,
            &mut deliver_into(ports, out, &mut self.to_node),
        );
        self.feed_node(now);
        self.node.handle_timeout(now);
        self.from_node.clear();
        self.node.poll_transmit(now, &mut self.from_node, &mut ());
        for index in 0..self.from_node.len() {
            if let Some(frame) = self.from_node.get_mut(index) {
                let deliver = &mut deliver_into(ports, out, &mut self.to_node);
                (self.switch).handle_frame(now, HopEnd::Device, frame, observer, deliver);
            }
        }
        self.feed_node(now);
    }

    /// When the next timer is due. If the node wants to transmit, call `advance` without waiting.
    pub fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.switch.faults.next_deadline(),
            self.node.next_deadline(),
        ])
    }

    /// The next effect to apply to a link.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        (!self.effects.is_empty()).then(|| self.effects.remove(0))
    }

    fn feed_node(&mut self, now: Instant) {
        while let Some(effect) = self.switch.faults.poll_effect() {
            match effect {
                Effect::Reboot { .. } => self.node.apply_effect(now, effect),
                _ => self.effects.push(effect),
            }
        }
        for index in 0..self.to_node.len() {
            if let Some(frame) = self.to_node.get_mut(index) {
                self.node.handle_frame(now, frame, &mut ());
            }
        }
        self.to_node.clear();
    }
}

fn deliver_into(ports: Ports, links: &mut [Batch], node: &mut Batch) -> impl FnMut(HopEnd, &[u8]) {
    move |to, frame| match to.port() {
        Some(port) => links[ports.position(port)].push(frame),
        None => node.push(frame),
    }
}
