//! Binds ids to ports by the same rules as sockets, and finds the listener of a port. Each node
//! has its own ports.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use nix::errno::Errno;
use nix::unistd::geteuid;
use rockfall_abi::ucma::rdma_ucm_listen;
use rockfall_device::cm::{PortSpace, ServiceId};
use rockfall_fault::{Nic, Side};
use rockfall_wire::Path;
use rustc_hash::FxHashMap;

use super::id::{Id, IdState, UcmaHandle};
use super::{Ucma, UcmaHandler};
use crate::call::{Core, Result, require};
use crate::claims::PacketClaim;
use crate::port::is_wildcard_or_loopback;

/// Linux's default `ip_local_port_range`.
const EPHEMERAL: Range<u16> = 32_768..61_000;
/// Only root may bind these. Programs run as the device's own user.
const PRIVILEGED: Range<u16> = 1..1024;
/// Linux's limit on a listener's backlog, which is also its default.
const MAX_BACKLOG: u32 = 1024;

pub(super) struct Ports {
    bound: FxHashMap<(Side, ServiceId), Vec<UcmaHandle>>,
    /// How many ids listen for each service, or came from a request for it.
    served: FxHashMap<(Side, ServiceId), u32>,
    /// How far into the ephemeral range the next search begins.
    cursor: usize,
}

impl Ports {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            bound: FxHashMap::default(),
            served: FxHashMap::default(),
            cursor: seed as usize % EPHEMERAL.len(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.bound.len() + self.served.len()
    }

    /// Makes the CM listen for a service, and counts one more id that uses the service.
    pub(super) fn serve(&mut self, core: &mut Core, id: &Id, service: ServiceId) {
        core.gsi().share_service(service, true);
        *self.served.entry((id.side, service)).or_default() += 1;
        core.jobs.claim(id.owner, PacketClaim::Service(service));
    }

    pub(super) fn is_served(&self, side: Side, service: ServiceId) -> bool {
        self.served.contains_key(&(side, service))
    }

    fn is_served_anywhere(&self, service: ServiceId) -> bool {
        Side::all().any(|side| self.is_served(side, service))
    }

    fn stop_serving(&mut self, core: &mut Core, id: &Id, service: ServiceId) {
        core.jobs.unclaim(id.owner, PacketClaim::Service(service));
        match self.served.get_mut(&(id.side, service)) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.served.remove(&(id.side, service)),
        }
        (core.gsi()).share_service(service, self.is_served_anywhere(service));
    }

    fn next_free(&mut self, side: Side, space: PortSpace) -> Option<u16> {
        EPHEMERAL.into_iter().find_map(|_| {
            self.cursor = (self.cursor + 1) % EPHEMERAL.len();
            let port = EPHEMERAL.start + self.cursor as u16;
            (!self
                .bound
                .contains_key(&(side, ServiceId::new(space, port))))
            .then_some(port)
        })
    }
}

impl Id {
    fn service(&self) -> Option<ServiceId> {
        Some(ServiceId::new(self.space, self.source?.port()))
    }

    /// Whether this id, if bound to `own`, would receive requests addressed to `ip`.
    fn covers(&self, own: IpAddr, ip: IpAddr) -> bool {
        let takes_both = own.is_ipv6() && !self.options.is_one_family;
        own == ip || (own.is_unspecified() && (takes_both || own.is_ipv4() == ip.is_ipv4()))
    }
}

impl UcmaHandler<'_> {
    pub(super) fn listen(&mut self, command: rdma_ucm_listen) -> Result {
        if self.ucma.ids.of(self.call, command.id)?.state == IdState::Idle {
            self.ucma
                .take_port(command.id, SocketAddr::from(([0; 4], 0)))?;
        }
        let id = self.ucma.ids.of(self.call, command.id)?.clone();
        require(id.state == IdState::Bound)?;
        let (address, service) = id.source.zip(id.service()).ok_or(Errno::EINVAL)?;
        self.ucma.check_free(&id, address, false)?;
        self.ucma.ports.serve(self.core, &id, service);
        let id = self.ucma.ids.of(self.call, command.id)?;
        (id.state, id.options.reuses_address) = (IdState::Listening, false);
        id.backlog = match command.backlog {
            backlog @ 1..MAX_BACKLOG => backlog,
            _ => MAX_BACKLOG,
        };
        self.ucma.take_early_requests(self.core);
        Ok(())
    }
}

