//! Connections that are established, and those that are rejected.

use crate::verbs_peer::CmEventType::*;
use crate::verbs_peer::{self as peer, IbvQpType, PeerEndpoint, RdmaPortSpace, pattern};
use rockfall_device::cm::{self, Connect, GsiEvent, RejectReason};
use rockfall_device::verbs::{QpType, SendWr, WrOperation};
use rockfall_wire::{AckTimeout, Mtu, Psn, Qpn};

use super::bench::*;

// rdma_cm gives a REJ's reason as the event's status.
const REJ_NO_RESOURCES: i32 = 3;
const REJ_INVALID_SERVICE_ID: i32 = 8;
const REJ_CONSUMER: i32 = 28;

const MESSAGE_LEN: usize = 3000;
const OUR_SEED: u64 = 1;
const PEER_SEED: u64 = 2;

pub(crate) fn we_send(bench: &mut CmBench, ours: OurQp, theirs: PeerEndpoint) {
    let receive_buffer = vec![theirs.mr.sge(0, MESSAGE_LEN as u32)];
    bench.peer.post_recv(theirs.qp, 1, receive_buffer).unwrap();
    let buffer = [ours.mr.sge(0, MESSAGE_LEN as u32)];
    bench.verbs(|verbs| {
        verbs.write_mr(ours.mr, 0, &pattern(OUR_SEED, MESSAGE_LEN))?;
        verbs.post_send(ours.qpn, &SendWr::new(1, WrOperation::Send, &buffer))
    });
    ours.completion(bench.ours);
    bench.peer.expect_success(theirs.cq);
    assert!(
        bench
            .peer
            .holds_pattern(theirs.mr, 0, MESSAGE_LEN, OUR_SEED)
    );
}

pub(crate) fn peer_sends(bench: &mut CmBench, ours: OurQp, theirs: PeerEndpoint) {
    let buffer = [ours.mr.sge(0, MESSAGE_LEN as u32)];
    bench.verbs(|verbs| verbs.post_recv(ours.qpn, 2, &buffer));
    bench
        .peer
        .fill_mr(theirs.mr, 0, MESSAGE_LEN, PEER_SEED)
        .unwrap();
    let send = peer::IbvSendWr::new(
        2,
        peer::SendOp::Send { imm: None },
        &[theirs.mr.sge(0, MESSAGE_LEN as _)],
    );
    bench.peer.post_send(theirs.qp, send).unwrap();
    ours.completion(bench.ours);
    bench.peer.expect_success(theirs.cq);
    let mut received = vec![0; MESSAGE_LEN];
    bench.verbs(|verbs| verbs.read_mr(ours.mr, 0, &mut received));
    assert_eq!(received, pattern(PEER_SEED, MESSAGE_LEN));
}

pub(crate) fn linux_connects_and_both_qps_carry_data(bench: &mut CmBench) {
    for &[our_ip, peer_ip] in &bench.testbed.addresses {
        let port = bench.we_listen(cm::PortSpace::TCP);
        let id = bench.peer_resolves(RdmaPortSpace::Tcp, our_ip, port);
        let theirs = bench.peer.cm_endpoint(id, IbvQpType::Rc, MESSAGE_LEN);
        let param = peer::RdmaConnParam {
            private_data: pattern(3, 56),
            responder_resources: 4,
            initiator_depth: 8,
            retry_count: 7,
            rnr_retry_count: 2,
            ..Default::default()
        };
        bench.peer.cm_connect(id, param).unwrap();
        let request = bench.await_request_on(port);
        let cm::ConnParam {
            responder_resources,
            initiator_depth,
            rnr_retry_count,
            ..
        } = request.peer;
        assert_eq!(
            (responder_resources, initiator_depth, rnr_retry_count),
            (4, 8, 2)
        );
        assert_eq!(
            (request.peer.qpn.get(), request.peer.private_data),
            (theirs.qp.qpn, pattern(3, 56))
        );

        let ours = OurQp::new(bench, QpType::Rc);
        let param = cm::ConnParam {
            private_data: pattern(4, 196),
            starting_psn: Some(Psn::new(0xff_fffe)),
            responder_resources: 6,
            rnr_retry_count: 3,
            ..cm::ConnParam::new(ours.qpn)
        };
        bench.device(|device, now| device.accept(now, request.id, &param));
        let established = bench.expect_peer_event(Established, STATUS_OK);
        our_event!(bench, request.id, GsiEvent::Established { .. });
        assert_eq!(established.param.private_data, pattern(4, 196));
        let ip = request.ip.unwrap();
        assert_eq!(
            (Some(ip.source), ip.source.ip(), ip.destination),
            (established.local, peer_ip, our_ip)
        );
        let (_, qp) = bench.peer.query_qp(theirs.qp).unwrap();
        assert_eq!((qp.dest_qp_num, qp.sq_psn), (ours.qpn.get(), 0xff_fffe));
        assert_eq!([qp.rnr_retry, qp.max_dest_rd_atomic], [3, 4]);
        assert_eq!(established.param.initiator_depth, 6);
        peer_sends(bench, ours, theirs);
        we_send(bench, ours, theirs);
    }
}

