//! Several hosts and NICs, in the simulator and in guests, and hosts that fail and come back.

use rockfall_tests::output::{assert_has, items, named, text};
use serde_json::Value;

use crate::{WorkDir, assert_checks_hold_as_they_say, run_expecting};

/// Eight hosts with two NICs each. On each NIC, each host pings the next, and one pings rockfall.
fn ring(extra_toml: &str) -> WorkDir {
    let host = |index: usize| match index % 8 {
        0 => "peer".to_owned(),
        index => format!("peer{}", index + 1),
    };
    let mut steps = String::new();
    for (index, nic) in (0..8).flat_map(|index| [(index, 1), (index, 2)]) {
        let (at, to) = (host(index), host(index + 1));
        steps += &format!(
            "{{ service = 'rping', start = 'at-{at}-{nic}', at = '{at}', nic = {nic} }},
            {{ client = 'rping', start = '{at}-{nic}', at = '{at}', to = '{to}', nic = {nic}, options.count = 20 }},"
        );
    }
    WorkDir::with_scenario(&format!(
        "services = ['rping']
        peer.nics = 2
        step = [{steps}
            {{ client = 'rping', start = 'home', at = 'peer8', nic = 2, options.count = 20 }},
            {{ sleep = '10m' }}]
        {extra_toml}"
    ))
}

fn failed_clients(result: &Value) -> Vec<&str> {
    let failed = items(&result["apps"]).filter(|it| it["outcome"] == "failed");
    failed.map(|it| text(&it["name"])).collect()
}

#[test]
fn one_seed_gives_one_capture_with_eight_hosts() {
    let work_dir = ring(
        "fault = [{ rule = 'drop rc chance=2%' }, { rule = 'delay roce chance=5% by=50us jitter=40us' },
            { rule = 'stall rc side=d nic=2 skip=500 for=20ms' }, { rule = 'link-down rc side=g skip=900 for=20ms' }]",
    );
    let capture = |seed: u64, out: &str| {
        work_dir.ok(&format!("run scenario.toml --seed {seed} --out {out}"));
        let result = work_dir.result(out);
        let finished = items(&result["apps"]).filter(|it| it["outcome"] == "ok");
        assert_eq!(finished.count(), 17, "{result:#}");
        assert!(items(&result["rules"]).all(|rule| rule["hits"] != 0));
        work_dir.read(&format!("{out}/capture.pcapng"))
    };
    let first = capture(7, "first");
    assert!(first == capture(7, "again") && first != capture(8, "other"));
    let result = work_dir.result("first");
    let works = items(&result["recovery"]["ports"]).filter(|it| it["state"] == "works");
    assert_eq!(works.count(), 16);
    let outages = items(&result["outages"])
        .map(|it| format!("{} {} {}", it["peer"], it["nic"], text(&it["state"])));
    assert_eq!(
        Vec::from_iter(outages),
        ["4 2 stalled", "7 1 down", "7 2 down"]
    );
}

#[test]
fn a_fault_reaches_only_the_hosts_and_nics_that_it_names() {
    for (rule, failed) in [
        ("drop any between=c,b", &["peer2-1", "peer2-2"][..]),
        ("drop roce from=h to=a nic=2", &["peer8-2"]),
        ("link-down side=h nic=2", &["home", "peer7-2", "peer8-2"]),
    ] {
        let work_dir = ring(&format!("fault = [{{ rule = '{rule}' }}]"));
        work_dir.ok("run scenario.toml --out out");
        assert_eq!(failed_clients(&work_dir.result("out")), failed, "{rule}");
    }
}

