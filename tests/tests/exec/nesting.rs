//! A job knows its device: `ctl` reaches it, and an `exec` within the job joins it.

use rockfall_tests::tshark;

use crate::user::{HERE, User, pings, report};

#[test]
fn ctl_within_a_job_reaches_that_jobs_device() {
    let user = User::new();
    let other = user.serve("rping -s");
    let script = "rockfall ctl add fail verb.open-device errno=EIO; ! ibv_devinfo; rockfall ctl --json stats";
    user.ok(&format!("rockfall exec --private -- sh -ec '{script}'"))
        .said("Failed to open device")
        .said(r#""exec_listeners":0"#);
    user.ok("rockfall exec -- ibv_devinfo");
    other.interrupt();
}

/// The ranks of one MPI job are started in this way.
#[test]
fn a_nested_exec_joins_the_device_and_its_rules_apply_to_its_own_program() {
    let user = User::new();
    user.put(
        "job",
        &format!(
            r#"rping -s &
            until rockfall ctl --json stats | grep -q '"exec_listeners":1'; do sleep 0.04; done
            rockfall exec --json --fault 'ecn rc.read dir=out' --fault 'ecn rc.read dir=in' -- \
                rping -c -v -C 3 -a {HERE}
            wait $!"#
        ),
    );
    for device in ["--private", "--link udp --ip 198.51.100.1/24"] {
        let job = user.ok(&format!(
            "rockfall exec {device} --pcap job.pcapng -- sh -e job"
        ));
        assert_eq!(pings(&job), 3);
        // Only rping's server sends READs, so they are incoming for the client.
        let rules = &report(&job)["rules"];
        assert_eq!([&rules[0]["matches"], &rules[1]["matches"]], [0, 3]);
        assert!(tshark::count(&user.admin.path("job.pcapng"), "infiniband.reth") >= 6);
    }
}

#[test]
fn the_outer_jobs_rules_cover_the_inner_and_not_the_reverse() {
    let user = User::new();
    let rule = "--fault 'fail verb.open-device errno=EIO'";
    user.run(&format!(
        "rockfall exec {rule} -- rockfall exec -- ibv_devinfo"
    ))
    .said("Failed to open device");
    user.ok(&format!(
        "rockfall exec {rule} -- rockfall exec --private -- ibv_devinfo"
    ));
    user.put(
        "job",
        &format!(
            "mkfifo begun over
            rockfall exec {rule} -- sh -c 'ibv_devinfo; echo >begun; cat over' &
            cat begun; ibv_devinfo || :; echo >over; wait"
        ),
    );
    user.ok("rockfall exec -- sh -e job")
        .said("Failed to open device")
        .said("PORT_ACTIVE");
}

#[test]
fn a_nested_exec_that_cannot_join_says_why() {
    let user = User::new();
    user.run("rockfall exec -- rockfall exec --mtu 1500 -- true")
        .exited(125)
        .said("of the enclosing `exec` is running with --mtu 9000");
    user.run("ROCKFALL_SOCKET=$PWD/gone.sock rockfall exec -- true")
        .exited(125)
        .said("no `exec` has a device there; unset it");
}
