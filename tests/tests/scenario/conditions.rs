//! Conditions and steps in the simulator. A note says "yes" if it must hold, and otherwise "no".

use crate::{WorkDir, assert_checks_hold_as_they_say};

#[test]
fn conditions_on_packets_rules_apps_and_counters_hold_only_when_met() {
    let work_dir = WorkDir::with_scenario(
        r#"
services = ["rping"]
fault = [{ rule = "reject cm.req reason=8 count=1 name=refuse" }, { rule = "delay cm.rep by=1s name=slow" }]
step = [
    { start = "first", client = "rping", at = "peer" },
    { wait = { client = "first", outcome = "failed" } },
    { sleep = "2s" },
    { start = "second", client = "rping", at = "peer", options = { count = 3 }, mark = "again" },
    { wait = { client = "second", outcome = "ok" } },
    { sleep = "1s" },
]
note = [
    { say = "yes: a written packet counts", packets = "cm.rej dir=out", fields = { reason = 8 }, count = 1 },
    { say = "no: another field", packets = "cm.rej", fields = { reason = 9 } },
    { say = "yes: a delayed packet counts once", packets = "cm.rep", count = 1 },
    { say = "yes: gap", packets = "cm.req", count = 2, gap = "2s..2001ms" },
    { say = "no: gap", packets = "cm.req", gap = "..1999ms" },
    { say = "yes: since", packets = "cm.rep", since = "again", first = "1s..1001ms" },
    { say = "no: first", packets = "cm.rep", since = "again", first = "..999ms" },
    { say = "yes: until", packets = "cm.req", until = "again", count = 1 },
    { say = "yes: never", packets = "cm.rej", since = "again", count = 0 },
    { say = "yes: order at one instant", sequence = ["cm.req", "cm.rej", "cm.req", "cm.rtu"] },
    { say = "no: order", sequence = ["cm.rtu", "cm.rej"] },
    { say = "no: one packet in two parts", sequence = ["cm.rej", "cm.rej"] },
    { say = "yes: the later REQ fits", sequence = ["cm.req", { packets = "cm.rep", after = "..1001ms" }] },
    { say = "no: neither fits", sequence = ["cm.req", { packets = "cm.rep", after = "1100ms..2900ms" }] },
    { say = "yes: rule", fault = "refuse", matches = 2, hits = 1 },
    { say = "no: rule", fault = "refuse", hits = 2 },
    { say = "yes: error", client = "first", error = "(?i)reject" },
    { say = "no: error", client = "second", error = "." },
    { say = "yes: counts", client = "second", counts = { pings = 3 } },
    { say = "no: counts", service = "rping", counts = { pings = "4.." } },
    { say = "yes: counter", counter = "fault_dropped", value = 1 },
    { say = "no: counter", counter = "fault_altered", value = "1.." },
    { say = "no: stall", stalled = true },
]
"#,
    );
    assert_checks_hold_as_they_say(&work_dir.ok("run scenario.toml --json").json());
}

#[test]
fn steps_add_release_and_remove_rules_and_take_the_link_down() {
    let work_dir = WorkDir::with_scenario(
        r#"
services = ["rping"]
step = [
    { add = "hold cm.req name=keep" },
    { start = "client", client = "rping", at = "peer", options = { count = 100000, interval = "10ms" } },
    { sleep = "1s" },
    { release = "keep" },
    { wait = { client = "client", counts = { pings = 1 } } },
    { repeat = 3, steps = [{ add = "duplicate rc.ack count=2 name=twice" }, { sleep = "1s" }, { remove = "twice" }] },
    { link = "down" },
    { sleep = "1ms" },
    { sleep = "100ms", mark = "down" },
    { clear = true, mark = "up" },
    { sleep = "5s" },
]
note = [
    { say = "yes: held", packets = "cm.rep", first = "1s..1001ms" },
    { say = "yes: a rule that comes back counts on", fault = "twice", hits = 6 },
    { say = "no: traffic with the link down", packets = "rc dir=out", since = "down", until = "up" },
    { say = "yes: traffic afterwards", packets = "rc dir=out", since = "up" },
]
"#,
    );
    assert_checks_hold_as_they_say(&work_dir.ok("run scenario.toml --json").json());
}