#[test]
fn a_packet_meets_the_rules_once_and_conditions_can_name_its_hosts() {
    let work_dir = ring(
        "fault = [{ rule = 'delay cm.req by=1ms name=all' }, { rule = 'drop cm.rep from=d to=c nic=1 count=1' }]
        note = [
            { say = 'yes: one REQ for each client', fault = 'all', matches = 17 },
            { say = 'yes: a sender is seen before the rules', packets = 'cm.rep from=d nic=1', count = 2 },
            { say = 'yes: two from the fifth host', packets = 'cm.req from=e', count = 2 },
            { say = 'yes: one to the first, on its second NIC', packets = 'cm.req to=a nic=2', count = 1 },
            { say = 'no: these two are no neighbours', packets = 'roce between=a,c' },
        ]",
    );
    work_dir.ok("run scenario.toml --out out");
    assert_checks_hold_as_they_say(&work_dir.result("out"));
}

#[test]
fn a_scenario_that_the_guests_cannot_run_is_skipped_before_any_boots() {
    let command = "step = [{ peer = 'true' }]";
    for (body, words) in [
        (
            format!("fault = [{{ rule = 'raise event=qp-fatal' }}]\n{command}"),
            "exec",
        ),
        (
            format!("fault = [{{ rule = 'raise event=bond-failover' }}]\n{command}"),
            "bond",
        ),
        (
            format!("peer.memory = '1000G'\npeer8.cpus = 1\n{command}"),
            "memory",
        ),
    ] {
        let work_dir = WorkDir::with_scenario(&body);
        let run = work_dir.run("run scenario.toml --out out").exited(3);
        let result = work_dir.result("out");
        assert_eq!(result["verdict"], "skipped");
        assert_has(text(&result["reason"]), words);
        assert!(!run.stderr.contains("booting") && !work_dir.path("out/kernel.log").exists());
    }
}

#[test]
fn a_guest_that_crashes_or_resets_itself_comes_back_and_takes_steps() {
    let work_dir = WorkDir::with_scenario(
        r#"services = ["rping"]
        peer2.nics = 2
        step = [
            { peer2 = "rping -c -C 1 -a ${rockfall.nic2.ip} && touch /run/first-boot" },
            { peer2 = "echo b >/proc/sysrq-trigger" },
            { peer2 = "test ! -e /run/first-boot && touch /run/second-boot" },
            { trace = "connects", function = "ucma_connect", at = "peer2" },
            { peer2 = "rping -c -C 1 -a ${rockfall.ip}" },
            { add = "raise event=mtu-change mtu=1400 side=b nic=2" },
            { start = "victim", peer2 = "sleep 600" },
            { add = "raise cm.req to=b event=crash side=b for=1s hold=true name=crash" },
            { start = "lost", peer = "rping -c -a ${peer2.ip}" },
            { wait = { fault = "crash", hits = 1 } },
            { link = "down", side = "b", nic = 2 },
            { peer2 = "until grep -qx 0 /sys/class/net/eth1/carrier; do sleep 0.1; done" },
            { peer2 = "grep -qx 1400 /sys/class/net/eth1/mtu && rping -c -C 1 -a ${rockfall.ip}" },
            { peer2 = "test ! -e /run/second-boot && echo third boot >/dev/kmsg" },
            { wait = { process = "lost", running = false } },
            { wait = { log = "third boot" } },
        ]
        note = [
            { say = "yes: the crash kills its processes", process = "victim", exit = "killed" },
            { say = "yes: a log can name its host", log = "third boot", at = "peer2" },
            { say = "no: the other host did not log that", log = "third boot", at = "peer" },
            { say = "yes: a trace counts on after the crash", trace = "connects", calls = 2 },
            { say = "yes: and a counter", counter = "peer2.nic2.rcvd_pkts", value = "1.." },
            { say = "no: the first peer has not talked to rockfall", packets = "roce from=a to=${rockfall.ip}" },
        ]"#,
    );
    work_dir.boot::<2>("scenario.toml --out out").exited(0);
    let result = work_dir.result("out");
    assert_checks_hold_as_they_say(&result);
    let events =
        items(&result["host_events"]).filter(|it| it["peer"] == 2 && it["undone_at"].is_number());
    assert!(events.map(|it| text(&it["event"])).eq(["reboot", "crash"]));
    let works = items(&result["recovery"]["ports"]).filter(|it| it["state"] == "works");
    assert_eq!(works.count(), 3);
}

