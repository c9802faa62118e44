//! What programs see when each host event happens, and when it is undone.

use rockfall_tests::command::Running;
use rockfall_tests::tshark;

use crate::nodes::{assert_unreachable, fabric, rping, rping_server};
use crate::user::{User, pings};

fn watch(user: &User, node: u8) -> Running {
    user.put("events.c", include_str!("events.c"));
    user.ok("test -x events || cc -Wall -Werror -o events events.c -libverbs -lrdmacm");
    let mut watcher = user.spawn(&format!("rockfall exec --node {node} -- ./events"));
    watcher.wait_for("watching");
    watcher
}

#[test]
fn an_event_reaches_only_the_nic_that_it_names() {
    let user = User::new();
    let _fabric = fabric(&user);
    let (mut target, mut other) = (watch(&user, 2), watch(&user, 3));
    for event in [
        "interface-down",
        "address-removal",
        "gid-change",
        "device-removal",
    ] {
        user.ok(&format!(
            "rockfall ctl add raise event={event} side=b nic=2; rockfall ctl clear"
        ));
    }
    target.wait_for("DEVICE_REMOVAL");
    user.ok("rockfall ctl add raise event=bond-failover");
    target.wait_for("ADDR_CHANGE");
    other.wait_for("rxe1: RDMA_CM_EVENT_ADDR_CHANGE");
    let mut seen = Vec::from_iter(target.interrupt().stdout.lines().map(str::to_owned));
    // The events of a device and those of its ids come on separate descriptors.
    seen.sort_by_key(|line| line.contains("RDMA_CM"));
    let gid_changes = "rxe1: GID table change\n".repeat(6);
    assert_eq!(
        seen.join("\n"),
        format!(
            "watching\nrxe1: port error\nrxe1: port active\n{gid_changes}\
             rxe1: local catastrophic error\nrxe1: RDMA_CM_EVENT_DEVICE_REMOVAL\n\
             rxe0: RDMA_CM_EVENT_ADDR_CHANGE"
        )
    );
    assert_eq!(
        other.interrupt().stdout,
        "watching\nrxe0: RDMA_CM_EVENT_ADDR_CHANGE\nrxe1: RDMA_CM_EVENT_ADDR_CHANGE\n"
    );
}

#[test]
fn a_nic_without_its_interface_or_its_address_passes_nothing_until_that_is_undone() {
    let user = User::new();
    let _fabric = fabric(&user);
    let _servers = [rping_server(&user, 2, 1), rping_server(&user, 1, 2)];
    for event in ["interface-down", "address-removal"] {
        user.ok(&format!(
            "rockfall ctl add raise event={event} side=b nic=2 name=it"
        ));
        assert_unreachable(&user, "--node 1", "127.0.1.4");
        rping(&user, "--node 2", "127.0.1.2").said("rdma_resolve_addr: Network is unreachable");
        assert_eq!(pings(&rping(&user, "--node 1", "127.0.0.4")), 2);
        user.ok("rockfall ctl remove it");
        assert_eq!(pings(&rping(&user, "--node 1", "127.0.1.4")), 2);
    }
}

