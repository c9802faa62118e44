//! Scenarios against a remote machine. A guest takes the role of that machine.

use rockfall_tests::command::Finished;
use rockfall_tests::guest::{self, StandIn, TestGuest};
use rockfall_tests::netns::Namespace;
use rockfall_tests::output::assert_has;

use crate::WorkDir;

const ADDRESSES: &str = "--ip 192.0.2.1/24 --peer-ip 192.0.2.2";

/// Sets the guest's link down or up over QMP, as a user's command for a switch port would.
const SWITCH_SCRIPT: &str = r#"
import json, socket, sys
with socket.socket(socket.AF_UNIX) as qmp:
    qmp.connect(sys.argv[1])
    replies = (line for line in qmp.makefile() if '"return"' in line)
    link = {"name": "nic", "up": sys.argv[2] == "up"}
    for command, arguments in [("qmp_capabilities", {}), ("set_link", link)]:
        qmp.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        next(replies)
"#;

struct GuestAsMachine {
    work_dir: WorkDir,
    guest: TestGuest,
}

impl GuestAsMachine {
    fn boot(work_dir: WorkDir) -> Self {
        work_dir.write("switch.py", SWITCH_SCRIPT);
        let guest = guest::boot_relayed("debian-6.1", work_dir.path("link"));
        Self { work_dir, guest }
    }

    fn run(&self, line: &str, more: &[&str]) -> Finished {
        let ssh = StandIn::new(&self.guest);
        let (line, shell) = (
            format!("run {line} --on qemu:link {ADDRESSES}"),
            ssh.shell(),
        );
        self.work_dir
            .run_with(&line, &[&["--peer-shell", &shell], more].concat())
    }

    fn run_with_switch(&self, line: &str) -> Finished {
        let [down, up] = ["down", "up"]
            .map(|state| format!("python3 switch.py '{}' {state}", self.guest.qmp().display()));
        self.run(line, &["--link-down-cmd", &down, "--link-up-cmd", &up])
    }
}

#[test]
fn a_risky_scenario_needs_consent_before_the_peer_is_touched() {
    let work_dir = WorkDir::new();
    let carrier = "--link-down-cmd true --link-up-cmd true";
    let line = format!("run cm-destroy-hang --on qemu:link {carrier} {ADDRESSES} --peer-shell");
    work_dir
        .run_with(&line, &["touch reached;"])
        .exited(2)
        .said("may hang the peer")
        .said("--yes");
    assert!(!work_dir.path("reached").exists());
    work_dir
        .run_with(&line, &["echo no route >&2; false", "--yes"])
        .exited(3)
        .said("no route");
}

#[test]
#[ignore = "slow"]
fn a_machine_is_used_as_the_peer_and_left_as_it_was() {
    let machine = GuestAsMachine::boot(WorkDir::with_scenario(
        r#"
services = ["rping"]
peer.sysctl = { net.core.somaxconn = 1234 }
step = [
    { peer = "grep 1234 /proc/sys/net/core/somaxconn && ibv_devinfo -d ${peer.device}" },
    { start = "idler", peer = "sleep 4321" },
    { trace = "connects", function = "ib_send_cm_req" },
    { peer = "rping -c -V -C 3 -a ${rockfall.ip}" },
    { peer = "echo '<3>seen from afar' > /dev/kmsg" },
    { link = "down", timeout = "10s" },
]
expect = [{ service = "rping", counts = { pings = 3 } }, { log = "from afar" }, { trace = "connects", calls = 1 }]
"#,
    ));
    let state = || {
        machine.guest.sh("cat /proc/sys/net/core/somaxconn; ls /sys/kernel/tracing/instances; grep -ls '^sleep' /proc/*/comm || true")
    };
    let before = state();

    machine
        .run("scenario.toml", &[])
        .exited(3)
        .said("skipped")
        .said("--link-down-cmd");
    let ineffective_commands = ["--link-down-cmd", "true", "--link-up-cmd", "true"];
    machine
        .run("scenario.toml", &ineffective_commands)
        .exited(3)
        .said("inconclusive")
        .said("port is still active");
    machine
        .run_with_switch("scenario.toml --out run")
        .exited(0)
        .said("healthy on Linux 6.1.");

    assert_has(machine.work_dir.text("run/kernel.log"), "seen from afar");
    assert_eq!(state(), before);
    machine.guest.wait_for_port(true, guest::TIMEOUT).unwrap();
}

#[test]
#[ignore = "slow"]
fn cm_destroy_hang_is_reproduced_on_a_machine_behind_a_raw_link() {
    let GuestAsMachine { work_dir, guest } = GuestAsMachine::boot(WorkDir::with_scenario(
        "step = [{ peer = 'true' }, { link = 'stall' }]",
    ));
    let net = Namespace::create();
    net.ok("ip link add near type veth peer name far; ip link set near up; ip link set far up");
    let mut cable = net.start(&format!(
        "proxy --link 'qemu:{}' --link raw:far",
        work_dir.path("link").display()
    ));
    cable.wait_for("link a connected");
    let run = |line: &str| {
        let (ssh, qmp) = (StandIn::new(&guest), guest.qmp().display());
        net.run(&format!(
            "cd '{}'; rockfall run {line} --on raw:near {ADDRESSES} --peer-shell \"{}\" \
             --link-down-cmd \"python3 switch.py '{qmp}' down\" \
             --link-up-cmd \"python3 switch.py '{qmp}' up\"",
            work_dir.path("").display(),
            ssh.shell(),
        ))
    };
    run("scenario.toml")
        .exited(3)
        .said("skipped")
        .said("cannot stall");
    run("cm-destroy-hang --yes")
        .exited(0)
        .said("cm_destroy_id+")
        .said("It recovered");
}
