//! The lifelines of the sequence diagram (a vertical line for each host), and each frame's route.
//!
//! In a run, the peers come in order, and rockfall's own device is last. A capture without a run
//! has two lifelines: the hosts of its first packet.

use std::net::IpAddr;

use rockfall_fault::{Direction, Nic, PortId, Side, Touch};
use rockfall_format::LabAddress;
use rockfall_inspect::capture::CapturedFrame;
use rockfall_wire::{Ethernet, Frame, Mac};
use rustc_hash::FxHashMap;

use crate::record::Record;

/// The sender or the receiver of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RouteEnd {
    /// The lifeline's index. The leftmost is 0.
    pub(crate) lifeline: usize,
    /// `None` unless the host has addresses on several NICs.
    pub(crate) nic: Option<Nic>,
}

/// An end is `None` if it is no single host of the diagram, as for a multicast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) from: Option<RouteEnd>,
    pub(crate) to: Option<RouteEnd>,
}

impl Route {
    /// A route between the first two lifelines.
    pub(super) fn of_pair(is_leftward: bool) -> Self {
        let end = |is_right: bool| Some(RouteEnd::on(is_right.into()));
        Self {
            from: end(is_leftward),
            to: end(!is_leftward),
        }
    }

    pub(super) fn without_nics(self) -> Self {
        let [from, to] = self.lifelines().map(|it| it.map(RouteEnd::on));
        Self { from, to }
    }

    /// The lifelines of the sender and of the receiver.
    pub(crate) fn lifelines(self) -> [Option<usize>; 2] {
        [self.from, self.to].map(|end| end.map(|it| it.lifeline))
    }

    /// The lifelines at the tail and the head of the arrow. An unknown end takes a neighbour's place.
    pub(crate) fn tail_and_head(self) -> (usize, usize) {
        let neighbour_of = |lifeline: usize| lifeline.checked_sub(1).unwrap_or(1);
        match self.lifelines() {
            [Some(from), Some(to)] if from != to => (from, to),
            [Some(from), _] => (from, neighbour_of(from)),
            [None, Some(to)] => (neighbour_of(to), to),
            [None, None] => (0, 1),
        }
    }

    /// `NIC 2`, if an end has several NICs.
    pub(crate) fn nics_in_words(self) -> Option<String> {
        match [self.from, self.to].map(|end| end?.nic) {
            [Some(from), Some(to)] if from != to => Some(format!("NIC {from} to NIC {to}")),
            [from, to] => from.or(to).map(|nic| format!("NIC {nic}")),
        }
    }
}

impl RouteEnd {
    fn on(lifeline: usize) -> Self {
        Self {
            lifeline,
            nic: None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Lifeline {
    pub(crate) name: String,
    /// For each NIC, its address in its first RoCE packet.
    pub(crate) addresses: [Option<IpAddr>; Nic::COUNT],
}

impl Lifeline {
    pub(super) fn named(name: impl ToString) -> Self {
        Self {
            name: name.to_string(),
            addresses: Default::default(),
        }
    }
}

/// Finds the lifelines of each frame's sender and receiver in a run.
pub(super) struct RunHosts {
    /// The peers' lifelines, and then rockfall's.
    lifelines: Vec<Lifeline>,
    by_address: FxHashMap<IpAddr, RouteEnd>,
    /// For the frames of a guest that have a link-local address, or none.
    by_mac: FxHashMap<Mac, RouteEnd>,
    has_rockfall_taken_part: bool,
}

impl RunHosts {
    pub(super) fn new(run: &Record) -> Self {
        let peers = run.peer_count();
        let names = Side::all().take(peers).map(Side::peer_name);
        let mut hosts = Self {
            lifelines: (names.chain(["rockfall".into()]).map(Lifeline::named)).collect(),
            by_address: FxHashMap::default(),
            by_mac: FxHashMap::default(),
            has_rockfall_taken_part: peers == 1,
        };
        for (side, host) in Side::all().zip(&run.hosts) {
            let has_several_nics = host.nics.iter().filter(|it| !it.is_empty()).count() > 1;
            for (nic, addresses) in Nic::all().zip(&host.nics) {
                let end = RouteEnd {
                    lifeline: side.index(),
                    nic: has_several_nics.then_some(nic),
                };
                (hosts.by_address).extend(addresses.iter().map(|&address| (address, end)));
                let mac = Mac(LabAddress::of(PortId::new(side, nic)).mac);
                hosts.by_mac.insert(mac, end);
                // Several peers are always in the lab, or in the simulator.
                for (address, _) in LabAddress::of_rockfall(nic).with_prefixes() {
                    (hosts.by_address.entry(address)).or_insert(RouteEnd::on(peers));
                }
            }
        }
        hosts
    }

    pub(super) fn route(&mut self, captured: &CapturedFrame<'_>, frame: &Frame<'_>) -> Route {
        let rockfall = self.lifelines.len() - 1;
        let (source, destination) = frame.addresses().unzip();
        let ethernet = Ethernet::parse(captured.frame).ok();
        let find = |address: Option<IpAddr>, mac: Option<Mac>| {
            let by_address = address.and_then(|it| self.by_address.get(&it));
            by_address.or_else(|| self.by_mac.get(&mac?)).copied()
        };
        let from = find(source, ethernet.map(|it| it.source));
        let to = find(destination, ethernet.map(|it| it.destination));
        // A gratuitous ARP asks for the sender's own address, and so has no single receiver.
        let to = to.filter(|to| from.is_none_or(|from| from.lifeline != to.lifeline));
        let mut route = Route { from, to };
        let is_injected = matches!(captured.rule, Some((_, Touch::Injected)));
        if rockfall > 2 {
            let writer = (is_injected && source.is_none()).then_some(RouteEnd::on(rockfall));
            route.from = from.or(writer);
        } else if rockfall == 1 || from.is_none() || to.is_none() {
            route = complete_route_by_direction(route, captured.direction);
        }
        self.has_rockfall_taken_part |= route.lifelines().contains(&Some(rockfall));
        if let Frame::Roce(_) = frame {
            self.note_address(route.from, source);
            self.note_address(route.to, destination);
        }
        route
    }

    fn note_address(&mut self, end: Option<RouteEnd>, address: Option<IpAddr>) {
        if let Some(RouteEnd { lifeline, nic }) = end {
            let known = &mut self.lifelines[lifeline].addresses[nic.unwrap_or_default().index()];
            *known = known.or(address);
        }
    }

    pub(super) fn finish(mut self) -> Vec<Lifeline> {
        self.lifelines.pop_if(|_| !self.has_rockfall_taken_part);
        self.lifelines
    }
}

/// Between the first two lifelines, the capture's direction gives the ends that no address gave.
fn complete_route_by_direction(found: Route, direction: Option<Direction>) -> Route {
    if found.lifelines().iter().flatten().any(|&it| it > 1) {
        return found;
    }
    let pair = Route::of_pair(direction == Some(Direction::Out));
    let with_nic = |end: Option<RouteEnd>, found: Option<RouteEnd>| {
        end.map(|end| {
            found
                .filter(|it| it.lifeline == end.lifeline)
                .unwrap_or(end)
        })
    };
    Route {
        from: with_nic(pair.from, found.from),
        to: with_nic(pair.to, found.to),
    }
}
