//! Rules at the verbs: the keys that select calls, `delay`, and substituted rdma_cm events.

use crate::nodes::{fabric, rping, rping_server};
use crate::user::{User, pings, report};

#[test]
fn a_rule_matches_only_the_calls_that_its_keys_select() {
    let user = User::with_probe();
    // Rules and their match counts. The probe sends 3 messages, and modifies 2 QPs 3 times each.
    let cases = [
        (
            "delay verb.post-send by=1us side=b nic=1 qp-type=rc opcode=send",
            3,
        ),
        ("delay verb.post-send by=1us side=a", 0),
        ("delay verb.post-send by=1us nic=2", 0),
        ("delay verb.post-send by=1us opcode=write", 0),
        ("complete verb.post-send status=general opcode=read", 0),
        (
            "complete verb.post-send status=general opcode=send skip=9",
            3,
        ),
        ("complete verb.post-recv status=general qp=17 skip=9", 0),
        ("complete verb.post-recv status=general qp=18 skip=9", 3),
        ("delay verb.modify-qp by=1us qp=18..", 3),
        ("delay verb.create-qp by=1us qp-type=rc", 2),
        ("fail verb.create-qp errno=EIO qp-type=ud", 0),
        ("delay verb.open-device by=1us nic=1", 1),
    ];
    let rules = String::from_iter(cases.map(|(rule, _)| format!(" --fault '{rule}'")));
    let job = user
        .ok(&format!(
            "rockfall exec --node 2 --nics 2 --json {rules} -- ./probe send 3"
        ))
        .said("received 3\n");
    for (index, (rule, matches)) in cases.into_iter().enumerate() {
        assert_eq!(report(&job)["rules"][index]["matches"], matches, "{rule}");
    }
}

#[test]
fn a_delayed_call_blocks_no_other_program_and_goes_on_when_it_is_released() {
    let user = User::new();
    let _server = rping_server(&user, 2, 1);
    user.ok("rockfall ctl add delay verb.connect by=1h side=c name=slow");
    let slow = user.spawn("rockfall exec --node 3 -- rping -c -v -C 2 -a 127.0.0.4");
    user.ok("rockfall ctl wait slow");
    assert_eq!(pings(&rping(&user, "--node 1", "127.0.0.4")), 2);
    user.until_counted("exec_jobs", 2);
    user.ok("rockfall ctl release slow");
    assert_eq!(pings(&slow.wait().exited(0)), 2);
}

#[test]
fn a_call_is_delayed_for_at_least_the_rules_time() {
    let user = User::new();
    let start = std::time::Instant::now();
    user.ok("rockfall exec --fault 'delay verb.open-device by=700ms' -- ibv_devinfo")
        .said("PORT_ACTIVE");
    assert!(start.elapsed().as_millis() >= 700);
}

#[test]
fn an_rdma_cm_event_takes_the_place_of_success() {
    let user = User::new();
    let _fabric = fabric(&user);
    let _server = rping_server(&user, 2, 1);
    for (rule, words) in [
        ("resolve-addr event=addr-error", "ADDR_ERROR, error -110"),
        (
            "resolve-route event=route-error errno=ENETUNREACH",
            "ROUTE_ERROR, error -101",
        ),
    ] {
        let flags = format!("--node 1 --fault 'complete verb.{rule} nic=2'");
        rping(&user, &flags, "127.0.1.4").said(words);
        assert_eq!(pings(&rping(&user, &flags, "127.0.0.4")), 2);
    }
    // rping does not know this event, and goes on waiting.
    user.spawn("rockfall exec --fault 'complete verb.resolve-addr event=addr-change' -- rping -c -a 127.0.0.4")
        .wait_for("RDMA_CM_EVENT_ADDR_CHANGE");
}
