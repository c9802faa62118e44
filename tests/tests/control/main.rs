//! `rockfall ctl` and the control socket, on an rping server on loopback.

mod commands;
mod examples;
mod protocol;
mod rxe;

use rockfall_tests::command::Running;
use rockfall_tests::netns::Namespace;

const SERVE: &str = "serve --service rping --link udp --ip 127.0.0.1/8 --json";
const CONNECT: &str = "connect rping 127.0.0.1 --link udp --ip 127.0.0.2/8 --json";

/// A server with these extra flags, whose control socket is `control`.
fn start_server(flags: &str) -> (Namespace, Running) {
    let net = Namespace::create();
    let server = net.start(&format!("{SERVE} --socket control {flags}"));
    (net, server)
}

/// Runs a client to its end, and checks that every ping came back.
#[track_caller]
fn ping(net: &Namespace, count: u64) {
    let report = net
        .ok(&format!("rockfall {CONNECT} --count {count}"))
        .json();
    assert_eq!(report["apps"][0]["counts"]["pings"], count);
}