impl Ucma {
    /// Binds an idle id. Port 0 asks for a free ephemeral port.
    pub(super) fn take_port(&mut self, handle: UcmaHandle, mut address: SocketAddr) -> Result {
        let id = self.ids.all.get(&handle).ok_or(Errno::ENOENT)?;
        if PRIVILEGED.contains(&address.port()) && !geteuid().is_root() {
            return Err(Errno::EACCES.into());
        }
        if address.port() == 0 {
            address.set_port(
                self.ports
                    .next_free(id.side, id.space)
                    .ok_or(Errno::EADDRNOTAVAIL)?,
            );
        }
        self.check_free(id, address, id.options.reuses_address)?;
        let service = ServiceId::new(id.space, address.port());
        self.ports
            .bound
            .entry((id.side, service))
            .or_default()
            .push(handle);
        let id = self.ids.all.get_mut(&handle).ok_or(Errno::ENOENT)?;
        (id.state, id.source) = (IdState::Bound, Some(address));
        Ok(())
    }

    pub(super) fn release_port(&mut self, core: &mut Core, handle: UcmaHandle) {
        let Some((id, service)) =
            (self.ids.all.get(&handle)).and_then(|id| Some((id, id.service()?)))
        else {
            return;
        };
        if let Some(handles) = self.ports.bound.get_mut(&(id.side, service)) {
            handles.retain(|&bound| bound != handle);
            if handles.is_empty() {
                self.ports.bound.remove(&(id.side, service));
            }
        }
        if matches!(id.state, IdState::Listening | IdState::Passive) {
            self.ports.stop_serving(core, id, service);
        }
    }

    /// The id that takes a request for this service on this path, and the NIC that it arrives at.
    pub(super) fn listener(
        &self,
        core: &Core,
        service: ServiceId,
        path: &Path,
    ) -> Option<(&Id, Nic)> {
        let side = core.topology.port_of(path.local)?.side();
        self.listeners(side, service).find_map(|id| {
            let (own, nic) = (id.source?.ip(), core.jobs.nic_at(id.owner, path.local)?);
            // On a node, a connection to 127.0.0.1 uses the node's own address at both ends.
            let is_for_localhost = nic.is_of_node
                && path.local == path.remote
                && is_wildcard_or_loopback(own)
                && own.is_ipv4() == path.local.is_ipv4();
            (id.covers(own, path.local) || is_for_localhost).then_some((id, nic.id.nic()))
        })
    }

    pub(super) fn listeners(&self, side: Side, service: ServiceId) -> impl Iterator<Item = &Id> {
        (self.bound_to(side, service)).filter(|id| id.state == IdState::Listening)
    }

    fn bound_to(&self, side: Side, service: ServiceId) -> impl Iterator<Item = &Id> {
        let handles = self.ports.bound.get(&(side, service)).into_iter().flatten();
        handles.filter_map(|handle| self.ids.all.get(handle))
    }

    fn check_free(&self, id: &Id, address: SocketAddr, may_share: bool) -> Result {
        let ip = address.ip();
        let others = self.bound_to(id.side, ServiceId::new(id.space, address.port()));
        let mut rivals = (others.filter(|other| other.handle != id.handle))
            .filter(|other| !(may_share && other.options.reuses_address))
            .filter_map(|other| Some((other, other.source?.ip())));
        let is_one_family = |id: &Id, ip: IpAddr| ip.is_ipv4() || id.options.is_one_family;
        let clashes = |&(other, its): &(&Id, IpAddr)| {
            let are_apart =
                its.is_ipv4() != ip.is_ipv4() && is_one_family(id, ip) && is_one_family(other, its);
            !are_apart && (its == ip || is_wildcard_or_loopback(its) || is_wildcard_or_loopback(ip))
        };
        // As in Linux, the errno depends on whether a wildcard is involved. Loopback counts as a
        // wildcard.
        match rivals.find(clashes) {
            None => Ok(()),
            Some((_, its)) if is_wildcard_or_loopback(its) || is_wildcard_or_loopback(ip) => {
                Err(Errno::EADDRNOTAVAIL.into())
            }
            Some(_) => Err(Errno::EADDRINUSE.into()),
        }
    }
}
