//! Rules on the packets between programs, and at their verbs.

use rockfall_tests::command::Finished;
use rockfall_tests::tshark;

use crate::user::{HERE, User, pings, report};

/// Runs an rping client with these `exec` flags, against a server whose job has no rules.
#[track_caller]
fn rping(user: &User, flags: &str, count: u32) -> Finished {
    let server = user.serve("rping -s -V");
    let client = user.run(&format!(
        "rockfall exec {flags} -- rping -c -v -V -C {count} -a {HERE}"
    ));
    server.interrupt();
    client
}

#[track_caller]
fn probe(user: &User, rule: &str, sends: u32) -> Finished {
    user.run(&format!(
        "rockfall exec --require-hits --fault '{rule}' -- ./probe send {sends}"
    ))
}

#[test]
fn rping_finishes_despite_loss() {
    let flags = "--fault 'drop rc chance=2%' --seed 1 --require-hits";
    let client = rping(&User::new(), flags, 40).exited(0);
    assert_eq!(pings(&client), 40);
}

#[test]
fn a_send_runs_out_of_retries_when_all_is_lost() {
    let client =
        rping(&User::new(), "--fault 'drop rc' --json", 1).said("cq completion failed status 12");
    assert_eq!(pings(&client), 0);
    assert_eq!(report(&client)["rules"][0]["hits"], 8);
}

#[test]
fn rping_prints_its_own_error_under_a_fault_at_the_verbs() {
    let user = User::new();
    for (rule, words) in [
        (
            "fail verb.create-qp errno=ENOMEM",
            "rdma_create_qp: Cannot allocate memory",
        ),
        (
            "fail verb.reg-mr errno=EFAULT skip=1",
            "send_buf reg_mr failed",
        ),
        (
            "fail verb.connect errno=EINVAL",
            "rdma_connect: Invalid argument",
        ),
        ("fail verb.post-send errno=EIO", "post send error 5"),
        (
            "complete verb.post-send status=remote-access",
            "cq completion failed status 10",
        ),
        (
            "complete verb.post-recv status=local-length",
            "cq completion failed status 1\n",
        ),
        (
            "raise verb.post-send event=device-removal",
            "cma detected device removal",
        ),
    ] {
        let server = user.serve("rping -s");
        // rping does not always exit after an error.
        let mut client = user.spawn(&format!(
            "rockfall exec --fault '{rule}' -- rping -c -C 1 -a {HERE}"
        ));
        client.wait_for(words);
        drop(client);
        server.interrupt();
    }
}

#[test]
fn a_failed_request_completes_in_order_and_fails_the_qp() {
    let user = User::with_probe();
    probe(
        &user,
        "complete verb.post-send status=general skip=2 count=1",
        4,
    )
    .exited(0)
    .said("send 2: success\nsend 3: general error\nsend 4: Work Request Flushed Error\n")
    .said("qp: ERR");
    probe(&user, "fail verb.post-send errno=ENOMEM skip=1 count=1", 3)
        .exited(0)
        .said("send 2: post: Cannot allocate memory\nsend 3: success\n")
        .said("received 2\n");
}

#[test]
fn raised_events_reach_the_program_with_their_consequences() {
    let user = User::with_probe();
    for (event, consequences) in [
        (
            "qp-fatal",
            ["event: local work queue catastrophic error", "qp: ERR"],
        ),
        (
            "qp-access-error",
            [
                "event: local access violation",
                "send 2: Work Request Flushed",
            ],
        ),
        (
            "qp-request-error",
            ["event: invalid request local work queue error", "qp: ERR"],
        ),
        ("cq-error", ["event: CQ error", "qp: ERR"]),
        ("port-error", ["event: port error", "port: down"]),
        (
            "device-fatal",
            [
                "event: local catastrophic error",
                "alloc: Input/output error\ndestroy: Success",
            ],
        ),
        (
            "device-removal",
            ["devices: 0", "destroy: Input/output error"],
        ),
    ] {
        let rule = format!("raise verb.post-send event={event} skip=1");
        let program = probe(&user, &rule, 2);
        consequences
            .into_iter()
            .fold(program.exited(0).said("send 1: success"), Finished::said);
    }
}

