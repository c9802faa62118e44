//! The bundled scenarios for reported kernel bugs, other than `cm-destroy-hang`.

use rockfall_tests::output::{assert_has, named};
use serde_json::Value;

use crate::{WorkDir, run_expecting};

/// Runs a scenario on a kernel, or with parameters, under which its bug must not show.
#[track_caller]
fn run_healthy(line: &str) -> Value {
    run_expecting::<1>(&format!("{line} --expect healthy"), "healthy")
}

/// Asserts that the control is healthy and that the scenario reproduces. Returns the latter result.
#[track_caller]
fn reproduce(line: &str) -> Value {
    run_expecting::<1>(&format!("{line} --no-faults"), "healthy");
    run_expecting::<1>(line, "reproduced")
}

#[track_caller]
fn assert_hung_and_recovered(result: &Value, process: &str, function: &str) {
    let hang = &named(&result["processes"], process)["hang"];
    assert_eq!(hang["task"]["state"], "D", "{hang}");
    assert_has(&hang["task"]["frames"], function);
    assert!(hang["recovered_at"].is_number(), "{hang}");
}

/// The 90th percentile of a trace's call times. The median would mislead: late MRAs insert at the
/// list's tail, which is fast.
fn p90_seconds(result: &Value, trace: &str) -> f64 {
    named(&result["traces"], trace)["p90"].as_f64().unwrap()
}

#[test]
fn unregistering_a_mad_agent_hangs() {
    let result = reproduce("mad-unregister-hang");
    assert_hung_and_recovered(&result, "agent", "ib_unregister_mad_agent");
}

#[test]
fn destroying_a_qp_hangs() {
    let result = reproduce("verbs-teardown-hang");
    assert_hung_and_recovered(&result, "app", "rxe_destroy_qp");
}

#[test]
#[ignore = "slow"]
fn connects_with_an_mra_lengthen_the_wait_list_until_the_worker_locks_up() {
    let result = reproduce("mad-wait-list-stall");
    let (dropped, answered) = (
        p90_seconds(&result, "4000-dropped"),
        p90_seconds(&result, "4000-answered"),
    );
    assert!(answered > 5.0 * dropped, "{}", result["traces"]);
}

#[test]
#[ignore = "slow"]
fn the_slow_wait_list_is_reproduced_with_any_scheduler_unless_the_kernel_limits_reqs() {
    run_expecting::<1>(
        "mad-wait-list-stall --kernel debian-6.16 --append preempt=lazy",
        "reproduced",
    );
    let fixed = run_healthy("mad-wait-list-stall --kernel debian-latest");
    let reason = fixed["reason"].as_str().unwrap();
    assert!(reason.ends_with("the kernel queued them"), "{reason}");
}

#[test]
#[ignore = "slow"]
fn a_kernel_that_passes_cm_destroy_hang_still_hangs_in_cm_destroy_stall() {
    let fixed = run_healthy("cm-destroy-hang --kernel debian-6.16");
    assert!(fixed["reason"].to_string().contains("cm-destroy-stall"));
    let result = reproduce("cm-destroy-stall --kernel debian-6.16");
    assert_hung_and_recovered(&result, "app", "cm_destroy_id");
}

#[test]
#[ignore = "slow"]
fn the_newest_kernel_hangs_in_both_cm_destroy_scenarios() {
    for scenario in ["cm-destroy-hang", "cm-destroy-stall"] {
        let result = reproduce(&format!("{scenario} --kernel debian-latest"));
        assert_hung_and_recovered(&result, "app", "cm_destroy_id");
    }
}

#[test]
#[ignore = "slow"]
fn a_hang_that_outlasts_its_watch_is_not_healthy() {
    let run = WorkDir::new().boot::<1>("verbs-teardown-hang --set hang=35s");
    run.exited(3)
        .said("a symptom was on its way when its watch of 30 s ended");
}

#[test]
#[ignore = "slow"]
fn the_same_number_of_dropped_connects_causes_no_lockup() {
    run_healthy("mad-wait-list-stall --set mra_port=1 --set least_mras=0");
}

#[test]
#[ignore = "slow"]
fn destroying_a_connected_qp_hangs() {
    let result = reproduce("verbs-teardown-connected");
    assert_hung_and_recovered(&result, "app", "rxe_destroy_qp");
}

#[test]
#[ignore = "slow"]
fn a_long_teardown_ends_in_the_kernels_warning() {
    let result = reproduce("qp-destroy-oops --kernel debian-6.12");
    assert_eq!(result["findings"][0]["kind"], "warning");
}

#[test]
#[ignore = "slow"]
fn removing_the_device_waits_for_cm_ids_or_else_for_the_agent() {
    let result = reproduce("driver-unload-hang");
    assert_hung_and_recovered(&result, "remove", "cma_remove_one");
    let result = run_expecting::<1>("driver-unload-hang --set connects=0", "reproduced");
    assert_hung_and_recovered(&result, "remove", "ib_unregister_mad_agent");
}

#[test]
#[ignore = "slow"]
fn rds_loses_nothing_in_fifty_reconnects() {
    let reconnects = |result: &Value| -> u32 {
        let output = named(&result["processes"], "a")["output"].as_array();
        let last = output.unwrap().last().unwrap().as_str().unwrap();
        last.split_once("reconnects=").unwrap().1.parse().unwrap()
    };
    assert_eq!(
        reconnects(&run_expecting::<2>("rds-failover --no-faults", "healthy")),
        0
    );
    let result = run_expecting::<2>("rds-failover", "healthy");
    assert!(reconnects(&result) >= 50);
    let callers = &named(&result["traces"], "destroys")["under"];
    assert!(
        callers["rds_conn_shutdown"].as_u64() >= Some(50),
        "{callers}"
    );
}
