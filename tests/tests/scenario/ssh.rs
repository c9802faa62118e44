//! A machine that is reached by real ssh. It is a guest with one NIC for RoCE, and one for sshd.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rockfall_fault::{Nic, PortId, Side};
use rockfall_lab::GuestNic;
use rockfall_tests::command::{Running, TIMEOUT, executable};
use rockfall_tests::guest::{self, Link, TestGuest};
use rockfall_tests::netns::Namespace;
use rockfall_tests::output::assert_has;

const LINK: &str = "--on raw:roce --ip 192.0.2.1/24 --peer-ip 192.0.2.2";
const AS_ROOT: &str = "ssh -F ssh_config root@peer";
const THROUGH_SUDO: &str = "ssh -F ssh_config user@peer sudo";

const SSH_CONFIG: &str = "
HostName 198.51.100.2
IdentityFile key
UserKnownHostsFile known_hosts
StrictHostKeyChecking accept-new
BatchMode yes
";

/// Arguments: the unpacked openssh-server, and the client's public key. The guest's files are this
/// machine's, under an overlay. It gets its own `/tmp`, so that other tests' files are not in its state.
const START_SSHD: &str = r#"
cp -r "$1/usr/sbin" "$1/usr/lib" /usr
mount -t tmpfs none /tmp
rm -rf /etc/passwd /etc/shadow /etc/nsswitch.conf /etc/sudoers /run/sshd
printf '%s\n' 'root:*:0:0::/:/bin/sh' 'user:*:4321:4321::/:/bin/sh' 'sshd:*:99:99::/:/bin/false' >/etc/passwd
printf '%s\n' 'Defaults secure_path=/usr/sbin:/usr/bin' 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers
echo '127.0.0.1 rockfall' >/etc/hosts
mkdir -m 755 /run/sshd
echo "$2" >/run/sshd/keys
ssh-keygen -q -t ed25519 -N '' -f /run/sshd/host
exec /usr/sbin/sshd -D -e -f /dev/null -h /run/sshd/host -o AuthorizedKeysFile=/run/sshd/keys -o StrictModes=no
"#;

/// Changes the peer in four ways, and pings rockfall. It then runs `${last}`.
const SCENARIO: &str = r#"
format = 1
title = "A scenario"
params = { last = "true" }
services = ["rping"]
peer = { sysctl = { net.core.somaxconn = 1234 }, modules = ["dummy"] }
step = [
    { start = "idler", peer = "sleep 4321" },
    { trace = "connects", function = "ib_send_cm_req" },
    { peer = "rping -c -V -C 3 -a ${rockfall.ip}" },
    { start = "last", peer = "eval ${last}" },
    { wait = { process = "last", running = false }, timeout = "10m" },
]
expect = [{ service = "rping", counts = { pings = 3 } }, { trace = "connects", calls = 1 }]
"#;

struct SshMachine {
    guest: TestGuest,
    net: Namespace,
    first_state: String,
}

impl SshMachine {
    fn boot() -> Self {
        let net = Namespace::create();
        net.write("ssh_config", SSH_CONFIG);
        net.write("scenario.toml", SCENARIO);
        net.ok("ssh-keygen -q -t ed25519 -N '' -f key
            for tap in roce login; do ip tuntap add $tap mode tap; ip link set $tap up; done
            ip address add 198.51.100.1/24 dev login");
        let tap = |name: &str| Link::Tap {
            name: name.into(),
            netns: Some(net.file()),
        };
        let mut options = guest::options("debian-6.12", tap("roce"));
        let second = PortId::new(Side::A, Nic::all().nth(1).unwrap());
        options.nics.push(GuestNic::new(second, tap("login")));
        let guest = guest::boot(&options);

        let unpacked = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../target/unpacked/openssh-server"
        );
        let key = fs::read_to_string(net.path("key.pub")).unwrap();
        let sshd = guest.spawn(["sh", "-ec", START_SSHD, "sh", unpacked, &key]);
        let listens = sshd.unwrap().wait_for_output("listening", guest::TIMEOUT);
        listens.unwrap();
        let first_state = state_of(&guest);
        Self {
            guest,
            net,
            first_state,
        }
    }

