//! The CM and MADs against Linux's. `CHECK=word` runs only the checks with that in their names.

use rockfall_device::Profile;
use rockfall_tests::interop::{CaseRunner, Testbed, cm};
use rockfall_tests::rig::Rig;

fn run_checks(kernel: &str) {
    let rig = Rig::boot(kernel);
    let mut runner = CaseRunner::of_cases_named(std::env::var("CHECK").unwrap_or_default());
    cm::run(&Testbed::of_guest(&rig, Profile::Rxe, 1024), &mut runner);
    runner.assert_passed();
    rig.finish();
}

#[test]
fn linux_5_10() {
    run_checks("debian-5.10");
}

#[test]
fn linux_6_1() {
    run_checks("debian-6.1");
}

#[test]
fn linux_6_12() {
    run_checks("debian-6.12");
}

#[test]
#[ignore = "slow"]
fn linux_latest() {
    run_checks("debian-latest");
}
