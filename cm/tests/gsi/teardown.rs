//! The ways that a connection ends.

use rockfall_cm::DisconnectCause::*;
use rockfall_cm::*;
use rockfall_wire::mad::cm::Kind::*;
use rockfall_wire::mad::cm::{Kind, LOCAL_COMM_ID, REMOTE_COMM_ID, dreq, rej};
use rockfall_wire::{Headers, Psn, Qpn};

use crate::pair::*;

/// Takes all events, which must show that the connection is in timewait.
#[track_caller]
fn expect_disconnected(end: &mut GsiEnd, id: CommId, cause: DisconnectCause) {
    end.expect_events(&[GsiEvent::Disconnected { id, cause }]);
}

/// Takes all events, which must show that the connection has ended and left timewait.
#[track_caller]
fn expect_ended(end: &mut GsiEnd, id: CommId, cause: DisconnectCause) {
    let disconnected = GsiEvent::Disconnected { id, cause };
    end.expect_events(&[disconnected, GsiEvent::TimewaitExit { id }]);
}

#[test]
fn a_disconnect_is_followed_by_timewait() {
    let (mut pair, client, server) = GsiPair::connected();
    pair.client.disconnect(pair.now, client).unwrap();
    pair.run_for_ms(511);
    pair.server.disconnect(pair.now, server).unwrap();
    expect_disconnected(&mut pair.client, client, Confirmed);
    pair.run_for_ms(1);
    pair.client
        .expect_events(&[GsiEvent::TimewaitExit { id: client }]);
    expect_ended(&mut pair.server, server, Peer);
    assert_eq!(pair.take_logged_kinds(), [Dreq, Drep]);
    assert_eq!(
        pair.client.disconnect(pair.now, client),
        Err(GsiError::UnknownId(client))
    );
    pair.assert_ends_clean();
}

#[test]
fn crossing_dreqs_end_each_side_once() {
    let (mut pair, client, server) = GsiPair::connected();
    pair.client.disconnect(pair.now, client).unwrap();
    pair.server.disconnect(pair.now, server).unwrap();
    pair.assert_ends_clean();
    assert_eq!(pair.take_logged_kinds(), [Dreq, Dreq, Drep, Drep]);
    expect_ended(&mut pair.client, client, Confirmed);
    expect_ended(&mut pair.server, server, Confirmed);
}

#[test]
fn a_dreq_is_answered_even_after_timewait_and_an_unanswered_dreq_times_out() {
    for (lost, tries, cause) in [(1, 2, Confirmed), (16, 16, TimedOut)] {
        let (mut pair, client, server) = GsiPair::connected();
        pair.lose(Drep, lost);
        pair.client.disconnect(pair.now, client).unwrap();
        pair.assert_ends_clean();
        assert_eq!(pair.take_logged_kinds(), [Dreq, Drep].repeat(tries));
        expect_ended(&mut pair.client, client, cause);
        expect_ended(&mut pair.server, server, Peer);
    }
}

#[test]
fn a_dreq_must_name_the_qp_and_come_from_the_peer() {
    let (mut pair, client, server) = GsiPair::connected();
    let dreq = Dreq
        .message(1)
        .with(LOCAL_COMM_ID, client)
        .with(REMOTE_COMM_ID, server);
    pair.server
        .receive(pair.now, &dreq.clone().with(dreq::REMOTE_QPN, Qpn::new(99)));
    let dreq = dreq.with(dreq::REMOTE_QPN, SERVER_QP);
    let stranger = "192.0.2.99".parse().unwrap();
    pair.server.receive_packet(
        pair.now,
        stranger,
        Headers::mad(Psn::new(0)),
        dreq.as_bytes(),
    );
    pair.server.expect_events(&[]);
    pair.server.receive(pair.now, &dreq);
    expect_disconnected(&mut pair.server, server, Peer);
}

#[test]
fn a_rej_carries_its_reason_and_private_data_either_way() {
    let mut pair = GsiPair::new();
    let rejected = |id, reason| GsiEvent::Rejected {
        id,
        reason: RejectReason(reason),
        private_data: pattern(148),
    };

    let (client, server) = pair.request_with_manual_rtu();
    pair.server
        .reject(pair.now, server, RejectReason(28), &pattern(148))
        .unwrap();
    pair.exchange();
    pair.client.expect_events(&[rejected(client, 28)]);

    let (client, server) = pair.request_with_manual_rtu();
    pair.accept(server);
    pair.client
        .reject(pair.now, client, RejectReason(27), &pattern(148))
        .unwrap();
    pair.assert_ends_clean();
    pair.server.expect_events(&[rejected(server, 27)]);
    assert!(matches!(
        pair.client.take_events()[..],
        [GsiEvent::Reply(_)]
    ));
}

