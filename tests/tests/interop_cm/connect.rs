//! Connections that are made, and those that are refused.

use rockfall_device::cm::{self, Connect, GsiEvent, RejectReason};
use rockfall_device::verbs::{self, SendWr, WrOperation};
use rockfall_tests::rig::{OUR_IP, OUR_IP6, PEER_IP, PEER_IP6};
use rockfall_tests::verbs_peer::CmEventType::*;
use rockfall_tests::verbs_peer::{self as rxe, IbvQpType, PeerEndpoint, RdmaPortSpace, pattern};
use rockfall_wire::{AckTimeout, Mtu, Psn, Qpn};

use crate::bench::*;

const LEN: usize = 3000;

pub(crate) fn we_send(b: &mut CmBench, ours: OurQp, theirs: PeerEndpoint) {
    let room = vec![theirs.mr.sge(0, LEN as u32)];
    b.peer.post_recv(theirs.qp, 1, room).unwrap();
    let buffer = [ours.mr.sge(0, LEN as u32)];
    b.verbs(|verbs| {
        verbs.write_mr(ours.mr, 0, &pattern(1, LEN))?;
        verbs.post_send(ours.qpn, &SendWr::new(1, WrOperation::Send, &buffer))
    });
    ours.completion(&b.rig);
    b.peer.succeeds(theirs.cq);
    assert!(b.peer.holds_pattern(theirs.mr, 0, LEN, 1));
}

pub(crate) fn peer_sends(b: &mut CmBench, ours: OurQp, theirs: PeerEndpoint) {
    let buffer = [ours.mr.sge(0, LEN as u32)];
    b.verbs(|verbs| verbs.post_recv(ours.qpn, 2, &buffer));
    b.peer.fill_mr(theirs.mr, 0, LEN, 2).unwrap();
    let send = rxe::IbvSendWr::new(
        2,
        rxe::SendOp::Send { imm: None },
        &[theirs.mr.sge(0, LEN as _)],
    );
    b.peer.post_send(theirs.qp, send).unwrap();
    ours.completion(&b.rig);
    b.peer.succeeds(theirs.cq);
    let mut received = vec![0; LEN];
    b.verbs(|verbs| verbs.read_mr(ours.mr, 0, &mut received));
    assert_eq!(received, pattern(2, LEN));
}

pub(crate) fn rc_qp(b: &CmBench) -> OurQp {
    b.rig
        .device(|device, _| OurQp::new(device, verbs::QpType::Rc))
}

pub(crate) fn rxe_connects_and_both_qps_carry_data(b: &mut CmBench) {
    for (our_ip, peer_ip) in [(OUR_IP, PEER_IP), (OUR_IP6, PEER_IP6)] {
        let port = b.we_listen(cm::PortSpace::TCP);
        let id = b.peer_resolves(RdmaPortSpace::Tcp, our_ip, port);
        let theirs = b.peer.cm_endpoint(id, IbvQpType::Rc, LEN);
        let param = rxe::RdmaConnParam {
            private_data: pattern(3, 56),
            responder_resources: 4,
            initiator_depth: 8,
            retry_count: 7,
            rnr_retry_count: 2,
            ..Default::default()
        };
        b.peer.cm_connect(id, param).unwrap();
        let request = b.request_on(port);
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

        let ours = rc_qp(b);
        let param = cm::ConnParam {
            private_data: pattern(4, 196),
            starting_psn: Some(Psn::new(0xff_fffe)),
            responder_resources: 6,
            rnr_retry_count: 3,
            ..cm::ConnParam::new(ours.qpn)
        };
        b.device(|device, now| device.accept(now, request.id, &param));
        let established = b.peer_event(Established, 0);
        our_event!(b, request.id, GsiEvent::Established { .. });
        assert_eq!(established.param.private_data, pattern(4, 196));
        let ip = request.ip.unwrap();
        assert_eq!(
            (Some(ip.source), ip.source.ip(), ip.destination),
            (established.local, peer_ip, our_ip)
        );
        let (_, qp) = b.peer.query_qp(theirs.qp).unwrap();
        assert_eq!((qp.dest_qp_num, qp.sq_psn), (ours.qpn.get(), 0xff_fffe));
        assert_eq!([qp.rnr_retry, qp.max_dest_rd_atomic], [3, 4]);
        assert_eq!(established.param.initiator_depth, 6);
        peer_sends(b, ours, theirs);
        we_send(b, ours, theirs);
    }
}

