//! Cases that test rockfall against another RoCE stack: rxe in a guest, or a user's machine.

pub mod cm;
mod runner;
pub mod survey;
pub mod transport;

use std::net::IpAddr;

use rockfall_device::Profile;
use rockfall_lab::Peer;

pub use self::runner::CaseRunner;
use crate::device::TestDevice;
use crate::rig::{OUR_IP, OUR_IP6, PEER_IP, PEER_IP6, Rig};
use crate::verbs_peer::{self, VerbsPeer};

/// Our device and a peer, on one link.
pub struct Testbed<'a> {
    device: &'a TestDevice,
    peer: &'a Peer,
    /// False for a user's machine, which may have any NIC and must not be disturbed.
    is_guest: bool,
    /// The path of `verbs-peer` on the peer.
    verbs_peer: String,
    /// Pairs of our address and the peer's. Never empty.
    pub addresses: Vec<[IpAddr; 2]>,
    profile: Profile,
    /// The largest path MTU that both ends can use.
    path_mtu: u32,
}

impl<'a> Testbed<'a> {
    /// The rig's device and guest, with IPv4 first and then IPv6.
    pub fn of_guest(rig: &'a Rig, profile: Profile, path_mtu: u32) -> Self {
        Self {
            device: rig,
            peer: &rig.guest,
            is_guest: true,
            verbs_peer: verbs_peer::program().to_str().unwrap().into(),
            addresses: vec![[OUR_IP, PEER_IP], [OUR_IP6, PEER_IP6]],
            profile,
            path_mtu,
        }
    }

    fn start_verbs_peer(&self) -> VerbsPeer {
        VerbsPeer::start_at(self.peer, &self.verbs_peer)
    }
}
