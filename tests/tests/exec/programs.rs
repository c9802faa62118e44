//! The distribution's own programs finish, and so does rdma-core's test suite.

use std::process::Command;

use rockfall_tests::command::finish;

use crate::user::{HERE, UCX_PERFTEST, User, is_root, pings};

#[test]
fn the_device_is_listed_and_leaves_nothing_behind() {
    let user = User::new();
    user.ok("rockfall exec -- ibv_devinfo -v")
        .said("hca_id:\trxe0")
        .said("PORT_ACTIVE")
        .said(&format!("GID[  1]:\t\t::ffff:{HERE}, RoCE v2"));
    user.ok("rockfall exec -- ls -l /sys/class/infiniband/rxe0/device/net")
        .said("near");
    assert_eq!(user.ok("ls -A rockfall").stdout, "");
}

#[test]
fn the_pingpongs_finish() {
    let user = User::new();
    for (kind, flags) in [
        ("rc", "-g 1 -c"),
        ("rc", "-g 0 -e -N"),
        ("uc", "-g 1 -c"),
        ("ud", "-g 1 -c"),
        ("srq", "-g 1 -e"),
    ] {
        let program = format!("ibv_{kind}_pingpong -n 20 {flags}");
        let client = user.pair(&program, &format!("{program} localhost"));
        assert!(!client.said("20 iters in").stdout.contains("invalid data"));
    }
}

#[test]
fn rping_finishes_on_every_local_address() {
    let user = User::new();
    for (bound, address) in [
        ("0.0.0.0", HERE),
        ("127.0.0.1", "127.0.0.1"),
        (HERE, HERE),
        ("::", "::1"),
    ] {
        let client = user.pair(
            &format!("rping -s -V -S 9000 -a {bound}"),
            &format!("rping -c -v -V -S 9000 -C 5 -a {address}"),
        );
        assert_eq!(pings(&client), 5);
    }
}

#[test]
fn librdmacms_examples_finish() {
    let user = User::new();
    for program in ["ucmatose -c 3", "ucmatose -m", "udaddy"] {
        user.pair(program, &format!("{program} -s {HERE}"))
            .said("return status 0");
    }
    let rstream = "rstream -T v -S 1000 -C 5 -I 2";
    user.pair(rstream, &format!("{rstream} -s {HERE}"))
        .said("custom");
    user.pair("rdma_server", "rdma_client").said("end 0");

    let mckey = format!("rockfall exec -- stdbuf -oL mckey -m 239.1.2.3 -b {HERE}");
    let mut receiver = user.spawn(&mckey);
    receiver.wait_for("joined dgid");
    user.ok(&format!("{mckey} -s"));
    receiver.wait().exited(0).said("data transfers complete");
}

#[test]
fn perftest_finishes_with_and_without_rdma_cm() {
    let user = User::new();
    for operation in ["send", "write", "read", "atomic"] {
        for (measure, flags) in [("bw", ""), ("bw", "-R"), ("lat", ""), ("lat", "-R")] {
            let program = format!("ib_{operation}_{measure} -F -n 10 {flags}");
            user.pair(&program, &format!("{program} {HERE}"))
                .said("#iterations");
        }
    }
}

#[test]
fn qperf_libfabric_and_ucx_finish() {
    let user = User::new();
    let qperf = format!("qperf {HERE} -cm1 -t 1 rc_lat rc_rdma_write_bw quit");
    user.pair("qperf", &qperf).said("latency  =").said("bw  =");

    let fabric = "fi_pingpong -p verbs -e msg -c -I 5 -S 1024";
    user.pair(fabric, &format!("{fabric} {HERE}")).said("=5");

    let ucx = &format!("env UCX_TLS=rc_verbs,ud_verbs {UCX_PERFTEST}");
    user.pair(ucx, &format!("{ucx} {HERE} -t tag_lat -n 10 -w 2"))
        .said("Final:");
}

#[test]
fn verbs_that_no_stock_program_uses_work() {
    let user = User::with_probe();
    user.ok("rockfall exec -- ./probe features")
        .said("features done");
    user.ok("rockfall exec -- ./probe relisten")
        .said("relisten done");
}

