//! Which threads of the peers are blocked, where, and for how long.

mod hang;
mod sampler;

use std::time::{Duration, Instant};

use rockfall_format::{Scenario, TaskClaim};
use rockfall_lab::{Peer, Selection, Task, Waker};

pub(super) use hang::{Hang, LongestHang, Sample, Threads, Wait};
pub(super) use sampler::Sampler;

use super::Abort;
use super::evidence::Evidence;

/// A task is stuck once it has been blocked for this long with no progress. A slow guest can
/// sleep for seconds over a page of a program.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(10);

/// Starts to sample what the scenario asks about, and on a kernel every blocked task.
pub(super) fn sampler(scenario: &Scenario, peer: &Peer, epoch: Instant) -> Result<Sampler, Abort> {
    let of_tasks = scenario.task_claims().flat_map(|claim| &claim.functions);
    let selection = Selection {
        sessions: Vec::new(),
        blocked: peer.has_kernel(),
        asleep_in: of_tasks.cloned().collect(),
    };
    let functions = function_lists(scenario).flatten().cloned().collect();
    Ok(Sampler::start(peer.clone(), selection, functions, epoch)?)
}

/// The functions of each `blocked_in` condition.
fn function_lists(scenario: &Scenario) -> impl Iterator<Item = &[String]> {
    let of_processes = scenario.blocked_claims().map(|(_, functions, _)| functions);
    of_processes.chain(scenario.task_claims().map(|claim| &claim.functions[..]))
}

pub(super) fn is_in_all(task: &Task, functions: &[String]) -> bool {
    functions.iter().all(|function| task.is_in(function))
}

pub(super) fn describes(claim: &TaskClaim, peer: usize, task: &Task) -> bool {
    claim.at.is_none_or(|side| side.index() == peer)
        && claim.tasks.include(&task.name)
        && is_in_all(task, &claim.functions)
}

/// Call it when a peer has been switched off.
pub(super) fn end_hangs_as_killed(scenario: &Scenario, peer: usize, evidence: &mut Evidence) {
    let hangs = evidence.threads.hangs().filter(|hang| hang.peer == peer);
    let sample = Sample {
        asked: evidence.now,
        answered: evidence.now,
        wakers: hangs.map(|it| (it.last.task.tid, Waker::Signal)).collect(),
        ..Sample::default()
    };
    note(scenario, peer, sample, evidence);
    evidence.threads.forget(peer);
}

/// Adds a sample of a peer to the evidence.
pub(super) fn note(scenario: &Scenario, peer: usize, mut sample: Sample, evidence: &mut Evidence) {
    let is_named = |task: &Task| function_lists(scenario).any(|it| is_in_all(task, it));
    (sample.tasks).retain(|(task, _)| task.is_blocked || (task.state != 'R' && is_named(task)));
    // A thread that happens to be running has no stack to show, and keeps its entry.
    (evidence.long_calls)
        .retain(|(owner, tid), _| *owner != peer || sample.in_call_since.contains_key(tid));
    for (task, _) in &sample.tasks {
        if let Some(since) = sample.in_call_since.get(&task.tid) {
            let call = (task.clone(), sample.asked.saturating_sub(*since));
            evidence.long_calls.insert((peer, task.tid), call);
        }
    }
    for hang in evidence.threads.note(peer, &sample) {
        for claim in scenario.task_claims() {
            let longest = evidence.task_hangs.entry(claim.id).or_default();
            longest.note(&hang, |task| describes(claim, peer, task));
        }
        for (name, functions, _) in scenario.blocked_claims() {
            let process = evidence.processes.get_mut(name);
            if let Some(process) =
                process.filter(|process| process.owns(hang.peer, &hang.last.task))
            {
                process.longest_hang.note(&hang, |task| task.is_blocked);
                let longest = process.hangs.entry(functions.to_vec()).or_default();
                longest.note(&hang, |task| is_in_all(task, functions));
            }
        }
    }
}
