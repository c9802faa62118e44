//! Guests with several NICs, host events in them, and a guest that boots again.

use std::io::{self, PipeWriter, Write};
use std::os::unix::net::UnixListener;

use rockfall_fault::Side;
use rockfall_tests::command::{Finished, Running, finish, rockfall};
use rockfall_tests::guest::{self, GuestOptions, Link, Slot, TIMEOUT};
use tempfile::TempDir;

/// Functions for the guest's shell. `gid DEVICE INDEX` asks libibverbs, and `ping` is one rping.
const SHELL_FUNCTIONS: &str = r#"
gid() { ibv_devinfo -v -d $1 | sed -n "s/.*GID\[ *$2\]:\s*\([^,]*\).*/\1/p"; }
ping() { rping -c -a $1 -C 1 -V; }
"#;

/// A running `lab shell`, whose guest runs `sh` on the lines that the test sends.
struct LabShell {
    running: Running,
    input: PipeWriter,
    lines_sent: usize,
    folder: TempDir,
    _slot: [Slot; 1],
}

impl LabShell {
    fn start(kernel: &str, options: &str) -> Self {
        guest::kernel(kernel);
        let (folder, (stdin, input)) = (TempDir::new().unwrap(), io::pipe().unwrap());
        let line = format!("lab shell --accel tcg --kernel {kernel} {options} -- sh -e");
        let mut command = rockfall(line.split(' '));
        command.env("XDG_RUNTIME_DIR", folder.path()).stdin(stdin);
        let _slot = guest::slots();
        let running = Running::start(&mut command);
        let mut shell = Self {
            running,
            input,
            lines_sent: 0,
            folder,
            _slot,
        };
        shell.sh(SHELL_FUNCTIONS);
        shell
    }

    /// Runs a line that must succeed. A failure ends the shell.
    #[track_caller]
    fn sh(&mut self, line: &str) {
        self.lines_sent += 1;
        let mark = format!("line {} is done", self.lines_sent);
        writeln!(self.input, "{{ {line}\n}} || exit 1; echo {mark}").unwrap();
        self.running.wait_for(&mark);
    }

    #[track_caller]
    fn assert_prints(&mut self, line: &str, expected: &str) {
        self.sh(&format!(
            r#"got=$(echo $({line})); echo "got: $got"; [ "$got" = '{expected}' ]"#
        ));
    }

    fn ctl(&self, line: &str) -> Finished {
        let mut command = rockfall(["ctl"].into_iter().chain(line.split(' ')));
        finish(command.env("XDG_RUNTIME_DIR", self.folder.path()))
    }

    #[track_caller]
    fn raise(&self, keys: &str) {
        self.ctl(&format!("add raise event={keys}")).exited(0);
    }

    /// The shell line `probe` must print `during` while the event is in force, and `after` once it
    /// is undone.
    #[track_caller]
    fn raise_and_undo(&mut self, keys: &str, probe: &str, [during, after]: [&str; 2]) {
        self.raise(keys);
        self.assert_prints(probe, during);
        self.ctl("clear").exited(0);
        self.assert_prints(probe, after);
    }

    fn finish(self) {
        drop(self.input);
        self.running.wait().exited(0);
    }
}

fn each_event_is_done_and_undone(kernel: &str) {
    const IPV4_GID: &str = "::ffff:198.51.100.2";
    const PRINT_PORT_STATES: &str = "rdma link | cut -d' ' -f2,4";
    const ACTIVE: &str = "rxe0/1 ACTIVE rxe1/1 ACTIVE";
    let mut shell = LabShell::start(kernel, "--nics 2");
    let (gids, first) = ("gid rxe1 '[1-9]'", format!("{IPV4_GID} 2001:db8:1::2"));
    shell.sh("ping 192.0.2.1 && ping 198.51.100.1");
    shell.raise_and_undo("address-removal nic=2", gids, ["2001:db8:1::2", &first]);
    shell.raise_and_undo(
        "gid-change nic=2",
        gids,
        [&format!("2001:db8:1::2 {IPV4_GID}"), &first],
    );
    // While the link-local address is tentative, rdma_cm cannot resolve an IPv6 neighbour.
    let mtu = "ip -6 address show tentative; ibv_devinfo | awk '/active_mtu/ { print $2 }'";
    shell.raise_and_undo("mtu-change mtu=600", mtu, ["512 512", "1024 1024"]);
    shell.sh("ping 2001:db8::1");
    shell.assert_prints(gids, &first);
    shell.raise_and_undo(
        "device-removal nic=2",
        PRINT_PORT_STATES,
        ["rxe0/1 ACTIVE", ACTIVE],
    );
    shell.sh("ping 198.51.100.1 && ping 2001:db8:1::1");

    shell.ctl("link down --nic 2").exited(0);
    shell.sh("until rdma link | grep -q 'rxe1/1 state DOWN'; do :; done; ping 192.0.2.1");
    shell.ctl("link up").exited(0);
    shell.sh("while rdma link | grep -q DOWN; do :; done");
    // This is last, as some kernels leave QP 1 in the error state afterwards.
    shell.raise_and_undo(
        "interface-down nic=1",
        PRINT_PORT_STATES,
        ["rxe0/1 DOWN rxe1/1 ACTIVE", ACTIVE],
    );

    for (event, remedy) in [
        ("crash", "`rockfall run`"),
        ("bond-failover", "--bond"),
        ("qp-fatal", "`exec`"),
    ] {
        shell
            .ctl(&format!("add raise event={event}"))
            .exited(2)
            .said(remedy);
    }
    shell.sh("ip link set eth1 down && ip link set eth1 name other");
    let failed = shell.ctl("add raise event=mtu-change mtu=1400 nic=2");
    failed.exited(3).said("eth1/mtu");
    shell.finish();
}

