//! Makes an adapter: on a link, with nodes, or with nodes and rockfall's own services.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;

use rockfall_clock::Instant;
use rockfall_device::verbs::Profile;
use rockfall_device::{DeviceConfig, IpNet, Node, NodeBuilder};
use rockfall_fault::{Abilities, Ability, Faults, HostEventKind, Nic, PortId, Ports, Side};
use rockfall_host::{Cable, HostError};
use rockfall_wire::Batch;

use super::{Adapter, FRAMES_PER_ROUND};
use crate::call::Core;
use crate::job::JobTable;
use crate::server::ShimServer;
use crate::staging::Staging;
use crate::topology::{Topology, with_subnet};
use crate::ucma::Ucma;
use crate::uverbs::Uverbs;
use crate::{AdapterPort, node_address, service_address};

impl Adapter {
    /// An adapter with one NIC, which has the port's addresses. Its rules need the
    /// [`abilities`](Self::abilities) of the link that it will run on.
    pub fn new(
        mut config: DeviceConfig,
        port: AdapterPort,
        abilities: Abilities,
    ) -> Result<Self, HostError> {
        config.addresses = port.addresses().to_vec();
        Self::assemble(
            Node::builder(config).abilities(abilities),
            port,
            Ports::default(),
        )
    }

    /// An adapter with no link, for a scenario. It has a node for each host of the rules, whose
    /// abilities are [`abilities_of_nodes`](Self::abilities_of_nodes), and its apps speak from each
    /// [`service_address`]. As among guests, an event with no `side` is for side a.
    pub fn with_services(faults: Faults, mtu: usize, seed: u64) -> Result<Self, HostError> {
        let own = [node_address(PortId::A), Ipv4Addr::LOCALHOST];
        let port = AdapterPort::on_link(&own.map(|ip| IpNet::new_assert(ip.into(), 8)));
        let services = Vec::from_iter(Nic::all().map(service_address).map(with_subnet));
        let mut config = DeviceConfig::new(services[0]);
        (config.addresses, config.mtu, config.seed) = (services, mtu, seed);
        config.addresses.extend(port.addresses());
        let ports = faults.ports();
        let mut adapter = Self::with_nodes(config, port, ports, |it| it.faults(faults))?;
        let addresses = Nic::all().map(|nic| service_address(nic).into());
        adapter.core.node.confine_apps(addresses.collect());
        adapter.default_side = Some(Side::A);
        Ok(adapter)
    }

    /// An adapter whose nodes have the NICs `ports`. Adds their addresses to those in `config`.
    pub(crate) fn with_nodes(
        mut config: DeviceConfig,
        port: AdapterPort,
        ports: Ports,
        add_rules: impl FnOnce(NodeBuilder) -> NodeBuilder,
    ) -> Result<Self, HostError> {
        for id in ports.iter() {
            (config.addresses).extend(AdapterPort::of_node(id).addresses());
        }
        config.resolve_neighbours = false;
        Self::assemble(add_rules(Node::builder(config)), port, ports)
    }

    fn assemble(builder: NodeBuilder, port: AdapterPort, nodes: Ports) -> Result<Self, HostError> {
        let failed = |cause| HostError::cannot("wait for programs", cause);
        let mut node = builder
            .build()
            .map_err(|cause| HostError::Refused(cause.to_string()))?;
        node.keep_unclaimed();
        if node.device().config().profile == Profile::Mlx5 {
            node.device_mut().verbs().use_hardware_statuses();
        }
        let topology = Topology::new(&port, nodes);
        (node.faults_mut()).set_viewpoint(Arc::new(topology.viewpoint()));
        if !nodes.is_empty() {
            node.faults_mut().set_port_addresses(topology.ports.clone());
        }
        Ok(Self {
            ucma: Ucma::new(node.device().config().seed),
            uverbs: Uverbs::default(),
            core: Core {
                now: Instant::ZERO,
                node,
                plain_port: port,
                topology,
                server: ShimServer::new().map_err(failed)?,
                staging: Staging::default(),
                jobs: JobTable::default(),
            },
            unlinked_batch: Batch::new(FRAMES_PER_ROUND),
            has_link: false,
            link_effects: VecDeque::new(),
            jobs_admitted: 0,
            in_force: Vec::new(),
            default_side: None,
            has_stale_qps: false,
            delayed: Vec::new(),
            due: None,
            poll_due: None,
        })
    }

    /// What the rules of an adapter with one NIC can do on this link, or on none.
    pub fn abilities(cable: Option<&Cable>) -> Abilities {
        match cable {
            Some(cable) => with_exec_abilities(cable.abilities()),
            None => Self::abilities_of_nodes(Ports::of_hosts([1])),
        }
    }

    /// What the rules can do on an adapter that has these NICs, and no link.
    pub fn abilities_of_nodes(ports: Ports) -> Abilities {
        let why = "there is no link; use `hold` or `delay`";
        let add = |all: Abilities, port| {
            (all.allow(Ability::Carrier(port)))
                .refuse(Ability::Stall(port), why)
                .refuse(Ability::Pause(port), why)
        };
        with_exec_abilities((ports.iter()).fold(Abilities::default().with_ports(ports), add))
    }
}

fn with_exec_abilities(abilities: Abilities) -> Abilities {
    let why = "programs hold its objects; use `raise event=device-fatal` or `raise event=reboot`";
    let mut abilities = abilities.refuse(Ability::Reboot, why).allow(Ability::Verbs);
    for port in abilities.ports().iter() {
        for &(_, kind) in HostEventKind::NAMED {
            abilities = abilities.allow(Ability::Raise(kind, port.side()));
        }
    }
    abilities
}

#[cfg(test)]
mod tests {
    use rockfall_fault::FaultConfig;

    use super::*;
    use crate::JobOptions;

    #[test]
    fn each_node_of_a_scenario_reaches_the_services_and_the_others_by_the_nearest_nic() {
        let faults = Faults::new(FaultConfig {
            abilities: Adapter::abilities_of_nodes(Ports::of_hosts([1, 2])),
            ..FaultConfig::default()
        });
        let mut adapter = Adapter::with_services(faults, 1500, 0).unwrap();
        let [a, b] = [Side::A, Side::B].map(|side| {
            let job = JobOptions {
                node: Some(side),
                ..JobOptions::default()
            };
            adapter.admit(Instant::ZERO, job).unwrap().owner
        });
        for (owner, to, expected) in [
            (a, "127.0.0.3", "127.0.0.2 to 127.0.0.3"),
            (a, "127.0.0.1", "127.0.0.1 to 127.0.0.1"),
            (a, "127.0.1.4", "127.0.0.2 to 127.0.1.4"),
            (b, "127.0.0.2", "127.0.0.4 to 127.0.0.2"),
            (b, "127.0.1.3", "127.0.1.4 to 127.0.1.3"),
            (b, "127.0.0.1", "127.0.0.4 to 127.0.0.4"),
        ] {
            let (_, path) = (adapter.core.route(owner, None, to.parse().unwrap())).unwrap();
            assert_eq!(format!("{} to {}", path.local, path.remote), expected);
        }
    }
}
