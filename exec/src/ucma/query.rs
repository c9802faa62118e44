//! Answers queries about a CM id, from librdmacm and from RDMA netlink.

use std::net::{Ipv6Addr, SocketAddr};

use nix::errno::Errno;
use rockfall_abi::netlink::attribute::*;
use rockfall_abi::ucma::*;
use rockfall_abi::uverbs::qp_type;
use rockfall_device::cm::{CmTiming, ConnectedQpType, ServiceId};
use rockfall_fault::PortId;
use rockfall_wire::{Bth, Gid, Mtu, Path};
use zerocopy::IntoBytes;

use super::address::{AF_IB, sockaddr};
use super::id::{Id, IdState};
use super::{Ucma, UcmaHandler};
use crate::call::Result;
use crate::netlink::Attributes;

/// A path record's selector for "exactly this".
const EXACTLY: u8 = 2;
const RATE_10_GBPS: u8 = 3;

impl Id {
    /// The path of an id that is bound to the device. Without a peer, its destination is `::`.
    fn path_on_device(&self) -> Option<Path> {
        let source = self.source.filter(|_| self.nic.is_some())?;
        Some((self.path).unwrap_or(Path::new(source.ip(), Ipv6Addr::UNSPECIFIED.into())))
    }

    fn has_route(&self) -> bool {
        matches!(
            self.state,
            IdState::RouteResolved | IdState::Active | IdState::Passive
        )
    }

    fn service_at(&self, address: Option<SocketAddr>) -> [u8; 8] {
        let port = address.map_or(0, |address| address.port());
        ServiceId::new(self.space, port).0.to_be_bytes()
    }
}

impl UcmaHandler<'_> {
    pub(super) fn query_route(&mut self, command: rdma_ucm_query) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        let mut response = rdma_ucm_query_route_resp {
            src_addr: id.source.map(sockaddr).unwrap_or_default(),
            dst_addr: id.destination.map(sockaddr).unwrap_or_default(),
            ..Default::default()
        };
        if let Some(path) = id.path_on_device() {
            let nic = id.device(&self.core.jobs)?;
            (response.node_guid, response.ibdev_index) = (nic.guid.0.to_be(), nic.index());
            response.port_num = crate::port::NUMBER;
            response.num_paths = id.has_route().into();
            response.ib_route[0] = path_record(self.core.active_mtu(nic), &path);
        }
        self.call.respond(command.response, &response)
    }

    pub(super) fn query(&mut self, command: rdma_ucm_query) -> Result {
        let id = self.ucma.ids.of(self.call, command.id)?;
        let path = id.path_on_device();
        let mut response = rdma_ucm_query_addr_resp::default();
        let nic = id.device(&self.core.jobs).ok();
        if let Some(nic) = nic {
            (response.node_guid, response.ibdev_index) = (nic.guid.0.to_be(), nic.index());
            (response.port_num, response.pkey) = (crate::port::NUMBER, Bth::DEFAULT_PKEY.to_be());
        }
        let [source, destination] = match command.option {
            query::ADDR => [id.source, id.destination].map(ip_address),
            query::GID => [
                ib_address(path.map(|path| path.local.into()), id.service_at(id.source)),
                ib_address(
                    path.map(|path| path.remote.into()),
                    id.service_at(id.destination),
                ),
            ],
            query::PATH => {
                let path = path.filter(|_| id.has_route());
                let record = path.zip(nic).map(|(path, nic)| {
                    let record = path_record(self.core.active_mtu(nic), &path);
                    wire_path_record(&record, id.service_at(id.destination))
                });
                let head = rdma_ucm_query_path_resp {
                    num_paths: record.is_some().into(),
                    reserved: 0,
                };
                return self.call.respond_with(
                    command.response,
                    &head,
                    &record.unwrap_or_default(),
                );
            }
            _ => return Err(Errno::ENOSYS.into()),
        };
        (response.src_addr, response.src_size) = source;
        (response.dst_addr, response.dst_size) = destination;
        self.call.respond(command.response, &response)
    }
}

impl Ucma {
    /// The ids that are on the device. A listener with a wildcard is on every device.
    pub(crate) fn list(&self, port: PortId) -> Vec<Attributes> {
        let handles = self.ids.matching(|id| {
            let is_listening = id.state == IdState::Listening;
            id.side == port.side() && id.nic.map_or(is_listening, |nic| nic == port.nic())
        });
        let ids = handles.iter().filter_map(|handle| self.ids.all.get(handle));
        ids.map(describe).collect()
    }
}

