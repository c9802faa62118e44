//! The documented control protocol, and clients that violate it.

use std::net::Shutdown;

use rockfall_tests::control_client::Client;
use serde_json::{Value, json};

use crate::{ping, start_server};

const MANUAL: &str = include_str!("../../../docs/control.md");

#[test]
fn the_exchange_in_the_manual_matches_a_real_one() {
    let (net, server) = start_server("");
    let (mut client, mut last_reply) = Client::connect_with_greeting(&net);
    assert_eq!(
        std::mem::replace(&mut last_reply["pid"], 4242.into()),
        server.id()
    );
    let mut replies = 0;
    for line in MANUAL.lines() {
        if let Some(request) = line.strip_prefix("> ") {
            last_reply = client.ask(request);
        } else if let Some(reply) = line.strip_prefix("< ") {
            assert_eq!(last_reply, reply.parse::<Value>().unwrap());
            replies += 1;
        }
    }
    assert_eq!(replies, 3);

    let stats = client.ask(r#"{"command":"stats"}"#);
    let objects = [
        &stats,
        &stats["links"][0],
        &stats["apps"][0],
        &stats["rules"][0],
    ];
    for key in objects
        .iter()
        .flat_map(|object| object.as_object().unwrap().keys())
    {
        assert!(
            key == "ok" || MANUAL.contains(&format!("`{key}`")),
            "{key} is not documented"
        );
    }
}

#[test]
fn a_garbled_line_is_refused_and_the_next_one_served() {
    let (net, _server) = start_server("");
    let mut client = Client::connect(&net);
    for line in [
        &b"list"[..],
        b"\xff\0\xfe",
        b"{}",
        br#"{"command":"lsit"}"#,
        br#"{"command":"clear","name":"x"}"#,
        br#"{"command":"link","action":"down","for":5}"#,
        br#"{"command":"wait","name":"x","timeout":"5"}"#,
        br#"{"command":"wait","name":"x","hits":-1}"#,
        &[b'['; 60_000],
    ] {
        assert_eq!(client.ask(line)["error"], "bad-request");
    }
    assert_eq!(
        client.ask(r#"{"command":"add","rule":"mra rc.ack"}"#)["error"],
        "refused"
    );
    assert_eq!(
        client.ask(r#"{"command":"list"}"#),
        json!({"ok": true, "rules": []})
    );

    client.send(&[b' '; (64 << 10) + 1]);
    assert_eq!(client.read().unwrap()["error"], "bad-request");
    assert_eq!(client.read(), None);
}

#[test]
fn slow_and_silent_clients_delay_neither_traffic_nor_exit() {
    const PINGS: u64 = 1500;
    let (net, server) = start_server("--fault 'delay rc by=1us name=each'");
    let _silent = Client::connect(&net);
    let mut half_sent = Client::connect(&net);
    half_sent.send(br#"{"command":"#);
    let mut never_reads = Client::connect(&net);
    never_reads.send(&b"{\"command\":\"stats\"}\n".repeat(2000));
    let mut waiting = Client::connect(&net);
    waiting.send(b"{\"command\":\"wait\",\"name\":\"each\",\"hits\":1000000000}\n");
    let [mut late_reader, _idle_subscriber] = [(); 2].map(|()| {
        let mut client = Client::connect(&net);
        assert_eq!(client.ask(r#"{"command":"events"}"#), json!({"ok": true}));
        client
    });

    ping(&net, PINGS);

    let mut events = std::iter::from_fn(|| late_reader.read());
    assert_ne!(
        events.find(|event| event["event"] == "lost").unwrap()["count"],
        0
    );
    server.interrupt().exited(0);
    assert_eq!(waiting.read().unwrap()["error"], "failed");
}

#[test]
fn a_client_that_has_finished_writing_still_gets_its_reply() {
    let (net, _server) = start_server("--fault 'drop cnp name=never'");
    let mut client = Client::connect(&net);
    client.send(br#"{"command":"wait","name":"never","timeout":"500ms"}"#);
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.read().unwrap()["error"], "unmet");
}

#[test]
fn a_client_beyond_the_limit_is_refused_with_the_reason() {
    let (net, _server) = start_server("");
    let _clients_up_to_the_limit = Vec::from_iter((0..64).map(|_| Client::connect(&net)));
    net.run("rockfall ctl --socket control list")
        .exited(3)
        .said("64 control clients");
    ping(&net, 1);
}
