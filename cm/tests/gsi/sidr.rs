//! Service id resolution.

use rockfall_cm::*;
use rockfall_wire::mad::cm::Kind::*;

use crate::pair::*;

fn start_lookup(pair: &mut GsiPair) -> (CommId, CommId) {
    let client = pair.resolve();
    pair.exchange();
    (
        client,
        next_event!(pair.server, GsiEvent::Lookup(lookup) => lookup.id),
    )
}

#[test]
fn a_lookup_is_answered_with_a_qp() {
    let mut pair = GsiPair::new();
    let path = pair.client.path;
    let resolve = Resolve {
        private_data: pattern(180),
        ..Resolve::new(path, SERVICE)
    };
    let id = pair.client.resolve(pair.now, &resolve).unwrap();
    pair.run_for_ms(10_000);
    let [GsiEvent::Lookup(lookup)] = &pair.server.take_events()[..] else {
        panic!("three tries must make one lookup");
    };
    assert_eq!(
        (lookup.ip.unwrap().destination, &lookup.private_data),
        (path.remote, &pattern(180))
    );
    let ece = Ece {
        vendor_id: 0xaa_bbcc,
        options: 1,
    };
    let answer = Answer {
        private_data: pattern(136),
        ece,
        ..Answer::new(SERVER_QP)
    };
    pair.server.answer(lookup.id, &answer).unwrap();
    pair.assert_ends_clean();
    pair.client
        .expect_events(&[GsiEvent::Resolved { id, path, answer }]);
    assert_eq!(
        pair.take_logged_kinds(),
        [SidrReq, SidrReq, SidrReq, SidrRep]
    );
}

#[test]
fn a_lookup_fails_with_the_status_that_says_why() {
    let mut pair = GsiPair::new();
    let unresolved = |id, status, data| GsiEvent::Unresolved {
        id,
        status,
        private_data: padded(data, 136),
    };
    let (client, server) = start_lookup(&mut pair);
    pair.server
        .reject(pair.now, server, RejectReason::CONSUMER, b"no")
        .unwrap();
    pair.exchange();
    pair.client
        .expect_events(&[unresolved(client, SidrStatus::REJECTED, b"no")]);

    let (client, server) = start_lookup(&mut pair);
    pair.server.destroy(pair.now, server);
    pair.exchange();
    pair.client
        .expect_events(&[unresolved(client, SidrStatus::REJECTED, b"")]);

    let no_listener = Resolve::new(pair.client.path, ServiceId::new(PortSpace::UDP, 1));
    let client = pair.client.resolve(pair.now, &no_listener).unwrap();
    pair.assert_ends_clean();
    pair.client
        .expect_events(&[unresolved(client, SidrStatus::UNSUPPORTED, b"")]);
}

#[test]
fn an_unanswered_lookup_times_out() {
    let mut pair = GsiPair::new();
    pair.lose_if(|_| true);
    let id = pair.resolve();
    pair.assert_ends_clean();
    assert_eq!(
        (pair.take_logged_kinds(), pair.client.take_events()),
        (vec![SidrReq; 16], vec![GsiEvent::Unreachable { id }])
    );
}

#[test]
fn an_answer_to_a_destroyed_lookup_is_dropped() {
    let mut pair = GsiPair::new();
    let (client, server) = start_lookup(&mut pair);
    pair.client.destroy(pair.now, client);
    pair.server.answer(server, &Answer::new(SERVER_QP)).unwrap();
    pair.assert_ends_clean();
    assert_eq!(
        (
            pair.client.take_events(),
            pair.client.counter("cm_unexpected")
        ),
        (vec![], 1)
    );
}
