//! The checks after the last step, on a real kernel: stuck tasks, and ports that cannot connect.

use rockfall_tests::output::assert_has;

use crate::{ExpectedExit, assert_checks_hold_as_they_say, result_on_a_guest};

/// The peer posts sends while rockfall does not read, and then destroys its QP.
const TEARDOWN: &str = r#"
    [[step]]
    start = "app"
    peer = "rockfall guest teardown ${rockfall.ip} --count 1500"
    [[step]]
    wait = { process = "app", output = "^ready" }
    [[step]]
    link = "stall"
    [[step]]
    kill = "app"
    signal = "USR1"
    [[step]]
    wait = { process = "app", output = "^calling name=ibv_destroy_qp" }
"#;

#[test]
fn a_stuck_task_that_no_condition_names_is_not_healthy() {
    let result = result_on_a_guest(TEARDOWN, "", ExpectedExit(3));
    assert_has(&result["reason"], "came free later");
    let recovery = &result["recovery"];
    assert_has(&recovery["stuck"][0]["task"]["frames"], "rxe_destroy_qp");
    assert_eq!(recovery["ports"][0]["state"], "works");
}

const PORT_DOWN_AND_UP: &str = r#"services = ["rping"]
    [[step]]
    peer = "rping -c -a ${rockfall.ip} -C 2"
    [[step]]
    peer = "ip link set eth0 down; sleep 1; ip link set eth0 up; sleep 3"
"#;

#[test]
#[ignore = "slow"]
fn a_port_that_can_no_longer_connect_fails_the_run() {
    let result = result_on_a_guest(
        PORT_DOWN_AND_UP,
        " --kernel debian-6.12.122",
        ExpectedExit(1),
    );
    assert_eq!(result["verdict"], "failed");
    assert_has(&result["reason"], "nothing can connect on the peer");
    assert_eq!(
        result_on_a_guest(PORT_DOWN_AND_UP, "", ExpectedExit(0))["recovery"]["ports"][0]["state"],
        "works"
    );
}

#[test]
#[ignore = "slow"]
fn nothing_is_expected_of_a_port_that_was_set_down() {
    let result = result_on_a_guest(
        "step = [{ peer = 'ip link set eth0 down' }]",
        "",
        ExpectedExit(0),
    );
    assert_eq!(result["recovery"]["ports"][0]["state"], "absent");
}

#[test]
#[ignore = "slow"]
fn a_symptom_is_seen_after_a_thousand_repeats_of_another_report() {
    let body = r#"
        [[step]]
        peer = """
        echo on >/proc/sys/kernel/printk_devkmsg
        say() {
            for line in "INFO: task $1:1 blocked for more than 1 seconds." "Call Trace:" " $1+0x1/0x2" " </TASK>"; do
                echo "<3>$line" >/dev/kmsg
            done
        }
        for i in $(seq 1000); do say other_fn; done
        say cm_destroy_id"""
        timeout = "3m"
        [[symptom]]
        say = "yes, the last"
        kernel = "hung-task"
        frames = ["cm_destroy_id"]
        [[note]]
        say = "yes, each counts"
        kernel = "hung-task"
        count = 1001"#;
    let result = result_on_a_guest(body, "", ExpectedExit(0));
    assert_checks_hold_as_they_say(&result);
    assert_eq!(result["findings"][0]["count"], 1000);
}

/// Freezing a file system blocks its writers permanently, whatever the link does.
#[test]
#[ignore = "slow"]
fn a_task_that_stays_stuck_fails_the_run() {
    let body = r#"peer = { modules = ["brd", "ext4"], sysctl = { "kernel.hung_task_timeout_secs" = 0 } }
        [[step]]
        peer = "mkfs.ext4 -q /dev/ram0 && mkdir /run/m && mount /dev/ram0 /run/m && fsfreeze -f /run/m"
        [[step]]
        peer = "setsid -f touch /run/m/file""#;
    let result = result_on_a_guest(body, "", ExpectedExit(1));
    assert_has(
        &result["reason"],
        "touch on the peer was stuck after the last step, and stayed",
    );
}

#[test]
#[ignore = "slow"]
fn a_scenario_that_reboots_rockfall_runs_in_a_guest_though_it_allows_exec() {
    let body = r#"services = ["accept"]
        peer = { exec = true }
        step = [
            { start = "old", peer = "rockfall guest connect ${rockfall.ip} --count 1 --stay" },
            { wait = { process = "old", completion = 0 } },
            { reboot = true },
            { start = "new", peer = "rockfall guest connect ${rockfall.ip} --count 1" },
            { wait = { process = "new", running = false } },
        ]
        symptom = [{ packets = "cm.rej dir=in", fields = { reason = 10 } }]"#;
    let result = result_on_a_guest(body, "", ExpectedExit(0));
    assert_eq!(result["on"], "vm");
}
