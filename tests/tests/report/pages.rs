//! The report pages for simulated runs, captures and logs.

use serde_json::json;

use crate::{Browser, HOSTILE_MARKUP, WorkDir, frames_drawn};

#[test]
fn a_runs_page_has_every_section_from_verdict_to_replay() {
    let (work_dir, mut browser) = (WorkDir::new(), Browser::start());
    work_dir.ok("run lost-reply --out run");
    browser.open(&work_dir.path("run/report.html"));
    browser.assert_shows("#verdict", &["Reproduced in the simulator, as expected"]);
    browser.assert_shows(
        "#checks tr",
        &["Trigger lose-replies has 2 hits yes", "Symptom"],
    );
    browser.assert_shows(
        "#sequence .row",
        &[
            "peer 192.0.2.2 rockfall 192.0.2.1",
            "0.000000 Step 1 start client",
            "REQ",
            "REP dropped by lose-replies",
            "REP dropped by lose-replies",
            "REQ again",
            "RTU",
            "SEND ×20",
            "DREP",
            "End",
        ],
    );
    assert_eq!(browser.texts(".arrow.leftward.taken b"), ["REP", "REP"]);
    browser.assert_shows(".glossary", &["RTU completes the handshake"]);
    browser.assert_shows("#rules", &["drop cm.rep count=2"]);
    browser.assert_shows(
        "#replay",
        &[
            "rockfall run lost-reply",
            "format = 1",
            env!("CARGO_PKG_VERSION"),
        ],
    );

    work_dir
        .run("run lost-reply --no-faults --expect reproduced --out control")
        .exited(1);
    browser.open(&work_dir.path("control/report.html"));
    browser.assert_shows(
        "#verdict",
        &["Healthy", "but reproduced was expected", "the control"],
    );
    assert_eq!(browser.texts(".arrow.touched"), [""; 0]);

    work_dir
        .run("run cm-destroy-hang --on sim --out skipped")
        .exited(3);
    browser.open(&work_dir.path("skipped/report.html"));
    browser.assert_shows("#verdict", &["Skipped", "the simulator imitates none"]);
}

#[test]
fn merged_arrows_count_every_frame_and_a_rules_outage_is_drawn() {
    let (work_dir, mut browser) = (WorkDir::new(), Browser::start());
    let run = "rockfall run lossy-link --fault 'link-down rc.write skip=40 for=2s name=cut'";
    work_dir.sh(&format!("{run} --out run")).exited(0);
    let output = work_dir.ok("inspect run --json").json();
    browser.open(&work_dir.path("run/report.html"));
    assert_eq!(frames_drawn(&mut browser), output["capture"]["frames"]);
    browser.assert_shows(
        "#sequence .row",
        &[
            "RTU",
            "lost to cut",
            "The link is down",
            "is up again after 2 s",
            "DREQ",
        ],
    );
    browser.assert_shows(".wire.out", &["The link is down", "lost to cut"]);
    browser.assert_shows("#overview .fault", &["down for 2 s"]);

    work_dir.sh("rockfall run lost-reply --fault 'corrupt rc.write count=1 name=flip' --out bad");
    work_dir
        .run("inspect bad/capture.pcapng --html capture.html")
        .exited(1);
    browser.open(&work_dir.path("capture.html"));
    browser.assert_shows("#verdict", &["1 protocol violation", "1 with a wrong ICRC"]);
    browser.assert_shows(
        "#sequence .row",
        &["changed by flip", "Protocol violation", "WRITE again"],
    );
    browser.assert_shows("#capture", &["port 7174", "disconnected"]);
}

/// Opens the page of the run in `run`, with traces of (function, start, call time).
/// The simulator has no kernel to time, so the traces are written into the record.
fn open_with_traces(work_dir: &WorkDir, traces: &[(&str, f64, f64)]) -> Browser {
    let trace = |(function, at, cost): &(&str, f64, f64)| {
        json!({ "name": format!("at-{at}"), "function": function, "at": at, "calls": 1,
                "under": {}, "median": cost, "p90": cost, "max": cost })
    };
    let mut record = work_dir.json("run/result.json");
    record["traces"] = traces.iter().map(trace).collect();
    work_dir.write("run/result.json", record.to_string());
    work_dir.ok("inspect run --html page.html");
    let mut browser = Browser::start();
    browser.open(&work_dir.path("page.html"));
    browser
}

