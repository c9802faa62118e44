//! `/dev/infiniband/rdma_cm`: the commands of librdmacm, and the part of rdma_cm that is in the kernel.
//!
//! As with the kernel, librdmacm modifies its own QPs, with attributes that it queries here.
//! Addresses are IPv4 or IPv6. Of `AF_IB` only the wildcard is supported: librdmacm binds it to
//! find out whether the newer commands exist.

mod address;
mod channel;
mod command;
mod connect;
mod events;
mod id;
mod multicast;
mod ports;
mod qp_attributes;
mod query;
#[cfg(test)]
mod tests;

use rockfall_clock::Instant;
use rockfall_device::cm;
use rockfall_wire::CommId;
use rustc_hash::FxHashMap;

use self::channel::EventChannels;
pub(crate) use self::command::UcmaCommand;
use self::id::{IdState, Ids, UcmaHandle};
use self::multicast::Membership;
use self::ports::Ports;
use crate::call::{Core, VerbsCall};

/// The ids of every program.
pub(crate) struct Ucma {
    channels: EventChannels,
    ids: Ids,
    ports: Ports,
    /// The rdma_cm id of each of the CM's connections.
    connections: FxHashMap<CommId, UcmaHandle>,
    memberships: FxHashMap<UcmaHandle, Membership>,
    /// REQs that wait for a server to listen again, each with its deadline.
    early: Vec<(cm::GsiEvent, Instant)>,
}

/// All that one command may read and change. Each command is a method.
struct UcmaHandler<'a> {
    ucma: &'a mut Ucma,
    core: &'a mut Core,
    call: &'a VerbsCall,
}

impl Ucma {
    /// The seed decides the first ephemeral port.
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            channels: EventChannels::default(),
            ids: Ids::default(),
            ports: Ports::new(seed),
            connections: FxHashMap::default(),
            memberships: FxHashMap::default(),
            early: Vec::new(),
        }
    }

    pub(crate) fn has_early_requests(&self) -> bool {
        !self.early.is_empty()
    }

    pub(crate) fn listener_count(&self) -> usize {
        self.ids.matching(|id| id.state == IdState::Listening).len()
    }

    /// How many channels, ids, port entries and memberships programs have.
    pub(crate) fn object_count(&self) -> usize {
        self.channels.0.len() + self.ids.all.len() + self.ports.len() + self.memberships.len()
    }
}
