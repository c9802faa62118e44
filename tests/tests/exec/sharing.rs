//! Which jobs share a device, how long the device lives, and what is private to each `exec`.

use nix::sys::signal::Signal;
use rockfall_tests::tshark;

use crate::user::{HERE, User, pings, report};

#[test]
fn named_and_private_devices_isolate_jobs() {
    let user = User::new();
    let server = user.serve("--device one -- rping -s");
    for other in ["", "--device two", "--private"] {
        user.run(&format!("rockfall exec {other} -- rping -c -C 1 -a {HERE}"))
            .said("RDMA_CM_EVENT_REJECTED, error 8");
    }
    user.run("rockfall exec --device one -- rping -s")
        .said("rdma_bind_addr");
    user.ok(&format!(
        "rockfall exec --device one -- rping -c -C 1 -a {HERE}"
    ));
    server.wait().exited(0);
}

#[test]
fn jobs_that_start_together_share_one_device() {
    let user = User::new();
    let start = |_| user.spawn("rockfall exec -- sleep 600");
    let sleepers = Vec::from_iter((0..6).map(start));
    user.until_counted("exec_jobs", 6);
    for sleeper in sleepers {
        sleeper.interrupt().exited(130);
    }
    user.until("[ -z \"$(ls -A rockfall)\" ]");
    user.ok("for n in 1 2 3 4; do (for m in 1 2 3 4 5; do rockfall exec -- ibv_devinfo || touch failed; done) & done
             wait; [ ! -e failed ]");
}

#[test]
fn the_device_lives_until_a_background_program_exits() {
    let user = User::new();
    user.ok(
        "mkfifo go; rockfall exec -- sh -c '(cat go; exec rping -s) >server.log 2>&1 &'; echo >go",
    );
    user.until_counted("exec_listeners", 1);
    user.ok(&format!("rockfall exec -- rping -c -C 1 -a {HERE}"));
    user.until("[ -z \"$(ls -A rockfall)\" ]");
}

#[test]
fn rules_and_captures_cover_their_own_programs_and_end_with_them() {
    let user = User::with_probe();
    let flags =
        "--fault 'drop roce' --fault 'fail verb.create-id errno=EIO' --pcap idle.pcapng --json";
    let mut idle = user.spawn(&format!("rockfall exec {flags} -- ./probe watch"));
    idle.wait_for("watching");
    user.ok("rockfall ctl list").said("drop-roce");

    let client = format!("--pcap client.pcapng -- rping -c -v -C 3 -a {HERE}");
    assert_eq!(pings(&user.pair("rping -s", &client)), 3);
    let messages = tshark::fields(
        &user.admin.path("client.pcapng"),
        "infiniband.mad",
        ["infiniband.mad.attributeid"],
    );
    assert_eq!(
        messages.concat()[..4],
        ["0x0010", "0x0013", "0x0014", "0x0015"]
    );

    let mut other = user.spawn("rockfall exec -- ./probe watch");
    other.wait_for("watching");
    let rules = &report(&idle.interrupt())["rules"];
    assert_eq!([&rules[0]["matches"], &rules[1]["matches"]], [0, 0]);
    assert_eq!(tshark::count(&user.admin.path("idle.pcapng"), "frame"), 0);
    assert!(!user.ok("rockfall ctl list").stdout.contains("drop-roce"));
    other.interrupt();
}

#[test]
fn a_rules_direction_is_relative_to_the_programs_of_its_exec() {
    let user = User::new();
    let rules = "--json --fault 'ecn rc.read dir=in' --fault 'ecn rc.read dir=out'";
    // Only rping's server sends READs, so they are incoming for the client.
    let client = user.pair("rping -s", &format!("{rules} -- rping -c -C 3 -a {HERE}"));
    let rules = &report(&client)["rules"];
    assert_eq!([&rules[0]["matches"], &rules[1]["matches"]], [3, 0]);
}

#[test]
fn options_that_conflict_with_the_running_device_are_refused() {
    let user = User::new();
    let server = user.serve("--device one --mtu 1500 -- rping -s");
    for (flags, words) in [
        (
            "--mtu 9000",
            "running with --mtu 1500, and this asks for --mtu 9000",
        ),
        ("--profile mlx5", "running with --profile rxe"),
        ("--link udp --ip 127.0.0.5/8", "running with no --link"),
        (
            "--fault 'link-down for=1s'",
            "every program on a shared device",
        ),
        ("--pcap no/such/folder", "cannot write the capture"),
    ] {
        user.run(&format!("rockfall exec --device one {flags} -- true"))
            .exited(125)
            .said(words);
    }
    user.ok("rockfall exec --device one --mtu 1500 --profile rxe -- true");
    user.ok("rockfall exec --device one -- ibv_devinfo")
        .said("active_mtu:\t\t1024");
    server.interrupt();
}

#[test]
fn peers_are_reached_only_if_the_device_has_a_link() {
    let user = User::new();
    user.run("rockfall exec -- rping -c -C 1 -a 198.51.100.2")
        .said("RDMA_CM_EVENT_ADDR_ERROR");
    user.ok("rockfall exec -- sh -c '! ss -Hlun | grep .'");

    let client = user.pair(
        "--link udp --ip 127.0.0.2/8 -- rping -s -V",
        "--link udp --ip 127.0.0.3/8 -- rping -c -v -V -C 3 -a 127.0.0.2",
    );
    assert_eq!(pings(&client), 3);
}

#[test]
fn exec_passes_on_the_exit_status_and_signals() {
    let user = User::new();
    user.run("rockfall exec -- sh -c 'exit 7'").exited(7);
    user.run("rockfall exec -- sh -c 'kill -KILL $$'")
        .exited(137);
    user.run("rockfall exec -- ./no-such-program").exited(127);
    user.run("rockfall exec -- /etc/passwd").exited(126);
    user.run("rockfall exec --no-such-flag -- true").exited(125);
    user.run("rockfall exec --fault 'dorp rc' -- true")
        .exited(125)
        .said("did you mean `drop`");
    assert_eq!(user.ok("echo in | rockfall exec -- cat").stdout, "in\n");
    user.ok("rockfall exec -- rockfall exec --private -- ibv_devinfo")
        .said("PORT_ACTIVE");

    let mut program = user.spawn(
        "rockfall exec -- sh -c 'trap \"exit 9\" TERM; echo up; while sleep 0.1; do :; done'",
    );
    program.wait_for("up");
    program.signal(Signal::SIGTERM);
    program.wait().exited(9);
}