    /// Starts a run that has made its changes, and that then waits for a long time.
    fn start_long_run(&self, shell: &str) -> Running {
        let mut run = self.net.spawn(&format!(
            "rockfall run scenario.toml --set last='sleep 600' {LINK} --peer-shell '{shell}'"
        ));
        run.wait_for("start last");
        assert_ne!(state_of(&self.guest), self.first_state);
        run
    }

    #[track_caller]
    fn wait_until_restored(&self) {
        let deadline = Instant::now() + TIMEOUT;
        while state_of(&self.guest) != self.first_state && Instant::now() < deadline {
            sleep(Duration::from_secs(1));
        }
        assert_eq!(state_of(&self.guest), self.first_state);
    }
}

fn state_of(guest: &TestGuest) -> String {
    guest.sh("cat /proc/sys/net/core/somaxconn; cut -d ' ' -f 1 /proc/modules
        ls -d /tmp/rockfall-* /sys/kernel/tracing/instances/*; cat /sys/kernel/tracing/current_tracer
        grep -ls '^sleep\\|^verbs-peer' /proc/*/comm; rdma resource")
}

#[test]
#[ignore = "slow"]
fn a_scenario_runs_as_root_and_through_sudo() {
    let machine = SshMachine::boot();
    let run = |shell: &str| {
        let line = format!("rockfall run scenario.toml {LINK} --peer-shell '{shell}'");
        machine.net.run(&line)
    };
    for shell in [AS_ROOT, THROUGH_SUDO] {
        run(shell).exited(0).said("healthy on Linux 6.12");
        assert_eq!(state_of(&machine.guest), machine.first_state);
    }
    run(THROUGH_SUDO.trim_end_matches(" sudo"))
        .exited(3)
        .said("try adding sudo");
}

#[test]
#[ignore = "slow"]
fn the_machine_is_restored_when_ssh_is_killed_or_its_network_fails() {
    let machine = SshMachine::boot();
    let with_pid_file = |shell| format!("echo $$ >ssh.pid; exec {shell}");
    for shell in [AS_ROOT, THROUGH_SUDO] {
        let run = machine.start_long_run(&with_pid_file(shell));
        machine.net.ok("kill -KILL $(cat ssh.pid)");
        run.wait().exited(3).said("inconclusive");
        machine.wait_until_restored();
    }

    // No packet tells the peer of this failure.
    let run = machine.start_long_run(THROUGH_SUDO);
    machine.net.ok("ip link set login down");
    machine.wait_until_restored();
    run.wait().exited(3).said("inconclusive");
}

#[test]
#[ignore = "slow"]
fn the_interop_command_passes_on_rxe_and_changes_nothing() {
    let machine = SshMachine::boot();
    let interop = executable().with_file_name("interop");
    let line = |shell| format!("'{}' {LINK} --peer-shell '{shell}'", interop.display());
    machine.net.run(&line("false")).exited(3);
    let output = machine.net.ok(&line(THROUGH_SUDO)).said("and 0 failed.");
    println!("{}", output.stdout);
    machine.wait_until_restored();
    machine.guest.assert_no_findings();

    // A second run must not replace the file.
    let again = machine.net.run(&line(THROUGH_SUDO));
    again.exited(3).said("give another --out");
    let files = machine.net.ok("tar -xf rockfall-interop.tar.gz
        cat results.txt peer-before.txt; rockfall inspect capture.pcapng >/dev/null || [ $? = 1 ]");
    for text in [
        "passed  memory::a_local_invalidate_revokes_a_window, the peer requesting",
        "passed  teardown::linux_finds_our_connection_stale",
        "hca_id:\trxe0",
    ] {
        assert_has(&files.stdout, text);
    }
}
