//! Tells whether a symptom was on its way when its watch, or the last step, ended.

use std::time::Duration;

use rockfall_clock::duration;
use rockfall_format::{Claim, EventId, EventKind, Moments, ProcessClaim};
use rockfall_inspect::kernel_log::FindingKind;
use rockfall_lab::Task;
use rockfall_report::record::CheckKind;

use super::StepRunner;
use crate::runner::blocked::{self, Hang};
use crate::runner::judge::Judge;
use crate::runner::words;

/// The kernel is not expected to report a hang that is shorter than this.
const SHORTEST_REPORTABLE_HANG: Duration = Duration::from_secs(3);
/// How late the kernel's check for hung tasks may run on a busy guest.
const REPORT_DELAY: Duration = Duration::from_secs(5);
/// The kernel's reports show frames with these names, and `/proc` leaves them out.
const SCHEDULER_FRAMES: [&str; 4] = ["schedule", "wait_for_co", "mutex_lock", "rwsem_down"];

impl StepRunner<'_, '_> {
    /// Call it when the time for symptoms ends: before a step that acts after a watch that timed
    /// out, and after the last step.
    pub(super) fn note_cut_short(&mut self) {
        let watch = self.evidence.expired_watch.take();
        let events = &self.scenario.events;
        let judge = Judge::new(self.scenario, self.evidence);
        let mut symptoms = (self.scenario.checks.iter()).filter(|it| it.kind == CheckKind::Symptom);
        let when = match watch {
            Some(length) => format!("its watch of {} ended", duration::show(length)),
            None => "the last step ended".to_owned(),
        };
        let doubt = symptoms.find_map(|check| {
            let mut unmet = check.claims.iter().filter(|it| !judge.one(it).holds);
            if unmet.clone().any(|claim| judge.one(claim).settled) {
                return None;
            }
            let claimed =
                (check.say.clone()).unwrap_or_else(|| words::claims(&check.claims, events));
            let line = format!("line {}: {claimed}", check.line);
            if (unmet.clone()).any(|claim| self.is_under_way(claim, watch.is_some())) {
                return Some(format!(
                    "a symptom was on its way when {when}: {line}; watch for longer"
                ));
            }
            let (task, length) = unmet.find_map(|claim| self.unfinished_call(claim))?;
            Some(format!(
                "{line}: when {when}, {} had been in one call for {} s and was woken often; \
                 that may be slow work or a livelock, so wait for it to end",
                task.name,
                length.as_secs()
            ))
        });
        if let Some(why) = doubt {
            (self.evidence.cut_short).get_or_insert((watch.unwrap_or_default(), why));
        }
    }

    /// Whether a `blocked_in` claim is about this task, where it now is.
    fn is_about(&self, claim: &Claim, peer: usize, task: &Task) -> bool {
        match claim {
            Claim::Process(name, ProcessClaim::Blocked { functions, .. }) => {
                let process = self.evidence.processes.get(name);
                process.is_some_and(|it| it.owns(peer, task) && !it.is_over)
                    && blocked::is_in_all(task, functions)
            }
            Claim::Task(claim) => blocked::describes(claim, peer, task),
            _ => false,
        }
    }

    /// A thread that has been in one system call, in the claim's functions, for the claim's time.
    fn unfinished_call(&self, claim: &Claim) -> Option<&(Task, Duration)> {
        let at_least = match claim {
            Claim::Process(_, ProcessClaim::Blocked { at_least, .. }) => *at_least,
            Claim::Task(claim) => claim.at_least,
            _ => return None,
        };
        let mut calls = self.evidence.long_calls.iter();
        let found = calls.find(|((peer, _), (task, length))| {
            *length >= at_least && self.is_about(claim, *peer, task)
        });
        found.map(|(_, call)| call)
    }

    fn is_under_way(&self, claim: &Claim, after_watch: bool) -> bool {
        let mut hangs = self.evidence.threads.hangs();
        match claim {
            Claim::Process(name, ProcessClaim::Took(bounds)) => {
                let process = self.evidence.processes.get(name);
                bounds.least.is_some() && process.is_some_and(|it| it.ended.is_none())
            }
            Claim::Happens(id, claimed) => match &self.scenario.events[*id].what {
                EventKind::Finding { kinds, frames } => hangs.any(|hang| {
                    self.scenario.events[*id].is_at(hang.peer)
                        && could_be_reported(hang, frames)
                        && kinds.iter().any(|it| self.may_report(*it, hang))
                }),
                _ => after_watch && self.is_growing(*id, claimed),
            },
            _ => hangs.any(|hang| self.is_about(claim, hang.peer, &hang.last.task)),
        }
    }

    /// Whether the kernel may yet make a report of this kind about the hang.
    fn may_report(&self, kind: FindingKind, hang: &Hang) -> bool {
        match kind {
            FindingKind::CmDestroyIdWaitTimeout => hang.last.task.is_in("cm_destroy_id"),
            // The kernel looks once in each timeout. It never reports a killable wait.
            FindingKind::HungTask => (self.hung_task_timeout(hang.peer))
                .is_none_or(|timeout| hang.last.length() < timeout * 2 + REPORT_DELAY),
            _ => false,
        }
    }

    fn hung_task_timeout(&self, peer: usize) -> Option<Duration> {
        let peer = &self.peers.hosts().get(peer)?.peer;
        let text = peer.read("/proc/sys/kernel/hung_task_timeout_secs").ok()?;
        let seconds = text.trim().parse::<u32>().ok().filter(|it| *it > 0)?;
        Some(Duration::from_secs(seconds.into()))
    }

    /// Whether a count is too small but growing: its last event is within twice its longest gap.
    fn is_growing(&self, id: EventId, claimed: &Moments) -> bool {
        let moments = self.evidence.moments(id);
        let gaps = moments
            .windows(2)
            .map(|it| it[1].at.saturating_sub(it[0].at));
        let is_recent = (moments.last().zip(gaps.max()))
            .is_some_and(|(last, gap)| self.evidence.now.saturating_sub(last.at) <= gap * 2);
        is_recent
            && claimed
                .count
                .least
                .is_some_and(|least| least > moments.len() as u64)
    }
}

fn could_be_reported(hang: &Hang, frames: &[String]) -> bool {
    let wait = &hang.last;
    let may_be_there = |frame: &String| {
        wait.task.is_in(frame) || SCHEDULER_FRAMES.iter().any(|it| frame.contains(it))
    };
    hang.left_at.is_none()
        && wait.length() >= SHORTEST_REPORTABLE_HANG
        && wait.is_killable() != Some(true)
        && frames.iter().all(may_be_there)
}
