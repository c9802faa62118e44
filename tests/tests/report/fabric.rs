//! The report on a run with many hosts. The capture is the simulator's, and the record is made up.

use std::net::IpAddr;
use std::time::Duration;

use rockfall_apps as apps;
use rockfall_clock::Instant;
use rockfall_device::{IpNet, Node};
use rockfall_fault::{FaultConfig, Faults, Ports};
use rockfall_host::Capture;
use rockfall_sim::Sim;
use serde_json::{Value, json};

use crate::{Browser, HOSTILE_MARKUP, WorkDir, frames_drawn};

/// The lab's address of a NIC. rockfall is peer 0.
fn address(peer: u8, nic: u8) -> IpAddr {
    match nic {
        1 => [192, 0, 2, peer + 1].into(),
        _ => [198, 51, 100, peer + 1].into(),
    }
}

/// Makes the run folder `run`. `nics` has the number of NICs of each host. Each ping is (from peer,
/// to peer, NIC), and one starts each second. `extra_keys` has further keys for `result.json`.
fn work_dir_with_fabric_run(
    nics: &[u8],
    pings: &[(u8, u8, u8)],
    rule: &str,
    extra_keys: Value,
) -> WorkDir {
    let work_dir = WorkDir::with_scenario("step = [{ sleep = '5s' }]");
    work_dir.ok("run scenario.toml --out run");
    let mut sim = Sim::with_rules(Faults::new(FaultConfig {
        abilities: Sim::abilities_on(Ports::of_hosts(nics.iter().map(|&it| it.into()))),
        ..FaultConfig::default()
    }));
    let of_host = |(peer, &count)| (1..=count).map(move |nic| (peer, nic));
    let ports = Vec::from_iter(
        [(0, 1)]
            .into_iter()
            .chain((1..).zip(nics).flat_map(of_host)),
    );
    for (index, &(peer, nic)) in ports.iter().enumerate() {
        let mut config = Sim::config(index, 0);
        config.addresses = vec![IpNet::new_assert(address(peer, nic), 24)];
        sim.add(Node::builder(config).build().unwrap());
        let service = apps::service("rping", None, &[]).unwrap();
        sim.node_mut(index).start(Instant::ZERO, service).unwrap();
    }
    (sim.faults_mut().add(Instant::ZERO, rule.parse().unwrap())).unwrap();
    let mut capture = Capture::create(&work_dir.path("run/capture.pcapng")).unwrap();
    for &(from, to, nic) in pings {
        let options = [("count".into(), "1".into())];
        let client = apps::client("rping", None, &options, address(to, nic)).unwrap();
        let (index, now) = (ports.iter().position(|&it| it == (from, nic)), sim.now());
        sim.node_mut(index.unwrap()).start(now, client).unwrap();
        sim.run_until(now + Duration::from_secs(1), &mut capture);
    }
    capture.finish().unwrap();

    let mut record = work_dir.result("run");
    let host = |(peer, &count)| json!({ "nics": Vec::from_iter((1..=count).map(|nic| [address(peer, nic)])) });
    record["hosts"] = (1..).zip(nics).map(host).collect();
    (record.as_object_mut().unwrap()).extend(extra_keys.as_object().unwrap().clone());
    work_dir.write("run/result.json", record.to_string());
    work_dir
}

fn open_report(browser: &mut Browser, work_dir: &WorkDir) {
    work_dir.ok("inspect run --html page.html");
    browser.open(&work_dir.path("page.html"));
}

/// For each REQ, the headings that are nearest to the left and the right end of its arrow.
const ENDS_OF_REQUESTS: &str = r#"[...document.querySelectorAll(".arrow")]
    .filter(it => it.querySelector("b").innerText == "REQ")
    .map(it => it.getBoundingClientRect())
    .map(box => [box.left, box.right].map(x => [...document.querySelectorAll(".heading .wire span")]
        .find(it => Math.abs(it.getBoundingClientRect().left - x) < 3)?.firstChild.innerText).join(" "))"#;