#[test]
#[ignore = "slow"]
fn an_event_that_fails_in_the_guest_makes_the_run_inconclusive() {
    let work_dir = WorkDir::with_scenario(
        r#"step = [
            { peer = "rdma link delete rxe0 && ip link set eth0 down && ip link set eth0 name gone" },
            { add = "raise event=mtu-change mtu=1280 name=mtu" },
        ]"#,
    );
    work_dir.boot::<1>("scenario.toml --out out").exited(3);
    let result = work_dir.result("out");
    assert_eq!(result["verdict"], "inconclusive");
    assert!(text(&result["reason"]).contains("mtu-change to 1280 failed"));
    assert_eq!(named(&result["rules"], "mtu")["hits"], 0);
}

#[test]
fn each_of_many_clients_gets_its_own_events_and_timers() {
    let start = |n: u64| {
        let options = format!("{{ count = {n}, interval = '{}ms' }}", 41 - n);
        format!("{{ client = 'traffic', start = 'c{n}', at = 'peer', options = {options} }},")
    };
    let work_dir = WorkDir::with_scenario(&format!(
        "services = ['accept']
        step = [{} {{ sleep = '10s' }}]",
        String::from_iter((1..=40).map(start))
    ));
    work_dir.ok("run scenario.toml --out out");
    let result = work_dir.result("out");
    for n in 1..=40 {
        let client = named(&result["apps"], &format!("c{n}"));
        assert_eq!(client["outcome"], "ok");
        assert_eq!(client["counts"]["messages"], n);
    }
}

#[test]
fn large_packets_pass_again_once_a_small_mtu_is_undone() {
    let work_dir = WorkDir::with_scenario(
        r#"services = ["rping"]
        peer.programs = ["rping"]
        step = [
            { start = "first", peer = "exec rping -c -a ${rockfall.ip} -S 4000" },
            { wait = { packets = "rc", count = 20 } },
            { add = "raise event=mtu-change mtu=330" },
            { peer = "until ip route get ${rockfall.ip} | grep -q 'mtu lock 330'; do sleep 0.2; done" },
            { kill = "first", optional = true },
            { wait = { process = "first", running = false } },
            { clear = true },
            { peer = "rping -c -V -a ${rockfall.ip} -S 4000 -C 3" },
        ]"#,
    );
    work_dir.boot::<1>("scenario.toml --out out").exited(0);
}

/// Runs a scenario, and then its control, which must be healthy. Returns the first result.
fn run_with_its_control(name: &str, verdict: &str) -> Value {
    let result = run_expecting::<2>(name, verdict);
    let control = run_expecting::<2>(&format!("{name} --no-faults"), "healthy");
    assert_eq!(items(&control["host_events"]).count(), 0);
    result
}

#[test]
#[ignore = "slow"]
fn rds_fails_over_twenty_times_with_every_message_once_and_in_order() {
    let result = run_with_its_control("rds-bond-failover", "healthy");
    let undone = items(&result["host_events"]).filter(|it| it["undone_at"].is_number());
    assert_eq!(undone.count(), 10);
    let last = items(&named(&result["processes"], "a")["output"])
        .last()
        .map(text);
    assert!(
        last.unwrap()
            .ends_with("missing=0 repeated=0 damaged=0 reconnects=20"),
        "{last:?}"
    );
}

#[test]
#[ignore = "slow"]
fn nvme_multipath_loses_a_nic_and_no_data() {
    run_with_its_control("nvme-multipath-failover", "healthy");
}

#[test]
#[ignore = "slow"]
fn an_nfs_server_crashes_and_returns_under_its_client() {
    run_with_its_control("nfs-server-crash", "reproduced");
}

#[test]
#[ignore = "slow"]
fn a_host_that_never_accepts_blocks_the_others_only_on_a_new_kernel() {
    run_with_its_control("one-host-never-accepts", "healthy");
    let line = "one-host-never-accepts --kernel debian-latest --expect reproduced";
    WorkDir::new().boot::<2>(line).exited(0);
}