#[test]
fn a_rep_may_be_answered_with_a_dreq() {
    let mut pair = GsiPair::new();
    let (client, server) = pair.request_with_manual_rtu();
    pair.accept(server);
    pair.client.disconnect(pair.now, client).unwrap();
    pair.assert_ends_clean();
    expect_ended(&mut pair.server, server, Peer);
}

#[test]
fn destroying_an_id_in_any_state_tells_the_peer_and_not_the_owner() {
    for (replies_sent, destroys_client, first_sent) in [
        (0, true, Rej),
        (0, false, Rej),
        (1, true, Rej),
        (1, false, Rej),
        (2, true, Dreq),
        (2, false, Dreq),
    ] {
        let mut pair = GsiPair::new();
        let (client, server) = pair.request_with_manual_rtu();
        if replies_sent >= 1 {
            pair.accept(server);
        }
        if replies_sent >= 2 {
            pair.client.establish(client).unwrap();
            pair.exchange();
        }
        let _ = (
            pair.client.take_events(),
            pair.server.take_events(),
            pair.take_logged_kinds(),
        );
        match destroys_client {
            true => pair.client.destroy(pair.now, client),
            false => pair.server.destroy(pair.now, server),
        }
        pair.assert_ends_clean();
        assert_eq!(pair.take_logged_kinds()[0], first_sent);
        let mut events = [pair.client.take_events(), pair.server.take_events()];
        events.rotate_left(usize::from(!destroys_client));
        assert_eq!(events[0], []);
        assert!(events[1].last().unwrap().ends());
    }
}

#[test]
fn a_rep_for_an_abandoned_id_is_rejected() {
    let mut pair = GsiPair::new();
    let (client, server) = pair.connect_until_request(&pair.default_connect());
    pair.lose(Rej, 1);
    pair.client.destroy(pair.now, client);
    pair.exchange();
    pair.accept(server);
    pair.server.expect_rejected(RejectReason::INVALID_COMM_ID);
    pair.assert_ends_clean();
}

#[test]
fn a_late_req_starts_nothing_until_timewait_is_over() {
    let mut pair = GsiPair::new();
    let (client, server) = pair.connect_until_request(&pair.default_connect());
    let req = pair.log[0].clone();
    pair.accept(server);
    pair.server.receive(pair.now, &req);
    assert_eq!(pair.server.take_sent(), []);
    pair.client.disconnect(pair.now, client).unwrap();
    pair.exchange();
    let answer = pair.server.answer_to(&req);
    assert_eq!(
        (Kind::of(&answer), answer.get(rej::REASON)),
        (Some(Rej), RejectReason::STALE_CONNECTION)
    );
    assert_eq!(pair.server.counter("cm_duplicates"), 2);
    pair.assert_ends_clean();
}

#[test]
fn a_rebooted_clients_req_ends_its_stale_connection() {
    let (mut pair, _, old) = GsiPair::connected();
    pair.client.reboot();
    pair.connect();
    pair.assert_ends_clean();
    assert_eq!(pair.take_logged_kinds(), [Req, Rej, Dreq, Drep]);
    pair.client.expect_rejected(RejectReason::STALE_CONNECTION);
    expect_ended(&mut pair.server, old, Stale);
    pair.establish_connection();
}

#[test]
fn a_rebooted_servers_rep_ends_its_stale_connection() {
    let (mut pair, old, _) = GsiPair::connected();
    pair.server.reboot();
    pair.server.listen(SERVICE).unwrap();
    let (new, server) =
        pair.connect_until_request(&Connect::new(pair.client.path, SERVICE, Qpn::new(18)));
    pair.accept(server);
    pair.server.expect_rejected(RejectReason::STALE_CONNECTION);
    pair.run_for_ms(4608);
    expect_ended(&mut pair.client, old, Stale);
    let server = next_event!(pair.server, GsiEvent::Request(request) => request.id);
    pair.accept(server);
    assert_eq!(
        pair.client.take_events()[1..],
        [GsiEvent::Established { id: new }]
    );
}

#[test]
fn a_qp_can_connect_again_while_its_last_connection_is_in_timewait() {
    let (mut pair, client, _) = GsiPair::connected();
    pair.client.disconnect(pair.now, client).unwrap();
    pair.exchange();
    let _ = (pair.client.take_events(), pair.server.take_events());
    pair.establish_connection();
    pair.run_until_idle();
    // Removing the old id must not hide the new one from the check for stale connections.
    let req = pair.stateless_req(CLIENT_QP.get());
    pair.server.receive(pair.now, &req);
    assert_eq!(pair.server.counter("cm_refused_stale"), 1);
}