#[test]
fn each_event_is_done_and_undone_in_a_guest_with_two_nics() {
    each_event_is_done_and_undone("debian-6.1");
}

/// The kernel replaces the bond's GIDs at a failover, which ends the running rping's connection. So
/// a new rping must show that the new slave carries the traffic. Linux 5.10 reuses the lost
/// connection's QPN, so the first attempt may be rejected as stale.
fn a_bond_fails_over(kernel: &str) {
    const ACTIVE: &str = "sed -n 's/Currently Active Slave://p' /proc/net/bonding/bond0";
    let new_rping_uses = |slave: &str| {
        format!(
            "[ -z $rping ] || kill -9 $rping; wait
            ping 192.0.2.1 || ping 192.0.2.1 || exit 1
            count() {{ read n </sys/class/net/{slave}/statistics/rx_packets; }}; count; goal=$((n + 100))
            rping -c -a 192.0.2.1 -V & rping=$!
            while count; [ $n -lt $goal ]; do kill -0 $rping || exit 1; sleep 0.1; done"
        )
    };
    let mut shell = LabShell::start(kernel, "--bond");
    shell.assert_prints(
        "ls /sys/class/infiniband; gid rxe0 '[1-9]'",
        "rxe0 ::ffff:192.0.2.2 2001:db8::2",
    );
    shell.sh(&new_rping_uses("eth0"));
    for (command, slave) in [
        ("add raise event=bond-failover", "eth1"),
        ("clear", "eth0"),
        ("link down --nic 1", "eth1"),
        ("link up", "eth1"),
        ("add raise event=interface-down nic=2", "eth0"),
    ] {
        shell.ctl(command).exited(0);
        shell.sh(&format!("until {ACTIVE} | grep -q {slave}; do :; done"));
        shell.sh(&new_rping_uses(slave));
    }
    let failed = shell.ctl("add raise event=bond-failover");
    failed.exited(3).said("no other NIC whose link is up");
    shell.sh("kill -9 $rping");
    shell.finish();
}

#[test]
fn a_bond_fails_over_under_a_running_rping() {
    a_bond_fails_over("debian-6.1");
}

#[test]
#[ignore = "boots six guests, and fetches the newest kernel"]
fn events_and_bonds_work_on_other_kernels() {
    for kernel in ["debian-latest", "debian-6.12", "debian-5.10"] {
        each_event_is_done_and_undone(kernel);
        a_bond_fails_over(kernel);
    }
}

#[test]
fn the_highest_numbered_host_boots_again_on_the_same_sockets_after_a_reset_and_a_kill() {
    let (template, folder) = guest::lone_guest("debian-6.1");
    let links = ["link1", "link2"].map(|name| folder.path().join(name));
    let _listeners = links.each_ref().map(|it| UnixListener::bind(it).unwrap());
    let side = Side::all().last().unwrap();
    let mut options = GuestOptions::for_host(template.kernel, side, links.map(Link::Stream).into());
    (options.accel, options.rockfall) = (template.accel, template.rockfall);
    options.qmp = ["qmp1", "qmp2"].map(|name| folder.path().join(name)).into();

    assert!(
        guest::boot(&options)
            .write("/proc/sysrq-trigger", "b")
            .is_err()
    );
    drop(guest::boot(&options));
    let guest = guest::boot(&options);
    for qmp in &options.qmp {
        rockfall_host::Monitor::open(qmp).unwrap();
    }
    let [_, port] = guest.ports() else {
        panic!("not two ports")
    };
    assert_eq!(port.addresses[0].to_string(), "198.51.100.9");
    let gid = |index| {
        guest.read(&format!(
            "/sys/class/infiniband/{}/ports/1/gids/{index}",
            port.device
        ))
    };
    assert_eq!(gid(0).unwrap(), "fe80:0000:0000:0000:5054:00ff:fe00:0109\n");
    assert!(gid(1).unwrap().ends_with(":ffff:c633:6409\n"));
    guest.wait_for_port(true, TIMEOUT).unwrap();
}
