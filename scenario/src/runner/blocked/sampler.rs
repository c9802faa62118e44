//! Samples a peer's threads on a thread of its own, so that a slow peer delays no step.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use rockfall_lab::{LabError, Peer, Selection, Task, Waker, Wakeups, Woken};

use super::hang::{Movement, Sample};

/// Used if a condition looks at stacks. A shorter interval would slow an emulated guest, and
/// distort its times.
const SHORT_INTERVAL: Duration = Duration::from_millis(400);
/// Used otherwise. It is enough to tell, after the last step, how long a task has been stuck.
const LONG_INTERVAL: Duration = Duration::from_secs(2);
/// How long the short interval is used after a sample on request. That interval costs an emulated
/// guest a fifth of a core, and a wait for recovery may take minutes.
const CLOSE_WATCH: Duration = Duration::from_secs(30);
/// How many threads' wake-ups are traced at once. Any wake-up of another thread counts as progress.
const MOST_TRACED: usize = 32;
/// The most stacked interfaces, such as a bond and its NIC, that each count the same byte.
const MOST_STACKED: u64 = 4;
/// Fewer bytes between two samples may be keep-alives and acknowledgements.
const LEAST_DATA_BYTES: u64 = 64 << 10;

/// The handle of a [`SamplerThread`], which ends when this is dropped.
pub(in crate::runner) struct Sampler {
    requests: Sender<SamplerRequest>,
    samples: Receiver<Result<Sample, LabError>>,
}

enum SamplerRequest {
    Follow(Vec<u32>),
    SampleNow,
}

struct SamplerThread {
    peer: Peer,
    /// Time zero of the samples.
    epoch: Instant,
    selection: Selection,
    /// The functions in which an interruptible sleep matters too.
    functions: Vec<String>,
    /// The stacks of the threads that were blocked before the first step, which are left out.
    blocked_before: BTreeMap<u32, Vec<String>>,
    previous: BTreeMap<u32, Task>,
    /// For each thread in a large read or write, the peer's network bytes when it was first seen.
    first_bytes: BTreeMap<u32, u64>,
    /// Prepared before the first step if a condition looks at stacks, or else when first needed.
    wakeups: Option<Result<Wakeups, LabError>>,
    /// For each traced thread, since when it has been in one system call or work item.
    traced: BTreeMap<u32, Duration>,
}

impl Sampler {
    pub(in crate::runner) fn start(
        peer: Peer,
        selection: Selection,
        functions: Vec<String>,
        epoch: Instant,
    ) -> Result<Self, LabError> {
        let before = peer.tasks(selection.clone())?.into_iter();
        let before = before.filter(|task| task.is_blocked);
        let interval = match functions.is_empty() {
            true => LONG_INTERVAL,
            false => SHORT_INTERVAL,
        };
        let worker = SamplerThread {
            blocked_before: before.map(|task| (task.tid, task.frames)).collect(),
            wakeups: (peer.has_kernel() && !functions.is_empty()).then(|| peer.trace_wakeups()),
            peer,
            epoch,
            selection,
            functions,
            previous: BTreeMap::new(),
            first_bytes: BTreeMap::new(),
            traced: BTreeMap::new(),
        };
        let ((requests, inbox), (outbox, samples)) = (channel::unbounded(), channel::bounded(64));
        thread::spawn(move || worker.run(interval, &inbox, &outbox));
        Ok(Self { requests, samples })
    }

    /// From now on, also samples every thread of these Unix sessions. Replaces the earlier list.
    pub(in crate::runner) fn follow(&self, sessions: Vec<u32>) {
        // It fails only if the peer has gone, which the runner sees for itself.
        let _ = self.requests.send(SamplerRequest::Follow(sessions));
    }

    /// Takes a sample now, and for a while the later ones at the short interval.
    pub(in crate::runner) fn sample_now(&self) {
        let _ = self.requests.send(SamplerRequest::SampleNow);
    }

    /// The next sample, if it comes before `deadline`.
    pub(in crate::runner) fn next(&self, deadline: Instant) -> Option<Result<Sample, LabError>> {
        self.samples.recv_deadline(deadline).ok()
    }
}

