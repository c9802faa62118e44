//! Every CM exchange and MAD transfer against Linux's own, over rxe, with rockfall in each role.
//!
//! A kernel boots once for all its checks. `CHECK=word` runs only those with that in their name.

mod bench;
mod connect;
mod delays;
mod mad;
mod sidr;
mod teardown;

use std::time::Instant;

use bench::CmBench;

macro_rules! checks {
    ($($check:path),+ $(,)?) => {
        &[$((stringify!($check), $check)),+]
    };
}

type Check = fn(&mut CmBench);

/// The first check connects from our side, so that the guest learns our MAC and never waits for it.
const CHECKS: &[(&str, Check)] = checks![
    connect::we_connect_and_both_qps_carry_data,
    connect::rxe_connects_and_both_qps_carry_data,
    connect::ece_is_carried_both_ways,
    connect::a_port_without_a_listener_is_rejected,
    connect::a_req_is_rejected_with_private_data,
    connect::a_rep_is_rejected,
    connect::reqs_beyond_the_limit_are_refused,
    delays::lost_messages_are_repeated,
    delays::rxe_retries_its_rep_as_our_req_specifies,
    delays::data_overtakes_our_rtu,
    delays::data_overtakes_the_rtu_of_rxe,
    delays::rxe_answers_a_repeated_req_or_rep_with_an_mra,
    delays::our_mra_stops_the_retries_of_rxe,
    teardown::either_side_disconnects_and_both_leave_timewait,
    teardown::crossing_dreqs_disconnect_both_ends,
    teardown::a_dreq_is_answered_after_the_id_is_gone,
    teardown::destroying_a_connecting_id_sends_a_timeout_rej,
    teardown::rxe_finds_our_connection_stale,
    teardown::we_find_a_connection_of_rxe_stale,
    sidr::a_lookup_by_rxe_is_answered_rejected_or_unsupported,
    sidr::our_lookup_is_answered_rejected_or_unsupported,
    sidr::a_udaddy_client_exchanges_datagrams_with_us,
    sidr::a_udaddy_server_exchanges_datagrams_with_us,
    mad::a_get_without_an_agent_is_refused,
    mad::rxe_asks_and_we_respond,
    mad::we_ask_and_rxe_responds,
    mad::rmpp_survives_lost_segments_and_acks,
    mad::rxe_obeys_our_rmpp_stop,
    mad::rxe_aborts_a_bad_segment,
];

fn run_checks(kernel: &str) {
    let name_part = std::env::var("CHECK").unwrap_or_default();
    let mut checks = CHECKS
        .iter()
        .filter(|(name, _)| name.contains(&name_part))
        .peekable();
    assert!(
        checks.peek().is_some(),
        "no check has `{name_part}` in its name"
    );
    let mut bench = CmBench::boot(kernel);
    for (name, check) in checks {
        let start = Instant::now();
        println!("{kernel}: {name}");
        check(&mut bench);
        bench.clean_up();
        println!("    passed in {:.1?}", start.elapsed());
    }
    bench.finish();
}

#[test]
fn linux_5_10() {
    run_checks("debian-5.10");
}

#[test]
fn linux_6_1() {
    run_checks("debian-6.1");
}

#[test]
fn linux_6_12() {
    run_checks("debian-6.12");
}

#[test]
#[ignore = "slow"]
fn linux_latest() {
    run_checks("debian-latest");
}
