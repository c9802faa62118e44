use rockfall_format::{Scenario, ScenarioError, Settings, Source};

use crate::library::{self, LIBRARY};
use crate::runner::runs_under_exec;

const HEAD: &str = "format = 1\ntitle = \"t\"\n";
const APP: &str = "[[step]]\nstart = \"app\"\npeer = \"true\"\n";

fn read(text: &str, settings: &Settings) -> Result<Scenario, ScenarioError> {
    crate::read(
        &Source::from_text("test", text).with_library(library::bundled),
        settings,
    )
}

fn with_control(control: bool) -> Settings {
    Settings {
        control,
        ..Settings::default()
    }
}

/// Reading `text` must fail with `words`, and point at the part between `«` and `»`.
#[track_caller]
fn assert_mistake(text: &str, words: &str) {
    let (before, rest) = text.split_once('«').unwrap();
    let (marked, after) = rest.split_once('»').unwrap();
    let before = format!("{HEAD}{before}");
    let shown = read(&format!("{before}{marked}{after}"), &Settings::default())
        .unwrap_err()
        .to_string();
    let (line, column) = (
        before.split('\n').count(),
        before.rsplit('\n').next().unwrap().len() + 1,
    );
    for wanted in [
        &format!("test.toml:{line}:{column}"),
        &format!(" {}\n", "^".repeat(marked.len())),
        words,
    ] {
        assert!(
            format!("{shown}\n").contains(wanted),
            "no {wanted:?} in\n{shown}"
        );
    }
}