pub(crate) fn we_connect_and_both_qps_carry_data(b: &mut CmBench) {
    for (our_ip, peer_ip) in [(OUR_IP, PEER_IP), (OUR_IP6, PEER_IP6)] {
        let (port, ours) = (b.peer_listens(RdmaPortSpace::Tcp, peer_ip), rc_qp(b));
        let proposal = b.device(|device, _| device.request_to((peer_ip, port).into(), ours.qpn));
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
        let id = b.device(|device, now| device.connect(now, &connect));
        let request = b.peer_event(ConnectRequest, 0);
        assert_eq!(request.peer, Some((our_ip, 4000).into()));
        // rdma_cm swaps the two depths: our initiator depth is the listener's responder resources.
        let expected = rxe::RdmaConnParam {
            private_data: pattern(5, 56),
            responder_resources: 8,
            initiator_depth: 4,
            retry_count: 5,
            rnr_retry_count: 2,
            qp_num: ours.qpn.get(),
            ..Default::default()
        };
        assert_eq!(request.param, expected);

        let theirs = b.peer.cm_endpoint(request.id, IbvQpType::Rc, LEN);
        let param = rxe::RdmaConnParam {
            private_data: pattern(6, 196),
            responder_resources: 2,
            rnr_retry_count: 3,
            ..expected
        };
        b.peer.cm_accept(request.id, param).unwrap();
        let cm::Reply {
            peer, agreement, ..
        } = b.reply_to(id);
        b.peer_event(Established, 0);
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
        let (_, qp) = b.peer.query_qp(theirs.qp).unwrap();
        assert_eq!([qp.timeout, qp.retry_cnt, qp.rnr_retry], [20, 5, 2]);
        assert_eq!((qp.path_mtu, qp.traffic_class), (512, 0x68));
        we_send(b, ours, theirs);
        peer_sends(b, ours, theirs);
    }
}

pub(crate) fn ece_is_carried_both_ways(b: &mut CmBench) {
    let ours = cm::Ece {
        vendor_id: 0xa1_b2c3,
        options: 0x0102_0304,
    };
    let theirs = rxe::IbvEce {
        vendor_id: ours.vendor_id,
        options: 0x0506_0708,
    };
    let from_us = rxe::IbvEce {
        options: ours.options,
        ..theirs
    };
    let from_them = cm::Ece {
        options: theirs.options,
        ..ours
    };

    let mut connect = b.proposal();
    connect.param.ece = ours;
    let (id, peer_id) = b.we_request(&connect);
    assert_eq!(b.peer.cm_get_remote_ece(peer_id).unwrap(), from_us);
    b.peer.cm_set_local_ece(peer_id, theirs).unwrap();
    let param = b.peer_param();
    b.peer.cm_accept(peer_id, param).unwrap();
    assert_eq!(b.reply_to(id).peer.ece, from_them);
    b.peer_event(Established, 0);

    let (port, param) = (b.we_listen(cm::PortSpace::TCP), b.peer_param());
    let peer_id = b.peer_resolves(RdmaPortSpace::Tcp, OUR_IP, port);
    b.peer.cm_set_local_ece(peer_id, theirs).unwrap();
    b.peer.cm_connect(peer_id, param).unwrap();
    let request = b.request_on(port);
    assert_eq!(request.peer.ece, from_them);
    let param = cm::ConnParam {
        ece: ours,
        ..b.our_param()
    };
    b.cm(|gsi, now| gsi.accept(now, request.id, &param));
    b.peer_event(ConnectResponse, 0);
    assert_eq!(b.peer.cm_get_remote_ece(peer_id).unwrap(), from_us);
}

pub(crate) fn a_port_without_a_listener_is_rejected(b: &mut CmBench) {
    let (port, param) = (b.number(), b.peer_param());
    b.peer_connects(port, param);
    b.peer_event(Rejected, 8);

    let connect = b.request_for(port);
    let id = b.we_connect(&connect);
    b.expect_rejected(id, RejectReason::INVALID_SERVICE_ID);
}

pub(crate) fn a_req_is_rejected_with_private_data(b: &mut CmBench) {
    let (id, _) = b.peer_requests();
    b.cm(|gsi, now| gsi.reject(now, id, RejectReason::CONSUMER, &pattern(7, 148)));
    assert_eq!(
        b.peer_event(Rejected, 28).param.private_data,
        pattern(7, 148)
    );

    let connect = b.proposal();
    let (id, peer_id) = b.we_request(&connect);
    b.peer.cm_reject(peer_id, pattern(8, 148)).unwrap();
    let received = b.expect_rejected(id, RejectReason::CONSUMER);
    assert_eq!(received, pattern(8, 148));
}

pub(crate) fn a_rep_is_rejected(b: &mut CmBench) {
    let connect = with_manual_rtu(b.proposal());
    let ids = b.we_request(&connect);
    b.peer_accepts(ids);
    b.cm(|gsi, now| gsi.reject(now, ids.0, RejectReason(27), b"no"));
    assert_eq!(
        b.peer_event(Rejected, 27).param.private_data,
        padded(b"no", 148)
    );

    let (id, peer_id) = b.peer_requests();
    b.we_accept(id);
    b.peer.cm_reject(peer_id, b"nor I".to_vec()).unwrap();

    let received = b.expect_rejected(id, RejectReason::CONSUMER);
    assert_eq!(received, padded(b"nor I", 148));
}

pub(crate) fn reqs_beyond_the_limit_are_refused(b: &mut CmBench) {
    let refused = b.rig.counter("cm_refused_limit");
    b.gsi(|gsi, _| gsi.limits_mut().handshakes = 1);
    let ids = b.peer_requests();
    let port = b.we_listen(cm::PortSpace::TCP);
    for _ in 0..3 {
        let param = b.peer_param();
        b.peer_connects(port, param);
        b.peer_event(Rejected, 3);
    }
    assert!(b.rig.counter("cm_refused_limit") >= refused + 3);
    b.we_accept(ids.0);
    b.peer_establishes(ids);
    b.peer_connected();
}
