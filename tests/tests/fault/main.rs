//! How rxe reacts to each fault action. One boot serves all cases, and tshark reads their capture.

mod bench;
mod capture;
mod links;
mod misbehaviour;
mod network;
mod sim;

use bench::{Case, FaultBench};

fn every_action_on(kernel: &str) {
    let mut bench = FaultBench::boot(kernel);
    for (name, case) in [network::CASES, links::CASES, misbehaviour::CASES].concat() {
        bench.run(name, case);
    }
    capture::check_frames_of_all_cases(&bench.rig.finish().path());
}

/// Defines a module's `CASES`: each of these functions, with its name for the test's output.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        pub(crate) const CASES: &[(&str, crate::Case)] = &[$((stringify!($case), $case)),+];
    };
}
use cases;

#[test]
fn rxe_6_12_reacts_to_every_action() {
    every_action_on("debian-6.12");
}

#[test]
#[ignore = "slow"]
fn rxe_6_1_reacts_to_every_action() {
    every_action_on("debian-6.1");
}