fn describe(id: &Id) -> Attributes {
    // The numbers are those of the kernel's `enum rdma_cm_state`.
    let state: u8 = match id.state {
        IdState::Idle => 0,
        IdState::AddressResolved => 2,
        IdState::RouteResolved => 4,
        IdState::Active | IdState::Passive => 5,
        IdState::Bound => 7,
        IdState::Listening => 8,
        IdState::Removed => 9,
    };
    let qp_type = match id.qp_type {
        Some(ConnectedQpType::Rc) => qp_type::RC,
        Some(_) => qp_type::UC,
        None => qp_type::UD,
    };
    let mut entry = Attributes::default();
    if id.nic.is_some() {
        entry = entry.with(PORT_INDEX, u32::from(crate::port::NUMBER));
    }
    if let Some(qpn) = id.qpn {
        entry = entry.with(RES_LQPN, qpn.get()).with(RES_TYPE, qp_type);
    }
    for (attribute, address) in [(RES_SRC_ADDR, id.source), (RES_DST_ADDR, id.destination)] {
        if address.is_some() {
            entry = entry.with(attribute, ip_address(address).0);
        }
    }
    (entry
        .with(RES_PS, u32::from(id.space.0))
        .with(RES_STATE, state))
    .with(RES_CM_IDN, id.handle)
    .with(RES_PID, id.pid)
}

fn to_storage(bytes: &[u8]) -> (Storage, u16) {
    let mut storage = Storage::default();
    storage.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    (storage, bytes.len() as u16)
}

fn ip_address(address: Option<SocketAddr>) -> (Storage, u16) {
    let len = match address {
        None => 0,
        Some(SocketAddr::V4(_)) => size_of::<libc::sockaddr_in>(),
        Some(SocketAddr::V6(_)) => size_of::<sockaddr_in6>(),
    };
    to_storage(&address.map(sockaddr).unwrap_or_default().as_bytes()[..len])
}

/// A `sockaddr_ib`.
fn ib_address(gid: Option<Gid>, service: [u8; 8]) -> (Storage, u16) {
    let (family, pkey) = (AF_IB.to_ne_bytes(), Bth::DEFAULT_PKEY.to_be_bytes());
    let (flow, gid, mask, scope) = ([0; 4], gid.unwrap_or_default().0, [0xff; 8], [0; 8]);
    to_storage(&[&family[..], &pkey, &flow, &gid, &service, &mask, &scope].concat())
}

fn wire_path_record(record: &ib_user_path_rec, service: [u8; 8]) -> ib_path_rec_data {
    /// `IB_PATH_GMP`, `IB_PATH_PRIMARY`, `IB_PATH_OUTBOUND` and `IB_PATH_INBOUND_REVERSE`.
    const FLAGS: u32 = 0b10_1011;
    let flow_and_hops = u32::from_be(record.flow_label) << 8 | u32::from(record.hop_limit);
    let exactly = |value: u8| EXACTLY << 6 | value;
    let fields = [
        &service[..],
        &record.dgid,
        &record.sgid,
        &[0; 4],
        &flow_and_hops.to_be_bytes(),
        &[record.traffic_class, 1 << 7 | record.numb_path],
        &record.pkey.to_ne_bytes(),
        &[0; 2],
        &[record.mtu as u8, record.rate, record.packet_life_time].map(exactly),
    ]
    .concat();
    let mut data = ib_path_rec_data {
        flags: FLAGS,
        ..Default::default()
    };
    data.path_rec[..fields.len()].copy_from_slice(&fields);
    data
}

fn path_record(mtu: Mtu, path: &Path) -> ib_user_path_rec {
    ib_user_path_rec {
        dgid: Gid::from(path.remote).0,
        sgid: Gid::from(path.local).0,
        flow_label: path.flow_label.to_be(),
        reversible: 1,
        mtu: mtu.code().into(),
        pkey: Bth::DEFAULT_PKEY.to_be(),
        hop_limit: path.hop_limit,
        traffic_class: path.traffic_class,
        numb_path: 1,
        mtu_selector: EXACTLY,
        rate_selector: EXACTLY,
        rate: RATE_10_GBPS,
        packet_life_time_selector: EXACTLY,
        packet_life_time: CmTiming::default().packet_lifetime.code(),
        ..Default::default()
    }
}