pub(crate) fn we_connect_and_both_qps_carry_data(bench: &mut CmBench) {
    for &[our_ip, peer_ip] in &bench.testbed.addresses {
        let (port, ours) = (
            bench.peer_listens(RdmaPortSpace::Tcp, peer_ip),
            OurQp::new(bench, QpType::Rc),
        );
        let proposal =
            bench.device(|device, _| device.request_to((peer_ip, port).into(), ours.qpn));
        let mut connect = Connect {
            source_port: Some(4000),
            mtu: Some(Mtu::Mtu512),
            ack_timeout: AckTimeout::from_code(20),
            retry_count: 5,
            ..proposal
        };
        connect.path.traffic_class = 0x68;
        connect.param = cm::ConnParam {
            private_data: pattern(5, 56),
            responder_resources: 4,
            initiator_depth: 8,
            rnr_retry_count: 2,
            ..connect.param
        };
        let id = bench.device(|device, now| device.connect(now, &connect));
        let request = bench.expect_peer_event(ConnectRequest, STATUS_OK);
        assert_eq!(request.peer, Some((our_ip, 4000).into()));
        // rdma_cm swaps the two depths: our initiator depth is the listener's responder resources.
        let expected = peer::RdmaConnParam {
            private_data: pattern(5, 56),
            responder_resources: 8,
            initiator_depth: 4,
            retry_count: 5,
            rnr_retry_count: 2,
            qp_num: ours.qpn.get(),
            ..Default::default()
        };
        assert_eq!(request.param, expected);

        let theirs = bench
            .peer
            .cm_endpoint(request.id, IbvQpType::Rc, MESSAGE_LEN);
        let param = peer::RdmaConnParam {
            private_data: pattern(6, 196),
            responder_resources: 2,
            rnr_retry_count: 3,
            ..expected
        };
        bench.peer.cm_accept(request.id, param).unwrap();
        let cm::Reply {
            peer, agreement, ..
        } = bench.await_reply(id);
        bench.expect_peer_event(Established, STATUS_OK);
        assert_eq!(
            (peer.private_data, agreement.dest_qpn),
            (pattern(6, 196), Qpn::new(theirs.qp.qpn))
        );
        assert_eq!(
            (
                agreement.max_rd_atomic,
                agreement.max_dest_rd_atomic,
                agreement.rnr_retry
            ),
            (2, 4, 3)
        );
        let (_, qp) = bench.peer.query_qp(theirs.qp).unwrap();
        assert_eq!([qp.timeout, qp.retry_cnt, qp.rnr_retry], [20, 5, 2]);
        assert_eq!((qp.path_mtu, qp.traffic_class), (512, 0x68));
        we_send(bench, ours, theirs);
        peer_sends(bench, ours, theirs);
    }
}

