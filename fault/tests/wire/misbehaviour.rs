//! Replies that rules write, and fields that they change.

use rockfall_fault::Direction::{In, Out};
use rockfall_fault::{FlowTracker, PacketField, Role};
use rockfall_wire::mad::cm::{self, Kind, RejectReason, Subject, dreq, mra, rej, req};
use rockfall_wire::mad::{Class, Mad, Method, rmpp};
use rockfall_wire::{Headers, NakCode, RnrTimer, Syndrome, icrc};

use crate::bench::{EngineBench, ms};
use crate::frames::{CONN, DEVICE, DirectedFrame, PEER, PEER_GUID, TestConnection, WRITE_ONLY};

#[track_caller]
fn only_valid_frame(frames: Vec<DirectedFrame>) -> DirectedFrame {
    let [frame] = frames.try_into().unwrap();
    assert!(icrc::is_good(&frame.1));
    frame
}

#[test]
fn reject_forges_a_rej_from_the_receiver_of_the_req() {
    let reply =
        only_valid_frame(EngineBench::new(&["reject reason=invalid-service-id"]).send(CONN.req()));
    let (envelope, mad) = (reply.packet().envelope, reply.mad());
    assert_eq!(
        (reply.0, envelope.source, envelope.destination),
        (Out, DEVICE, PEER)
    );
    assert_eq!((Kind::of(&mad), mad.tid()), (Some(Kind::Rej), 7));
    assert_eq!(mad.get(cm::REMOTE_COMM_ID), CONN.peer_id);
    assert_eq!(
        (mad.get(rej::SUBJECT), mad.get(rej::REASON)),
        (Subject::REQ, RejectReason(8))
    );
}

#[test]
fn a_rep_rejected_for_a_timeout_carries_the_guid() {
    let mut bench = EngineBench::new(&["reject cm.rep dir=out reason=timeout"]);
    assert!(bench.passes(CONN.req()));
    let mad = only_valid_frame(bench.send(CONN.rep())).mad();
    assert_eq!(
        (mad.get(rej::SUBJECT), mad.get(rej::TIMEOUT_CA_GUID)),
        (Subject::REP, PEER_GUID)
    );
}

#[test]
fn a_device_answers_only_its_peer_and_a_proxy_answers_both() {
    for (role, answered) in [(Role::Device, false), (Role::Proxy, true)] {
        let mut bench = EngineBench::with(|it| it.role = role, &["mra cm.rep"]);
        assert_eq!(!bench.passes(CONN.rep()), answered);
    }
}

#[test]
fn mra_answers_a_req_with_the_given_service_timeout() {
    let mad =
        only_valid_frame(EngineBench::new(&["mra service-timeout=code:26"]).send(CONN.req())).mad();
    assert_eq!(
        (Kind::of(&mad), mad.get(mra::SUBJECT)),
        (Some(Kind::Mra), Subject::REQ)
    );
    assert_eq!(mad.get(mra::SERVICE_TIMEOUT).code(), 26);
    assert_eq!(mad.get(cm::REMOTE_COMM_ID), CONN.peer_id);
}

#[test]
fn disconnect_sends_a_dreq_to_both_ends_and_drops_their_replies() {
    let mut bench = EngineBench::connected(&["disconnect rc.send"]);
    let requests = bench.send(CONN.send(1));
    let dreqs = requests.iter().map(|frame| {
        let mad = frame.mad();
        assert_eq!(Kind::of(&mad), Some(Kind::Dreq));
        let to = frame.packet().envelope.destination;
        (
            frame.0,
            to,
            mad.get(cm::REMOTE_COMM_ID),
            mad.get(dreq::REMOTE_QPN),
        )
    });
    assert!(dreqs.eq([
        (In, DEVICE, CONN.device_id, CONN.device_qp),
        (Out, PEER, CONN.peer_id, CONN.peer_qp)
    ]));
    for request in requests {
        let reply =
            DirectedFrame::of_mad(request.0.reverse(), &Kind::Drep.reply_to(&request.mad()));
        assert_eq!(bench.send(reply), []);
    }
    assert!(
        bench.passes(CONN.message(In, Kind::Drep)),
        "the ends' own DREPs go through"
    );
    assert!(bench.passes(CONN.send(2)), "a connection ends once");
}

#[test]
fn a_timed_disconnect_ends_every_open_connection() {
    let mut bench = EngineBench::new(&["disconnect every=5ms"]);
    (0..3).for_each(|n| bench.connect(TestConnection::new(n)));
    assert!(bench.passes(TestConnection::new(1).message(Out, Kind::Drep)));
    let dreqs = bench
        .wait(ms(20))
        .into_iter()
        .filter(|(_, frame)| frame.0 == Out);
    let dreqs: Vec<_> = dreqs
        .map(|(at, frame)| (at, frame.mad().get(dreq::REMOTE_QPN)))
        .collect();
    assert_eq!(
        dreqs,
        [0, 2].map(|n| (ms(5), TestConnection::new(n).peer_qp))
    );
    assert_eq!(bench.matches_and_hits(), [(5, 1)]);
}

