//! The transport against real rxe.
//!
//! Each case is written once, for a requester and a responder, and is played twice: with rockfall in
//! one role and rxe in the other, and then the other way round. What rockfall must do is therefore
//! what the kernel did in its place.
//!
//! To play fewer, set `CASE` to a part of their names.

mod cases;
mod convert;
mod end;
mod ours;
mod rxe;
mod stage;

use std::cell::RefCell;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rockfall_device::Profile;
use rockfall_tests::rig::{OUR_IP, OUR_IP6, PEER_IP, PEER_IP6, Rig};
use rockfall_tests::verbs_peer::VerbsPeer;

use crate::end::Port;
use crate::ours::Rockfall;
use crate::rxe::Rxe;
use crate::stage::{Stage, Version};

/// Enough for a path MTU of 4,096.
const ETHERNET_MTU: usize = 4200;

fn play_all(kernel: Version, profile: Profile, [our_ip, peer_ip]: [IpAddr; 2]) {
    let rig = Rig::boot_with(&format!("debian-{}.{}", kernel.0, kernel.1), |config, _| {
        (config.mtu, config.profile) = (ETHERNET_MTU, profile);
    });
    let rockfall = Rockfall {
        rig: &rig,
        ip: our_ip,
    };
    let rxe = Rxe {
        peer: RefCell::new(VerbsPeer::start(&rig.guest)),
        ip: peer_ip,
    };
    let roles: [(&dyn Port, &dyn Port); 2] = [(&rockfall, &rxe), (&rxe, &rockfall)];
    let stages = roles.map(|(requester, responder)| Stage {
        requester,
        responder,
        kernel,
        profile,
        rig: &rig,
    });
    let wanted = std::env::var("CASE").unwrap_or_default();

    let (mut played, mut failed) = (0, Vec::new());
    for case in cases::ALL.iter().filter(|case| case.name.contains(&wanted)) {
        for stage in stages.iter().filter(|stage| (case.applies)(stage)) {
            let title = format!("{}, {} requesting", case.name, stage.requester.name());
            eprintln!("{title}");
            if catch_unwind(AssertUnwindSafe(|| (case.play)(stage))).is_err() {
                failed.push(title);
            }
            played += 1;
            rig.guest.assert_no_findings();
            rig.clear_rules();
        }
    }
    eprintln!("{played} played");
    assert!(failed.is_empty(), "these failed: {failed:#?}");
    drop(rxe);
    rig.finish();
}

#[test]
fn linux_5_10() {
    play_all((5, 10), Profile::Rxe, [OUR_IP, PEER_IP]);
}

#[test]
fn linux_6_1() {
    play_all((6, 1), Profile::Rxe, [OUR_IP, PEER_IP]);
}

#[test]
fn linux_6_12() {
    play_all((6, 12), Profile::Rxe, [OUR_IP, PEER_IP]);
}

#[test]
fn linux_6_12_over_ipv6_with_the_habits_of_mlx5() {
    play_all((6, 12), Profile::Mlx5, [OUR_IP6, PEER_IP6]);
}
