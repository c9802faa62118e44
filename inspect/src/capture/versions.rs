//! Finds two hosts of which one speaks RoCEv1 and the other RoCEv2.

use std::net::IpAddr;

use rockfall_wire::{Envelope, Mac};
use rustc_hash::FxHashSet;

/// Of each version, this many pairs of a sender and a receiver are kept.
const MAX_PAIRS: usize = 1024;

/// A sender and its receiver.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Hosts {
    pub(super) ips: [IpAddr; 2],
    pub(super) macs: [Mac; 2],
}

impl Hosts {
    pub(super) fn of(envelope: &Envelope) -> Self {
        Self {
            ips: [envelope.source, envelope.destination],
            macs: [envelope.ethernet.source, envelope.ethernet.destination],
        }
    }

    fn reversed(mut self) -> Self {
        self.ips.reverse();
        self.macs.reverse();
        self
    }

    /// A RoCEv1 GID may be made from the MAC address, and then only the MAC addresses agree.
    fn same_as(&self, other: &Self) -> bool {
        self.ips == other.ips || self.macs == other.macs && self.macs[0] != self.macs[1]
    }
}

#[derive(Default)]
pub(super) struct RoceVersions {
    v1: FxHashSet<Hosts>,
    v2: FxHashSet<Hosts>,
}

impl RoceVersions {
    pub(super) fn see_v1(&mut self, hosts: Hosts) {
        if self.v1.len() < MAX_PAIRS {
            self.v1.insert(hosts);
        }
    }

    pub(super) fn see_v2(&mut self, hosts: Hosts) {
        if self.v2.len() < MAX_PAIRS {
            self.v2.insert(hosts);
        }
    }

    /// A warning about one pair in which a host sends RoCEv1 and is sent RoCEv2, if there is one.
    pub(super) fn mismatch(&self) -> Option<String> {
        let has = |set: &FxHashSet<Hosts>, hosts: &Hosts| set.iter().any(|it| it.same_as(hosts));
        let mismatches = self.v1.iter().filter_map(|v1| {
            let back = v1.reversed();
            let v2 = self.v2.iter().find(|it| it.same_as(&back))?;
            let both_speak_both = has(&self.v1, &back) && has(&self.v2, v1);
            (!both_speak_both).then_some((v1.ips[0], v2.ips[0]))
        });
        let (v1, v2) = mismatches.min()?;
        Some(format!(
            "{v1} speaks RoCEv1 and {v2} speaks RoCEv2 to it, so neither hears the other; \
             choose GID indexes of one type at both ends"
        ))
    }
}
