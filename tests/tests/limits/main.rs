//! What happens past those limits in `docs/limits.md` that no other suite tests.

mod device;
mod files;
mod programs;

use rockfall_tests::command::Finished;
use rockfall_tests::netns::Namespace;

/// Runs rockfall with 500 MB of data and 120 s of CPU time, so that unbounded work kills it.
fn run_with_rlimits(net: &Namespace, arguments: &str) -> Finished {
    net.run(&format!(
        "prlimit --data=500000000 --cpu=120 rockfall {arguments}"
    ))
}
