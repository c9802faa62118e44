//! The scripts in `examples/` that use the control socket.

use rockfall_tests::netns::{Namespace, example};

use crate::{CONNECT, start_server};

#[test]
fn the_shell_example_stalls_rockfalls_own_client() {
    let (net, server) = start_server("--require-hits");
    let client = net.start(&format!("{CONNECT} --count 100000000"));
    net.ok(&format!("{} --socket control", example("stall-rping.sh")))
        .said("going on at");
    client.interrupt().exited(3).said("before --count");
    server.interrupt().exited(0);
}

#[test]
fn the_pytest_example_passes() {
    let pytest = "/usr/bin/python3 -B -m pytest -p no:cacheprovider --basetemp=pytest";
    let script = format!("{pytest} {}", example("test_faults.py"));
    Namespace::create().ok(&script).said("4 passed");
}
