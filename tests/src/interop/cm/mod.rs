//! Every CM exchange and MAD transfer against Linux's own, with rockfall in each role.

mod bench;
mod connect;
mod delays;
mod mad;
mod sidr;
mod teardown;

use self::bench::CmBench;
use super::{CaseRunner, Testbed};

macro_rules! checks {
    ($($check:path),+ $(,)?) => {
        &[$((stringify!($check), $check)),+]
    };
}

type Check = fn(&mut CmBench);

/// The first check connects from our side, so that the peer learns our MAC and never waits for it.
const CHECKS: &[(&str, Check)] = checks![
    connect::we_connect_and_both_qps_carry_data,
    connect::linux_connects_and_both_qps_carry_data,
    connect::ece_is_carried_both_ways,
    connect::a_port_without_a_listener_is_rejected,
    connect::a_req_is_rejected_with_private_data,
    connect::a_rep_is_rejected,
    connect::reqs_beyond_the_limit_are_refused,
    delays::lost_messages_are_repeated,
    delays::linux_retries_its_rep_as_our_req_specifies,
    delays::data_overtakes_our_rtu,
    delays::data_overtakes_the_rtu_of_linux,
    delays::linux_answers_a_repeated_req_or_rep_with_an_mra,
    delays::our_mra_stops_the_retries_of_linux,
    teardown::either_side_disconnects_and_both_leave_timewait,
    teardown::crossing_dreqs_disconnect_both_ends,
    teardown::a_dreq_is_answered_after_the_id_is_gone,
    teardown::destroying_a_connecting_id_sends_a_timeout_rej,
    teardown::linux_finds_our_connection_stale,
    teardown::we_find_a_connection_of_linux_stale,
    sidr::a_lookup_by_linux_is_answered_rejected_or_unsupported,
    sidr::our_lookup_is_answered_rejected_or_unsupported,
];

/// These need `udaddy` and its fixed port, or the module `ib_umad` and a guest's IPv6 addresses.
const GUEST_CHECKS: &[(&str, Check)] = checks![
    sidr::a_udaddy_client_exchanges_datagrams_with_us,
    sidr::a_udaddy_server_exchanges_datagrams_with_us,
    mad::a_get_without_an_agent_is_refused,
    mad::linux_asks_and_we_respond,
    mad::we_ask_and_linux_responds,
    mad::rmpp_survives_lost_segments_and_acks,
    mad::linux_obeys_our_rmpp_stop,
    mad::linux_aborts_a_bad_segment,
];

/// Runs each check that fits the testbed.
pub fn run(testbed: &Testbed, runner: &mut CaseRunner) {
    let mut checks = CHECKS.to_vec();
    if testbed.is_guest {
        testbed.peer.load_module("ib_umad").unwrap();
        checks.extend(GUEST_CHECKS);
    }
    let mut bench = CmBench::new(testbed);
    for (name, check) in checks {
        let check = |bench: &mut CmBench| {
            check(bench);
            bench.clean_up();
        };
        runner.attempt(testbed, name.into(), &mut bench, check, CmBench::restart);
    }
    runner.select_the_rest();
    let check = |bench: &mut CmBench| bench.expect_nothing_left();
    runner.attempt(testbed, "nothing is left".into(), &mut bench, check, |_| ());
}
