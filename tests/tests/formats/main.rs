//! The stable formats, checked against frozen samples of each version.
//!
//! The files under `v1/` are never edited. A change that needs one edited needs a new version.

use std::io::Write;
use std::os::unix::net::UnixListener;

use rockfall_tests::control_client::Client;
use rockfall_tests::netns::Namespace;
use rockfall_tests::work_dir::WorkDir;
use serde_json::{Value, json};

const SIMULATED: &str = include_str!("v1/simulated.toml");
const GUEST: &str = include_str!("v1/guest.toml");
const RESULT: &str = include_str!("v1/run/result.json");
/// `>` is a request, `<` the greeting or a reply, and `!` an event on another connection.
const CONTROL: &str = include_str!("v1/control.txt");

/// Keys of the control protocol whose values differ from run to run, or are text for people.
const VARYING_KEYS: [&str; 5] = ["time", "pid", "rockfall", "message", "notes"];

/// Whether `new` equals `old`, apart from added keys. Under one of the `varying_keys`, only the
/// type must be the same.
fn has_all_of(new: &Value, old: &Value, varying_keys: &[&str]) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().all(|(key, old)| {
            new.get(key)
                .is_some_and(|new| match varying_keys.contains(&&**key) {
                    true => std::mem::discriminant(new) == std::mem::discriminant(old),
                    false => has_all_of(new, old, varying_keys),
                })
        }),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len()
                && new
                    .iter()
                    .zip(old)
                    .all(|(new, old)| has_all_of(new, old, varying_keys))
        }
        // Parsing a float may change its last bit.
        (Value::Number(_), Value::Number(_)) => {
            (new.as_f64().unwrap() - old.as_f64().unwrap()).abs() < 1e-6
        }
        _ => new == old,
    }
}

#[test]
fn scenarios_of_format_1_still_run() {
    let work_dir = WorkDir::new();
    work_dir.write("simulated.toml", SIMULATED);
    work_dir.write("guest.toml", GUEST);
    work_dir.ok("check guest.toml").said("runs on vm");
    let result = work_dir.ok("run simulated.toml --json").json();
    assert_eq!(result["verdict"], "reproduced");
    let checks = result["checks"].as_array().unwrap();
    assert!(checks.len() == 7 && checks.iter().all(|check| check["holds"] == true));
    let control = work_dir.run("run simulated.toml --no-faults --json");
    assert_eq!(control.exited(0).json()["verdict"], "healthy");
}

#[test]
fn a_newer_scenario_is_refused_by_its_format_and_not_its_keys() {
    let work_dir = WorkDir::new();
    work_dir.write("new.toml", "format = 2\ntitle = 5\n[[act]]\nwarp = true\n");
    for command in ["check", "run", "hunt"] {
        let refused = work_dir.run(&format!("{command} new.toml")).exited(2);
        refused.said("is in format 2").said("only format 1");
    }
}

#[test]
fn a_result_of_version_1_is_read_whole_and_its_keys_are_still_written() {
    let work_dir = WorkDir::new();
    work_dir.write("result.json", RESULT);
    let old: Value = RESULT.parse().unwrap();
    let read = work_dir.ok("inspect . --json").json();
    assert!(has_all_of(&read, &old, &[]), "{read:#}");
    let output = work_dir.ok("inspect . --html report.html");
    output.said("reproduced on Linux 6.1");

    work_dir.ok("run lost-reply --out new");
    let new = work_dir.result("new");
    assert_eq!(new["version"], 1);
    for key in old.as_object().unwrap().keys() {
        assert!(new.get(key).is_some(), "{key} is gone");
    }
}

#[test]
fn a_newer_result_is_refused_by_its_version_and_not_its_layout() {
    let work_dir = WorkDir::new();
    work_dir.write("result.json", r#"{"verdict": {"is": 4}, "version": 2}"#);
    let refused = work_dir.run("inspect .").exited(2);
    refused.said("is in version 2").said("only version 1");
}

#[test]
fn a_client_of_protocol_1_still_gets_every_key() {
    let net = Namespace::create();
    let _server =
        net.start("serve --service rping --link qemu:link --ip 192.0.2.1/24 --socket control");
    let (mut client, mut reply) = Client::connect_with_greeting(&net);
    let mut watcher = Client::connect(&net);
    assert_eq!(watcher.ask(r#"{"command":"events"}"#), json!({"ok": true}));
    let mut events = Vec::new();
    for line in CONTROL.lines() {
        let (kind, text) = line.split_at(2);
        let is_kept = |new: &Value| has_all_of(new, &text.parse().unwrap(), &VARYING_KEYS);
        match kind {
            "> " => reply = client.ask(text),
            "< " => assert!(is_kept(&reply), "was {text}\nis  {reply}"),
            _ => {
                while !events.iter().any(is_kept) {
                    events.push(watcher.read().unwrap());
                }
            }
        }
    }
    assert!(!events.is_empty());
}

#[test]
fn a_newer_instance_is_refused_by_its_protocol_and_not_its_greeting() {
    let work_dir = WorkDir::new();
    let server = UnixListener::bind(work_dir.path("control")).unwrap();
    let ctl = work_dir.start("ctl --socket control list", &[]);
    let (mut stream, _) = server.accept().unwrap();
    writeln!(
        stream,
        r#"{{"protocol":2,"program":{{"name":"rockfall"}}}}"#
    )
    .unwrap();
    let refused = ctl.wait().exited(3);
    refused.said("speaks protocol 2").said("only protocol 1");
}
