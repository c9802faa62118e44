//! Rules and link faults among several hosts and NICs.

use rockfall_fault::{Abilities, Ability, Effect, Hop, HopEnd, Nic, PortId, Ports, Role, Side};

use crate::bench::EngineBench;
use crate::frames::CONN;

/// Three hosts, of which side b has two NICs.
fn three_host_bench(rules: &[&str]) -> EngineBench {
    let ports = Ports::of_hosts([1, 2, 1]);
    let abilities = Abilities::default().with_ports(ports);
    let abilities = (ports.iter().map(Ability::Carrier)).fold(abilities, Abilities::allow);
    EngineBench::with(
        |it| (it.abilities, it.role) = (abilities, Role::Proxy),
        rules,
    )
}

/// Parses a port's name: `b2` is NIC 2 of side b.
fn port(name: &str) -> PortId {
    let side = Side::try_from(name[..1].to_owned()).unwrap();
    PortId::new(
        side,
        Nic::try_from(name[1..].parse::<u64>().unwrap()).unwrap(),
    )
}

/// The hops on which the rule takes a packet, such as `a1>c1`. Every hop between two hosts, or
/// between a host and rockfall (`r`), is tried.
fn hops_cut_by(rule: &str) -> String {
    let mut bench = three_host_bench(&[rule]);
    let end = |name| match name {
        "r" => HopEnd::Device,
        _ => HopEnd::Port(port(name)),
    };
    let ends = ["a1", "b1", "b2", "c1", "r"];
    let mut cut = Vec::new();
    for (from, to) in ends.iter().flat_map(|from| ends.map(|to| (*from, to))) {
        let (hop, mut frame) = (Hop::new(end(from), end(to)), CONN.send(1).1);
        if from[..1] != to[..1]
            && bench
                .faults
                .handle_frame(bench.now, hop, &mut frame)
                .is_taken()
        {
            cut.push(format!("{from}>{to}"));
        }
    }
    cut.join(" ")
}

#[test]
fn a_rule_takes_only_the_frames_of_the_hosts_that_it_names() {
    for (rule, cut) in [
        ("drop any from=c to=a", "c1>a1"),
        ("drop any between=c,a", "a1>c1 c1>a1"),
        ("drop any between=a,b nic=2", "a1>b2 b2>a1"),
        ("drop any to=c", "a1>c1 b1>c1 b2>c1 r>c1"),
        ("drop any side=c dir=in", "a1>c1 b1>c1 b2>c1 c1>r"),
        (
            "link-down side=b nic=2",
            "a1>b2 b2>a1 b2>c1 b2>r c1>b2 r>b2",
        ),
        ("drop rc dscp=1..", ""),
    ] {
        assert_eq!(hops_cut_by(rule), cut, "{rule}");
    }
}

#[test]
fn a_link_action_with_no_nic_is_for_every_nic_of_its_host() {
    let down = ["b1", "b2"].map(|name| Effect::CarrierDown(port(name)));
    assert_eq!(three_host_bench(&["link-down side=b"]).take_effects(), down);
}

#[test]
fn a_rule_matches_the_dscp_that_an_earlier_rule_set() {
    let mut bench = EngineBench::new(&["set rc packet=2 dscp=26", "drop rc dscp=24..31"]);
    assert_eq!(bench.send(CONN.send(1)).len(), 1);
    assert_eq!(bench.send(CONN.send(2)), []);
}

#[test]
fn a_host_or_a_nic_that_does_not_exist_is_refused() {
    let mut bench = three_host_bench(&[]);
    for (rule, words) in [
        ("drop rc between=a,d", "there is no side d; the last is c"),
        ("link-down side=c nic=2", "side c has no NIC 2"),
        ("drop rc nic=3", "no host has a NIC 3"),
        ("raise event=crash side=b", "controls no host"),
    ] {
        let error = bench.try_add(rule).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}
