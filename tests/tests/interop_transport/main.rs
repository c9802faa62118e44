//! The transport against real rxe.
//!
//! Each case is written once, for a requester and a responder, and runs twice: with rockfall in
//! one role and rxe in the other, and then the other way round. What rockfall must do is therefore
//! what the kernel did in its place.
//!
//! To run only the cases with some word in their names, set `CASE` to that word.

mod cases;
mod convert;
mod end;
mod ours;
mod roles;
mod rxe;

use std::cell::RefCell;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rockfall_device::Profile;
use rockfall_tests::rig::{OUR_IP, OUR_IP6, PEER_IP, PEER_IP6, Rig};
use rockfall_tests::verbs_peer::VerbsPeer;

use crate::cases::Case;
use crate::end::RdmaPort;
use crate::ours::Rockfall;
use crate::roles::{Roles, Version};
use crate::rxe::Rxe;

/// Enough for a path MTU of 4,096.
const ETHERNET_MTU: usize = 4200;

/// The cases that have `word` in their names. Never empty.
fn cases_named(word: &str) -> Vec<&'static Case> {
    let cases = Vec::from_iter(cases::ALL.iter().filter(|case| case.name.contains(word)));
    assert!(!cases.is_empty(), "no case has `{word}` in its name");
    cases
}

fn kernel_version(release: &str) -> Version {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next().unwrap().parse().unwrap();
    (next(), next())
}

fn run_cases(kernel: &str, profile: Profile, [our_ip, peer_ip]: [IpAddr; 2]) {
    let word = std::env::var("CASE").unwrap_or_default();
    let cases = cases_named(&word);
    let rig = Rig::boot_with(kernel, |config| {
        (config.mtu, config.profile) = (ETHERNET_MTU, profile);
    });
    let kernel = kernel_version(&rig.guest.build().release);
    let rockfall = Rockfall {
        rig: &rig,
        ip: our_ip,
    };
    let rxe = Rxe {
        peer: RefCell::new(VerbsPeer::start(&rig.guest)),
        ip: peer_ip,
    };
    let orders: [(&dyn RdmaPort, &dyn RdmaPort); 2] = [(&rockfall, &rxe), (&rxe, &rockfall)];
    let both_ways = orders.map(|(requester, responder)| Roles {
        requester,
        responder,
        kernel,
        profile,
        rig: &rig,
    });

    let (mut ran, mut failed) = (0, Vec::new());
    for case in cases {
        for roles in both_ways.iter().filter(|roles| (case.applies)(roles)) {
            let title = format!("{}, {} requesting", case.name, roles.requester.name());
            eprintln!("{title}");
            if catch_unwind(AssertUnwindSafe(|| (case.run)(roles))).is_err() {
                failed.push(title);
            }
            ran += 1;
            rig.guest.assert_no_findings();
            rig.clear_rules();
        }
    }
    eprintln!("{ran} ran");
    assert!(
        ran > 0,
        "no case with `{word}` in its name applies to this kernel"
    );
    assert!(failed.is_empty(), "these failed: {failed:#?}");
    drop(rxe);
    rig.finish();
}

#[test]
fn linux_5_10() {
    run_cases("debian-5.10", Profile::Rxe, [OUR_IP, PEER_IP]);
}

#[test]
fn linux_6_1() {
    run_cases("debian-6.1", Profile::Rxe, [OUR_IP, PEER_IP]);
}

#[test]
fn linux_6_12() {
    run_cases("debian-6.12", Profile::Rxe, [OUR_IP, PEER_IP]);
}

#[test]
fn linux_6_12_over_ipv6_with_the_mlx5_profile() {
    run_cases("debian-6.12", Profile::Mlx5, [OUR_IP6, PEER_IP6]);
}

#[test]
#[ignore = "slow"]
fn linux_latest() {
    run_cases("debian-latest", Profile::Rxe, [OUR_IP, PEER_IP]);
}

#[test]
#[should_panic(expected = "no case has `misspelt` in its name")]
fn a_name_that_matches_no_case_fails() {
    cases_named("misspelt");
}
