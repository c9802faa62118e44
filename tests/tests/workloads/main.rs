//! The workloads and `verbs-peer`, with rxe at both ends and no rockfall device.

mod commands;
mod peer_cm;
mod peer_verbs;

use rockfall_tests::guest::{self, Exit, TIMEOUT};
use rockfall_tests::output::assert_has;
use rockfall_tests::verbs_peer::VerbsPeer;

fn check(kernel: &str) {
    let (options, _folder) = guest::lone_guest(kernel);
    let guest = guest::boot(&options);
    let address = guest.port().addresses[0];
    let mut peer = VerbsPeer::start(&guest);
    peer_verbs::check(&mut peer, address, kernel);
    peer_cm::check(&mut peer, address, guest.port().addresses[1]);
    commands::check(&guest, address);
    guest.assert_no_findings();
}

#[test]
fn workloads_pass_on_6_12() {
    check("debian-6.12");
}

#[test]
#[ignore = "slow"]
fn workloads_pass_on_6_1() {
    check("debian-6.1");
}

#[test]
#[ignore = "slow"]
fn workloads_pass_on_5_10() {
    check("debian-5.10");
}

#[test]
#[ignore = "slow"]
fn an_address_that_does_not_resolve_is_named_in_the_error() {
    let (options, _folder) = guest::lone_guest("debian-6.1");
    let guest = guest::boot(&options);
    let line = "rockfall guest connect-storm 192.0.2.1 --count 2";
    let output = guest.output(line, TIMEOUT).unwrap();
    assert_eq!(output.exit, Exit::Code(1));
    assert_has(&output.stderr, "cannot resolve 192.0.2.1");
}