#[test]
fn a_misspelling_is_pointed_at_with_the_nearest_word() {
    for (text, nearest) in [
        ("«servces» = []", "services"),
        ("services = [\"«rpnig»:1\"]", "rping"),
        ("[[fault]]\naction = «\"dorp\"»", "drop"),
        ("[[fault]]\naction = \"drop\"\n«cuont» = 1", "count"),
        ("[[fault]]\nrule = \"drop «cm.rqe»\"", "cm.req"),
        ("[[step]]\n«wiat» = {}", "wait"),
        ("[[step]]\nlink = «\"donw\"»", "down"),
        (
            "params = { size = 1 }\n[[step]]\npeer = \"echo ${«sise»}\"",
            "size",
        ),
        (
            "[[step]]\nclient = \"rping\"\noptions = { «conut» = 1 }",
            "count",
        ),
        (
            "[[step]]\nwait = { packets = \"cm.rej\", fields = { «reasn» = 8 } }",
            "reason",
        ),
        (
            "[[step]]\nwait = { counter = «\"fault_droped\"», value = 1 }",
            "fault_dropped",
        ),
        (&format!("{APP}[[step]]\nkill = «\"ap\"»"), "app"),
        (
            &format!("{APP}[[symptom]]\nprocess = \"app\"\n«blocked_on» = \"f\""),
            "blocked_in",
        ),
        (
            &format!("{APP}[[symptom]]\nkernel = «\"softlockup\"»"),
            "soft-lockup",
        ),
    ] {
        assert_mistake(text, &format!("did you mean `{nearest}`?"));
    }
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    for (text, reason) in [
        ("[[step]]\nsleep = «5»", "has no unit"),
        (
            "[[step]]\n«run» = 'dmesg'",
            "one of: client, service, peer,",
        ),
        ("[[symptom]]\n«dmesg» = 'oops'", "one of: process, client,"),
        ("[[step]]\npeer = 'echo ${«HOME»}'", "write `$${`"),
        (
            "[[fault]]\nrule = 'drop rc'\n«name» = 'x'",
            "inside the rule",
        ),
        ("[[fault]]\naction = \"drop\"\nchance = «\"150%\"»", "150%"),
        ("services = [\"rping:«70000»\"]", "not a port"),
        (
            "[[step]]\nsleep = \"1s\"\n«kill» = \"app\"",
            "does not go with `sleep`",
        ),
        (
            "[[step]]\nwait = { packets = \"cm\", count = «\"5..3\"» }",
            "ends before it starts",
        ),
        (
            "[[step]]\nwait = { packets = \"cm\", first = «\"5s\"» }",
            "takes a range",
        ),
        ("[[step]]\nwait = { «log» = \"x\" }", "needs a real kernel"),
        (
            "verdict = «\"reproduced\"»\n[[step]]\nsleep = \"1s\"",
            "nothing to reproduce",
        ),
        (
            &format!("{APP}[[expect]]\n«stalled» = false"),
            "only in the simulator",
        ),
        (
            &format!("{APP}[[expect]]\nprocess = \"app\"\noutput = «\"(\"»"),
            "not a regular expression",
        ),
        (
            &format!("{APP}[[expect]]\nprocess = \"app\"\n«at_least» = \"1s\""),
            "needs `blocked_in`",
        ),
        (
            "[[step]]\npeer2 = 'true'\n[[step]]\nlink = 'down'\n«side» = 'c'",
            "no step has a `peer3` command",
        ),
        (
            "[[step]]\npeer = 'true'\n[[step]]\nlink = 'down'\nnic = «2»",
            "needs NIC 2, which peer does not have",
        ),
        (
            "[[step]]\npeer = 'true'\n[[expect]]\n«counter» = 'peer4.sent_pkts'\nvalue = 1",
            "no step has a `peer4` command",
        ),
        (
            "[[step]]\npeer = 'true'\n[[expect]]\nlog = 'x'\nat = «'rockfall'»",
            "has no kernel",
        ),
        (
            "[[step]]\npeer = 'true'\n[[step]]\n«add» = 'drop rc to=b'",
            "no step has a `peer2` command",
        ),
        (
            "[[step]]\n«add» = 'raise event=crash'",
            "no step has a `peer` command",
        ),
        (
            &format!(
                "bug = {{ affected = '6.1..6.12', unaffected = «'6.12.9..'» }}\n{APP}[[symptom]]\nlog = 'x'"
            ),
            "overlaps the affected `6.1..6.12`",
        ),
        (
            &format!("bug.affected = «'v6.1'»\n{APP}[[symptom]]\nlog = 'x'"),
            "not a kernel version",
        ),
        (
            &format!("{APP}[[step]]\nwait = {{ leak = «'qp'» }}"),
            "measured after the last step",
        ),
        (
            &format!("{APP}[[expect]]\nleak = «'slab:../x'»"),
            "not the name of a slab cache",
        ),
        ("peer.nics = «5»\n[[step]]\npeer = 'true'", "from 1 to 4"),
        (
            "peer.bond = true\npeer2.nics = «1»\n[[step]]\npeer = 'true'",
            "two NICs or more",
        ),
        (
            "[peer2]\n«exec» = true\n[[step]]\npeer = 'true'",
            "is for all hosts",
        ),
        (
            "[[step]]\nclient = 'rping'\nat = 'peer2'\nto = «'peer2'»",
            "its own host",
        ),
    ] {
        assert_mistake(text, reason);
    }
}

#[test]
fn a_keyword_may_be_in_any_case_and_a_unit_apart_from_its_number() {
    let bound = |text: &str| {
        let scenario = read(&format!("{HEAD}{text}"), &Settings::default()).unwrap();
        format!("{:?} {:?}", scenario.faults, scenario.steps)
    };
    let typed = "fault = [{ action = 'Drop', match = 'RC', chance = '5 %' }]
        step = [{ link = 'DOWN' }, { sleep = '5 S' }, { sleep = '1M' }]";
    let plain = "fault = [{ rule = 'drop rc chance=5%' }]
        step = [{ link = 'down' }, { sleep = '5s' }, { sleep = '60s' }]";
    assert_eq!(bound(typed), bound(plain));
}

#[test]
fn a_newer_format_is_named_before_its_keys_are_read() {
    let mistake = read("format = 2\nnew_key = 1", &Settings::default()).unwrap_err();
    assert!(mistake.to_string().contains("in format 2"), "{mistake}");
}

