//! An `rdma_cm_id`: its state, its options, and its destruction.

use std::net::SocketAddr;

use nix::errno::Errno;
use rockfall_abi::ucma::*;
use rockfall_abi::uverbs::{cm_event, qp_type};
use rockfall_device::cm::{Agreement, ConnectedQpType, PortSpace};
use rockfall_fault::{Nic, Owner, Side};
use rockfall_wire::{AckTimeout, CommId, Path, Qpn};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::channel::UcmaEvent;
use super::{Ucma, UcmaHandler};
use crate::call::{Core, Result, VerbsCall, require};
use crate::claims::PacketClaim;
use crate::job::JobTable;
use crate::nic::{JobNic, JobNicId};
use crate::pipe::Inode;

/// The most ids and multicast memberships, together, that one job may have.
const MAX_IDS: usize = 32_768;

/// Names an id, or a membership of a group.
pub(super) type UcmaHandle = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IdState {
    Idle,
    Bound,
    AddressResolved,
    RouteResolved,
    Listening,
    /// The id has sent a connection request.
    Active,
    /// The id was created by a peer's connection request.
    Passive,
    /// The device has been removed, and the id can only be destroyed.
    Removed,
}

#[derive(Clone, Copy, Default)]
pub(super) struct IdOptions {
    pub(super) traffic_class: u8,
    pub(super) reuses_address: bool,
    pub(super) is_one_family: bool,
    pub(super) ack_timeout: Option<AckTimeout>,
}

#[derive(Clone)]
pub(super) struct Id {
    pub(super) handle: UcmaHandle,
    pub(super) owner: Owner,
    pub(super) side: Side,
    pub(super) pid: u32,
    pub(super) channel: Inode,
    /// librdmacm's identifier for the id. A passive id has none, and gets no events, until it is
    /// accepted.
    pub(super) uid: u64,
    pub(super) space: PortSpace,
    /// `None` for an id whose QP is UD.
    pub(super) qp_type: Option<ConnectedQpType>,
    pub(super) state: IdState,
    pub(super) options: IdOptions,
    pub(super) source: Option<SocketAddr>,
    pub(super) destination: Option<SocketAddr>,
    /// The NIC that the id is bound to. An id on a wildcard or loopback address may have none yet.
    pub(super) nic: Option<Nic>,
    pub(super) path: Option<Path>,
    pub(super) connection: Option<CommId>,
    pub(super) agreement: Option<Agreement>,
    /// The QP number that was sent to the peer.
    pub(super) qpn: Option<Qpn>,
    /// Whether the program has offered to serve READs and atomics.
    pub(super) serves_reads: bool,
    /// For a listener, how many more unread requests it may queue. Reading one frees its place.
    pub(super) backlog: u32,
    pub(super) events_read: u32,
}

impl Id {
    /// Fails with `EINVAL` if the id is bound to no device.
    pub(super) fn device<'a>(&self, jobs: &'a JobTable) -> Result<&'a JobNic> {
        let (owner, nic) = (self.owner, self.nic.ok_or(Errno::EINVAL)?);
        Ok(jobs.nic(JobNicId { owner, nic })?)
    }

    fn is_on(&self, device: JobNicId) -> bool {
        (self.owner, self.nic) == (device.owner, Some(device.nic))
    }
}

#[derive(Default)]
pub(super) struct Ids {
    pub(super) all: FxHashMap<UcmaHandle, Id>,
    counts: FxHashMap<Owner, usize>,
    /// Free handles. They are reused because librdmacm's table holds only small numbers.
    free: Vec<UcmaHandle>,
    highest: UcmaHandle,
}

impl Ids {
    /// Takes a handle for a job that is within its limit.
    pub(super) fn allocate(&mut self, owner: Owner) -> Result<UcmaHandle> {
        let count = self.counts.entry(owner).or_default();
        if *count >= MAX_IDS {
            return Err(Errno::ENOMEM.into());
        }
        *count += 1;
        Ok(self.free.pop().unwrap_or_else(|| {
            self.highest += 1;
            self.highest
        }))
    }

    pub(super) fn give_back(&mut self, owner: Owner, handle: UcmaHandle) {
        self.free.push(handle);
        match self.counts.get_mut(&owner) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.counts.remove(&owner),
        }
    }

    /// An id of this channel, even one whose device has been removed.
    pub(super) fn find(&mut self, channel: Inode, handle: UcmaHandle) -> Result<&mut Id> {
        let id = self.all.get_mut(&handle).ok_or(Errno::ENOENT)?;
        require(id.channel == channel).map(|()| id)
    }

    pub(super) fn of(&mut self, call: &VerbsCall, handle: UcmaHandle) -> Result<&mut Id> {
        match self.find(call.file, handle)? {
            id if id.state == IdState::Removed => Err(Errno::ENXIO.into()),
            id => Ok(id),
        }
    }

    pub(super) fn matching(&self, selects: impl Fn(&Id) -> bool) -> Vec<UcmaHandle> {
        let selected = self.all.values().filter(|id| selects(id));
        let mut handles = Vec::from_iter(selected.map(|id| id.handle));
        handles.sort_unstable();
        handles
    }
}

