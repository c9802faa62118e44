//! Binds and resolves ids. Nothing waits: neighbours are looked up when the first packet leaves.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::errno::Errno;
use rockfall_abi::ucma::*;
use rockfall_abi::uverbs::cm_event;
use rockfall_fault::ImposedCmEvent;
use rockfall_wire::Path;

use super::UcmaHandler;
use super::channel::UcmaEvent;
use super::id::{Id, IdState, UcmaHandle};
use crate::call::{Result, VerbsCall, read, require};
use crate::port::is_wildcard_or_loopback;

const AF_INET: u16 = libc::AF_INET as u16;
const AF_INET6: u16 = libc::AF_INET6 as u16;
pub(super) const AF_IB: u16 = 27;

/// An address as a program gives it.
#[derive(Clone, Copy)]
pub(crate) enum UcmaAddress {
    Blank,
    Ip(SocketAddr),
    /// `AF_IB` with no GID.
    AnyIb,
}

impl UcmaAddress {
    pub(super) fn read(bytes: &[u8]) -> Result<Self> {
        let raw: sockaddr_in6 = read(bytes)?;
        let ip = match raw.sin6_family {
            0 => return Ok(Self::Blank),
            AF_INET => IpAddr::from(raw.sin6_flowinfo),
            AF_INET6 => Ipv6Addr::from(raw.sin6_addr).to_canonical(),
            // A `sockaddr_ib` has its GID in the same place.
            AF_IB if raw.sin6_addr == [0; 16] => return Ok(Self::AnyIb),
            _ => return Err(Errno::EAFNOSUPPORT.into()),
        };
        Ok(Self::Ip(SocketAddr::new(
            ip,
            u16::from_be_bytes(raw.sin6_port),
        )))
    }

    pub(super) fn ip(self) -> Result<SocketAddr> {
        match self {
            Self::Ip(address) => Ok(address),
            _ => Err(Errno::EINVAL.into()),
        }
    }
}

/// The address as ucma gives it to a program. The structure carries either family.
pub(super) fn sockaddr(address: SocketAddr) -> sockaddr_in6 {
    let mut raw = sockaddr_in6 {
        sin6_port: address.port().to_be_bytes(),
        ..Default::default()
    };
    match address.ip() {
        IpAddr::V4(ip) => (raw.sin6_family, raw.sin6_flowinfo) = (AF_INET, ip.octets()),
        IpAddr::V6(ip) => (raw.sin6_family, raw.sin6_addr) = (AF_INET6, ip.octets()),
    }
    raw
}

impl UcmaHandler<'_> {
    pub(super) fn bind_any(&mut self, handle: UcmaHandle, address: UcmaAddress) -> Result {
        let address = match address {
            UcmaAddress::AnyIb => SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), 0),
            address => address.ip()?,
        };
        self.bind(handle, address)
    }

    pub(super) fn resolve(
        &mut self,
        handle: UcmaHandle,
        from: UcmaAddress,
        to: UcmaAddress,
    ) -> Result {
        let destination = to.ip()?;
        if self.ucma.ids.of(self.call, handle)?.state == IdState::Idle {
            let source = match from {
                UcmaAddress::Blank => SocketAddr::new(wildcard_like(destination.ip()), 0),
                from => from.ip()?,
            };
            self.bind(handle, source)?;
        }
        let id = self.ucma.ids.of(self.call, handle)?;
        let source = id.source.ok_or(Errno::EINVAL)?;
        require(id.state == IdState::Bound && source.is_ipv4() == destination.is_ipv4())?;
        let local = Some(source.ip()).filter(|ip| !ip.is_unspecified());
        if let Some(event) = imposed_event(self.call, id) {
            self.ucma.channels.send_event(id, event);
            return Ok(());
        }
        let event = match self.core.route(id.owner, local, destination.ip()) {
            Ok((nic, path)) => {
                (id.state, id.nic) = (IdState::AddressResolved, Some(nic.id.nic()));
                id.source = Some(SocketAddr::new(path.local, source.port()));
                (id.destination, id.path) = (Some(destination), Some(path));
                UcmaEvent::new(id, cm_event::ADDR_RESOLVED, 0)
            }
            // Linux looks for the route within the call.
            Err(Errno::ENETUNREACH) => return Err(Errno::ENETUNREACH.into()),
            Err(errno) => UcmaEvent::new(id, cm_event::ADDR_ERROR, -(errno as i32)),
        };
        self.ucma.channels.send_event(id, event);
        Ok(())
    }

    pub(super) fn resolve_route(&mut self, command: rdma_ucm_resolve_route) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        require(id.state == IdState::AddressResolved)?;
        if let Some(event) = imposed_event(self.call, id) {
            self.ucma.channels.send_event(id, event);
            return Ok(());
        }
        id.state = IdState::RouteResolved;
        id.path = id.path.map(|path| Path {
            traffic_class: id.options.traffic_class,
            ..path
        });
        self.ucma
            .channels
            .send_event(id, UcmaEvent::new(id, cm_event::ROUTE_RESOLVED, 0));
        Ok(())
    }

    fn bind(&mut self, handle: UcmaHandle, address: SocketAddr) -> Result {
        require(self.ucma.ids.of(self.call, handle)?.state == IdState::Idle)?;
        let ip = address.ip();
        let has_device = !is_wildcard_or_loopback(ip);
        let nic = has_device.then(|| self.core.jobs.nic_at(self.call.owner, ip));
        let nic = (nic.map(|nic| nic.ok_or(Errno::EADDRNOTAVAIL))).transpose()?;
        self.ucma.take_port(handle, address)?;
        self.ucma.ids.of(self.call, handle)?.nic = nic.map(|nic| nic.id.nic());
        Ok(())
    }
}

/// The event that a rule substitutes for the event of success, if any. The id keeps its state, so
/// the program can try again.
fn imposed_event(call: &VerbsCall, id: &Id) -> Option<UcmaEvent> {
    let (event, errno) = call.imposed?;
    let event = match event {
        ImposedCmEvent::AddrError => cm_event::ADDR_ERROR,
        ImposedCmEvent::RouteError => cm_event::ROUTE_ERROR,
        ImposedCmEvent::AddrChange => cm_event::ADDR_CHANGE,
    };
    Some(UcmaEvent::new(id, event, -errno))
}

fn wildcard_like(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}