#[test]
fn the_file_as_run_reads_back_as_the_same_run() {
    let settings = Settings {
        params: vec![("word".into(), "a \"${b}\"\n".into())],
        seed: Some(u64::MAX),
        faults: vec!["drop rc count=1".parse().unwrap()],
        ..Settings::default()
    };
    let steps = "[[step]]\nsleep = \"1s\"";
    for body in [
        format!("params = {{ word = 1 }}\n{steps}"),
        format!("seed = 3 # a comment\n[params]\nword = 'x'\n[[fault]]\nrule = 'drop cm'\n{steps}"),
        format!("params.word = 1\nfault = [{{ rule = 'drop cm' }},]\n{steps}"),
        format!("params.word = 1\nfault = {{ rule = 'drop cm' }}\n{steps}"),
        format!("params.word = 1\n[fault]\nrule = 'drop cm'\n{steps}"),
    ] {
        let first = read(&format!("{HEAD}{body}"), &settings).unwrap();
        let again = read(&first.as_run, &Settings::default()).unwrap();
        assert_eq!(first.params["word"], settings.params[0].1);
        assert_eq!(
            (again.seed, again.params, again.faults),
            (u64::MAX, first.params, first.faults)
        );
    }
}

#[test]
fn a_rule_that_cannot_be_written_into_the_file_is_refused() {
    let text = format!("{HEAD}fault.rule = 'drop cm'\nstep = [{{ sleep = '1s' }}]");
    let mut settings = Settings::default();
    read(&text, &settings).unwrap();
    settings.faults.push("drop rc".parse().unwrap());
    let mistake = read(&text, &settings).unwrap_err();
    assert!(mistake.to_string().contains("[[fault]]"), "{mistake}");
}

#[test]
fn the_control_run_has_its_own_steps_and_values() {
    let text = format!(
        "{HEAD}params = {{ n = 1 }}\ncontrol = {{ n = 2 }}\nstep = [{{ sleep = '1s', only = 'faults' }}, {{ sleep = '1s' }}]"
    );
    let shape = |control| {
        let scenario = read(&text, &with_control(control)).unwrap();
        (scenario.params["n"].clone(), scenario.steps.len())
    };
    assert_eq!(
        [shape(false), shape(true)],
        [("1".into(), 2), ("2".into(), 1)]
    );
}

#[test]
fn every_bundled_file_is_valid_and_has_its_metadata() {
    for bundled in LIBRARY {
        let name = bundled.name;
        assert_eq!(
            LIBRARY.iter().filter(|other| other.name == name).count(),
            1,
            "{name}"
        );
        for control in [false, true] {
            let read = crate::read(&bundled.source(), &with_control(control));
            let scenario = read.unwrap_or_else(|mistake| panic!("{mistake}"));
            let is_simulated = bundled.category == "sim";
            assert!(
                scenario.about.is_some() && scenario.takes.is_some(),
                "{name} needs `about` and `takes`"
            );
            assert_eq!(
                scenario.fidelity.is_none(),
                is_simulated
                    || scenario.may_exec
                    || ["setup", "workloads"].contains(&bundled.category),
                "the `fidelity` of {name}"
            );
            if let Some(bug) = &scenario.bug {
                let has_commit = bug.fixed_by.is_some() || bug.introduced_by.is_some();
                // `prove` leaves out a bug with no unaffected range. Its table only serves hunts.
                let is_complete = match bug.unaffected.is_empty() {
                    true => !has_commit && bug.hunt_signature.is_some(),
                    false => has_commit,
                };
                assert!(is_complete && bug.subsystem.is_some(), "{name}");
            }
            assert_eq!(scenario.peers == 0, is_simulated, "the category of {name}");
        }
    }
}

#[test]
fn the_manuals_examples_are_valid() {
    let manual = include_str!("../../docs/scenarios.md");
    let examples: Vec<&str> = manual
        .split("```toml\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        read(example, &Settings::default()).unwrap_or_else(|mistake| panic!("{mistake}"));
    }
}

