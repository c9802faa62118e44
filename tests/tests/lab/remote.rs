//! A remote machine as the peer. A guest takes the role of that machine.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use rockfall_inspect::kernel_log::FindingKind;
use rockfall_lab::{LabError, RemoteMachine, RemoteOptions};
use rockfall_tests::command::executable;
use rockfall_tests::guest::{self, StandIn, TIMEOUT, TestGuest};
use rockfall_tests::output::assert_has;

use crate::fixtures::wait_until;

const SYSCTL_PATH: &str = "/proc/sys/kernel/hung_task_timeout_secs";

fn options(shell: &str, address: &str) -> RemoteOptions {
    let mut options = RemoteOptions::new(shell, address.parse::<IpAddr>().unwrap());
    options.rockfall = Some(executable());
    options
}

fn connect_error(options: &RemoteOptions) -> String {
    RemoteMachine::connect(options, &mut drop)
        .err()
        .expect("it connected")
        .to_string()
}

#[test]
fn a_remote_machine_is_left_as_it_was_found() {
    let (guest_options, _folder) = guest::lone_guest("debian-6.1");
    let guest = guest::boot(&guest_options);
    guest.sh("mkdir /dev/shm/tmp");
    closing_undoes_every_change_though_one_step_fails(&guest);
    a_lost_connection_undoes_every_change(&guest);

    for (prefix, address, cause) in [
        (
            "",
            "192.0.2.99",
            "no RDMA device has the address 192.0.2.99",
        ),
        (" setpriv --reuid 65534", "192.0.2.2", "try adding sudo"),
    ] {
        let ssh = StandIn::new(&guest);
        assert_has(
            connect_error(&options(&(ssh.shell() + prefix), address)),
            cause,
        );
    }
}

/// The scenario `interface-bounce` is the control: it sets rxe's own interface down.
#[test]
fn qp_1_of_the_vagrant_peer_survives_the_link_commands() {
    let (guest_options, _folder) = guest::lone_guest("debian-latest");
    let guest = guest::boot(&guest_options);
    guest.sh("rdma link delete rxe0 && rmmod rdma_ucm");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lab/vagrant/rxe.sh");
    for _each_provisioning in 0..2 {
        let command = [script.to_str().unwrap(), "eth0", "192.0.2.2/24"];
        guest.run(command, TIMEOUT).unwrap();
    }
    guest.wait_for_port(true, TIMEOUT).unwrap();
    for (state, active) in [("down", false), ("up", true)] {
        guest.sh(&format!("ip link set eth0 {state}"));
        guest.wait_for_port(active, TIMEOUT).unwrap();
    }
    assert_has(guest.sh("rdma resource show qp lqpn 1"), "state RTS");
    let _server = guest.start_rping_server("");
    guest.assert_pings("192.0.2.2", 64, 2);
}

/// Connects, changes a sysctl, loads a module, and starts a process and a trace.
fn connect_and_make_changes(ssh: &StandIn, address: &str) -> RemoteMachine {
    let shell = format!("{} env TMPDIR=/dev/shm/tmp", ssh.shell());
    let remote = RemoteMachine::connect(&options(&shell, address), &mut drop).unwrap();
    remote.set(SYSCTL_PATH, "77").unwrap();
    remote.load_module("dummy").unwrap();
    remote.spawn("sleep 4321").unwrap();
    remote.trace(&["rxe_query_port"]).unwrap();
    remote
}

fn count_changes(guest: &TestGuest) -> usize {
    let changes = guest.sh(&format!(
        "ls /dev/shm/tmp; grep -x 77 {SYSCTL_PATH}; grep ^dummy /proc/modules; grep -ls '432[1]' /proc/*/cmdline; \
         cd /sys/kernel/tracing; grep -h 'graph\\|rxe' current_tracer set_ftrace_filter; :"
    ));
    changes.lines().count()
}

fn closing_undoes_every_change_though_one_step_fails(guest: &TestGuest) {
    let ssh = StandIn::new(guest);
    let remote = connect_and_make_changes(&ssh, "192.0.2.2");
    assert_eq!(count_changes(guest), 6);
    let (port, build) = (remote.port(), remote.build());
    assert_eq!(
        (&*port.device, port.number, &*port.interface),
        ("rxe0", 1, "eth0")
    );
    assert_eq!(build.to_string(), guest.build().to_string());
    assert!(
        remote
            .run("command -v rockfall", TIMEOUT)
            .unwrap()
            .stdout
            .starts_with("/dev/shm/tmp/")
    );

    remote.write("/dev/kmsg", "BUG: only a test\n").unwrap();
    let finding = remote
        .console()
        .wait_for_finding(|_| true, TIMEOUT)
        .unwrap();
    assert_eq!(
        (finding.kind, &*finding.title),
        (FindingKind::Warning, "BUG: only a test")
    );
    let stays_up = remote.wait_for_port(false, Duration::ZERO);
    assert!(matches!(stays_up, Err(LabError::Timeout { .. })));
    for (state, active) in [("down", false), ("up", true)] {
        guest.sh(&format!("ip link set eth0 {state}"));
        remote.wait_for_port(active, TIMEOUT).unwrap();
    }

    remote.defer("exit 7").unwrap();
    let error = remote.close().unwrap_err().to_string();
    assert_has(&error, "put back");
    assert_has(&error, "`exit 7` ended");
    assert_eq!(count_changes(guest), 0);
}

fn a_lost_connection_undoes_every_change(guest: &TestGuest) {
    let ssh = StandIn::new(guest);
    let remote = connect_and_make_changes(&ssh, "2001:db8::2");
    ssh.cut_off();
    wait_until("the machine is restored", || count_changes(guest) == 0);
    assert!(matches!(
        remote.read(SYSCTL_PATH),
        Err(LabError::Gone { .. })
    ));
}

#[test]
fn a_shell_that_fails_or_never_answers_is_quoted() {
    let error = connect_error(&options("echo no route >&2; false", "192.0.2.2"));
    assert!(
        error.contains("ended before rockfall ran") && error.ends_with("  no route"),
        "{error}"
    );
    let mut silent = options("exec sleep 1000 #", "192.0.2.2");
    silent.timeout = Duration::from_millis(100);
    assert!(connect_error(&silent).contains("did not answer in 100ms"));
}
