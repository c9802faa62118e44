//! Several runs from one command.

use crate::WorkDir;

fn last_row_named(table: &str, name: &str) -> String {
    let row = table.lines().rfind(|row| row.starts_with(name)).unwrap();
    row.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn repeats_take_the_next_seeds_and_are_counted_in_a_table() {
    let work_dir = WorkDir::new();
    let run = work_dir
        .ok("run lost-reply lossy-link --repeat 3 --seed 5 --set pings=30 --set lost=3 --out all");
    assert_eq!(
        last_row_named(&run.stdout, "lost-reply"),
        "lost-reply reproduced reproduced 3 of 3"
    );
    assert_eq!(
        last_row_named(&run.stdout, "lossy-link"),
        "lossy-link healthy healthy 3 of 3"
    );
    let last = work_dir.result("all/lossy-link-sim-3");
    assert_eq!(
        (&last["seed"], &last["params"]["pings"]),
        (&7.into(), &"30".into())
    );
    assert_eq!(
        work_dir.result("all/lost-reply-sim-1")["rules"][0]["hits"],
        3
    );
}

#[test]
fn junit_distinguishes_failures_errors_and_skips() {
    let work_dir = WorkDir::with_scenario("step = [{ wait = { packets = 'cm' } }]");
    work_dir.run("run lossy-link lost-reply scenario.toml cm-destroy-hang --on sim --expect healthy --junit out.xml").exited(1);
    let xml = work_dir.text("out.xml");
    assert!(
        xml.contains(r#"tests="4" failures="1" errors="1""#) && xml.contains(r#"skipped="1""#),
        "{xml}"
    );
    let cases = xml.split("<testcase ").skip(1);
    let second_lines = cases.map(|case| case.lines().nth(1).unwrap().trim());
    let elements = second_lines.map(|line| line.split([' ', '>']).next().unwrap());
    assert_eq!(
        elements.collect::<Vec<_>>(),
        ["<system-out", "<failure", "<error", "<skipped"]
    );
}

#[test]
fn json_is_one_line() {
    let work_dir = WorkDir::new();
    for line in [
        "run lost-reply --out run",
        "run lost-reply --repeat 2",
        "inspect run",
        "hunt lost-reply --seeds 1",
        "list",
    ] {
        let stdout = work_dir.ok(&format!("{line} --json")).stdout;
        assert_eq!(stdout.lines().count(), 1, "{line}");
    }
}
