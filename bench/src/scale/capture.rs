//! `rockfall inspect` against tshark, on a simulated capture of SENDs, WRITEs and READs with loss.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rockfall_apps as apps;
use rockfall_clock::Instant;
use rockfall_device::{AppOutcome, ObservedFrame, Observer};
use rockfall_host::Capture;
use rockfall_sim::{Sim, StepOutcome};

use super::{ensure, output_of};
use crate::{BenchRow, BenchTarget, Result, Setup};

/// Each operation, with the size of its messages.
const TRAFFIC: [(&str, u32); 3] = [("send", 64), ("write", 8192), ("read", 4096)];
const CONNECTIONS_PER_OP: u32 = 16;
const LOSS: &str = "drop rc chance=0.1%";

pub(crate) fn measure(setup: &Setup) -> Result<Vec<BenchRow>> {
    let folder = rockfall_host::private_folder()?;
    let path = folder.path().join("capture.pcapng");
    let packets = record(&path, setup.full_or_quick(2000, 2))?;
    let label = format!("packets that inspect reads, of {packets}");
    let target = BenchTarget::RatioAtLeast(10.0);
    setup.compare("/s", [&label, "tshark"], target, || {
        let ours = cpu_rate(packets, || count_with_inspect(&setup.program, &path))?;
        Ok([ours, cpu_rate(packets, || count_with_tshark(&path))?])
    })
}

/// Packets per second of the CPU time of `read`'s child process, which must find every packet.
fn cpu_rate(packets: u64, read: impl FnOnce() -> Result<Option<u64>>) -> Result<f64> {
    let cpu_time = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN);
        usage.map(|it| (it.user_time() + it.system_time()).num_microseconds())
    };
    let (before, found) = (cpu_time()?, read()?);
    let wrong = format!("the capture has {packets} packets, and a reader found {found:?}");
    ensure(found == Some(packets), &wrong)?;
    Ok(packets as f64 * 1e6 / (cpu_time()? - before) as f64)
}

/// Counts RoCE packets with `inspect`, which also checks every ICRC and the protocol, and fails on
/// a violation.
fn count_with_inspect(program: &Path, capture: &Path) -> Result<Option<u64>> {
    let report = output_of(
        Command::new(program)
            .args(["inspect", "--json"])
            .arg(capture),
    )?;
    Ok(serde_json::from_str::<serde_json::Value>(&report)?["roce_packets"].as_u64())
}

/// Counts RoCE packets with tshark, which dissects each packet but filters and prints none.
fn count_with_tshark(capture: &Path) -> Result<Option<u64>> {
    let options = ["-n", "-q", "-z", "io,phs", "-r"];
    let table = output_of(Command::new("tshark").args(options).arg(capture))?;
    // Packets with a comment have a branch of their own in the table.
    let counts = table.lines().filter_map(|line| {
        let figures = line.trim().strip_prefix("infiniband")?.trim();
        figures.strip_prefix("frames:")?.split(' ').next()
    });
    Ok(counts.map(|count| count.parse::<u64>().ok()).sum())
}

/// Writes a capture with that many messages on each connection, and counts its RoCE packets.
fn record(path: &Path, messages: u32) -> Result<u64> {
    let (mut sim, now) = (Sim::new(), Instant::ZERO);
    for _ in 0..2 {
        sim.add_default(1)?;
    }
    let server = sim.node_mut(0);
    server.faults_mut().add(now, LOSS.parse()?)?;
    server.start(now, apps::service("accept", None, &[])?)?;
    let (address, mut clients) = (server.device().address(), Vec::new());
    for (operation, size) in TRAFFIC {
        let options = [
            ("op", operation.to_owned()),
            ("size", size.to_string()),
            ("count", messages.to_string()),
            ("connections", CONNECTIONS_PER_OP.to_string()),
            ("depth", 4.to_string()),
        ];
        let options = options.map(|(key, value)| (key.to_owned(), value));
        let client = apps::client("traffic", None, &options, address)?;
        clients.push(sim.node_mut(1).start(now, client)?);
    }
    let mut observers = (Capture::create(path)?, RocePackets(0));
    while sim.step(now + Duration::from_secs(3600), &mut observers) == StepOutcome::Busy {}
    let has_finished = |&client| sim.node(1).status(client).outcome == AppOutcome::Ok;
    ensure(
        clients.iter().all(has_finished),
        "the simulated traffic failed",
    )?;
    let (capture, RocePackets(packets)) = observers;
    capture.finish()?;
    Ok(packets)
}

struct RocePackets(u64);

impl Observer for RocePackets {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        self.0 += u64::from(rockfall_wire::Packet::parse(observed.frame).is_ok());
    }
}