#[test]
fn pending_connects_are_counted_from_the_capture() {
    let work_dir = WorkDir::with_scenario(
        r#"
        # Some connects time out, and some are told to wait.
        fault = [{ rule = "mra cm.req service-port=2 service-timeout=code:28" }, { rule = "drop cm.req" }]
        step = [
            { start = "dropped", client = "traffic:1", at = "peer", options = { connections = 20 } },
            { sleep = "2s" },
            { start = "deferred", client = "traffic:2", at = "peer", options = { connections = 50 } },
            { sleep = "200s" },
        ]"#,
    );
    work_dir.ok("run scenario.toml --out run");
    let traces = [
        (HOSTILE_MARKUP, 1.0, 1e-6),
        (HOSTILE_MARKUP, 3.0, 3e-6),
        (HOSTILE_MARKUP, 150.0, 2e-6),
    ];
    let mut browser = open_with_traces(&work_dir, &traces);
    let column = |number: u8| format!("#measured td:nth-child({number})");
    assert_eq!(browser.texts(&column(3)), ["20", "70", "50"]);
    assert_eq!(browser.texts(&column(4)), ["0", "50", "50"]);
    assert_eq!(browser.texts(".plot .plain .value"), ["1 us"]);
    assert_eq!(browser.texts(".plot .marked .value"), ["2 us", "3 us"]);
}

#[test]
fn a_trace_is_plotted_against_the_load_that_varies() {
    let work_dir = WorkDir::with_scenario(
        r#"
        # Connections come in two groups, and send at a steady rate.
        step = [
            { start = "server", service = "accept" },
            { start = "few", client = "traffic", at = "peer", options = { connections = 2, count = 1000, interval = "50ms" } },
            { sleep = "2s" },
            { start = "more", client = "traffic", at = "peer", options = { connections = 5, count = 1000, interval = "50ms" } },
            { sleep = "3s" },
        ]"#,
    );
    work_dir.run("run scenario.toml --out run");
    let traces = [("g", 0.5), ("f", 1.0), ("g", 1.5), ("f", 4.0)];
    let mut browser = open_with_traces(&work_dir, &traces.map(|(it, at)| (it, at, 1e-6)));
    let column = browser.texts("#measured td:nth-child(3)");
    assert_eq!(column, ["2", "2", "2", "7"]);
    let captions = browser.texts("#measured figcaption");
    assert!(captions[0].contains("Connections are counted"));
    assert!(captions[1].contains("Packets per second are counted"));
}

#[test]
fn text_from_scenarios_captures_and_logs_is_escaped() {
    let (work_dir, mut browser) = (WorkDir::new(), Browser::start());
    let text = json!(format!(
        "{HOSTILE_MARKUP}\u{1b}[2J\u{202e}{}",
        "long".repeat(200)
    ));
    let shown = &format!("{HOSTILE_MARKUP}\u{fffd}[2J\u{fffd}long");
    work_dir.write(
        "scenario.toml",
        format!(
            "format = 1\ntitle = {text}\nabout = {text}\nparams = {{ odd = {text} }}\n\
             step = [{{ sleep = '1s', say = {text} }}]\n\
             expect = [{{ stalled = false, say = {text} }}]"
        ),
    );
    work_dir.ok("run scenario.toml --out run");
    browser.open(&work_dir.path("run/report.html"));
    for place in ["h1", ".about", "#checks", "#step-1", "#overview", ".facts"] {
        browser.assert_shows(place, &[shown]);
    }
    let output = work_dir.ok("inspect run").said(HOSTILE_MARKUP);
    assert!(!output.stdout.contains('\x1b'));

    let name = "X".repeat(12);
    work_dir.sh(&format!(
        "rockfall run lost-reply --fault 'drop rc count=1 name={name}' --out named"
    ));
    let forge = format!("sed 's/{name}/<img src=x>\"/' named/capture.pcapng >'<img src=x>'");
    work_dir
        .sh(&format!(
            "{forge}; rockfall inspect '<img src=x>' --html capture.html"
        ))
        .exited(0);
    browser.open(&work_dir.path("capture.html"));
    browser.assert_shows("h1, .arrow code", &["<img src=x>", "<img src=x>\""]);

    work_dir.write(
        "dmesg",
        format!(
            "INFO: task {HOSTILE_MARKUP}:7 blocked for more than 120 seconds.\nCall Trace:\n \
             schedule+0x5a/0xd0\n cm_destroy_id+0x1f0/0x610 [ib_cm]\n ucma_close+0x77/0xa0\n"
        ),
    );
    work_dir.ok("inspect dmesg --html log.html");
    browser.open(&work_dir.path("log.html"));
    browser.assert_shows("#verdict", &["1 finding", "rockfall run cm-destroy-hang"]);
    browser.assert_shows(
        "#stacks",
        &[HOSTILE_MARKUP, "schedule cm_destroy_id ucma_close"],
    );
    assert_eq!(browser.texts("mark"), ["cm_destroy_id"]);
}
