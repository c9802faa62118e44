//! The ways that a connection ends.

use crate::verbs_peer::CmEventType::*;
use rockfall_device::cm::{self, CommId, DisconnectCause, GsiEvent, RejectReason};

use super::bench::*;

// rdma_cm gives a REJ's reason as the event's status.
const REJ_TIMEOUT: i32 = 4;
const REJ_STALE_CONNECTION: i32 = 10;

#[track_caller]
fn expect_both_disconnected(bench: &mut CmBench, id: CommId, cause: DisconnectCause) {
    bench.expect_disconnected(id, cause);
    bench.expect_peer_event(Disconnected, STATUS_OK);
}

pub(crate) fn either_side_disconnects_and_both_leave_timewait(bench: &mut CmBench) {
    for we_are_active in [true, false] {
        for cause in [DisconnectCause::Confirmed, DisconnectCause::Peer] {
            let connect = bench.request_for_new_listener();
            let (id, peer_id) = if we_are_active {
                bench.establish_from_us(&connect)
            } else {
                bench.establish_from_peer()
            };
            if cause == DisconnectCause::Peer {
                bench.peer.cm_disconnect(peer_id).unwrap();
                expect_both_disconnected(bench, id, cause);
            } else {
                bench.cm(|gsi, now| gsi.disconnect(now, id));
                bench.expect_peer_event(Disconnected, STATUS_OK);
                // Linux sends its DREP when the application disconnects too.
                bench.peer.cm_disconnect(peer_id).unwrap();
                bench.expect_disconnected(id, cause);
            }
            if we_are_active {
                our_event!(bench, id, GsiEvent::TimewaitExit { .. });
                assert_eq!(bench.expect_peer_event(TimewaitExit, STATUS_OK).id, peer_id);
            }
        }
    }
}

pub(crate) fn crossing_dreqs_disconnect_both_ends(bench: &mut CmBench) {
    let (id, peer_id) = bench.establish_from_peer();
    let held = ["in", "out"].map(|dir| bench.ours.add_rule(&format!("hold cm.dreq dir={dir}")));
    bench.peer.cm_disconnect(peer_id).unwrap();
    bench.cm(|gsi, now| gsi.disconnect(now, id));
    held.iter().for_each(|rule| bench.ours.await_hits(rule, 1));
    bench.ours.driver.call(|node, now| {
        for rule in &held {
            node.faults_mut().release(now, rule).unwrap();
        }
    });
    expect_both_disconnected(bench, id, DisconnectCause::Confirmed);
}

pub(crate) fn a_dreq_is_answered_after_the_id_is_gone(bench: &mut CmBench) {
    let connect = bench.request_for_new_listener();
    let (id, peer_id) = bench.establish_from_us(&connect);
    bench.ours.add_rule("drop cm.dreq dir=in");
    bench.peer_destroys(peer_id);
    bench.cm(|gsi, now| gsi.disconnect(now, id));
    bench.expect_disconnected(id, DisconnectCause::Confirmed);
    bench.ours.clear_rules();

    let connect = bench.request_for_new_listener();
    let (_, peer_id) = bench.establish_from_us(&connect);
    bench.gsi(|gsi, _| gsi.reboot());
    bench.peer.cm_disconnect(peer_id).unwrap();
    bench.expect_peer_event(Disconnected, STATUS_OK);
}

pub(crate) fn destroying_a_connecting_id_sends_a_timeout_rej(bench: &mut CmBench) {
    let (id, peer_id) = bench.peer_requests();
    bench.peer_destroys(peer_id);
    bench.expect_rejected(id, RejectReason::TIMEOUT);

    let connect = bench.request_for_new_listener();
    let (id, peer_id) = bench.we_request(&connect);
    // The peer's id gets no event until it has accepted. So accept, and drop the REP.
    let (lost, param) = (bench.ours.add_rule("drop cm.rep"), bench.peer_param());
    bench.peer.cm_accept(peer_id, param).unwrap();
    bench.ours.await_hits(&lost, 1);
    bench.gsi(|gsi, now| gsi.destroy(now, id));
    assert_eq!(bench.expect_peer_event(Rejected, REJ_TIMEOUT).id, peer_id);
}

pub(crate) fn linux_finds_our_connection_stale(bench: &mut CmBench) {
    let connect = bench.request_for_new_listener();
    let (_, old) = bench.establish_from_us(&connect);
    bench.gsi(|gsi, _| gsi.reboot());
    let id = bench.we_connect(&connect);
    bench.expect_rejected(id, RejectReason::STALE_CONNECTION);
    assert_eq!(bench.expect_peer_event(Disconnected, STATUS_OK).id, old);
    bench.establish_from_us(&connect);
}

pub(crate) fn we_find_a_connection_of_linux_stale(bench: &mut CmBench) {
    let (port, param) = (bench.we_listen(cm::PortSpace::TCP), bench.peer_param());
    let old_peer_id = bench.peer_connects(port, param.clone());
    let old = bench.await_request_on(port).id;
    bench.we_accept(old);
    bench.peer_establishes((old, old_peer_id));
    // The peer forgets the connection, and nothing tells us.
    let lost = bench.ours.add_rule("drop cm.dreq dir=in");
    bench.peer_destroys(old_peer_id);
    bench.ours.await_hits(&lost, 1);

    bench.peer_connects(port, param.clone());
    bench.expect_peer_event(Rejected, REJ_STALE_CONNECTION);
    bench.expect_disconnected(old, DisconnectCause::Stale);
    let peer_id = bench.peer_connects(port, param);
    let id = bench.await_request_on(port).id;
    bench.we_accept(id);
    bench.peer_establishes((id, peer_id));
}
