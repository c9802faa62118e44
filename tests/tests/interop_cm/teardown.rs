//! The ways that a connection ends.

use rockfall_device::cm::{self, CommId, DisconnectCause, GsiEvent, RejectReason};
use rockfall_tests::verbs_peer::CmEventType::*;

use crate::bench::*;

#[track_caller]
fn assert_disconnected(b: &mut CmBench, id: CommId, cause: DisconnectCause) {
    b.expect_disconnected(id, cause);
    b.peer_event(Disconnected, 0);
}

pub(crate) fn either_side_disconnects_and_both_leave_timewait(b: &mut CmBench) {
    for we_are_active in [true, false] {
        for cause in [DisconnectCause::Confirmed, DisconnectCause::Peer] {
            let connect = b.proposal();
            let (id, peer_id) = if we_are_active {
                b.we_connected(&connect)
            } else {
                b.peer_connected()
            };
            if cause == DisconnectCause::Peer {
                b.peer.cm_disconnect(peer_id).unwrap();
                assert_disconnected(b, id, cause);
            } else {
                b.cm(|gsi, now| gsi.disconnect(now, id));
                b.peer_event(Disconnected, 0);
                // Linux sends its DREP when the application disconnects too.
                b.peer.cm_disconnect(peer_id).unwrap();
                b.expect_disconnected(id, cause);
            }
            if we_are_active {
                our_event!(b, id, GsiEvent::TimewaitExit { .. });
                assert_eq!(b.peer_event(TimewaitExit, 0).id, peer_id);
            }
        }
    }
}

pub(crate) fn dreqs_cross(b: &mut CmBench) {
    let (id, peer_id) = b.peer_connected();
    let held = ["in", "out"].map(|dir| b.rig.add_rule(&format!("hold cm.dreq dir={dir}")));
    b.peer.cm_disconnect(peer_id).unwrap();
    b.cm(|gsi, now| gsi.disconnect(now, id));
    held.iter().for_each(|rule| b.rig.await_hits(rule, 1));
    b.rig.driver.call(|node, now| {
        for rule in &held {
            node.faults_mut().release(now, rule).unwrap();
        }
    });
    assert_disconnected(b, id, DisconnectCause::Confirmed);
}

pub(crate) fn a_dreq_is_answered_after_the_id_is_gone(b: &mut CmBench) {
    let connect = b.proposal();
    let (id, peer_id) = b.we_connected(&connect);
    b.rig.add_rule("drop cm.dreq dir=in");
    b.peer_destroys(peer_id);
    b.cm(|gsi, now| gsi.disconnect(now, id));
    b.expect_disconnected(id, DisconnectCause::Confirmed);
    b.rig.clear_rules();

    let connect = b.proposal();
    let (_, peer_id) = b.we_connected(&connect);
    b.gsi(|gsi, _| gsi.reboot());
    b.peer.cm_disconnect(peer_id).unwrap();
    b.peer_event(Disconnected, 0);
}

pub(crate) fn a_pending_connect_is_abandoned(b: &mut CmBench) {
    let (id, peer_id) = b.peer_requests();
    b.peer_destroys(peer_id);
    b.expect_rejected(id, RejectReason::TIMEOUT);

    let connect = b.proposal();
    let (id, peer_id) = b.we_request(&connect);
    // An id that the application has not accepted gets no events.
    let (lost, param) = (b.rig.add_rule("drop cm.rep"), b.peer_param());
    b.peer.cm_accept(peer_id, param).unwrap();
    b.rig.await_hits(&lost, 1);
    b.gsi(|gsi, now| gsi.destroy(now, id));
    assert_eq!(b.peer_event(Rejected, 4).id, peer_id);
}

pub(crate) fn rxe_finds_our_connection_stale(b: &mut CmBench) {
    let connect = b.proposal();
    let (_, old) = b.we_connected(&connect);
    b.gsi(|gsi, _| gsi.reboot());
    let id = b.we_connect(&connect);
    b.expect_rejected(id, RejectReason::STALE_CONNECTION);
    assert_eq!(b.peer_event(Disconnected, 0).id, old);
    b.we_connected(&connect);
}

pub(crate) fn we_find_a_connection_of_rxe_stale(b: &mut CmBench) {
    let (port, param) = (b.we_listen(cm::PortSpace::TCP), b.peer_param());
    let old_peer_id = b.peer_connects(port, param.clone());
    let old = b.request_on(port).id;
    b.we_accept(old);
    b.peer_establishes((old, old_peer_id));
    // The peer forgets the connection, and nothing tells us.
    let lost = b.rig.add_rule("drop cm.dreq dir=in");
    b.peer_destroys(old_peer_id);
    b.rig.await_hits(&lost, 1);

    b.peer_connects(port, param.clone());
    b.peer_event(Rejected, 10);
    b.expect_disconnected(old, DisconnectCause::Stale);
    let peer_id = b.peer_connects(port, param);
    let id = b.request_on(port).id;
    b.we_accept(id);
    b.peer_establishes((id, peer_id));
}