#[test]
fn cnp_goes_to_the_sender_and_the_packet_is_forwarded() {
    let [packet, cnp] = EngineBench::connected(&["cnp rc"])
        .send(CONN.send(1))
        .try_into()
        .unwrap();
    assert_eq!(packet, CONN.send(1));
    assert_eq!(
        (cnp.0, cnp.packet().headers),
        (Out, Headers::cnp(CONN.peer_qp))
    );
    assert_eq!(cnp.packet().payload, [0; 16]);
}

#[test]
fn replay_sends_the_flows_earlier_requests_again() {
    let mut bench = EngineBench::connected(&["replay rc.send last=2 packet=1..4 skip=2"]);
    assert_eq!(bench.touched_among(1..=3), []);
    assert!(bench.passes(TestConnection::new(1).send(1)));
    assert_eq!(bench.send(CONN.send(4)), [4, 2, 3].map(|n| CONN.send(n)));
}

#[test]
fn set_changes_its_fields_and_nothing_else() {
    let mut bench = EngineBench::new(&["set cm.req retry-count=2 mtu=512 ack-timeout=67ms"]);
    let mut expected = CONN
        .req()
        .mad()
        .with(req::RETRY_COUNT, 2)
        .with(req::PATH_MTU, 2);
    expected.set(req::PRIMARY.ack_timeout.raw(), 14);
    assert_eq!(
        only_valid_frame(bench.send(CONN.req())),
        DirectedFrame::of_mad(In, &expected)
    );
}

#[test]
fn set_writes_private_data_at_its_offset_and_nothing_else() {
    let mut bench = EngineBench::new(&["set cm.req private-data=03fE offset=36 retry-count=2"]);
    let mut expected = *CONN.req().mad().with(req::RETRY_COUNT, 2).as_bytes();
    // The MAD header has 24 bytes, and the private data of a REQ begins 140 bytes later.
    expected[24 + 140 + 36..][..2].copy_from_slice(&[0x03, 0xfe]);
    let expected = DirectedFrame::of_mad(In, &Mad::parse(&expected).unwrap());
    assert_eq!(only_valid_frame(bench.send(CONN.req())), expected);
}

#[test]
fn private_data_is_set_only_in_the_messages_that_have_room() {
    for kind in Kind::ALL {
        let (frame, room) = (CONN.message(In, kind), kind.private_data().size());
        let rule = |offset| format!("set private-data=a1b2 offset={offset}");
        let changed = only_valid_frame(EngineBench::new(&[&rule(room - 2)]).send(frame.clone()));
        // Private data is the last field of every message.
        assert_eq!(changed.mad().as_bytes()[254..], [0xa1, 0xb2], "{kind:?}");
        if room < 224 {
            let mut bench = EngineBench::new(&[&rule(room - 1)]);
            assert!(bench.passes(frame), "{kind:?}");
            assert_eq!(bench.matches_and_hits(), [(0, 0)]);
        }
    }
}

#[test]
fn set_does_not_fire_on_a_packet_that_lacks_the_field() {
    let mut bench = EngineBench::connected(&["set rc immediate=1"]);
    assert!(bench.passes(CONN.send(1)));
    assert_eq!(bench.matches_and_hits(), [(1, 0)]);
}

#[test]
fn every_field_can_be_set_and_read_back() {
    let segment = |kind| {
        let mad = Mad::new(Class(0x30), 1, Method::SEND, 0, 0);
        DirectedFrame::of_mad(In, &mad.with(rmpp::ACTIVE, true).with(rmpp::TYPE, kind))
    };
    let mut frames = vec![
        CONN.request(WRITE_ONLY + 1, 1, &[]),
        CONN.ack(1),
        CONN.answer(Syndrome::Nak(NakCode::PsnSequence), 1, 0),
        CONN.answer(Syndrome::Rnr(RnrTimer::from_code(0)), 1, 0),
        segment(rmpp::Type::ACK),
        segment(rmpp::Type::ABORT),
    ];
    frames.extend(Kind::ALL.map(|kind| CONN.message(In, kind)));
    let read = |field: PacketField, it: &DirectedFrame| {
        field.read(&FlowTracker::default().observe(it.0, &it.1))
    };
    for field in PacketField::all() {
        let (text, value) = match field.name() {
            "mtu" => ("2048", 2048),
            name if ["timeout", "timer", "delay"]
                .iter()
                .any(|it| name.ends_with(it)) =>
            {
                ("code:9", 9)
            }
            "src-qp" => ("2", 2),
            _ => ("1", 1),
        };
        let mut bench = EngineBench::new(&[&format!("set {field:?}={text}")]);
        let frames_with_field: Vec<_> = frames
            .iter()
            .filter(|it| read(field, it).is_some())
            .collect();
        assert!(
            frames_with_field
                .iter()
                .any(|it| read(field, it) != Some(value)),
            "{field:?}"
        );
        for frame in frames_with_field {
            assert_eq!(
                read(field, &only_valid_frame(bench.send(frame.clone()))),
                Some(value),
                "{field:?}"
            );
        }
    }
}
