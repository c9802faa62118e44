//! The command refuses a scenario or rule past a limit, and keeps only part of a huge log.

use rockfall_tests::netns::Namespace;

use crate::run_with_rlimits;

/// Asserts that the command exits with the status for bad input, and prints `words`.
#[track_caller]
fn assert_refused(net: &Namespace, arguments: &str, words: &str) {
    run_with_rlimits(net, arguments).exited(2).said(words);
}

#[test]
fn a_scenario_past_a_limit_is_refused() {
    let net = Namespace::create();
    let list = |key: &str, entry: &str, count| format!("{key} = [{}]\n", entry.repeat(count));
    let sleeps = |key, count| list(key, "{ sleep = '1s' },\n", count);
    let rules: String = (0..257)
        .map(|n| format!("{{ rule = 'drop name={n}' }},\n"))
        .collect();
    let notes = |pattern: &str, count| {
        list("step", "{ peer = 'true' }", 1)
            + &list("note", &format!("{{ log = '{pattern}' }},\n"), count)
    };
    let (value, uses) = ("x".repeat(400_000), "${a}".repeat(100_000));
    let client = |option| format!("step = [{{ client = 'traffic', options.{option} }}]\n");
    for (body, words) in [
        ("#\n".repeat(1 << 19), "over 1 MiB"),
        (sleeps("step", 10_001), "at most 10000 steps"),
        (
            sleeps("step", 1) + "[[note]]\n" + &list("sequence", "'cm',\n", 10_000),
            "at most 10000 steps",
        ),
        (
            format!("[[step]]\nrepeat = 50001\n{}", sleeps("steps", 2)),
            "at most 100000 steps",
        ),
        (
            format!("params.a = '{value}'\nstep = [{{ peer = '{uses}' }}]"),
            "at most 16777216 bytes",
        ),
        (notes("a", 101), "at most 100 regular expressions"),
        (notes(r"\w{100}", 1), "over 2 MiB"),
        (list("fault", &rules, 1), "at most 256 rules"),
        (
            list("step", "{ sleep = '366days' }", 1),
            "the limit is 365 days",
        ),
        (client("connections = 65537"), "from 1 to 65536"),
        (client("depth = 4097"), "from 1 to 4096"),
        (client("size = 1073741825"), "from 0 to 1073741824"),
        (format!("step = {}", "[".repeat(100_000)), "not TOML"),
    ] {
        net.write("big.toml", format!("format = 1\ntitle = 't'\n{body}"));
        assert_refused(&net, "check big.toml", words);
    }
    assert_refused(&net, "check /dev/zero", "over 1 MiB");
}

#[test]
fn a_rule_past_a_limit_is_refused() {
    let net = Namespace::create();
    for (rule, words) in [
        ("duplicate copies=1025", "from 1 to 1024"),
        ("replay last=1025", "from 1 to 1024"),
        ("delay by=366days", "the limit is 365 days"),
        ("stall every=999us", "1ms or more"),
        ("throttle rate=999b/s", "between 1kb/s and 10000Gb/s"),
        (&format!("drop name={}", "a".repeat(201)), "up to 200"),
    ] {
        assert_refused(&net, &format!("run lost-reply --fault '{rule}'"), words);
    }
}

#[test]
fn a_region_that_there_is_no_memory_for_is_refused() {
    let net = Namespace::create();
    let connect = "connect traffic 127.0.0.1 --link udp --ip 127.0.0.2/8 --size 1073741824";
    assert_refused(&net, connect, "lower `size`");
}

#[test]
fn a_log_is_read_in_bounded_memory() {
    let net = Namespace::create();
    let headline = "INFO: task a:1 blocked for more than 120 seconds.\n";
    let stack = format!("Call Trace:\n{}", " f+0x1/0x2\n".repeat(200));
    let others = String::from_iter((0..1100).map(|n| format!("{headline} f{n}+0x1/0x2\n")));
    let log = format!("{}\n{headline}{stack}{others}", "x".repeat(1 << 20));
    net.write("log", log);
    let report = run_with_rlimits(&net, "inspect log --json")
        .exited(0)
        .json();
    let findings = &report["findings"];
    assert_eq!(report["findings_omitted"], 101);
    assert_eq!(findings.as_array().unwrap().len(), 1000);
    assert_eq!(findings[0]["frames"].as_array().unwrap().len(), 128);
}
