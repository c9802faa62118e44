//! Messages that are lost or late, and the MRA.

use std::thread;
use std::time::Duration;

use crate::verbs_peer::CmEventType::*;
use crate::verbs_peer::{IbvQpType, RdmaPortSpace};
use rockfall_device::cm::{self, CmTimeout, CmTiming, Connect, GsiEvent};
use rockfall_device::verbs::QpType;

use super::bench::*;
use super::connect::{peer_sends, we_send};

const ETIMEDOUT: i32 = 110;

/// Settings for a new listener, with which both CMs retry each second instead of every four.
fn with_fast_retries(bench: &mut CmBench) -> Connect {
    let second = CmTimeout::from_code(18);
    let timing = CmTiming {
        response_timeout: second,
        own_response_timeout: second,
        packet_lifetime: CmTimeout::from_code(8),
        retries: 15,
    };
    Connect {
        timing,
        ..bench.request_for_new_listener()
    }
}

pub(crate) fn lost_messages_are_repeated(bench: &mut CmBench) {
    let kinds = ["req", "rep", "rtu", "dreq"];
    let rules = kinds.map(|kind| bench.ours.add_rule(&format!("drop cm.{kind} count=1")));
    let connect = with_fast_retries(bench);
    let (id, peer_id) = bench.establish_from_us(&connect);
    bench.peer.cm_disconnect(peer_id).unwrap();
    our_event!(bench, id, GsiEvent::Disconnected { .. });
    bench.expect_peer_event(Disconnected, STATUS_OK);
    assert_eq!(rules.map(|rule| bench.ours.hits(&rule)), [1; 4]);
}

pub(crate) fn linux_retries_its_rep_as_our_req_specifies(bench: &mut CmBench) {
    let mut connect = with_manual_rtu(bench.request_for_new_listener());
    connect.timing.own_response_timeout = CmTimeout::from_code(14);
    connect.timing.retries = 3;
    // Our CM would answer a repeat with an MRA.
    let repeats = bench.ours.add_rule("drop cm.rep round=2..");
    let ids = bench.we_request(&connect);
    bench.peer_accepts(ids);
    bench.expect_peer_event(Unreachable, -ETIMEDOUT);
    bench.ours.await_hits(&repeats, 3);
    assert_eq!(bench.ours.hits(&repeats), 3);
}

pub(crate) fn data_overtakes_our_rtu(bench: &mut CmBench) {
    let ours = OurQp::new(bench, QpType::Rc);
    let mut connect = with_manual_rtu(bench.request_for_new_listener());
    connect.param.qpn = ours.qpn;
    let id = bench.device(|device, now| device.connect(now, &connect));
    let peer_id = bench.expect_peer_event(ConnectRequest, STATUS_OK).id;
    let theirs = bench.peer.cm_endpoint(peer_id, IbvQpType::Rc, 4096);
    bench.peer_accepts((id, peer_id));
    we_send(bench, ours, theirs);
    bench.peer.cm_notify_established(peer_id).unwrap();
    bench.expect_peer_event(Established, STATUS_OK);
    bench.cm(|gsi, _| gsi.establish(id));
    peer_sends(bench, ours, theirs);
}

pub(crate) fn data_overtakes_the_rtu_of_linux(bench: &mut CmBench) {
    let lost = bench.ours.add_rule("drop cm.rtu");
    let (port, ours) = (
        bench.we_listen(cm::PortSpace::TCP),
        OurQp::new(bench, QpType::Rc),
    );
    let peer_id = bench.peer_resolves(RdmaPortSpace::Tcp, bench.path.local, port);
    let theirs = bench.peer.cm_endpoint(peer_id, IbvQpType::Rc, 4096);
    bench.peer.cm_connect(peer_id, Default::default()).unwrap();
    let (id, param) = (
        bench.await_request_on(port).id,
        cm::ConnParam::new(ours.qpn),
    );
    bench.device(|device, now| device.accept(now, id, &param));
    bench.expect_peer_event(Established, STATUS_OK);
    bench.ours.await_hits(&lost, 1);
    peer_sends(bench, ours, theirs);
    our_event!(bench, id, GsiEvent::Established { .. });
}

/// rdma_cm sends an MRA when a message is repeated before its application has answered.
pub(crate) fn linux_answers_a_repeated_req_or_rep_with_an_mra(bench: &mut CmBench) {
    let passive = bench.peer_requests();
    bench.we_accept(passive.0);
    let connect = with_fast_retries(bench);
    let active = bench.we_request(&connect);
    for (id, _) in [active, passive] {
        let service_timeout = CmTimeout::from_code(24);
        let event = bench.await_event(|event| event.id() == Some(id));
        assert_eq!(
            event,
            GsiEvent::Delayed {
                id,
                service_timeout
            }
        );
    }
    bench.peer_establishes(passive);
    bench.peer_accepts(active);
    bench.expect_peer_event(Established, STATUS_OK);
}

pub(crate) fn our_mra_stops_the_retries_of_linux(bench: &mut CmBench) {
    let connect = with_manual_rtu(with_fast_retries(bench));
    let active = bench.we_request(&connect);
    bench.peer_accepts(active);
    let passive = bench.peer_requests();
    for (id, _) in [active, passive] {
        bench.cm(|gsi, _| gsi.mra(id, CmTimeout::from_code(26)));
    }
    // No REQ or REP may be repeated. So wait first for the retries already in flight, and then
    // until more than 6.1 s have passed in all, the longest retry interval of these kernels.
    thread::sleep(Duration::from_secs(1));
    let repeats = bench.ours.add_rule("drop cm dir=in round=2..");
    thread::sleep(Duration::from_secs(6));
    assert_eq!(bench.ours.hits(&repeats), 0);
    bench.ours.clear_rules();
    bench.cm(|gsi, _| gsi.establish(active.0));
    bench.expect_peer_event(Established, STATUS_OK);
    bench.we_accept(passive.0);
    bench.peer_establishes(passive);
}
