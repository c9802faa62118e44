//! Up to 32 control requests, one a line. Each must get one reply, and the driver must not fail.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use rockfall_exec::Adapter;
use rockfall_fault::{Ability, PortId};
use rockfall_host::control::{ControlRequest, Instance, converse};
use rockfall_host::{DriverOptions, Standby};
use serde_json::{Value, json};

use crate::{FuzzTarget, rules, verbs};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "control",
    body,
    seeds,
    dictionary_files: &["docs/control.md", "docs/rules.md"],
};

/// The server closes the connection after a longer line.
const LONGEST_LINE: usize = 60_000;

fn body(input: &[u8]) {
    let abilities = Adapter::abilities(None).allow(Ability::Stall(PortId::A));
    let standby = Standby::engine(verbs::adapter(abilities), None).unwrap();
    let driver = standby.start(DriverOptions::default()).unwrap();
    let instance = Instance::new("fuzz", driver.handle());
    let (client, server) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || converse(&instance, &server));
        send_requests(client, input);
        driver.stop().unwrap();
    });
}

fn send_requests(mut client: UnixStream, input: &[u8]) {
    let mut replies = BufReader::new(client.try_clone().unwrap()).lines();
    let mut reply = || serde_json::from_str::<Value>(&replies.next().unwrap().unwrap()).unwrap();
    assert!(reply()["protocol"].is_u64());
    let lines = input.split(|&byte| byte == b'\n').take(32);
    for line in lines.filter(|line| (1..LONGEST_LINE).contains(&line.trim_ascii().len())) {
        let mut line = line.trim_ascii().to_vec();
        let mut request = serde_json::from_slice(&line);
        // A wait must return at once, so either `hits` or `timeout` is set to zero. The input can
        // still give any value to the other of the two.
        if let Ok(ControlRequest::Wait { hits, timeout, .. }) = &mut request {
            match timeout {
                Some(_) => *hits = Some(0),
                None => *timeout = Some(Default::default()),
            }
            line = serde_json::to_vec(request.as_ref().unwrap()).unwrap();
        }
        client.write_all(&[&line[..], b"\n"].concat()).unwrap();
        let reply = reply();
        assert!(reply["ok"] == true || reply["message"].is_string());
        assert!(reply["error"] != "failed", "{reply}");
        if matches!(serde_json::from_slice(&line), Ok(ControlRequest::Events {})) {
            return;
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let others = [
        json!({"command": "wait", "name": "r", "hits": 2, "timeout": "1s"}),
        json!({"command": "wait", "name": "r"}),
        json!({"command": "link", "action": "down", "side": "a", "for": "5ms"}),
        json!({"command": "link", "action": "stall"}),
        json!({"command": "release", "name": "r"}),
        json!({"command": "remove", "name": "r"}),
        json!({"command": "list"}),
        json!({"command": "stats"}),
        json!({"command": "clear"}),
        json!({"command": "events"}),
    ];
    let seed = |(rule, other)| {
        let add = json!({"command": "add", "rule": format!("{rule} name=r")});
        format!("{add}\n{other}\n").into_bytes()
    };
    let pairs = rules::examples().zip(others.iter().cycle());
    pairs.map(seed).collect()
}
