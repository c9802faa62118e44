//! `rockfall inspect` on a run folder, and where `--html` may write.

use crate::WorkDir;

fn work_dir_with_run() -> WorkDir {
    let work_dir = WorkDir::new();
    work_dir.ok("run lost-reply --out run");
    work_dir
}

#[test]
fn the_terminal_gets_the_steps_the_checks_and_the_runs_status() {
    let work_dir = work_dir_with_run();
    let output = work_dir.ok("inspect run");
    output
        .said("0.000000 s  Step 1: start client")
        .said("peer <- rockfall  REP, dropped by lose-replies")
        .said("peer -> rockfall  SEND ×20")
        .said("symptom  seen")
        .said("replay: rockfall run lost-reply --seed 0")
        .said("reproduced in the simulator");
    let json = work_dir.run("inspect run --json").json();
    assert!(json["kind"] == "run" && json["verdict"] == "reproduced");
    assert_eq!(json["capture"]["bad_icrc"], 0);

    work_dir
        .run("run lost-reply --expect healthy --out other")
        .exited(1);
    work_dir
        .run("inspect other")
        .exited(1)
        .said("(expected healthy)");
}

#[test]
fn the_replay_command_gives_an_identical_capture() {
    let work_dir = WorkDir::new();
    work_dir.sh("rockfall show lossy-link >mine.toml; echo '# changed' >>mine.toml");
    for (name, out) in [("lossy-link", "bundled"), ("mine.toml", "own")] {
        let flags = "--seed 7 --set pings=20 --set loss=9% --fault 'delay cm.rtu by=1ms'";
        work_dir
            .sh(&format!("rockfall run {name} {flags} --out {out}"))
            .exited(0);
        let record = work_dir.json(&format!("{out}/result.json"));
        let replay = record["replay"].as_str().unwrap();
        assert_eq!(replay.contains("scenario.toml"), out == "own");
        let line =
            format!("cd {out}; {replay} --out again; cmp capture.pcapng again/capture.pcapng");
        work_dir.sh(&line).exited(0);
    }
}

#[test]
fn html_overwrites_only_an_earlier_report() {
    let work_dir = work_dir_with_run();
    let (report, capture) = (
        work_dir.read("run/report.html"),
        work_dir.read("run/capture.pcapng"),
    );
    work_dir.ok("inspect run --html run/report.html");
    assert!(work_dir.read("run/report.html") == report);
    let refused = work_dir.run("inspect run --html run/capture.pcapng");
    refused.exited(2).said("is not a report");
    assert!(work_dir.read("run/capture.pcapng") == capture);
    let missing = work_dir.run("inspect run --html no/such.html");
    missing.exited(2).said("cannot write no/such.html");
}

#[test]
fn a_damaged_folder_is_read_as_far_as_it_can_be() {
    let work_dir = work_dir_with_run();
    let inspect_after = |damage: &str| {
        let line = format!("rm -rf it; cp -r run it; {damage}; rockfall inspect it --html it.html");
        work_dir.sh(&line)
    };
    for (damage, words) in [
        (
            "truncate -s 3000 it/capture.pcapng",
            "warning: the file is cut short",
        ),
        (
            "rm it/capture.pcapng",
            "warning: the run's capture cannot be read",
        ),
        (
            r#"sed -i -E 's/"(at|capture_origin)": [0-9.]+/"\1": -1e300/' it/result.json"#,
            "Step 1",
        ),
        (
            r#"sed -i -E 's/"(at|seconds)": [0-9.]+/"\1": 1.7e308/' it/result.json"#,
            "wrote",
        ),
    ] {
        inspect_after(damage).exited(0).said(words);
    }
    let no_record = "it is not the record of a run";
    for (damage, words) in [
        ("echo '{}' >it/result.json", no_record),
        (r#"echo '{"version": 1}' >it/result.json"#, no_record),
        ("truncate -s 100 it/result.json", no_record),
        (
            r#"echo '{"version": 9}' >it/result.json"#,
            "needs a newer rockfall",
        ),
        ("rm it/result.json", "it is no run folder"),
        ("rm it/*; cp -r run it/first", "name one, such as it/first"),
    ] {
        inspect_after(damage).exited(2).said(words);
    }
}