#[test]
fn ctl_acts_on_programs_that_are_running() {
    let user = User::with_probe();
    let mut program = user.spawn("rockfall exec --socket mine.sock -- ./probe watch");
    program.wait_for("watching");
    user.ok("rockfall ctl link down");
    program.wait_for("event: port error");
    user.ok("rockfall ctl --socket mine.sock link up");
    program.wait_for("event: port active");
    user.ok("rockfall ctl add 'raise event=device-fatal'");
    program
        .wait()
        .exited(0)
        .said("event: local catastrophic error");
}

#[test]
fn clear_brings_the_device_back_for_new_contexts() {
    let user = User::new();
    user.put(
        "reopen.py",
        r#"import subprocess, sys
from pyverbs.device import Context
from pyverbs.pd import PD

def works(open_context):
    try:
        PD(open_context())
        return True
    except Exception:
        return False

old = Context(name="rxe0")
for command in (["add", f"raise event={sys.argv[1]}"], ["clear"]):
    subprocess.run(["rockfall", "ctl", *command], check=True)
    status = subprocess.run(["sh", "-c", "ibv_devinfo | grep -q ACTIVE && ibstat | grep -q Active"])
    print(command[0], works(lambda: old), works(lambda: Context(name="rxe0")), status.returncode)"#,
    );
    for (event, failed, restored) in [
        ("device-fatal", "False False", "False True"),
        ("device-removal", "False False", "False True"),
        ("port-error", "True True", "True True"),
    ] {
        user.ok(&format!(
            "rockfall exec -- /usr/bin/python3 reopen.py {event}"
        ))
        .said(&format!("add {failed} 1\nclear {restored} 0\n"));
    }
}

#[test]
fn a_new_rule_applies_to_a_program_that_streams_its_sends() {
    let user = User::with_probe();
    user.ok("rockfall exec -- ./probe stream")
        .said("stream done");
}

#[test]
fn a_program_streams_its_sends_under_rules_that_cannot_match_its_calls() {
    let user = User::with_probe();
    let rules =
        "--fault 'delay rc.write by=1us' --fault 'fail verb.post-send qp-type=ud errno=EIO'";
    user.ok(&format!("rockfall exec {rules} -- ./probe stream"))
        .said("stream done");
}

#[test]
fn a_local_packet_is_matched_and_captured_once() {
    let user = User::with_probe();
    for sharing in ["", "--private"] {
        let rules = "--fault 'delay rc.send by=1ms' --json --pcap sends.pcapng";
        let program = user.ok(&format!(
            "rockfall exec {sharing} {rules} -- ./probe send 5"
        ));
        assert_eq!(report(&program)["rules"][0]["matches"], 5);
        user.ok(&format!(
            "rockfall exec {sharing} --pcap sends.pcapng -- ./probe send 5"
        ));
        assert_eq!(
            tshark::count(
                &user.admin.path("sends.pcapng"),
                "infiniband.bth.opcode == 4"
            ),
            5
        );
    }
}

#[test]
fn rules_that_write_a_reply_answer_a_local_sender() {
    let user = User::with_probe();
    // Without the CM, a rule learns the sender's QP number only from an ACK.
    probe(&user, "nak rc.send code=remote-operation", 2).said("send 2: remote operation error");
    probe(&user, "rnr rc.send count=2", 2)
        .exited(0)
        .said("received 2\n");
    let server = user.serve("--fault 'reject cm.req reason=3' -- rping -s");
    user.run(&format!("rockfall exec -- rping -c -C 1 -a {HERE}"))
        .said("RDMA_CM_EVENT_REJECTED, error 3");
    server.interrupt();
}

#[test]
fn the_cm_timeout_flag_shortens_an_unanswered_connect() {
    let flags = "--cm-timeout 100ms --fault 'drop cm.req' --json";
    let client = rping(&User::new(), flags, 1).said("RDMA_CM_EVENT_UNREACHABLE, error -110");
    // Linux would try 16 times, for 4 s each. These tries are of 10 ms.
    assert_eq!(report(&client)["rules"][0]["hits"], 10);
}

#[test]
fn a_rule_that_never_fires_fails_the_run_only_with_require_hits() {
    let user = User::new();
    user.ok("rockfall exec --fault 'drop uc' -- true")
        .said("warning: rule drop-uc never fired");
    user.run("rockfall exec --fault 'drop uc' --require-hits -- true")
        .exited(1);
}
