//! The report page for a run against a real kernel.

use crate::{Browser, HOSTILE_MARKUP, WorkDir};

/// A guest prints markup, is traced under two loads, and has a process blocked by a stalled link.
const SCENARIO: &str = r#"
format = 1
title = "All that a guest can put in a report"
fault = [{ rule = "mra cm.req service-timeout=code:28 name=defer" }]
step = [
    { start = "talker", peer = "cat ${here}/markup; sed 's/^/<3>kmsg /' ${here}/markup >/dev/kmsg" },
    { wait = { log = "kmsg" } },
    { start = "timers", peer = "while :; do sleep 0.02; done" },
    { start = "few", peer = "rockfall guest connect-storm ${rockfall.ip} --count 20" },
    { wait = { packets = "cm.req round=1", count = 20 } },
    { trace = "light", function = "do_nanosleep", for = "1s" },
    { start = "many", peer = "rockfall guest connect-storm ${rockfall.ip} --count 100" },
    { wait = { packets = "cm.req round=1", count = 120 } },
    { trace = "heavy", function = "do_nanosleep", for = "1s" },
    { start = "app", peer = "rockfall guest teardown ${rockfall.ip} --qp ud --count 1500" },
    { wait = { process = "app", output = "^ready" } },
    { link = "stall" },
    { kill = "app", signal = "USR1" },
    { watch = "40s" },
    { link = "resume" },
    { wait = { process = "app", running = false } },
]
symptom = [{ process = "app", blocked_in = "rxe_destroy_qp" }]
"#;

#[test]
fn a_guests_output_stacks_and_timings_are_on_the_page() {
    let work_dir = WorkDir::new();
    work_dir.write("scenario.toml", SCENARIO);
    work_dir.write("markup", format!("{HOSTILE_MARKUP}\x1b[2J\n"));
    work_dir.boot::<1>("scenario.toml --out run").exited(0);
    let mut browser = Browser::start();
    browser.open(&work_dir.path("run/report.html"));
    browser.assert_shows("#verdict", &["Reproduced on Linux 6.1."]);
    browser.assert_shows(
        ".note.quote",
        &[&format!("talker {HOSTILE_MARKUP}\u{fffd}[2J")],
    );
    browser.assert_shows(".note.quote", &[&format!("kernel kmsg {HOSTILE_MARKUP}")]);
    browser.assert_shows("#logs pre", &[HOSTILE_MARKUP, HOSTILE_MARKUP]);
    browser.assert_shows(
        "#sequence .row",
        &[
            "Step 4 start few",
            "answered by defer",
            "written by defer",
            "Step 6 time do_nanosleep",
            "The link is stalled",
            "app blocks in rxe_destroy_qp",
            "The link flows again",
            "app exited with status 0",
        ],
    );
    browser.assert_shows("#stacks mark", &["rxe_destroy_qp+"]);
    browser.assert_shows(
        "#measured tr",
        &["light do_nanosleep 20 20", "heavy do_nanosleep 120 120"],
    );
    assert_eq!(browser.texts(".plot .marked .value").len(), 2);
    browser.assert_shows(
        "#command",
        &["rockfall run scenario.toml --seed 0 --kernel debian-6.1"],
    );
}
