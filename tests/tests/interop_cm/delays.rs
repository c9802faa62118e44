//! Messages that are lost or late, and the MRA.

use std::thread;
use std::time::Duration;

use rockfall_device::cm::{self, CmTimeout, CmTiming, Connect, GsiEvent};
use rockfall_tests::rig::OUR_IP;
use rockfall_tests::verbs_peer::CmEventType::*;
use rockfall_tests::verbs_peer::{IbvQpType, RdmaPortSpace};

use crate::bench::*;
use crate::connect::{peer_sends, rc_qp, we_send};

const ETIMEDOUT: i32 = 110;

/// A request with which both CMs retry about once a second, instead of every four seconds.
fn with_fast_retries(b: &mut CmBench) -> Connect {
    let second = CmTimeout::from_code(18);
    let timing = CmTiming {
        response_timeout: second,
        own_response_timeout: second,
        packet_lifetime: CmTimeout::from_code(8),
        retries: 15,
    };
    Connect {
        timing,
        ..b.proposal()
    }
}

pub(crate) fn lost_messages_are_repeated(b: &mut CmBench) {
    let kinds = ["req", "rep", "rtu", "dreq"];
    let rules = kinds.map(|kind| b.rig.add_rule(&format!("drop cm.{kind} count=1")));
    let connect = with_fast_retries(b);
    let (id, peer_id) = b.we_connected(&connect);
    b.peer.cm_disconnect(peer_id).unwrap();
    our_event!(b, id, GsiEvent::Disconnected { .. });
    b.peer_event(Disconnected, 0);
    assert_eq!(rules.map(|rule| b.rig.hits(&rule)), [1; 4]);
}

pub(crate) fn rxe_retries_its_rep_as_our_req_specifies(b: &mut CmBench) {
    let mut connect = with_manual_rtu(b.proposal());
    connect.timing.own_response_timeout = CmTimeout::from_code(14);
    connect.timing.retries = 3;
    // Our CM would answer a repeat with an MRA.
    let repeats = b.rig.add_rule("drop cm.rep round=2..");
    let ids = b.we_request(&connect);
    b.peer_accepts(ids);
    b.peer_event(Unreachable, -ETIMEDOUT);
    b.rig.await_hits(&repeats, 3);
    assert_eq!(b.rig.hits(&repeats), 3);
}

pub(crate) fn data_overtakes_our_rtu(b: &mut CmBench) {
    let ours = rc_qp(b);
    let mut connect = with_manual_rtu(b.proposal());
    connect.param.qpn = ours.qpn;
    let id = b.device(|device, now| device.connect(now, &connect));
    let peer_id = b.peer_event(ConnectRequest, 0).id;
    let theirs = b.peer.cm_endpoint(peer_id, IbvQpType::Rc, 4096);
    b.peer_accepts((id, peer_id));
    we_send(b, ours, theirs);
    b.peer.cm_notify_established(peer_id).unwrap();
    b.peer_event(Established, 0);
    b.cm(|gsi, _| gsi.establish(id));
    peer_sends(b, ours, theirs);
}

pub(crate) fn data_overtakes_the_rtu_of_rxe(b: &mut CmBench) {
    let lost = b.rig.add_rule("drop cm.rtu");
    let (port, ours) = (b.we_listen(cm::PortSpace::TCP), rc_qp(b));
    let peer_id = b.peer_resolves(RdmaPortSpace::Tcp, OUR_IP, port);
    let theirs = b.peer.cm_endpoint(peer_id, IbvQpType::Rc, 4096);
    b.peer.cm_connect(peer_id, Default::default()).unwrap();
    let (id, param) = (b.request_on(port).id, cm::ConnParam::new(ours.qpn));
    b.device(|device, now| device.accept(now, id, &param));
    b.peer_event(Established, 0);
    b.rig.await_hits(&lost, 1);
    peer_sends(b, ours, theirs);
    our_event!(b, id, GsiEvent::Established { .. });
}

/// rdma_cm sends an MRA when a message is repeated before its application has answered.
pub(crate) fn rxe_sends_an_mra(b: &mut CmBench) {
    let passive = b.peer_requests();
    b.we_accept(passive.0);
    let connect = with_fast_retries(b);
    let active = b.we_request(&connect);
    for (id, _) in [active, passive] {
        let service_timeout = CmTimeout::from_code(24);
        let event = b.event(|event| event.id() == Some(id));
        assert_eq!(
            event,
            GsiEvent::Delayed {
                id,
                service_timeout
            }
        );
    }
    b.peer_establishes(passive);
    b.peer_accepts(active);
    b.peer_event(Established, 0);
}

pub(crate) fn we_send_an_mra(b: &mut CmBench) {
    let connect = with_manual_rtu(with_fast_retries(b));
    let active = b.we_request(&connect);
    b.peer_accepts(active);
    let passive = b.peer_requests();
    for (id, _) in [active, passive] {
        b.cm(|gsi, _| gsi.mra(id, CmTimeout::from_code(26)));
    }
    // The check is that no REQ comes. So wait first for the retries already in flight, and then for
    // more than 6.1 s, the longest retry interval of these kernels.
    thread::sleep(Duration::from_secs(1));
    let repeats = b.rig.add_rule("drop cm dir=in round=2..");
    thread::sleep(Duration::from_secs(6));
    assert_eq!(b.rig.hits(&repeats), 0);
    b.rig.clear_rules();
    b.cm(|gsi, _| gsi.establish(active.0));
    b.peer_event(Established, 0);
    b.we_accept(passive.0);
    b.peer_establishes(passive);
}
