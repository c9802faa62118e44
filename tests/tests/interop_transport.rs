//! The transport against real rxe. `CASE=word` runs only the cases with that in their names.

use rockfall_device::Profile;
use rockfall_tests::interop::{CaseRunner, Testbed, transport};
use rockfall_tests::rig::Rig;

/// Enough for a path MTU of 4,096.
const ETHERNET_MTU: usize = 4200;

fn run_cases(kernel: &str, profile: Profile, over_ipv6: bool) {
    let rig = Rig::boot_with(kernel, |config| {
        (config.mtu, config.profile) = (ETHERNET_MTU, profile);
    });
    let mut testbed = Testbed::of_guest(&rig, profile, 4096);
    testbed
        .addresses
        .retain(|[it, _]| it.is_ipv6() == over_ipv6);
    let mut runner = CaseRunner::of_cases_named(std::env::var("CASE").unwrap_or_default());
    transport::run(&testbed, &mut runner);
    runner.assert_passed();
    rig.finish();
}

#[test]
fn linux_5_10() {
    run_cases("debian-5.10", Profile::Rxe, false);
}

#[test]
fn linux_6_1() {
    run_cases("debian-6.1", Profile::Rxe, false);
}

#[test]
fn linux_6_12() {
    run_cases("debian-6.12", Profile::Rxe, false);
}

#[test]
fn linux_6_12_over_ipv6_with_the_mlx5_profile() {
    run_cases("debian-6.12", Profile::Mlx5, true);
}

#[test]
#[ignore = "slow"]
fn linux_latest() {
    run_cases("debian-latest", Profile::Rxe, false);
}
