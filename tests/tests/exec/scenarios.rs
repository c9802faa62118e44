//! Scenarios whose commands run on this machine.

use crate::user::User;

#[test]
fn the_bundled_exec_scenarios_and_their_controls_are_healthy() {
    let user = User::new();
    for flags in ["", "--no-faults --on exec"] {
        let runs = user.ok(&format!(
            "rockfall run app-under-loss app-send-fails --json {flags}"
        ));
        for run in runs.json().as_array().unwrap() {
            assert_eq!([&run["on"], &run["verdict"]], ["exec", "healthy"]);
        }
    }
    assert_eq!(user.ok("ls -A rockfall").stdout, "");
}

#[test]
fn a_scenario_with_the_users_own_program_gets_a_verdict() {
    let user = User::with_probe();
    user.put(
        "mine.toml",
        r#"format = 1
title = "The port goes down under my program"
peer = { exec = true }

[[step]]
start = "app"
peer = "${here}/probe watch"

[[step]]
wait = { process = "app", output = "watching" }

[[step]]
link = "down"

[[step]]
watch = "60s"
only = "faults"

[[symptom]]
process = "app"
output = "event: port error"
"#,
    );
    assert_eq!(
        user.ok("rockfall run mine.toml --json").json()["verdict"],
        "reproduced"
    );
    assert_eq!(
        user.ok("rockfall run mine.toml --json --no-faults").json()["verdict"],
        "healthy"
    );
}

#[test]
fn commands_meant_for_a_guest_never_run_here() {
    let user = User::new();
    let scenario = "format = 1\ntitle = 't'\n[[step]]\npeer = 'touch ran'\n[[expect]]\nkernel = 'oops'\ncount = 0\n";
    user.put("guest.toml", scenario);
    user.run("rockfall run guest.toml --on exec")
        .exited(3)
        .said("`exec = true`");
    user.put("kernel.toml", &format!("{scenario}[peer]\nexec = true\n"));
    user.run("rockfall run kernel.toml --on exec")
        .exited(3)
        .said("asks about the peer's kernel");
    assert!(!user.admin.path("ran").exists());
}

#[test]
fn a_scenario_has_several_nodes_and_nics_and_one_of_them_crashes() {
    let user = User::new();
    user.put(
        "nodes.toml",
        r#"format = 1
title = "A server crashes under its client, and returns"
peer = { exec = true, nics = 2 }
services = ["rping"]
step = [
    { start = "server", peer3 = "rping -s -d -a ${peer3.nic2.ip}" },
    { wait = { process = "server", output = "rdma_listen" } },
    { add = "raise rc.send from=a skip=10 event=crash side=c for=200ms name=crash" },
    { start = "client", peer = "rping -c -a ${peer3.nic2.ip}" },
    { wait = { fault = "crash", hits = 1 } },
    { peer2 = "rping -c -C 2 -a ${rockfall.nic2.ip}" },
    { peer3 = "rping -c -C 2 -a ${rockfall.ip}" },
    { kill = "client", optional = true },
]
expect = [
    { process = "server", exit = "killed" },
    { packets = "cm.req from=a to=c nic=2", count = 1 },
    { packets = "cm.dreq from=c nic=2", count = 0 },
    { packets = "cm.req from=b nic=2", count = 1 },
    { packets = "cm.req from=c nic=1", count = 1 },
]
"#,
    );
    let result = user.ok("rockfall run nodes.toml --json").json();
    assert_eq!([&result["on"], &result["verdict"]], ["exec", "healthy"]);
    assert!(result["host_events"][0]["undone_at"].is_number());
}

#[test]
fn a_crash_kills_the_commands_of_its_host_and_excuses_no_earlier_death() {
    let user = User::new();
    let verdict = |steps: &str| {
        let head = "format = 1\ntitle = 't'\npeer.exec = true";
        user.put("crash.toml", &format!("{head}\nstep = [{steps}]"));
        user.run("rockfall run crash.toml --json").json()["verdict"].clone()
    };
    let overlapping = "{ start = 'sleeper', peer = 'sleep 600' },
        { add = 'raise event=crash for=300ms' }, { add = 'raise event=reboot' },
        { peer = 'ibv_devinfo -d rxe0' }, { wait = { process = 'sleeper', exit = 'killed' } }";
    assert_eq!(verdict(overlapping), "healthy");
    let earlier = "{ start = 'stray', peer = 'kill -KILL $$' },
        { wait = { process = 'stray', running = false } }, { add = 'raise event=reboot' }";
    assert_eq!(verdict(earlier), "inconclusive");
}
