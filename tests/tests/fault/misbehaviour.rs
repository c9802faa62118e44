//! rxe and the kernel's CM when rules forge the device's replies.

use std::time::{Duration, Instant};

use rockfall_device::AppOutcome;
use rockfall_tests::verbs_peer::*;

use crate::bench::{FaultBench, LONG_ACK_TIMEOUT, PORT, RETRY_FOR_EVER, SEND, SHORT_ACK_TIMEOUT};

crate::cases![
    a_forged_rej_gives_rxe_its_reason,
    a_rep_can_be_rejected_even_for_a_timeout,
    an_mra_stops_the_retries,
    disconnect_ends_both_ends,
    rxe_retries_after_the_rnr_delay,
    each_nak_gives_its_status,
    a_sequence_nak_in_mid_message_makes_rxe_go_back,
    rxe_acknowledges_the_packets_before_a_forged_nak,
    a_cnp_does_no_harm,
    replayed_requests_are_not_delivered_twice,
    a_changed_rep_disables_rnr_retries,
    a_changed_rkey_is_an_access_error,
    a_reboot_shows_only_in_a_completion,
];

#[track_caller]
fn assert_access_error(outcome: AppOutcome) {
    let is_refused = matches!(&outcome, AppOutcome::Failed(why) if why.contains("access"));
    assert!(is_refused, "{outcome:?}");
}

fn a_forged_rej_gives_rxe_its_reason(bench: &mut FaultBench) {
    for reason in [8, 10, 28] {
        bench.add_rule(&format!("reject reason={reason} count=1"));
        bench.send_req(PORT, LONG_ACK_TIMEOUT, RETRY_FOR_EVER);
        assert_eq!(bench.peer.cm_event(CmEventType::Rejected).status, reason);
    }
}

fn a_rep_can_be_rejected_even_for_a_timeout(bench: &mut FaultBench) {
    bench.add_rule("reject cm.rep reason=timeout count=1");
    // The device never saw the REP, so it repeats its REQ. Reject that too, to end the client.
    bench.add_rule("reject cm.req dir=out round=2");
    assert!(matches!(
        bench.run_traffic_client("count=0"),
        AppOutcome::Failed(_)
    ));
    assert_eq!(
        bench.count_listener_lines("cm-event event=REJECTED status=4 "),
        1
    );
}

fn an_mra_stops_the_retries(bench: &mut FaultBench) {
    let answered = bench.add_rule("mra service-port=1 service-timeout=code:26");
    let ignored = bench.add_rule("drop cm.req service-port=2");
    let ids = [1, 2].map(|port| bench.send_req(port, LONG_ACK_TIMEOUT, RETRY_FOR_EVER).0);
    bench.rig.await_hits(&ignored, 2);
    assert_eq!(bench.rig.hits(&answered), 1);
    for id in ids {
        bench.peer.cm_destroy_id(id).unwrap();
    }
}

fn disconnect_ends_both_ends(bench: &mut FaultBench) {
    let connection = bench.connect(LONG_ACK_TIMEOUT);
    let before = bench.service_count("disconnects");
    bench.add_rule("disconnect rc.send");
    bench.post(connection, SEND, 64);
    let id = bench.peer.cm_event(CmEventType::Disconnected).id;
    assert_eq!(bench.service_count("disconnects"), before + 1);
    bench.peer.cm_disconnect(id).unwrap();
    bench.expect_completion(connection, IbvWcStatus::WrFlushErr);
}

fn rxe_retries_after_the_rnr_delay(bench: &mut FaultBench) {
    bench.add_rule("rnr timer=655ms packet=3 round=1");
    let (connection, start) = (bench.connect(LONG_ACK_TIMEOUT), Instant::now());
    let (end, before) = (connection.end, bench.service_count("messages"));
    let requests = (0..8).map(|id| IbvSendWr::new(id, SEND, &[end.mr.sge(0, 64)]));
    bench.peer.post_sends(end.qp, requests.collect()).unwrap();
    let completions = bench.peer.completions(end.cq, 8);
    assert!(
        completions
            .iter()
            .all(|wc| wc.status == IbvWcStatus::Success)
    );
    assert!(start.elapsed() >= Duration::from_millis(650));
    assert_eq!(bench.counter_growth("rcvd_rnr_err"), 1);
    assert_eq!(bench.service_count("messages"), before + 8);
}

fn each_nak_gives_its_status(bench: &mut FaultBench) {
    for (code, status) in [
        ("invalid-request", IbvWcStatus::RemInvReqErr),
        ("remote-access", IbvWcStatus::RemAccessErr),
        ("remote-operation", IbvWcStatus::RemOpErr),
    ] {
        bench.add_rule(&format!("nak code={code} count=1"));
        let connection = bench.connect(LONG_ACK_TIMEOUT);
        bench.post_and_expect(connection, SEND, 64, status);
    }
}

fn a_sequence_nak_in_mid_message_makes_rxe_go_back(bench: &mut FaultBench) {
    bench.add_rule("nak rc.write packet=4 round=1");
    let connection = bench.connect(LONG_ACK_TIMEOUT);
    bench.write_and_read(connection, 8192);
    assert_eq!(bench.counter_growth("completer_retry_err"), 1);
}

fn rxe_acknowledges_the_packets_before_a_forged_nak(bench: &mut FaultBench) {
    bench.add_rule("nak rc.write dir=out packet=4 code=remote-access");
    assert_access_error(bench.run_traffic_client("op=write count=1 size=8192"));
    assert!(bench.counter_growth("duplicate_request") >= 1);
}

/// rxe has no congestion control, so only tshark checks the CNPs.
fn a_cnp_does_no_harm(bench: &mut FaultBench) {
    let connection = bench.connect(LONG_ACK_TIMEOUT);
    bench.add_rule(&format!("cnp rc.write name=slow-{}", connection.end.qp.qpn));
    bench.write_and_read(connection, 4096);
}

fn replayed_requests_are_not_delivered_twice(bench: &mut FaultBench) {
    bench.add_rule("replay rc.send dir=out last=3 skip=4 count=1");
    assert_eq!(bench.run_traffic_client("count=10"), AppOutcome::Ok);
    assert!(bench.counter_growth("duplicate_request") >= 3);
    assert_eq!(bench.count_listener_lines("completion status=0 "), 10);
}

fn a_changed_rep_disables_rnr_retries(bench: &mut FaultBench) {
    bench.add_rule("set cm.rep rnr-retry-count=0");
    bench.add_rule("rnr count=1");
    let connection = bench.connect(LONG_ACK_TIMEOUT);
    assert_eq!(
        bench.peer.query_qp(connection.end.qp).unwrap().1.rnr_retry,
        0
    );
    bench.post_and_expect(connection, SEND, 64, IbvWcStatus::RnrRetryExcErr);
}

fn a_changed_rkey_is_an_access_error(bench: &mut FaultBench) {
    bench.add_rule("set rc.write dir=out rkey=0xdead");
    assert_access_error(bench.run_traffic_client("op=write count=1"));
}

fn a_reboot_shows_only_in_a_completion(bench: &mut FaultBench) {
    let retry_count = 2;
    let connection = bench.connect_with(SHORT_ACK_TIMEOUT, retry_count);
    bench.add_rule("reboot rc.send qpns=new");
    bench.post_and_expect(connection, SEND, 64, IbvWcStatus::RetryExcErr);
    // This connect fails if the old connection has raised any CM event.
    let fresh = bench.connect(LONG_ACK_TIMEOUT);
    bench.write_and_read(fresh, 4096);
}