impl UcmaHandler<'_> {
    pub(super) fn create_id(&mut self, command: rdma_ucm_create_id) -> Result {
        let space = PortSpace(command.ps);
        let qp_type = match (space, command.qp_type) {
            (PortSpace::TCP, _) | (PortSpace::IB, qp_type::RC) => Some(ConnectedQpType::Rc),
            (PortSpace::IB, qp_type::UC) => Some(ConnectedQpType::Uc),
            (PortSpace::UDP | PortSpace::IPOIB, _) | (PortSpace::IB, qp_type::UD) => None,
            _ => return Err(Errno::EINVAL.into()),
        };
        let handle = self.ucma.ids.allocate(self.call.owner)?;
        let id = Id {
            handle,
            owner: self.call.owner,
            side: self.core.jobs.side(self.call.owner),
            pid: self.call.process.id,
            channel: self.call.file,
            uid: command.uid,
            space,
            qp_type,
            state: IdState::Idle,
            options: IdOptions::default(),
            source: None,
            destination: None,
            nic: None,
            path: None,
            connection: None,
            agreement: None,
            qpn: None,
            serves_reads: false,
            backlog: 0,
            events_read: 0,
        };
        self.ucma.ids.all.insert(handle, id);
        let response = rdma_ucm_create_id_resp { id: handle };
        self.call.respond(command.response, &response)
    }

    pub(super) fn destroy_id(&mut self, command: rdma_ucm_destroy_id) -> Result {
        let events_reported = self.ucma.ids.find(self.call.file, command.id)?.events_read;
        self.ucma.destroy(self.core, command.id);
        let response = rdma_ucm_destroy_id_resp { events_reported };
        self.call.respond(command.response, &response)
    }

    pub(super) fn set_option(&mut self, command: rdma_ucm_set_option) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        let (mut byte, mut int) = (0_u8, 0_i32);
        let read = |value: &mut [u8]| -> Result {
            require(command.optlen as usize == value.len())?;
            Ok(self.call.process.read(command.optval, value)?)
        };
        match (command.level, command.optname) {
            (option::ID, option::ID_TOS) => {
                read(byte.as_mut_bytes())?;
                id.options.traffic_class = byte;
            }
            (option::ID, option::ID_ACK_TIMEOUT) => {
                read(byte.as_mut_bytes())?;
                require(id.qp_type == Some(ConnectedQpType::Rc))?;
                id.options.ack_timeout = Some(AckTimeout::from_code(byte));
            }
            (option::ID, option::ID_REUSEADDR) => {
                read(int.as_mut_bytes())?;
                require(id.state == IdState::Idle || (int != 0 && id.state != IdState::Listening))?;
                id.options.reuses_address = int != 0;
            }
            (option::ID, option::ID_AFONLY) => {
                read(int.as_mut_bytes())?;
                require(matches!(id.state, IdState::Idle | IdState::Bound))?;
                id.options.is_one_family = int != 0;
            }
            _ => return Err(Errno::ENOSYS.into()),
        }
        Ok(())
    }
}

impl Ucma {
    /// Sends DEVICE_REMOVAL to a job's ids that are bound to the device. Wildcard listeners get no
    /// event, and only stop receiving requests.
    pub(crate) fn remove_device(&mut self, core: &mut Core, device: JobNicId) {
        for handle in (self.ids).matching(|id| id.is_on(device) && id.state != IdState::Removed) {
            self.release_id(core, handle);
            if let Some(id) = self.ids.all.get_mut(&handle) {
                id.state = IdState::Removed;
                self.channels
                    .send_event(id, UcmaEvent::new(id, cm_event::DEVICE_REMOVAL, 0));
            }
        }
    }

    /// Sends ADDR_CHANGE to the ids that are bound to the device, as Linux does when a bond fails over.
    pub(crate) fn report_address_change(&mut self, device: JobNicId) {
        for handle in (self.ids).matching(|id| id.is_on(device) && id.state != IdState::Removed) {
            let id = &self.ids.all[&handle];
            (self.channels).send_event(id, UcmaEvent::new(id, cm_event::ADDR_CHANGE, 0));
        }
    }

    /// Drops the connections of a job whose node has crashed, and tells no peer.
    pub(crate) fn forget_connections(&mut self, core: &mut Core, owner: Owner) {
        let own = self.ids.all.values().filter(|id| id.owner == owner);
        own.filter_map(|id| id.connection)
            .for_each(|it| core.gsi().forget(it));
    }

    /// Destroys an id in any state, with its unread connection requests. Peers get a REJ or a DREQ.
    pub(super) fn destroy(&mut self, core: &mut Core, handle: UcmaHandle) {
        self.release_id(core, handle);
        let Some(id) = self.ids.all.remove(&handle) else {
            return;
        };
        self.ids.give_back(id.owner, handle);
        for (membership, _) in self.memberships.extract_if(|_, it| it.id == handle) {
            self.ids.give_back(id.owner, membership);
        }
        let unread = self
            .channels
            .withdraw(id.channel, |event| event.id == handle);
        for request in unread.iter().filter_map(UcmaEvent::new_id) {
            // The program may have destroyed this id already, and another may now have its handle.
            if self.ids.find(id.channel, request).is_ok() {
                self.destroy(core, request);
            }
        }
    }

    /// Releases an id's port and its connection.
    fn release_id(&mut self, core: &mut Core, handle: UcmaHandle) {
        let Some(id) = self.ids.all.get_mut(&handle) else {
            return;
        };
        if let Some(connection) = id.connection.take() {
            let now = core.now;
            core.gsi().destroy(now, connection);
            core.jobs
                .unclaim(id.owner, PacketClaim::Connection(connection));
            self.connections.remove(&connection);
        }
        self.release_port(core, handle);
    }
}
