//! The device is as strict as Linux, and reports every lost packet.

use crate::edges::{self, assert_observes};
use crate::user::{User, report};

#[test]
fn the_drep_waits_for_the_peers_disconnect_or_destroy() {
    let expected = [
        "cm/connected/client/disconnect: ok server:DISCONNECTED(0)",
        "cm/disconnecting/server/disconnect: ok client:DISCONNECTED(0)",
        "cm/disconnecting/server/destroy: ok client:DISCONNECTED(0)",
        "cm/connected/server/notify: EISCONN",
        "cm_bind/loopback-loopback: device=0 EADDRNOTAVAIL ok",
        "cm_privileged_port: only_for_root=1",
    ];
    assert_observes(&edges::user(), "rockfall exec -- ./edges", &expected);
}

/// The probe prints each field of a completion that is not 0.
#[test]
fn a_failed_completion_has_no_opcode_and_the_responder_has_an_event() {
    let expected = [
        "rc/read/bad-rkey: ok a.send#1=REM_ACCESS a.send#2=FLUSH a.recv#10=FLUSH a=ERR \
         b.recv#20=FLUSH b.recv#21=FLUSH b=ERR b!QP_ACCESS_ERR data=ab",
    ];
    assert_observes(&edges::user(), "rockfall exec -- ./edges", &expected);
}

#[test]
fn the_mlx5_profile_has_hardwares_statuses_and_events() {
    let user = edges::user();
    let cases = [
        (
            "rc/send/short-receive",
            "a.send#1=REM_OP",
            "a.send#1=REM_INV_REQ",
        ),
        (
            "rc/send/short-receive",
            "b.recv#20=LOC_QP_OP",
            "b.recv#20=LOC_LEN",
        ),
        (
            "rc/send/receive-bad-lkey",
            "b.recv#20=LOC_QP_OP",
            "b.recv#20=LOC_PROT",
        ),
        (
            "rc/write-imm/bad-rkey",
            "b.recv#20=REM_ACCESS",
            "b.recv#20=LOC_ACCESS",
        ),
        ("rc/write/qp-forbids", "b=ERR data", "b=ERR b!QP_REQ_ERR"),
        ("rc/send/peer-in-rtr", "b=RTR data", "b=RTR b!COMM_EST"),
        ("ud/send/long", "a.send#1=SUCCESS", "a.send#1=LOC_LEN"),
        ("ud/send/short-receive", "a=RTS b=RTS", "b.recv#20=LOC_LEN"),
        ("window2/region-invalidated", "=LOC_QP_OP", "=MW_BIND"),
        ("notify/failure", "events=0", "events=1"),
    ];
    let names = cases.map(|(name, ..)| name).join(" ");
    let [rxe, mlx5] = ["rxe", "mlx5"].map(|profile| {
        let command = format!("rockfall exec --profile {profile} -- ./edges {names}");
        edges::parse(&user.ok(&command).stdout)
    });
    for (name, of_rxe, of_mlx5) in cases {
        assert!(rxe[name].contains(of_rxe), "{name}: {}", rxe[name]);
        assert!(mlx5[name].contains(of_mlx5), "{name}: {}", mlx5[name]);
    }
}

#[test]
fn a_qp_that_is_reset_begins_a_new_flow() {
    let user = edges::user();
    let rules = "--fault 'ecn rc.write round=2..' --fault 'ecn rc.write packet=1 round=1'";
    let program = user.ok(&format!(
        "rockfall exec --json {rules} -- ./alone reset_qps"
    ));
    let rules = &report(&program)["rules"];
    assert_eq!([&rules[0]["hits"], &rules[1]["hits"]], [0, 2]);

    user.ok("rockfall exec --pcap reset.pcapng -- ./alone reset_qps");
    let inspection = user.ok("rockfall inspect --json reset.pcapng").json();
    let flows = inspection["connections"].as_array().unwrap();
    assert_eq!(flows.len(), 2);
    for sent in flows.iter().map(|flow| &flow["traffic"][0]) {
        assert_eq!(sent["operations"]["WRITE"]["count"], 10);
        assert_eq!(sent["retransmissions"], 0);
    }
}

/// Stopping the daemon imitates a machine too busy to run it, so its socket overflows.
#[test]
fn loss_that_no_rule_asked_for_is_reported() {
    let user = User::new();
    user.put(
        "flood.py",
        r#"import os, pathlib, signal, socket
device = int(pathlib.Path(os.environ["ROCKFALL_SOCKET"]).stem)
link = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
os.kill(device, signal.SIGSTOP)
for _ in range(30000):
    link.sendto(b"\x04\0\xff\xff\0\0\0\x20" + bytes(1000), ("127.0.0.5", 4791))
os.kill(device, signal.SIGCONT)"#,
    );
    let link = "--link udp --ip 127.0.0.5/8";
    let program = user.ok(&format!(
        "rockfall exec {link} --json -- /usr/bin/python3 flood.py"
    ));
    let lost = report(&program)["lost"]["overload"].as_u64().unwrap();
    assert!((1..30_000).contains(&lost), "{lost}");
    program.said(&format!(
        "lost {lost} frames to overload, which no rule asked for"
    ));
    assert_eq!(user.ok("rockfall exec -- true").stderr, "");
}