#[test]
fn each_of_eight_hosts_has_its_lifeline_outages_and_events() {
    let rule = "drop rc.send from=d count=1 name=loss";
    let extra_keys = json!({
        "rules": [{ "name": "loss", "rule": rule, "matches": 1, "hits": 1 }],
        "outages": [
            { "peer": 3, "nic": 2, "state": "down", "at": 1.5, "ended_at": 3.5 },
            { "peer": 8, "state": "stalled", "at": 4.0 },
        ],
        "host_events": [
            { "peer": 5, "event": "crash", "at": 0.5, "happened_at": 1.2, "undone_at": 3.2 },
            { "peer": 1, "nic": 2, "event": "address-removal", "at": 3.6, "failure": HOSTILE_MARKUP },
            { "peer": 2, "event": "qp-fatal", "at": 3.8, "happened_at": 3.8 },
            { "peer": 7, "event": "reboot", "at": 4.2 },
        ],
        "messages": [{ "peer": 6, "at": 1.6, "text": "eth0: link is up", "more": 0, "last_at": 1.6 }],
        "findings": [{ "peer": 4, "at": 2.5, "kind": "warning", "title": "WARNING: in rxe_qp_do_cleanup",
                       "frames": [], "described": true }],
        "recovery": { "ports": [{ "peer": 3, "state": "works" }, { "peer": 3, "nic": 2, "state": "works" }] },
    });
    let pings = [(1, 3, 2), (8, 2, 1), (6, 0, 1), (4, 5, 1), (2, 200, 1)];
    let work_dir = work_dir_with_fabric_run(&[2, 1, 2, 1, 1, 1, 1, 1], &pings, rule, extra_keys);
    work_dir.write("run/kernel8.log", "the eighth console");
    let mut browser = Browser::start();
    open_report(&mut browser, &work_dir);

    assert_eq!(
        browser.texts(".heading b").join(" "),
        "peer peer2 peer3 peer4 peer5 peer6 peer7 peer8 rockfall"
    );
    assert_eq!(
        browser.evaluate(ENDS_OF_REQUESTS),
        json!(["peer peer3", "peer2 peer8", "peer6 rockfall", "peer4 peer5"])
    );
    let inspected = work_dir.ok("inspect run --json").json();
    assert_eq!(frames_drawn(&mut browser), inspected["capture"]["frames"]);
    browser.assert_shows(".arrow.no-head", &["192.0.2.3 to 192.0.2.201"]);
    browser.assert_shows(
        "#sequence .row",
        &[
            "REQ NIC 2",
            "crash on peer5 is pending",
            "crash on peer5 has happened after 700 ms",
            "The link of peer3 NIC 2 is down",
            "dropped by loss",
            "crash on peer5 is undone after 2 s",
            &format!("address-removal on peer NIC 2 failed: {HOSTILE_MARKUP}"),
            "The link of peer8 is stalled",
            "reboot on peer7 never finished",
        ],
    );
    browser.assert_shows(
        "#overview text",
        &[
            "from peer8\nfrom rockfall",
            "peer3 NIC 2 link\ndown for 2 s\npeer8 link\nstalled",
            "peer NIC 2 address-removal\nfailed\npeer2 qp-fatal\npeer5 crash\npending\nin force for 2 s",
            "peer7 reboot\nnever finished\npeer4 kernel\nwarning",
        ],
    );
    browser.assert_shows("#recovery", &["NIC 1 of peer3", "NIC 2 of peer3"]);
    browser.assert_shows("#stacks", &["The kernel of peer4 reported"]);
    browser.assert_shows("#logs", &["the console of peer8", "the eighth console"]);

    (work_dir.ok("inspect run"))
        .said("among peer2, peer8")
        .said("peer4 <- peer5  REP")
        .said("on peer4, kernel: WARNING")
        .said("happened, and was undone after 2 s");
}

#[test]
fn rockfall_has_a_lifeline_among_several_peers_only_if_it_took_part() {
    let mut browser = Browser::start();
    for (nics, ping, names, line) in [
        (
            &[1, 1, 1][..],
            (3, 1, 1),
            "peer peer2 peer3",
            "peer <- peer3  REQ\n",
        ),
        (
            &[2, 2],
            (2, 1, 2),
            "peer peer2",
            "peer <- peer2  REQ (NIC 2)",
        ),
        (
            &[1, 1],
            (2, 0, 1),
            "peer peer2 rockfall",
            "peer2 -> rockfall  REQ\n",
        ),
        (&[1], (1, 0, 1), "peer rockfall", "peer -> rockfall  REQ\n"),
    ] {
        let work_dir = work_dir_with_fabric_run(nics, &[ping], "drop ud", json!({}));
        open_report(&mut browser, &work_dir);
        assert_eq!(browser.texts(".heading b").join(" "), names);
        work_dir.ok("inspect run").said(line);
    }
}
