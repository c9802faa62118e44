//! The workloads and the verbs peer, with rxe at both ends: what fails here is not the device's fault.

mod commands;
mod peer_cm;
mod peer_verbs;

use rockfall_tests::guest::{self, Link};
use rockfall_tests::verbs_peer::VerbsPeer;

fn check(kernel: &str) {
    let folder = tempfile::tempdir().unwrap();
    let nowhere = Link::Relayed(folder.path().join("link"));
    let guest = guest::boot(&guest::options(kernel, nowhere));
    let address = guest.port().addresses[0];
    let mut peer = VerbsPeer::start(&guest);
    peer_verbs::check(&mut peer, address, kernel);
    peer_cm::check(&mut peer, address, guest.port().addresses[1]);
    commands::check(&guest, address);
    guest.assert_no_findings();
}

#[test]
fn on_6_12() {
    check("debian-6.12");
}

#[test]
#[ignore = "slow"]
fn on_6_1() {
    check("debian-6.1");
}

#[test]
#[ignore = "slow"]
fn on_5_10() {
    check("debian-5.10");
}
