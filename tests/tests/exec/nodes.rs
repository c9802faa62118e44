//! `--node` and `--nics`: several hosts on one device, each with several NICs.

use rockfall_tests::command::{Finished, Running};

use crate::user::{HERE, User, pings, report};

/// Keeps a shared device with two NICs on each node, until it is dropped.
pub(crate) fn fabric(user: &User) -> Running {
    let mut holder =
        user.spawn("rockfall exec --node 8 --nics 2 -- sh -c 'echo up; exec sleep 3600'");
    holder.wait_for("up");
    holder
}

/// Starts a persistent rping server on a node, and waits until the device has `listeners` in all.
pub(crate) fn rping_server(user: &User, node: u8, listeners: u64) -> Running {
    let server = user.spawn(&format!(
        "rockfall exec --node {node} -- rping -s -P -S 2000"
    ));
    user.until_counted("exec_listeners", listeners);
    server
}

#[track_caller]
pub(crate) fn rping(user: &User, flags: &str, to: &str) -> Finished {
    user.run(&format!(
        "rockfall exec {flags} -- rping -c -v -V -C 2 -S 2000 -a {to}"
    ))
}

/// Asserts that an rping client's REQ to `to` gets no answer.
#[track_caller]
pub(crate) fn assert_unreachable(user: &User, flags: &str, to: &str) {
    rping(user, &format!("{flags} --cm-timeout 50ms"), to).said("RDMA_CM_EVENT_UNREACHABLE");
}

#[test]
fn each_nic_is_a_device_with_its_own_address_guid_and_pci_slot() {
    let user = User::new();
    user.put(
        "look",
        r#"echo "$ROCKFALL_IP1 $ROCKFALL_IP4"; ibv_devices; rdma link; ibstat rxe3
        ibv_devinfo -v -d rxe2 | grep GID
        cd /sys/class/infiniband/rxe1
        echo "$(basename "$(readlink -f device)") numa $(cat device/numa_node)""#,
    );
    let seen = user
        .ok("rockfall exec --node 3 --nics 4 -- sh -e look")
        .said("127.0.0.6 127.0.3.6\n")
        .said("link rxe3/1 state ACTIVE")
        .said("CA 'rxe3'")
        .said("::ffff:127.0.2.6, RoCE v2")
        .said("00fa:00:02.0 numa 0");
    let devices = seen
        .stdout
        .lines()
        .filter(|line| line.starts_with("    rxe"));
    let guids = [
        "00727ffffe000006",
        "00727ffffe000106",
        "00727ffffe000206",
        "00727ffffe000306",
    ];
    let expected = (0..).zip(guids).map(|(n, guid)| format!("rxe{n} {guid}"));
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    assert_eq!(Vec::from_iter(devices.map(words)), Vec::from_iter(expected));
    user.ok(r#"rockfall exec --nics 2 -- rockfall exec --private -- sh -c 'echo "$ROCKFALL_IP1 <$ROCKFALL_IP2>"'"#)
        .said(&format!("{HERE} <>"));
}

#[test]
fn each_node_has_its_own_ports_and_is_reached_on_each_nic() {
    let user = User::new();
    let _fabric = fabric(&user);
    let _servers = [rping_server(&user, 2, 1), rping_server(&user, 3, 2)];
    let rules = "--json --fault 'ecn cm.req from=a to=b nic=1' --fault 'ecn cm.req to=c nic=2'";
    for (to, hits) in [
        ("127.0.0.4", [1, 0]),
        ("127.0.1.6", [0, 1]),
        ("127.0.0.6", [0, 0]),
    ] {
        let client = rping(&user, &format!("--node 1 {rules}"), to).exited(0);
        let rules = &report(&client)["rules"];
        assert_eq!([&rules[0]["hits"], &rules[1]["hits"]], hits, "{to}");
        assert_eq!(pings(&client), 2);
    }
    assert_eq!(pings(&rping(&user, "--node 2", "127.0.0.1")), 2);
    for to in ["127.0.0.8", "127.0.0.1"] {
        rping(&user, "--node 1", to).said("RDMA_CM_EVENT_REJECTED, error 8");
    }
    user.run("rockfall exec --node 1 -- rping -s -a 127.0.0.4")
        .said("Cannot assign requested address");
}

#[test]
fn a_job_with_no_node_reaches_the_nodes_and_is_reached() {
    let user = User::new();
    let _plain = user.serve("rping -s -P -S 2000");
    let _node = rping_server(&user, 2, 2);
    assert_eq!(pings(&rping(&user, "", "127.0.0.4")), 2);
    assert_eq!(pings(&rping(&user, "--node 3", HERE)), 2);
}

#[test]
fn a_link_fault_and_a_partition_spare_the_other_nics_and_nodes() {
    let user = User::new();
    let _fabric = fabric(&user);
    let _server = rping_server(&user, 2, 1);
    user.ok("rockfall ctl add link-down side=b nic=2");
    user.ok("rockfall exec --node 2 -- rdma link")
        .said("rxe0/1 state ACTIVE")
        .said("rxe1/1 state DOWN");
    assert_unreachable(&user, "--node 1", "127.0.1.4");
    assert_eq!(pings(&rping(&user, "--node 1", "127.0.0.4")), 2);
    user.ok("rockfall ctl clear; rockfall ctl add drop any between=a,b");
    assert_unreachable(&user, "--node 1", "127.0.0.4");
    assert_eq!(pings(&rping(&user, "--node 3", "127.0.1.4")), 2);
    let count = |nic| format!("$(cat /sys/class/infiniband/{nic}/ports/1/hw_counters/rcvd_pkts)");
    let (unused, used) = (count("rxe0"), count("rxe1"));
    user.ok(&format!(
        "rockfall exec --node 3 -- sh -ec 'test {unused} = 0; test {used} -gt 8'"
    ));
}

#[test]
fn a_nested_exec_inherits_the_node_and_the_nics() {
    let show = r#"sh -c 'echo "<$ROCKFALL_IP2>"'"#;
    let user = User::new();
    user.ok(&format!(
        "rockfall exec --private --nics 2 -- rockfall exec --node 5 -- rockfall exec -- {show}"
    ))
    .said("<127.0.1.10>");
}

#[test]
fn a_node_or_a_nic_that_cannot_be_had_is_refused() {
    let user = User::new();
    let link = format!("--link udp --ip {HERE}/24");
    for (flags, why) in [
        ("--node 9", "from 1 to 8"),
        ("--nics 0", "from 1 to 4"),
        (&format!("{link} --nics 2"), "one host with one NIC"),
        (
            &format!("{link} -- rockfall exec --node 2"),
            "there is no node 2",
        ),
        ("-- rockfall exec --nics 2", "running with --nics 1"),
        (
            "--nics 2 --private --fault 'link-down nic=3'",
            "has no NIC 3",
        ),
        ("--private --fault 'stall side=b'", "use `hold` or `delay`"),
        (
            "--fault 'fail verb.reg-mr errno=EIO node=3'",
            "write `side=c`",
        ),
    ] {
        user.run(&format!("rockfall exec {flags} -- true"))
            .exited(125)
            .said(why);
    }
}
