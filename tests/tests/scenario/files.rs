//! Finding, printing and checking scenario files.

use rockfall_tests::output::items;

use crate::WorkDir;

#[test]
fn every_listed_scenario_can_be_shown_and_passes_check() {
    let work_dir = WorkDir::new();
    let table = work_dir.ok("list").stdout;
    let listed = work_dir.ok("list --json").json();
    let names = items(&listed).map(|it| it["name"].as_str().unwrap());
    for name in names {
        assert!(table.contains(name));
        work_dir.write("mine.toml", work_dir.ok(&format!("show {name}")).stdout);
        work_dir.ok("check mine.toml").said("no mistakes");
    }
    let row = table
        .lines()
        .find(|row| row.starts_with("cm-destroy-hang"))
        .unwrap();
    assert!(row.contains(" vm ") && row.contains("same-stack"), "{row}");
}

#[test]
fn a_mistake_exits_2_and_nothing_is_run() {
    let work_dir = WorkDir::with_scenario("[[step]]\nlink = \"donw\"\n");
    for command in ["check scenario.toml", "run lost-reply scenario.toml"] {
        work_dir
            .run(command)
            .exited(2)
            .said("scenario.toml:4:8")
            .said("did you mean `down`?");
    }
    for (line, words) in [
        ("run lost-replay", "did you mean `lost-reply`?"),
        ("run scenario", "did you mean `scenario.toml`?"),
        (
            "run lost-reply --set x=1",
            "unknown parameter `x` in lost-reply",
        ),
        ("show nothing-like-it", "unknown scenario"),
        ("run missing.toml", "cannot read missing.toml"),
        ("run lost-reply --set lots=1", "did you mean `lost`?"),
        ("run lost-reply --set lost=many", "many"),
        ("run lost-reply --kernel debian-6.1", "boots none"),
        ("run lost-reply --peer-ip 192.0.2.2", "--on raw:"),
        ("run cm-destroy-hang --on udp", "--peer-shell"),
    ] {
        work_dir.run(line).exited(2).said(words);
    }
    work_dir
        .run_with("run lost-reply --fault", &["drop cm.rqe"])
        .exited(2)
        .said("^^^^^^")
        .said("`cm.req`");
    assert!(!work_dir.path("runs").exists());
}

#[test]
fn utf16_with_a_byte_order_mark_and_any_line_ending_are_read() {
    let work_dir = WorkDir::new();
    let text = work_dir.run("show lost-reply").stdout.replace("Two", "Twö");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let describe = |bytes: &[u8]| {
        work_dir.write("mine.toml", bytes);
        work_dir.ok("check mine.toml --json").json()
    };
    let plain = describe(text.as_bytes());
    assert!(plain[0]["title"].as_str().unwrap().starts_with("Twö"));
    for saved in [
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        windows.into(),
        text.replace('\n', "\r").into(),
    ] {
        assert_eq!(describe(&saved), plain);
    }
    work_dir.write("mine.toml", utf16(&text, u16::to_le_bytes));
    work_dir
        .run("check mine.toml")
        .exited(2)
        .said("byte-order mark");
}

#[test]
fn a_path_may_have_spaces_and_accents() {
    let (work_dir, file, out) = (WorkDir::new(), "réponse perdue.toml", "résultats d'été");
    work_dir.write(file, work_dir.run("show lost-reply").stdout);
    let ran = work_dir
        .run_with("run --json --out", &[out, file])
        .exited(0);
    assert_eq!(ran.json()["scenario"], "réponse perdue");
    work_dir.run_with("inspect", &[out]).exited(0);
    work_dir.write(
        "noyau figé.log",
        "INFO: task a:1 blocked for more than 120 seconds.",
    );
    let log = work_dir.run_with("inspect", &["noyau figé.log"]);
    log.exited(0).said("hung-task");
}

#[test]
fn a_file_that_cannot_be_read_has_its_cause_named() {
    let work_dir = WorkDir::new();
    for (bytes, cause) in [
        (
            &b"format = 1\ntitle = \"Tw\xf6\""[..],
            "line 2 is not UTF-8",
        ),
        (b"\xd4\xc3\xb2\xa1\x02\0\x04\0", "not text"),
        ("format =\u{a0}1".as_bytes(), "no-break"),
        ("title = “t”".as_bytes(), "curly quotes"),
        (b"```toml\nformat = 1\n```", "Markdown fence"),
        (b"", "`format` is missing"),
    ] {
        work_dir.write("mine.toml", bytes);
        work_dir.run("check mine.toml").exited(2).said(cause);
    }
}

#[test]
fn a_files_text_is_escaped_in_the_terminal_and_in_junit() {
    let work_dir = WorkDir::with_scenario(
        r#"step = [{ sleep = "1s", say = "\u001b[2J" }]
expect = [{ stalled = true, say = "<&\u001b>" }]"#,
    );
    let run = work_dir.run("run scenario.toml --junit out.xml").exited(1);
    assert!(!(run.stdout + &run.stderr).contains('\u{1b}'));
    assert!(work_dir.text("out.xml").contains("&lt;&amp;\u{fffd}&gt;"));
}
