//! Loss, duplication and a receiver that is not ready.

use crate::interop::transport::end::IbvWcStatus::Success;
use crate::interop::transport::end::*;
use crate::interop::transport::roles::{Ends, Roles};

/// An RC pair with an ACK timeout of 268 ms.
fn pair_with_short_timeout<'a>(roles: &Roles<'a>) -> Ends<'a> {
    roles.pair_with(IbvQpType::Rc, |it| it.timeout = 16)
}

pub(crate) fn a_lost_request_is_noticed_and_sent_again(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Rc);
    roles.device.add_rule("drop rc.write skip=2 count=1");
    let before = roles.responder.counter("out_of_seq_request");
    a.fill_pattern(0, 6000, SEED);
    a.post(WorkId(1), write(b.remote(0)), 0, 6000);
    a.expect_success();
    assert!(b.holds_pattern(0, 6000, SEED));
    assert_eq!(roles.responder.counter("out_of_seq_request"), before + 1);
}

pub(crate) fn a_lost_ack_causes_a_duplicate_that_is_not_delivered(roles: &Roles) {
    let (a, b) = pair_with_short_timeout(roles);
    roles.device.add_rule("drop rc.ack count=1");
    let before = roles.responder.counter("duplicate_request");
    (0..2).for_each(|n| b.post_receive(WorkId(n), 0, 8));
    a.post(WorkId(1), SEND, 0, 8);
    a.expect_success();
    assert_eq!(b.poll().len(), 1);
    assert!(roles.responder.counter("duplicate_request") > before);
}

pub(crate) fn a_read_survives_losing_its_first_middle_or_last_response(roles: &Roles) {
    for skip in [0, 2, 5] {
        let (a, b) = pair_with_short_timeout(roles);
        roles
            .device
            .add_rule(&format!("drop rc.read-response skip={skip} count=1"));
        b.fill_pattern(0, 6000, SEED);
        a.post(WorkId(1), read(b.remote(0)), 0, 6000);
        a.expect_success();
        assert!(a.holds_pattern(0, 6000, SEED));
    }
    roles.await_hits(3);
}

pub(crate) fn repeated_atomics_are_executed_once(roles: &Roles) {
    let (a, b) = pair_with_short_timeout(roles);
    let replies = format!("from={}", roles.responder.ip());
    roles.device.add_rule(&format!("drop rc {replies} count=2"));
    a.post_series(3, 8, &|_| fetch_add(b.remote(0)));
    a.expect_statuses(&[Success; 3]);
    roles.await_hits(2);
    assert_eq!(
        [a.read_u64(0), a.read_u64(8), a.read_u64(16), b.read_u64(0)],
        [0, 1, 2, 3]
    );
}

pub(crate) fn a_send_is_retried_until_a_receive_is_posted(roles: &Roles) {
    let (a, b) = roles.pair_with(IbvQpType::Rc, |it| it.min_rnr_timer = 20);
    let before = roles.requester.counter("rcvd_rnr_err");
    a.fill_pattern(0, 3000, SEED);
    a.post(WorkId(1), SEND, 0, 3000);
    roles.await_counter(roles.requester, "rcvd_rnr_err", before + 9);
    b.post_receive(WorkId(1), 0, 3000);
    a.expect_success();
    assert!(b.expect_success().byte_len == 3000 && b.holds_pattern(0, 3000, SEED));
}

pub(crate) fn uc_drops_an_incomplete_message_and_delivers_the_next(roles: &Roles) {
    let (a, b) = roles.pair(IbvQpType::Uc);
    roles.device.add_rule("drop uc count=1");
    a.fill_pattern(4000, 2500, SEED);
    b.post_receive(WorkId(1), 0, 3000);
    a.post_all(vec![
        a.request(WorkId(1), SEND, 0, 3000),
        a.request(WorkId(2), SEND, 4000, 2500),
    ]);
    a.expect_statuses(&[Success; 2]);
    assert!(b.expect_success().byte_len == 2500 && b.holds_pattern(0, 2500, SEED));
}

pub(crate) fn sends_writes_and_reads_survive_random_loss(roles: &Roles) {
    let (a, b) = pair_with_short_timeout(roles);
    roles.device.add_rule("drop rc chance=3%");
    a.fill_pattern(0, 60_000, SEED);
    (0..12).for_each(|n| b.post_receive(WorkId(n), n * 5000, 5000));
    a.post_series(12, 5000, &|_| SEND);
    a.post(WorkId(12), write(b.remote(60_000)), 0, 60_000);
    a.expect_statuses(&[Success; 13]);
    b.expect_series(12);
    assert!(b.holds_pattern(0, 60_000, SEED) && b.holds_pattern(60_000, 60_000, SEED));
    a.post(WorkId(13), read(b.remote(0)), 60_000, 60_000);
    a.expect_success();
    assert!(a.holds_pattern(60_000, 60_000, SEED) && roles.hits() > 0);
}