#[test]
fn a_truncated_file_causes_no_panic_and_no_raw_escape_in_the_error() {
    let text = library::bundled("cm-destroy-hang")
        .unwrap()
        .text()
        .replace("down", "dówn\u{1b}");
    for (end, _) in text.char_indices() {
        if let Err(mistake) = read(&text[..end], &Settings::default()) {
            assert!(!mistake.to_string().contains('\u{1b}'), "{mistake:?}");
        }
    }
}

#[test]
fn a_built_in_name_in_a_comment_is_not_a_use_of_it() {
    let with = |line: &str| {
        let text = format!("{HEAD}peer.exec = true\n{APP}{line}");
        read(&text, &Settings::default()).unwrap()
    };
    for line in [
        "# ${rockfall.ip6} ${shared} ${here}",
        "say = '$${rockfall.ip6} $${shared} $${here}'",
    ] {
        let scenario = with(line);
        assert!(runs_under_exec(&scenario), "{line}");
        assert!(!scenario.uses.shared && !scenario.uses.here, "{line}");
    }
    let scenario = with("[[step]]\npeer = 'ping ${rockfall.ip6} ${shared} ${here}'");
    assert!(!runs_under_exec(&scenario));
    assert!(scenario.uses.shared && scenario.uses.here);
}

#[test]
fn a_written_document_means_what_its_source_did() {
    // Line numbers change, and so does the name of a command that has no `start`.
    let lines =
        regex::Regex::new(r#"(setup-)?line(: |-)\d+|setup: (None|Some\("[^"]*"\))"#).unwrap();
    let meaning = |source: &Source| {
        let mut scenario = crate::read(source, &Settings::default()).unwrap();
        scenario.as_run.clear();
        lines.replace_all(&format!("{scenario:?}"), "").into_owned()
    };
    let odd = format!("{HEAD}peer = {{ kernel = 6.10, sysctl.a.'b.c' = '007' }}\n{APP}");
    let odd = Source::from_text("odd", &odd);
    assert!(meaning(&odd).contains("KernelSeries(6, 10)"));
    for source in LIBRARY.iter().map(|it| it.source()).chain([odd]) {
        let written = source.with_text(source.document().unwrap().to_toml());
        assert_eq!(meaning(&written), meaning(&source));
    }
}

#[test]
fn a_document_written_elsewhere_keeps_its_folder() {
    let text =
        format!("{HEAD}params.a = '${{here}}'\nabout = '${{a}} ${{here}} $${{here}}'\n{APP}");
    let source = Source::from_text("test", &text);
    let moved = (source.document().unwrap()).to_toml_away_from("/a${b}".as_ref(), "home");
    let about = read(&moved, &Settings::default()).unwrap().about;
    assert_eq!(about.unwrap(), "/a${b} /a${b} ${here}");
}

#[test]
fn each_host_has_the_common_settings_and_then_its_own() {
    let text = format!(
        "{HEAD}peer = {{ nics = 2, modules = ['brd'], cpus = 2 }}
        peer3 = {{ nics = 4, modules = ['loop'] }}
        about = '${{peer3.nic4.ip}} ${{peer8.ip6}} ${{peer.nic2.device}} ${{rockfall.nic3.ip}}'
        step = [{{ peer = 'true' }}]"
    );
    let scenario = read(&text, &Settings::default()).unwrap();
    let hosts = (scenario.hosts.iter()).map(|it| (it.nic_count(), it.modules.join(" "), it.cpus));
    let expected = [(2, "brd"), (2, "brd"), (4, "brd loop")];
    assert!(hosts.eq(expected.map(|(nics, modules)| (nics, modules.into(), Some(2)))));
    let about = scenario.about.unwrap();
    assert_eq!(about, "198.18.0.4 2001:db8::9 rxe1 203.0.113.1");
}