#[test]
fn to_undo_one_event_leaves_the_others() {
    let user = User::new();
    let _fabric = fabric(&user);
    let info = || user.ok("rockfall exec --node 2 -- sh -c 'ibv_devinfo -v -d rxe1 2>&1 || :'");
    user.ok("for event in interface-down gid-change device-removal; do
            rockfall ctl add raise event=$event side=b name=$event
        done
        rockfall ctl add raise event=mtu-change mtu=1500 side=b");
    info().said("wasn't found");
    user.ok("rockfall ctl release device-removal");
    info()
        .said("PORT_DOWN")
        .said("GID[  2]:\t\t::ffff:127.0.1.4");
    user.ok("rockfall ctl remove interface-down; rockfall ctl remove gid-change");
    (info().said("PORT_ACTIVE").said("active_mtu:\t\t1024")).said("GID[  1]:\t\t::ffff:127.0.1.4");
}

#[test]
fn a_smaller_mtu_loses_large_packets_and_new_connections_use_it() {
    let user = User::new();
    let _fabric = fabric(&user);
    let _servers = [rping_server(&user, 2, 1), rping_server(&user, 3, 2)];
    user.ok("rockfall ctl add raise event=mtu-change mtu=1500 side=c");
    assert_eq!(pings(&rping(&user, "--node 3", "127.0.0.4")), 2);
    // Node 1 still asks for a path MTU of 4096, so its 2000 bytes go in one packet.
    let client = user.spawn("rockfall exec --node 1 -- rping -c -v -C 1 -S 2000 -a 127.0.0.6");
    user.until_counted("retry_exceeded_err", 1);
    assert_eq!(pings(&client.interrupt()), 0);
    user.run(
        "rockfall exec --private --mtu 1500 -- rockfall ctl add raise event=mtu-change mtu=9000",
    )
    .said("its path MTU cannot grow");
}

#[test]
fn a_qp_cannot_send_once_its_gid_has_moved_but_a_new_one_can() {
    let user = User::new();
    let _server = rping_server(&user, 2, 1);
    user.ok("rockfall ctl add raise verb.post-send event=gid-change side=a skip=2");
    let first = rping(&user, "--node 1", "127.0.0.4").said("cq completion failed status 2\n");
    assert_eq!(pings(&first), 1);
    assert_eq!(pings(&rping(&user, "--node 1", "127.0.0.4")), 2);
}

#[test]
fn a_send_that_cannot_leave_its_host_fails_at_once() {
    let user = User::new();
    for event in [
        "interface-down",
        "address-removal",
        "gid-change",
        "mtu-change mtu=576",
    ] {
        let pingpong = "ibv_rc_pingpong -g 1 -s 1024 -n 10";
        let _server = user.serve(&format!("--node 1 -- {pingpong}"));
        let rule = format!("raise verb.post-send event={event} skip=2");
        user.run(&format!(
            "rockfall exec --node 2 --fault '{rule}' -- {pingpong} 127.0.0.2"
        ))
        .said("Failed status local QP operation error");
    }
}

#[test]
fn a_crash_kills_the_nodes_programs_and_tells_no_peer() {
    let user = User::new();
    let server = user.serve("--node 1 --pcap a.pcapng -- rping -s -S 2000");
    let mut idle = user.spawn("rockfall exec --node 2 -- sh -c 'sleep 3600 & echo up; wait'");
    idle.wait_for("up");
    user.ok("rockfall ctl add raise verb.post-send event=crash side=b skip=2");
    rping(&user, "--node 2", "127.0.0.2").exited(137);
    idle.wait().exited(137);
    user.until_counted("exec_jobs", 1);
    user.run("rockfall exec --node 2 -- true")
        .exited(125)
        .said("node 2 has crashed");
    assert_unreachable(&user, "--node 3", "127.0.0.4");
    user.ok("rockfall ctl clear; rockfall exec --node 2 -- ibv_devinfo");
    rping(&user, "--node 3", "127.0.0.4").said("RDMA_CM_EVENT_REJECTED");
    // The server still has its connection, because the crashed node sent no DREQ.
    user.ok("rockfall exec --node 1 -- rdma resource show qp")
        .said("state RTS");
    server.interrupt();
    let count = |filter| tshark::count(&user.admin.path("a.pcapng"), filter);
    assert_eq!(count("ip.src == 127.0.0.4 && infiniband.cm.req"), 1);
    assert_eq!(
        count("ip.src == 127.0.0.4 && infiniband.mad.attributeid == 0x15"),
        0
    );
}

#[test]
fn a_reboot_in_a_jobs_own_rule_spares_other_jobs_and_its_launcher() {
    let user = User::with_probe();
    let mut other = user.spawn("rockfall exec -- ./probe watch");
    other.wait_for("watching");
    let job = user.ok(
        "rockfall exec --fault 'raise rc.send event=reboot hold=true' -- \\
        sh -c 'for _ in 1 2; do ./probe send 1; echo status $?; done'",
    );
    assert!(
        job.stdout.starts_with("status 137\nsend 1: success\n"),
        "{job:?}"
    );
    user.ok("rockfall ctl add raise event=device-fatal");
    assert_eq!(
        other.wait().exited(0).stdout,
        "watching\nevent: local catastrophic error\nwatch done\n"
    );
}

#[test]
fn a_jobs_own_rule_cannot_crash_the_node_of_another_job() {
    let user = User::new();
    let _server = rping_server(&user, 2, 1);
    rping(
        &user,
        "--node 1 --require-hits --fault 'raise event=crash side=b'",
        "127.0.0.4",
    )
    .exited(1)
    .said("rdma-ping-1")
    .said("warning: crash did not happen: none of the job's programs");
}

#[test]
fn a_failed_device_works_again_when_the_rules_for_expires() {
    let user = User::new();
    user.ok(
        "rockfall exec --fault 'raise verb.query-port event=device-fatal for=200ms' -- \\
        sh -c 'ibv_devinfo && exit 1; until ibv_devinfo; do sleep 0.05; done'",
    )
    .said("PORT_ACTIVE");
}
