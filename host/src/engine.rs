//! What a driver runs: a device with its rules, a proxy, or a fabric.

use std::os::fd::AsFd;
use std::sync::Arc;

use rockfall_clock::Instant;
use rockfall_device::{Fabric, Node, NodeEvent, Observer, Proxy};
use rockfall_fault::{Effect, Faults, PortId};
use rockfall_wire::Batch;

use crate::event::DriverEvent;

/// Protocol code that a [`Driver`](crate::Driver) feeds with frames and time.
///
/// `out` holds a batch for each link, in the order of the [ports](Faults::ports).
pub trait Engine: Send + 'static {
    /// The rules.
    fn faults(&self) -> &Faults;

    /// The rules, to change.
    fn faults_mut(&mut self) -> &mut Faults;

    /// Every counter, with its name.
    fn counters(&self) -> Vec<(&'static str, u64)>;

    /// Takes a frame from the link `from`.
    fn handle_frame(
        &mut self,
        now: Instant,
        from: PortId,
        frame: &mut [u8],
        out: &mut [Batch],
        observer: &mut impl Observer,
    );

    /// Fires the timers that are due, and sends what there is room for.
    fn advance(&mut self, now: Instant, out: &mut [Batch], observer: &mut impl Observer);

    /// Whether the engine had more to send than there was room for.
    fn wants_transmit(&self) -> bool;

    /// When the engine's next timer is due.
    fn next_deadline(&self) -> Option<Instant>;

    /// The next effect to apply to a link.
    fn poll_effect(&mut self) -> Option<Effect>;

    /// The next event for subscribers.
    fn poll_event(&mut self) -> Option<DriverEvent>;

    /// One more descriptor to poll. When it is readable, [`advance`](Self::advance) is called.
    fn descriptor(&self) -> Option<Arc<dyn AsFd + Send + Sync>> {
        None
    }
}

/// An engine with a device in it, on which services and clients can run.
pub trait NodeEngine: Engine {
    /// The node.
    fn node(&self) -> &Node;

    /// The node, to start apps on.
    fn node_mut(&mut self) -> &mut Node;
}

impl NodeEngine for Node {
    fn node(&self) -> &Node {
        self
    }

    fn node_mut(&mut self) -> &mut Node {
        self
    }
}

impl NodeEngine for Fabric {
    fn node(&self) -> &Node {
        &self.node
    }

    fn node_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}

impl Engine for Node {
    fn faults(&self) -> &Faults {
        self.faults()
    }

    fn faults_mut(&mut self) -> &mut Faults {
        self.faults_mut()
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.counters()
    }

    fn handle_frame(
        &mut self,
        now: Instant,
        _: PortId,
        frame: &mut [u8],
        _: &mut [Batch],
        observer: &mut impl Observer,
    ) {
        self.handle_frame(now, frame, observer);
    }

    fn advance(&mut self, now: Instant, out: &mut [Batch], observer: &mut impl Observer) {
        self.handle_timeout(now);
        self.poll_transmit(now, &mut out[0], observer);
    }

    fn wants_transmit(&self) -> bool {
        self.wants_transmit()
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline()
    }

    fn poll_effect(&mut self) -> Option<Effect> {
        self.poll_effect()
    }

    fn poll_event(&mut self) -> Option<DriverEvent> {
        Some(match self.poll_event()? {
            NodeEvent::Fault(event) => DriverEvent::Fault(event),
            NodeEvent::Device(event) => DriverEvent::Device {
                message: event.to_string(),
            },
            NodeEvent::AppEnded(_) => DriverEvent::AppEnded,
        })
    }
}

impl Engine for Proxy {
    fn faults(&self) -> &Faults {
        &self.faults
    }

    fn faults_mut(&mut self) -> &mut Faults {
        &mut self.faults
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.faults.counters().pairs().to_vec()
    }

    fn handle_frame(
        &mut self,
        now: Instant,
        from: PortId,
        frame: &mut [u8],
        out: &mut [Batch],
        observer: &mut impl Observer,
    ) {
        self.handle_frame(now, from, frame, out, observer);
    }

    fn advance(&mut self, now: Instant, out: &mut [Batch], observer: &mut impl Observer) {
        self.advance(now, out, observer);
    }

    fn wants_transmit(&self) -> bool {
        false
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.faults.next_deadline()
    }

    fn poll_effect(&mut self) -> Option<Effect> {
        self.faults.poll_effect()
    }

    fn poll_event(&mut self) -> Option<DriverEvent> {
        self.faults.poll_event().map(DriverEvent::Fault)
    }
}

impl Engine for Fabric {
    fn faults(&self) -> &Faults {
        &self.switch.faults
    }

    fn faults_mut(&mut self) -> &mut Faults {
        &mut self.switch.faults
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.node.counters_behind(&self.switch.faults)
    }

    fn handle_frame(
        &mut self,
        now: Instant,
        from: PortId,
        frame: &mut [u8],
        out: &mut [Batch],
        observer: &mut impl Observer,
    ) {
        self.handle_frame(now, from, frame, out, observer);
    }

    fn advance(&mut self, now: Instant, out: &mut [Batch], observer: &mut impl Observer) {
        self.advance(now, out, observer);
    }

    fn wants_transmit(&self) -> bool {
        self.node.wants_transmit()
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline()
    }

    fn poll_effect(&mut self) -> Option<Effect> {
        self.poll_effect()
    }

    fn poll_event(&mut self) -> Option<DriverEvent> {
        let fault_event = self.switch.faults.poll_event().map(DriverEvent::Fault);
        fault_event.or_else(|| Engine::poll_event(&mut self.node))
    }
}
