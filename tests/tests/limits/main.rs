//! What happens past the limits of `docs/limits.md` that no other suite reaches.

mod device;
mod files;
mod programs;

use rockfall_tests::command::Finished;
use rockfall_tests::netns::Namespace;

/// Runs the command with so little memory and processor time that a missing limit ends it.
fn run_with_rlimits(net: &Namespace, arguments: &str) -> Finished {
    net.run(&format!(
        "prlimit --data=500000000 --cpu=120 rockfall {arguments}"
    ))
}