impl SamplerThread {
    fn run(
        mut self,
        interval: Duration,
        requests: &Receiver<SamplerRequest>,
        samples: &Sender<Result<Sample, LabError>>,
    ) {
        let (mut due, mut requested_at) = (Instant::now() + interval, None);
        while self.peer.is_alive() {
            match requests.recv_deadline(due) {
                Ok(SamplerRequest::Follow(sessions)) => self.selection.sessions = sessions,
                Ok(SamplerRequest::SampleNow) => {
                    (due, requested_at) = (Instant::now(), Some(Instant::now()))
                }
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let sample = self.sample();
                    if matches!(sample, Err(LabError::Timeout { .. }))
                        && let Err(error) = self.peer.expose_hard_lockup()
                    {
                        tracing::warn!(%error, "a guest that does not answer got no NMI");
                    }
                    if samples.send(sample).is_err() {
                        return;
                    }
                    let is_close =
                        requested_at.is_some_and(|it: Instant| it.elapsed() < CLOSE_WATCH);
                    due = Instant::now() + if is_close { SHORT_INTERVAL } else { interval };
                }
            }
        }
    }

    fn sample(&mut self) -> Result<Sample, LabError> {
        let asked = self.epoch.elapsed();
        let mut tasks = self.peer.tasks(self.selection.clone())?;
        let answered = self.epoch.elapsed();
        tasks.retain(|task| self.blocked_before.get(&task.tid) != Some(&task.frames));
        let mut woken = match &self.wakeups {
            Some(Ok(wakeups)) if !self.traced.is_empty() => wakeups.take()?,
            _ => BTreeMap::new(),
        };
        woken.retain(|tid, _| self.traced.contains_key(tid));
        for (&tid, _) in woken.iter().filter(|(_, woken)| woken.returned) {
            self.traced.insert(tid, answered);
        }
        let moved = |task: Task| {
            let movement = self.movement(&task, woken.get(&task.tid).copied().unwrap_or_default());
            (task, movement)
        };
        let mut tasks = Vec::from_iter(tasks.into_iter().map(moved));
        self.trace(&mut tasks);
        self.note_transfers(&tasks);
        self.previous = (tasks.iter().map(|(task, _)| (task.tid, task.clone()))).collect();
        let wakers = woken
            .into_iter()
            .filter_map(|(tid, it)| Some((tid, it.by?)));
        Ok(Sample {
            asked,
            answered,
            tasks,
            wakers: wakers.collect(),
            in_call_since: self.traced.clone(),
        })
    }

    fn movement(&self, task: &Task, woken: Woken) -> Movement {
        let Some(before) = self.previous.get(&task.tid) else {
            return Movement::Woken;
        };
        // A call that returns because it timed out has got nothing done.
        let has_completed_call = woken.returned && woken.by == Some(Waker::Event);
        if before.activity.work != task.activity.work
            || has_completed_call
            || self.is_transferring(before, task)
        {
            Movement::Worked
        } else if before.frames != task.frames || woken.by.is_some() {
            Movement::Woken
        } else if before.activity.sleeps == task.activity.sleeps
            || self.traced.contains_key(&task.tid)
        {
            Movement::Still
        } else {
            Movement::Unknown
        }
    }

    /// Whether data has crossed the network that can be part of the thread's large read or write.
    fn is_transferring(&self, before: &Task, task: &Task) -> bool {
        let transfers = before.activity.transfer.zip(task.activity.transfer);
        (transfers.zip(self.first_bytes.get(&task.tid))).is_some_and(|((before, now), first)| {
            now.network_bytes.saturating_sub(before.network_bytes) >= LEAST_DATA_BYTES
                && now.network_bytes.saturating_sub(*first) / MOST_STACKED <= now.size
        })
    }

    fn note_transfers(&mut self, tasks: &[(Task, Movement)]) {
        let first = |(task, _): &(Task, Movement)| {
            let bytes = task.activity.transfer?.network_bytes;
            let before = self.previous.get(&task.tid);
            let is_same_call = before.is_some_and(|it| it.activity.work == task.activity.work);
            let known = self.first_bytes.get(&task.tid).filter(|_| is_same_call);
            Some((task.tid, *known.unwrap_or(&bytes)))
        };
        self.first_bytes = tasks.iter().filter_map(first).collect();
    }

    /// Traces the threads that were seen twice in one wait, until they get work done.
    fn trace(&mut self, tasks: &mut [(Task, Movement)]) {
        let is_named = |task: &Task| self.functions.iter().any(|it| task.is_in(it));
        let is_suspect = |(task, movement): &&(Task, Movement)| match movement {
            Movement::Worked => false,
            _ if self.traced.contains_key(&task.tid) => true,
            Movement::Still | Movement::Unknown => task.is_blocked || is_named(task),
            Movement::Woken => false,
        };
        let mut suspects = Vec::from_iter(tasks.iter().filter(is_suspect));
        suspects.sort_by_key(|(task, movement)| (!is_named(task), *movement == Movement::Still));
        let suspects = BTreeSet::from_iter(suspects.iter().take(MOST_TRACED).map(|it| it.0.tid));
        if !suspects.iter().eq(self.traced.keys()) && self.peer.has_kernel() {
            let wakeups = (self.wakeups).get_or_insert_with(|| self.peer.trace_wakeups());
            let is_traced = wakeups
                .as_ref()
                .is_ok_and(|it| it.choose(&suspects).is_ok());
            let since = |tid| {
                self.traced
                    .get(&tid)
                    .copied()
                    .unwrap_or(self.epoch.elapsed())
            };
            let traced = suspects.into_iter().filter(|_| is_traced);
            self.traced = traced.map(|tid| (tid, since(tid))).collect();
        }
        for (task, movement) in tasks {
            if *movement == Movement::Unknown && !self.traced.contains_key(&task.tid) {
                *movement = Movement::Woken;
            }
        }
    }
}
