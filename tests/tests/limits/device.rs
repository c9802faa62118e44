//! The limits on what a device stores for its owner and its peers.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use rockfall_apps as apps;
use rockfall_clock::Instant;
use rockfall_device::verbs::{
    Access, Limits, MwType, QpCap, QpConnection, QpInit, QpType, SendWr, SrqAttr, Transport,
    VerbsError, WrOperation,
};
use rockfall_device::{DeviceConfig, Node};
use rockfall_sim::Sim;
use rockfall_wire::{Batch, Mac, Mtu, Packet, Qpn, Resolution, ResolutionKind};

const NOW: Instant = Instant::ZERO;

fn node(index: usize, change: impl FnOnce(&mut DeviceConfig)) -> Node {
    let mut config = Sim::config(index, 0);
    change(&mut config);
    Node::builder(config).build().unwrap()
}

fn count_named(counts: &[(&str, u64)], name: &str) -> u64 {
    counts.iter().find(|(it, _)| *it == name).unwrap().1
}

/// Creates two objects of each kind, each with a capacity of two.
fn make_two_of_each(verbs: &mut Transport) -> Result<(), VerbsError> {
    for _ in 0..2 {
        let (pd, cq) = (verbs.alloc_pd()?, verbs.create_cq(2)?);
        verbs.reg_mr(pd, vec![0], Access::READ_WRITE)?;
        verbs.alloc_mw(pd, MwType::One)?;
        let mut init = QpInit::new(QpType::Ud, pd, cq);
        init.cap = QpCap {
            max_send_wr: 2,
            max_recv_wr: 2,
            max_send_sge: 2,
            max_recv_sge: 2,
            max_inline_data: 2,
        };
        let qpn = verbs.create_qp(init)?;
        verbs.create_srq(pd, SrqAttr::new(2, 2))?;
        for group in [1, 2] {
            verbs.attach_mcast(qpn, Ipv4Addr::new(239, 0, 0, group).into())?;
        }
    }
    Ok(())
}

#[test]
fn a_call_past_a_limit_of_the_verbs_is_refused_with_that_limit() {
    macro_rules! each {
        ($($limit:ident)*) => {
            [$((stringify!($limit), (|it| &mut it.$limit) as fn(&mut Limits) -> &mut u32)),*]
        };
    }
    for (name, limit) in each!(
        max_pd max_mr max_mw max_cq max_cqe max_qp max_srq max_wr max_sge max_inline_data
        max_mcast_grp max_mcast_qp_attach
    ) {
        let make_with_limit = |maximum| {
            let mut node = node(0, |config| *limit(&mut config.verbs_limits) = maximum);
            make_two_of_each(node.device_mut().verbs())
        };
        assert_eq!(make_with_limit(2), Ok(()), "{name}");
        let refusal = make_with_limit(1).unwrap_err().to_string();
        let limits = [&format!("{name} = 1"), "to 1"];
        assert!(
            limits.iter().any(|it| refusal.contains(it)),
            "{name}: {refusal}"
        );
    }
}

#[test]
fn arp_replies_beyond_the_queue_limit_are_dropped_and_counted() {
    let mut node = node(0, |_| {});
    let arp_request = Resolution {
        kind: ResolutionKind::Request,
        sender: IpAddr::from([10, 0, 0, 2]),
        sender_mac: Mac([2, 0, 0, 0, 0, 2]),
        target: node.device().address(),
    };
    for _ in 0..1030 {
        node.handle_frame(NOW, &mut arp_request.frame(None, None).unwrap(), &mut ());
    }
    assert_eq!(count_named(&node.counters(), "send_err"), 6);
}

#[test]
fn read_requests_beyond_the_backlog_of_unsent_replies_are_dropped() {
    let mut nodes = [0, 1].map(|index| node(index, |config| config.resolve_neighbours = false));
    let addresses = nodes.each_ref().map(|node| node.device().address());
    let [_, (qpn, region)] = [0, 1].map(|end| {
        let path = nodes[end].device().path_to(addresses[1 - end]).unwrap();
        let verbs = nodes[end].device_mut().verbs();
        let (pd, cq) = (verbs.alloc_pd().unwrap(), verbs.create_cq(1).unwrap());
        let qpn: Qpn = verbs.create_qp(QpInit::new(QpType::Rc, pd, cq)).unwrap();
        let connection = QpConnection::new(path, Mtu::Mtu1024, qpn);
        verbs.connect_qp(qpn, &connection).unwrap();
        (qpn, verbs.reg_mr(pd, vec![0], Access::READ_WRITE).unwrap())
    });
    let [responder, requester] = &mut nodes;
    let (into, mut batch) = ([region.sge(0, 1)], Batch::new(1));
    let read = SendWr::new(0, WrOperation::Read(region.remote(0)), &into);
    (requester.device_mut().verbs().post_send(qpn, &read)).unwrap();
    requester.poll_transmit(NOW, &mut batch, &mut ());
    let mut frame = batch.get(0).unwrap().to_vec();
    let mac = responder.device().mac();
    for _ in 0..1030 {
        responder.handle_frame(NOW, &mut frame.clone(), &mut ());
        Packet::edit(&mut frame, |envelope, headers, _| {
            envelope.ethernet.destination = mac;
            headers.bth.psn += 1;
        })
        .unwrap();
    }
    assert!((1..=6).contains(&count_named(&responder.counters(), "drop_reply_backlog")));
}

#[test]
fn the_rping_service_rejects_a_client_beyond_its_limit() {
    let mut sim = Sim::new();
    let [server, client] = [0, 1].map(|index| sim.add(node(index, |_| {})));
    let options = [("connections", "4097"), ("count", "0"), ("then", "stay")];
    let options = options.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let address = sim.node(server).device().address();
    let service = apps::service("rping", Some(1), &[]).unwrap();
    let service = sim.node_mut(server).start(NOW, service).unwrap();
    let clients = apps::client("traffic", Some(1), &options, address).unwrap();
    sim.node_mut(client).start(NOW, clients).unwrap();
    sim.run_until(NOW + Duration::from_secs(60), &mut ());
    let counts = sim.node(server).status(service).counts;
    assert_eq!(
        ["connections", "refused"].map(|it| count_named(&counts, it)),
        [4096, 1]
    );
}