#[test]
fn a_program_built_with_address_sanitizer_runs() {
    let user = User::new();
    user.build_probe("-fsanitize=address");
    user.ok("rockfall exec -- ./probe send 3")
        .said("send 3: success");
    user.ok("rockfall exec -- env ASAN_OPTIONS=verbosity=0 ./probe send 3");
}

/// Runs the tests that pass on Linux 6.12's rxe, and `test_rdmacm`, which rxe cannot run.
#[test]
fn rdma_cores_own_tests_pass_and_none_is_skipped() {
    let user = User::new();
    let passes = include_str!("rxe-passes.txt");
    user.put("passes", passes);
    let suite = user.ok("cp -r /usr/share/doc/rdma-core/tests .
         find tests -name '*.gz' -exec gunzip {} +
         rockfall exec -- /usr/bin/python3 tests/run_tests.py --dev rxe0 -v $(cat passes) tests.test_rdmacm");
    assert_eq!(passes.lines().count(), 86);
    suite.said("Ran 96 tests").said("\nOK\n");
}

/// Debian 13's packages are unpacked, and run with that folder as their root. The list is of the
/// tests that pass on Linux 6.12's rxe.
#[test]
#[ignore = "slow"]
fn the_whole_suite_of_rdma_core_56_passes() {
    let user = User::new();
    let packages = "base-files,coreutils,dash,ibverbs-providers,iproute2,python3-pyverbs";
    let mut unpack = Command::new("mmdebstrap");
    unpack.args([
        "--variant=extract",
        "--format=tar",
        "--include",
        packages,
        "trixie",
    ]);
    finish(unpack.arg(user.admin.path("root.tar"))).exited(0);
    user.admin.ok(
        "mkdir root; tar -xf root.tar -C root --no-same-owner --exclude='./dev/*'
         cp -r root/usr/share/doc/rdma-core/tests root; gunzip root/tests/*.gz
         cp -L bin/rockfall root/usr/bin",
    );
    // Python's collector may free a skipped test's context before its PD, and pyverbs then crashes,
    // on a real kernel too.
    user.put(
        "uncollected.py",
        r#"import gc, os, runpy, sys
gc.disable()
sys.path.insert(0, "/tests")
try:
    runpy.run_path("/tests/run_tests.py", run_name="__main__")
except SystemExit as end:
    os._exit(end.code)"#,
    );
    let nobody = if is_root() {
        "--userspec=65534:65534"
    } else {
        ""
    };
    user.put(
        "suite",
        &format!(
            "for folder in dev proc sys; do mount --rbind /$folder root/$folder; done
             mount -t tmpfs none root/tmp
             cp uncollected.py root
             unset XDG_RUNTIME_DIR TMPDIR
             chroot {nobody} root /usr/bin/env PATH=/usr/bin:/usr/sbin \
                 rockfall exec -- python3 /uncollected.py --dev rxe0 -v"
        ),
    );
    let suite = user.admin.ok("unshare --mount sh -e suite");
    let suite = suite.said("Ran 321 tests").said("\nOK (skipped=");
    // With no error or failure, a test that was not skipped has passed.
    let results = Vec::from_iter(suite.stderr.split("\ntest_"));
    let passes = include_str!("rxe-passes-56.txt");
    assert_eq!(passes.lines().count(), 103);
    for name in passes.lines() {
        let result = results.iter().find(|it| it.contains(&format!("({name})")));
        assert!(
            result.is_some_and(|it| !it.contains("skipped")),
            "{name}: {result:?}"
        );
    }
}

#[test]
fn the_pytest_example_passes() {
    let user = User::new();
    user.put(
        "test_error_paths.py",
        include_str!("../../../examples/test_error_paths.py"),
    );
    user.ok(
        "/usr/bin/python3 -B -m pytest -p no:cacheprovider --basetemp=pytest test_error_paths.py",
    )
    .said("8 passed, 1 xfailed");
}
