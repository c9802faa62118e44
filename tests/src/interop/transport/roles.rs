//! What a case is given: two ports in their roles, and the link between them.

use std::time::Instant;

use crate::device::TestDevice;
use crate::interop::Testbed;
use crate::verbs_peer::TIMEOUT;
use rockfall_device::Node;

use super::end::*;

/// A kernel's major and minor version.
pub(crate) type Version = (u32, u32);

pub(crate) type Ends<'a> = (Box<dyn QpEnd + 'a>, Box<dyn QpEnd + 'a>);

pub(crate) struct Roles<'a> {
    pub(crate) requester: &'a dyn RdmaPort,
    pub(crate) responder: &'a dyn RdmaPort,
    /// The version of rxe. A NIC counts as newer than every rxe.
    pub(crate) kernel: Version,
    pub(crate) testbed: &'a Testbed<'a>,
    pub(crate) device: &'a TestDevice,
}

impl<'a> Roles<'a> {
    /// The requester's end and the responder's, in RTS.
    pub(crate) fn pair(&self, spec: impl Into<EndSpec>) -> Ends<'a> {
        self.pair_with(spec, |_| {})
    }

    /// As [`Self::pair`], with `change` applied to the attributes of both QPs.
    pub(crate) fn pair_with(
        &self,
        spec: impl Into<EndSpec>,
        change: impl Fn(&mut QpSetup),
    ) -> Ends<'a> {
        let spec = spec.into();
        self.connect(
            (self.requester.open(spec), self.responder.open(spec)),
            change,
        )
    }

    pub(crate) fn connect(&self, (a, b): Ends<'a>, change: impl Fn(&mut QpSetup)) -> Ends<'a> {
        for (end, peer, port) in [(&a, &b, self.responder), (&b, &a, self.requester)] {
            let mut setup = QpSetup::new(port.ip(), peer.qpn());
            change(&mut setup);
            end.connect(setup);
        }
        (a, b)
    }

    pub(crate) fn peer_is_requester(&self) -> bool {
        self.requester.is_peer()
    }

    /// Whether the peer is a guest of the tests, so that a case may depend on rxe.
    pub(crate) fn is_guest(&self) -> bool {
        self.testbed.is_guest
    }

    /// Whether `port` is known to have rxe's counters.
    pub(crate) fn has_counters(&self, port: &dyn RdmaPort) -> bool {
        self.is_guest() || !port.is_peer()
    }

    /// How often the case's rules have fired.
    pub(crate) fn hits(&self) -> u64 {
        self.device.driver.call(|node, _| hits(node))
    }

    /// Waits until the case's rules have fired `count` times in all. Fails if they have fired more.
    #[track_caller]
    pub(crate) fn await_hits(&self, count: u64) {
        self.device.wait("the rules to fire", |node, _| {
            (hits(node) >= count).then_some(())
        });
        assert_eq!(self.hits(), count);
    }

    /// rxe has no event for a counter's change, so this polls whenever our device has been active.
    #[track_caller]
    pub(crate) fn await_counter(&self, port: &dyn RdmaPort, name: &str, at_least: u64) {
        let deadline = Instant::now() + TIMEOUT;
        while port.counter(name) < at_least {
            assert!(Instant::now() < deadline, "{name} never reached {at_least}");
            self.device.driver.wait_for_change(TIMEOUT).unwrap();
        }
    }
}

fn hits(node: &Node) -> u64 {
    node.faults().rules().map(|rule| rule.hits).sum()
}
