//! How 100,000 open connections affect the connect rate, a busy QP's rate, and memory use.

use std::process::Command;

use rockfall_device::verbs::{SendWr, WcStatus, WrOperation};
use rockfall_wire::Qpn;

use super::pair::{DevicePair, REGION_LEN};
use super::{ensure, output_of, with_cpu_seconds};
use crate::{BenchRow, BenchTarget, Result, Setup};

/// How many connections are made, or ended, together.
const CONNECTIONS_PER_WAVE: usize = 20;
/// Small messages, so that finding the QP is as large a part of the work as it can be.
const MESSAGE_LEN: usize = 64;
const DEPTH: usize = REGION_LEN / MESSAGE_LEN;
/// The measure and its baseline each take this many turns in a round.
const TURNS_PER_ROUND: usize = 10;

pub(crate) fn measure(setup: &Setup) -> Result<Vec<BenchRow>> {
    let (many, few) = (setup.full_or_quick(100_000, 200), 100);
    let mut crowded = pair_with_connections(many)?;
    let mut rows = busy_qp(setup, &mut crowded, many)?;
    let sides = [
        (&mut crowded, many),
        (&mut pair_with_connections(few)?, few),
    ];
    rows.extend(connect_rate(setup, sides)?);
    rows.extend(memory(setup, many)?);
    Ok(rows)
}

fn pair_with_connections(count: usize) -> Result<DevicePair> {
    let mut pair = DevicePair::new()?;
    for _ in 0..count / CONNECTIONS_PER_WAVE {
        pair.connect(CONNECTIONS_PER_WAVE)?;
        pair.forget_open();
    }
    Ok(pair)
}

/// Calls `work(0)` and `work(1)` by turns, and gives the count per CPU second of each.
fn alternating_rates(mut work: impl FnMut(usize) -> Result<usize>) -> Result<[f64; 2]> {
    let mut totals = [(0, 0.0); 2];
    for side in [0, 1].repeat(TURNS_PER_ROUND) {
        let (count, seconds) = with_cpu_seconds(|| work(side))?;
        totals[side] = (totals[side].0 + count, totals[side].1 + seconds);
    }
    Ok(totals.map(|(count, seconds)| count as f64 / seconds))
}

fn connect_rate(setup: &Setup, mut sides: [(&mut DevicePair, usize); 2]) -> Result<Vec<BenchRow>> {
    let waves = setup.full_or_quick(500, 1);
    let measure = format!("connect and disconnect, {} open", sides[0].1);
    let labels = [&*measure, &format!("{} open", sides[1].1)];
    setup.compare("/s", labels, BenchTarget::RatioAtLeast(0.7), || {
        alternating_rates(|side| {
            let pair = &mut sides[side].0;
            for _ in 0..waves {
                let connections_made = pair.connect(CONNECTIONS_PER_WAVE)?;
                pair.disconnect(&connections_made)?;
            }
            Ok(waves * CONNECTIONS_PER_WAVE)
        })
    })
}

fn busy_qp(setup: &Setup, crowded: &mut DevicePair, idle: usize) -> Result<Vec<BenchRow>> {
    let mut pairs = [crowded, &mut DevicePair::new()?];
    let qpns = [pairs[0].connect(1)?[0].1, pairs[1].connect(1)?[0].1];
    let (windows, mut stamp) = (setup.full_or_quick(1000, 1), 0_u64);
    let labels = [&format!("64-byte WRITEs among {idle} idle QPs"), "alone"];
    setup.compare("/s", labels, BenchTarget::RatioAtLeast(0.9), || {
        alternating_rates(|side| {
            for _ in 0..windows {
                stamp += 1;
                write_window(pairs[side], qpns[side], stamp)?;
            }
            Ok(windows * DEPTH)
        })
    })
}

/// Copies the client's region to the server's, in messages that are all posted at once.
fn write_window(pair: &mut DevicePair, qpn: Qpn, stamp: u64) -> Result<()> {
    let sent: [_; REGION_LEN / 8] =
        std::array::from_fn(|at| (stamp << 16 | at as u64).to_le_bytes());
    let (from, to) = (pair.client.region, pair.server.region);
    let verbs = pair.client.node.device_mut().verbs();
    verbs.write_mr(from, 0, sent.as_flattened())?;
    for offset in (0..REGION_LEN as u64).step_by(MESSAGE_LEN) {
        let (write, data) = (
            WrOperation::Write(to.remote(offset)),
            [from.sge(offset, MESSAGE_LEN as u32)],
        );
        verbs.post_send(qpn, &SendWr::new(offset, write, &data))?;
    }
    pair.exchange()?;
    let verbs = pair.client.node.device_mut().verbs();
    for _ in 0..DEPTH {
        let status = verbs.poll_cq(pair.client.init.send_cq)?.map(|wc| wc.status);
        ensure(status == Some(WcStatus::Success), "a WRITE failed")?;
    }
    let mut arrived = [0; REGION_LEN];
    (pair.server.node.device_mut().verbs()).read_mr(to, 0, &mut arrived)?;
    ensure(
        arrived == sent.as_flattened(),
        "a WRITE's data came out wrong",
    )
}

/// Each sample has a new process, since this one would reuse memory that it has freed.
fn memory(setup: &Setup, connections: usize) -> Result<Vec<BenchRow>> {
    let mut job = Command::new(&setup.program);
    job.args(["bench-job", "idle-qps", &connections.to_string()]);
    let label = "memory of an idle connected QP";
    let round = || Ok(output_of(&mut job)?.trim().parse()?);
    setup.measure("B", label, BenchTarget::AtMost(2048.0), round)
}

/// How much this process grows for each end of a connection: its QP, its id, and what the fault
/// layer knows of it. A queue takes no memory until it is used.
pub(crate) fn bytes_per_idle_qp(connections: usize) -> Result<f64> {
    let before = resident_bytes()?;
    let _pair = pair_with_connections(connections)?;
    Ok((resident_bytes()? - before) / (2 * connections) as f64)
}

fn resident_bytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let (_, rest) = (status.split_once("RssAnon:")).ok_or("the kernel does not give RssAnon")?;
    let kibibytes = rest.split_whitespace().next().unwrap_or_default();
    Ok(kibibytes.parse::<f64>()? * 1024.0)
}
