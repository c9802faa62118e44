//! Benchmarks of whole processes in two network namespaces, which a veth pair joins.

pub(crate) mod exec;
mod process;
mod rig;
mod veth;

use self::rig::{KernelPath, VethPath, VethRig};
use crate::{BenchRow, BenchTarget, Result, Series, Setup};

const RATE_UNIT: &str = "Gb/s";

pub(crate) fn throughput(setup: &Setup) -> Result<Vec<BenchRow>> {
    let rig = VethRig::new(setup)?;
    let gbps = |load| rig.measure_devices(load, VethPath::Direct, &[]);
    let [tcp, bare, write, send, read] = setup.sample(|| {
        let (tcp, bare) = (rig.iperf3_gbps(KernelPath::Veth)?, rig.bare_sockets_gbps()?);
        Ok([tcp, bare, gbps("write")?, gbps("send")?, gbps("read")?])
    })?;
    let mut rows = Vec::new();
    // TCP on a veth is too unsteady to aim at.
    for (baseline, theirs, target) in [
        ("bare sockets", bare, BenchTarget::RatioAtLeast(0.75)),
        ("iperf3 TCP", tcp, BenchTarget::None),
    ] {
        for (operation, ours) in [("WRITE", &write), ("SEND", &send), ("READ", &read)] {
            rows.push(BenchRow::new(
                RATE_UNIT,
                Series::new(format!("64 KiB {operation} on veth"), ours),
                Some(Series::new(baseline, &theirs)),
                target,
            ));
        }
    }
    Ok(rows)
}

pub(crate) fn latency(setup: &Setup) -> Result<Vec<BenchRow>> {
    let rig = VethRig::new(setup)?;
    let labels = ["64-byte SEND, one way", "UDP ping-pong"];
    let round = || {
        Ok([
            rig.measure_devices("ping", VethPath::Direct, &[])?,
            rig.udp_ping_micros(KernelPath::Veth)?,
        ])
    };
    setup.compare("us", labels, BenchTarget::RatioAtMost(1.0), round)
}

/// 100 rules that match no packet of the benchmark. Half are for other kinds of packet. The rest
/// are for WRITEs, and each has one key that does not match.
fn rules_that_miss() -> Vec<String> {
    let rule = |n: u32| match n % 10 {
        0 => format!("drop rc.write dest-qp={}", 1000 + n),
        1 => format!("drop rc service-port={}", 1000 + n),
        2 => format!("delay roce to=198.51.100.{n} by=1ms"),
        3 => format!("drop rc.write max-size={n}"),
        4 => format!("duplicate rc.write round={}", 1000 + n),
        5 => format!("drop rc.read count={n}"),
        6 => format!("rnr rc.send count={n}"),
        7 => format!("drop ud every={n}"),
        8 => format!("delay cm.lap by={n}ms"),
        _ => format!("drop rmpp count={n}"),
    };
    (0..100).map(rule).collect()
}

pub(crate) fn rules(setup: &Setup) -> Result<Vec<BenchRow>> {
    let (rig, rules) = (VethRig::new(setup)?, rules_that_miss());
    let write = |rules| rig.measure_devices("write", VethPath::Direct, rules);
    let labels = ["WRITE past 100 rules", "no rules"];
    let round = || Ok([write(&rules)?, write(&[])?]);
    setup.compare(RATE_UNIT, labels, BenchTarget::RatioAtLeast(0.9), round)
}

pub(crate) fn proxy(setup: &Setup) -> Result<Vec<BenchRow>> {
    let rig = VethRig::new(setup)?;
    let _proxy = rig.start_proxy()?;
    let write = |path| rig.measure_devices("write", path, &[]);
    let labels = ["WRITE through a proxy", "the direct link"];
    let round = || Ok([write(VethPath::ThroughProxy)?, write(VethPath::Direct)?]);
    setup.compare(RATE_UNIT, labels, BenchTarget::RatioAtLeast(0.5), round)
}

pub(crate) fn delay(setup: &Setup) -> Result<Vec<BenchRow>> {
    let rig = VethRig::new(setup)?;
    let labels = ["p99 error of a 1 ms delay", "a bare ppoll"];
    let round = || Ok([rig.delay_error_micros()?, rig.ppoll_error_micros()?]);
    setup.compare("us", labels, BenchTarget::ExcessAtMost(50.0), round)
}

pub(crate) fn idle(setup: &Setup) -> Result<Vec<BenchRow>> {
    let rig = VethRig::new(setup)?;
    let (label, target) = ("CPU of an idle device", BenchTarget::AtMost(0.0));
    setup.measure("%", label, target, || rig.idle_cpu_percent())
}
