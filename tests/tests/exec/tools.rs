//! What RDMA netlink and sysfs say of the device, as the stock tools read them.

use crate::edges::{self, assert_observes};
use crate::user::{HERE, User};

#[test]
fn ibstat_and_ibstatus_describe_the_port() {
    let user = User::new();
    user.ok("rockfall exec -- ibstat")
        .said("CA 'rxe0'")
        .said("State: Active")
        .said("Link layer: Ethernet");
    user.ok("rockfall exec -- ibstatus").said("4: ACTIVE");
}

#[test]
fn the_rdma_tool_shows_the_link_and_changes_nothing() {
    let user = User::new();
    user.ok("rockfall exec -- rdma dev")
        .said("0: rxe0: node_type ca");
    user.ok("rockfall exec -- sh -ec 'rdma link; rockfall ctl link down; rdma link'")
        .said("link rxe0/1 state ACTIVE physical_state LINK_UP netdev near")
        .said("link rxe0/1 state DOWN");
    user.ok("rockfall exec -- sh -c 'rdma link delete rxe0; ibv_devices'")
        .said("Operation not permitted")
        .said("rxe0");
}

#[test]
fn netlink_says_that_fork_is_safe() {
    // 2 is `IBV_FORK_UNNEEDED`, and `index=1` means that netlink gave the device an index.
    let expected = ["fork_is_safe: 2 index=1"];
    assert_observes(&edges::user(), "rockfall exec -- ./edges", &expected);
}

#[test]
fn the_rdma_tool_lists_every_programs_objects() {
    let user = edges::user();
    user.build_probe("");
    let server = user.serve(&format!("rping -s -a {HERE}"));
    let mut probe = user.spawn("rockfall exec -- ./probe watch");
    probe.wait_for("watching");
    user.ok("rockfall exec -- rdma resource")
        .said("cq 2 qp 2 cm_id 1 mr 2 ctx 2");
    user.ok("rockfall exec -- rdma resource show qp")
        .said("type RC state RTS")
        .said("comm probe");
    user.ok("rockfall exec -- rdma resource show cm_id")
        .said("state LISTEN")
        .said(&format!("src-addr {HERE}:7174"));
    probe.interrupt();
    server.interrupt();
    assert_observes(
        &user,
        "rockfall exec --private -- ./alone",
        &["many_regions: 0"],
    );
    assert_eq!(user.ok("grep -c mrlen regions").stdout, "5000\n");
}

#[test]
fn the_hardware_counters_follow_the_traffic() {
    let user = User::with_probe();
    let read = "echo sends=$(cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rdma_sends).";
    user.ok(&format!(
        "rockfall exec -- sh -ec '{read}; ./probe send 3; {read}; rdma statistic show'"
    ))
    .said("sends=0.")
    .said("sends=3.")
    .said("rdma_recvs 3 ");
}