pub(crate) fn ece_is_carried_both_ways(bench: &mut CmBench) {
    let ours = cm::Ece {
        vendor_id: 0xa1_b2c3,
        options: 0x0102_0304,
    };
    let theirs = peer::IbvEce {
        vendor_id: ours.vendor_id,
        options: 0x0506_0708,
    };
    let from_us = peer::IbvEce {
        options: ours.options,
        ..theirs
    };
    let from_them = cm::Ece {
        options: theirs.options,
        ..ours
    };

    let mut connect = bench.request_for_new_listener();
    connect.param.ece = ours;
    let (id, peer_id) = bench.we_request(&connect);
    assert_eq!(bench.peer.cm_get_remote_ece(peer_id).unwrap(), from_us);
    bench.peer.cm_set_local_ece(peer_id, theirs).unwrap();
    let param = bench.peer_param();
    bench.peer.cm_accept(peer_id, param).unwrap();
    assert_eq!(bench.await_reply(id).peer.ece, from_them);
    bench.expect_peer_event(Established, STATUS_OK);

    let (port, param) = (bench.we_listen(cm::PortSpace::TCP), bench.peer_param());
    let peer_id = bench.peer_resolves(RdmaPortSpace::Tcp, bench.path.local, port);
    bench.peer.cm_set_local_ece(peer_id, theirs).unwrap();
    bench.peer.cm_connect(peer_id, param).unwrap();
    let request = bench.await_request_on(port);
    assert_eq!(request.peer.ece, from_them);
    let param = cm::ConnParam {
        ece: ours,
        ..bench.our_param()
    };
    bench.cm(|gsi, now| gsi.accept(now, request.id, &param));
    bench.expect_peer_event(ConnectResponse, STATUS_OK);
    assert_eq!(bench.peer.cm_get_remote_ece(peer_id).unwrap(), from_us);
}

pub(crate) fn a_port_without_a_listener_is_rejected(bench: &mut CmBench) {
    let (port, param) = (bench.fresh_number(), bench.peer_param());
    bench.peer_connects(port, param);
    bench.expect_peer_event(Rejected, REJ_INVALID_SERVICE_ID);

    let connect = bench.request_for_port(port);
    let id = bench.we_connect(&connect);
    bench.expect_rejected(id, RejectReason::INVALID_SERVICE_ID);
}

pub(crate) fn a_req_is_rejected_with_private_data(bench: &mut CmBench) {
    let (id, _) = bench.peer_requests();
    bench.cm(|gsi, now| gsi.reject(now, id, RejectReason::CONSUMER, &pattern(7, 148)));
    assert_eq!(
        bench
            .expect_peer_event(Rejected, REJ_CONSUMER)
            .param
            .private_data,
        pattern(7, 148)
    );

    let connect = bench.request_for_new_listener();
    let (id, peer_id) = bench.we_request(&connect);
    bench.peer.cm_reject(peer_id, pattern(8, 148)).unwrap();
    let received = bench.expect_rejected(id, RejectReason::CONSUMER);
    assert_eq!(received, pattern(8, 148));
}

pub(crate) fn a_rep_is_rejected(bench: &mut CmBench) {
    let connect = with_manual_rtu(bench.request_for_new_listener());
    let ids = bench.we_request(&connect);
    bench.peer_accepts(ids);
    bench.cm(|gsi, now| gsi.reject(now, ids.0, RejectReason(27), b"no"));
    assert_eq!(
        bench.expect_peer_event(Rejected, 27).param.private_data,
        padded(b"no", 148)
    );

    let (id, peer_id) = bench.peer_requests();
    bench.we_accept(id);
    bench.peer.cm_reject(peer_id, b"nor I".to_vec()).unwrap();

    let received = bench.expect_rejected(id, RejectReason::CONSUMER);
    assert_eq!(received, padded(b"nor I", 148));
}

pub(crate) fn reqs_beyond_the_limit_are_refused(bench: &mut CmBench) {
    let refused = bench.ours.counter("cm_refused_limit");
    bench.gsi(|gsi, _| gsi.limits_mut().handshakes = 1);
    let ids = bench.peer_requests();
    let port = bench.we_listen(cm::PortSpace::TCP);
    for _ in 0..3 {
        let param = bench.peer_param();
        bench.peer_connects(port, param);
        bench.expect_peer_event(Rejected, REJ_NO_RESOURCES);
    }
    assert!(bench.ours.counter("cm_refused_limit") >= refused + 3);
    bench.we_accept(ids.0);
    bench.peer_establishes(ids);
    bench.establish_from_peer();
}
