//! The nodes of a device: their addresses, and the packets that each of their NICs has moved.
//!
//! One transport has every address, so a node is only a view of it. The addresses are loopback's,
//! so that a program's TCP side channel can use them too.

use std::net::{IpAddr, Ipv4Addr};

use rockfall_device::{IpNet, ObservedFrame, Observer};
use rockfall_fault::{Nic, PortId, Ports, Touch};
use rockfall_wire::Packet;
use rustc_hash::FxHashMap;

use crate::AdapterPort;
use crate::claims::PortViewpoint;

const PREFIX_LEN: u8 = 24;

/// The address of a node's NIC. `rxeR` of node N has 127.0.R.2N, so no node has 127.0.0.1, or
/// rockfall's 127.0.0.3, or the 127.0.1.1 that Debian gives to the machine's name.
pub fn node_address(port: PortId) -> Ipv4Addr {
    let (subnet, node) = (port.nic().index() as u8, port.side().index() as u8 + 1);
    Ipv4Addr::new(127, 0, subnet, 2 * node)
}

/// The address of rockfall's own services in the subnet of a NIC.
pub fn service_address(nic: Nic) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, nic.index() as u8, 3)
}

pub(crate) fn with_subnet(address: Ipv4Addr) -> IpNet {
    IpNet::new_assert(address.into(), PREFIX_LEN)
}

/// The counters of `hw_counters` that each NIC of a node has for itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct NicCounts {
    pub(crate) sent_pkts: u64,
    pub(crate) rcvd_pkts: u64,
    pub(crate) link_downed: u64,
}

#[derive(Default)]
pub(crate) struct Topology {
    /// The NIC that has each address which a program may use.
    pub(crate) ports: FxHashMap<IpAddr, PortId>,
    pub(crate) counts: [NicCounts; PortId::COUNT],
    /// Whether any job has had a node's addresses. Until then they are like any other loopback
    /// address, and no packet is counted.
    pub(crate) has_nodes: bool,
}

impl Topology {
    /// The addresses of `plain` belong to the first NIC of node 1.
    pub(crate) fn new(plain: &AdapterPort, nodes: Ports) -> Self {
        let of_nodes = nodes.iter().map(|id| (AdapterPort::of_node(id), id));
        let mut ports = FxHashMap::default();
        for (port, id) in of_nodes.chain([(plain.clone(), PortId::A)]) {
            ports.extend(port.addresses().iter().map(|own| (own.addr(), id)));
        }
        Self {
            ports,
            ..Self::default()
        }
    }

    pub(crate) fn port_of(&self, ip: IpAddr) -> Option<PortId> {
        self.ports.get(&ip).copied()
    }

    pub(crate) fn viewpoint(&self) -> PortViewpoint {
        PortViewpoint(self.ports.keys().copied().collect())
    }
}

impl Observer for Topology {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        let Some(Ok(packet)) = self.has_nodes.then(|| Packet::parse(observed.frame)) else {
            return;
        };
        if let Some(sender) = self.port_of(packet.envelope.source) {
            let is_new = !matches!(observed.rule, Some((_, Touch::Injected)));
            self.counts[sender.index()].sent_pkts += u64::from(is_new);
        }
        if let Some(receiver) = self.port_of(packet.envelope.destination) {
            let arrives = !matches!(observed.rule, Some((_, Touch::Taken)));
            self.counts[receiver.index()].rcvd_pkts += u64::from(arrives);
        }
    }
}
