//! Failures that users have reported, on a real kernel. Each is healthy without its faults.

use rockfall_tests::work_dir::WorkDir;

#[track_caller]
fn assert_reproduced_with_a_healthy_control<const GUESTS: usize>(name: &str) {
    for (flags, verdict) in [("--json", "reproduced"), ("--json --no-faults", "healthy")] {
        let run = WorkDir::new().boot::<GUESTS>(&format!("{name} {flags}"));
        assert_eq!(run.exited(0).json()["verdict"], verdict, "{flags}");
    }
}

/// Defines one test for each scenario. The scenario's name is the test's, with `-` in place of `_`.
macro_rules! reproduced {
    ($($(#[$attribute:meta])* $scenario:ident,)+) => {$(
        #[test]
        $(#[$attribute])*
        fn $scenario() {
            let name = stringify!($scenario).replace('_', "-");
            assert_reproduced_with_a_healthy_control::<1>(&name);
        }
    )+};
}

reproduced! {
    abort_mid_handshake,
    reboot_stale_connection,
    #[ignore = "slow"]
    connect_unanswered,
    #[ignore = "slow"]
    data_before_rtu,
    #[ignore = "slow"]
    drep_lost,
    #[ignore = "slow"]
    dreq_lost,
    #[ignore = "slow"]
    late_reply,
    #[ignore = "slow"]
    rtu_lost,
}

reproduced! {
    link_flap,
    read_depth_refused,
    read_response_lost,
    rnr_no_retries,
    #[ignore = "slow"]
    mtu_black_hole,
    #[ignore = "slow"]
    reboot_silent,
    #[ignore = "slow"]
    rnr_forever,
    #[ignore = "slow"]
    rnr_slowdown,
}

#[test]
#[ignore = "slow"]
fn nvme_cable_pull() {
    assert_reproduced_with_a_healthy_control::<2>("nvme-cable-pull");
}

/// A guest runs this machine's rping, whose bug is fixed in rdma-core 56.
#[test]
#[ignore = "slow"]
fn connect_burst() {
    let work_dir = WorkDir::new();
    let is_fixed = "dpkg --compare-versions $(dpkg-query -Wf '${Version}' rdmacm-utils) ge 56";
    match work_dir.sh(is_fixed).code {
        Some(0) => {
            _ = work_dir
                .boot::<1>("connect-burst --expect healthy")
                .exited(0)
        }
        _ => assert_reproduced_with_a_healthy_control::<1>("connect-burst"),
    }
}
