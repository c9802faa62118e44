//! Programs under `exec` against the same programs on a real kernel's rxe, in both roles.

use rockfall_tests::guest::{self, Link, TIMEOUT};

use crate::user::User;

const HOST: &str = "192.0.2.1";
const GUEST: &str = "192.0.2.2";

/// `-R` connects through rdma_cm. The others exchange their addresses over TCP.
const PROGRAMS: [&str; 10] = [
    "ibv_rc_pingpong -g 1 -n 10 -c",
    "ibv_uc_pingpong -g 1 -n 10 -c",
    "ibv_ud_pingpong -g 1 -n 10 -c",
    "ibv_srq_pingpong -g 1 -n 10 -q 2",
    "ib_send_bw -F -x 1 -n 10 -s 5000",
    "ib_write_lat -F -x 1 -n 10",
    "ib_read_bw -F -x 1 -n 10 -s 5000",
    "ib_atomic_bw -F -x 1 -n 10",
    "ib_send_lat -F -R -n 10",
    "ib_write_bw -F -R -n 10 -s 5000",
];

#[test]
fn the_pingpongs_and_perftest_finish_against_rxe() {
    let user = User::new();
    user.admin.ok(&format!(
        "ip tuntap add tap0 mode tap; ip address add {HOST}/24 dev tap0; ip link set tap0 up"
    ));
    let link = Link::Tap {
        name: "tap0".into(),
        netns: Some(user.admin.file()),
    };
    let guest = guest::boot(&guest::options("debian-6.12", link));
    guest.sh(&format!("busybox ping -c 1 -W 60 {HOST}"));
    let port = format!("--link udp --ip {HOST}/24 --");
    // One device serves all programs, so no QP number is reused while the guest still remembers it.
    let _device = user.spawn(&format!("rockfall exec {port} sleep 3600"));
    user.until_counted("exec_jobs", 1);

    for program in PROGRAMS {
        let server = user.serve(&format!("{port} {program}"));
        guest.sh(&format!("{program} {HOST}"));
        server.wait().exited(0);

        let server = guest.spawn(program).unwrap();
        guest.sh("until ss -Hltn | grep -q . || rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done");
        // With `-R`, the client reconnects just before its server listens again. An emulated guest
        // is slow to listen.
        let delay = "--fault 'delay cm.req by=2s skip=1'";
        let client = user.ok(&format!("rockfall exec {delay} {port} {program} {GUEST}"));
        assert!(!client.stdout.contains("invalid data"), "{client:?}");
        let server = server.finish(TIMEOUT).unwrap();
        assert!(server.exit.success(), "{program}: {server}");
    }
    guest.assert_no_findings();
}
