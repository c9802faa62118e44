//! The transport against a peer's.
//!
//! Each case is written once, for a requester and a responder, and runs twice: with rockfall in
//! one role and the peer in the other, and then the other way round. What rockfall must do is
//! therefore what the peer did in its place.

mod cases;
mod convert;
mod end;
mod ours;
mod roles;
mod theirs;

use std::cell::RefCell;

use rockfall_lab::Peer;

use self::end::RdmaPort;
use self::ours::Rockfall;
use self::roles::{Roles, Version};
use self::theirs::PeerVerbs;
use super::{CaseRunner, Testbed};

/// Runs each case that fits the testbed, between its first pair of addresses.
pub fn run(testbed: &Testbed, runner: &mut CaseRunner) {
    let [our_ip, peer_ip] = testbed.addresses[0];
    let (device, kernel) = (testbed.device, rxe_version(testbed.peer));
    let ours = Rockfall { device, ip: our_ip };
    let theirs = PeerVerbs {
        peer: RefCell::new(testbed.start_verbs_peer()),
        ip: peer_ip,
    };
    let orders: [(_, &dyn RdmaPort, &dyn RdmaPort); 2] =
        [("rockfall", &ours, &theirs), ("the peer", &theirs, &ours)];
    for case in cases::ALL {
        for (name, requester, responder) in orders {
            let roles = Roles {
                requester,
                responder,
                kernel,
                testbed,
                device,
            };
            let title = format!("{}, {name} requesting", case.name);
            if (case.applies)(&roles) {
                let restart = |_: &mut _| drop(theirs.peer.replace(testbed.start_verbs_peer()));
                runner.attempt(testbed, title, &mut (), |_| (case.run)(&roles), restart);
            }
        }
    }
}

fn rxe_version(peer: &Peer) -> Version {
    let description = format!("/sys/class/infiniband/{}/node_desc", peer.port().device);
    if peer.read(&description).unwrap().trim_end() != "rxe" {
        return (u32::MAX, 0);
    }
    let mut numbers = peer.build().release.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next().unwrap().parse().unwrap();
    (next(), next())
}
