//! Finds hangs in periodic samples of where threads sleep.
//!
//! A sleep lasts until an event wakes the thread; its own timeout does not end it. A hang is a
//! series of long sleeps, in any functions, with no work done and no long gap between them.

use std::collections::BTreeMap;
use std::time::Duration;

use rockfall_lab::{Task, Waker};

/// A thread whose sleeps are shorter than this is making progress.
const SHORTEST_LONG_SLEEP: Duration = Duration::from_secs(1);
/// Two long sleeps are one hang if the gap between them is shorter than this.
const GAP_LIMIT: Duration = Duration::from_millis(1500);
/// The most waits that a hang keeps. The oldest are dropped.
const MOST_WAITS: usize = 256;

/// What a thread did between two samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::runner) enum Movement {
    /// It slept on, or woke only to time out.
    Still,
    /// It woke and is in the same place again. The next sample will tell why.
    Unknown,
    /// An event woke it.
    Woken,
    /// It read, wrote, touched new memory, or completed a system call or a work item.
    Worked,
}

/// The threads of one peer at one time, which lies between `asked` and `answered`.
#[derive(Debug, Default)]
pub(in crate::runner) struct Sample {
    pub(in crate::runner) asked: Duration,
    pub(in crate::runner) answered: Duration,
    pub(in crate::runner) tasks: Vec<(Task, Movement)>,
    /// What has woken each traced thread since the last sample. The thread may be gone.
    pub(in crate::runner) wakers: BTreeMap<u32, Waker>,
    /// For each traced thread, since when it has been in one system call or work item.
    pub(in crate::runner) in_call_since: BTreeMap<u32, Duration>,
}

/// A time for which a thread was seen asleep in one place.
#[derive(Clone, Debug)]
pub(in crate::runner) struct Wait {
    pub(in crate::runner) since: Duration,
    pub(in crate::runner) last_seen: Duration,
    pub(in crate::runner) task: Task,
    /// Whether it slept on with SIGKILL pending, or while exiting.
    pub(in crate::runner) outlived_kill: bool,
    /// What ended the wait, if that was traced.
    pub(in crate::runner) waker: Option<Waker>,
}

/// A time for which a thread made no progress.
#[derive(Clone, Debug)]
pub(in crate::runner) struct Hang {
    /// The peer's index, from 0.
    pub(in crate::runner) peer: usize,
    pub(in crate::runner) earlier: Vec<Wait>,
    pub(in crate::runner) last: Wait,
    /// When the thread was first seen to have left its last wait.
    pub(in crate::runner) left_at: Option<Duration>,
}

/// The threads that are blocked now, or just were, by peer and id.
#[derive(Debug, Default)]
pub(in crate::runner) struct Threads(BTreeMap<(usize, u32), Thread>);

#[derive(Debug, Default)]
struct Thread {
    /// The current sleep. Once it is long, it is also the last wait of `hang`.
    sleep: Option<Wait>,
    hang: Option<Hang>,
}

/// The longest wait seen so far whose task matched a filter, such as the functions of a condition.
#[derive(Debug, Default)]
pub(in crate::runner) struct LongestHang(Option<(Wait, Hang)>);

impl Wait {
    pub(in crate::runner) fn length(&self) -> Duration {
        self.last_seen - self.since
    }

    /// Whether SIGKILL ends it. `/proc` shows state D for killable and unkillable sleeps alike.
    pub(in crate::runner) fn is_killable(&self) -> Option<bool> {
        let in_killable = self.task.frames.iter().any(|it| it.contains("killable"));
        let was_signalled = self.waker == Some(Waker::Signal);
        match self.outlived_kill {
            true => Some(false),
            false => (self.task.state == 'S' || in_killable || was_signalled).then_some(true),
        }
    }

    fn is_long(&self) -> bool {
        self.length() >= SHORTEST_LONG_SLEEP
    }

    /// One wait that lasts from the start of this one to the end of `later`.
    fn joined(&self, later: &Self) -> Self {
        Self {
            since: self.since,
            outlived_kill: self.outlived_kill || later.outlived_kill,
            ..later.clone()
        }
    }
}

impl Hang {
    fn new(peer: usize, last: Wait, left_at: Option<Duration>) -> Self {
        Self {
            peer,
            earlier: Vec::new(),
            last,
            left_at,
        }
    }

    pub(in crate::runner) fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.earlier.iter().chain([&self.last])
    }

    pub(in crate::runner) fn as_one_wait(&self) -> Wait {
        Wait {
            since: self.earlier.first().unwrap_or(&self.last).since,
            ..self.last.clone()
        }
    }

    /// Whether this is the same hang as `earlier`, seen at the same time or later.
    pub(in crate::runner) fn continues(&self, earlier: &Self) -> bool {
        (self.peer, self.last.task.tid) == (earlier.peer, earlier.last.task.tid)
            && self.as_one_wait().since <= earlier.last.last_seen
            && self.last.last_seen >= earlier.last.last_seen
    }

    fn add(&mut self, sleep: &Wait) {
        self.left_at = None;
        if self.last.task.frames == sleep.task.frames {
            self.last = self.last.joined(sleep);
            return;
        }
        if self.earlier.len() == MOST_WAITS {
            self.earlier.remove(0);
        }
        (self.earlier).push(std::mem::replace(&mut self.last, sleep.clone()));
    }

    /// The longest unbroken series of its waits whose task `matches`, joined into one wait.
    fn longest_series(&self, matches: impl Fn(&Task) -> bool) -> Option<Wait> {
        let waits = Vec::from_iter(self.waits().map(|wait| (matches(&wait.task), wait)));
        let series = waits.chunk_by(|a, b| a.0 == b.0).filter(|it| it[0].0);
        let joined = series.filter_map(|it| Some(it.first()?.1.joined(it.last()?.1)));
        joined.max_by_key(Wait::length)
    }
}

impl Threads {
    /// Adds a sample, and returns each hang that has changed. A short sleep is returned as one too.
    pub(in crate::runner) fn note(&mut self, peer: usize, sample: &Sample) -> Vec<Hang> {
        let seen = BTreeMap::from_iter(sample.tasks.iter().map(|it| (it.0.tid, it)));
        for &tid in seen.keys() {
            self.0.entry((peer, tid)).or_default();
        }
        let mut changed = Vec::new();
        for (&(_, tid), thread) in self.0.range_mut((peer, 0)..=(peer, u32::MAX)) {
            thread.note((peer, tid), sample, seen.get(&tid).copied(), &mut changed);
        }
        self.0
            .retain(|_, it| it.sleep.is_some() || it.hang.is_some());
        changed
    }

    /// Forgets a peer's threads, whose ids its next boot uses again.
    pub(in crate::runner) fn forget(&mut self, peer: usize) {
        self.0.retain(|&(owner, _), _| owner != peer);
    }

    /// The hangs that are not known to be over.
    pub(in crate::runner) fn hangs(&self) -> impl Iterator<Item = &Hang> {
        self.0.values().filter_map(|thread| thread.hang.as_ref())
    }

    /// For each blocked thread, the time since it last made progress.
    pub(in crate::runner) fn blocked(&self) -> impl Iterator<Item = Wait> {
        let waits = (self.0.values()).filter_map(|it| {
            it.hang
                .as_ref()
                .map(Hang::as_one_wait)
                .or_else(|| it.sleep.clone())
        });
        waits.filter(|wait| wait.task.is_blocked)
    }
}

impl Thread {
    fn note(
        &mut self,
        (peer, tid): (usize, u32),
        sample: &Sample,
        seen: Option<&(Task, Movement)>,
        changed: &mut Vec<Hang>,
    ) {
        let (now, movement) = (sample.answered, seen.map_or(Movement::Woken, |it| it.1));
        if let Some(ended) = self.sleep.take_if(|_| movement != Movement::Still) {
            match &mut self.hang {
                Some(hang) if ended.is_long() || movement == Movement::Unknown => {
                    hang.left_at = Some(now)
                }
                _ => changed.push(Hang::new(peer, ended, Some(now))),
            }
        }
        if let Some(hang) = self.hang.as_mut().filter(|it| it.left_at == Some(now)) {
            hang.last.waker = hang.last.waker.or(sample.wakers.get(&tid).copied());
        }
        self.sleep = seen.map(|(task, _)| {
            let before = self.sleep.as_ref();
            let since = before.map_or(now, |it| it.since);
            Wait {
                since,
                last_seen: sample.asked.max(since),
                task: task.clone(),
                outlived_kill: before.is_some_and(|it| it.task.activity.dying),
                waker: None,
            }
        });
        let resumed = self.sleep.as_ref().map_or(now, |sleep| sleep.since);
        let is_over = |hang: &mut Hang| {
            (hang.left_at)
                .is_some_and(|at| movement == Movement::Worked || resumed >= at + GAP_LIMIT)
        };
        changed.extend(self.hang.take_if(is_over));
        match (&self.sleep, &mut self.hang) {
            (Some(sleep), Some(hang)) if sleep.is_long() => hang.add(sleep),
            (Some(sleep), None) if sleep.is_long() => {
                self.hang = Some(Hang::new(peer, sleep.clone(), None))
            }
            (Some(sleep), _) => changed.push(Hang::new(peer, sleep.clone(), None)),
            (None, _) => {}
        }
        // A thread that is asleep again has not been seen to recover.
        changed.extend(self.hang.clone().map(|hang| Hang {
            left_at: hang.left_at.filter(|_| self.sleep.is_none()),
            ..hang
        }));
    }
}

impl LongestHang {
    pub(in crate::runner) fn note(&mut self, hang: &Hang, matches: impl Fn(&Task) -> bool) {
        let continues = self.get().is_some_and(|(_, known)| hang.continues(known));
        let known_length = self.length();
        // The same wait may come again with what ended it.
        let is_longer = |wait: &Wait| match continues {
            true => Some(wait.length()) >= known_length,
            false => Some(wait.length()) > known_length,
        };
        match (hang.longest_series(matches).filter(is_longer), &mut self.0) {
            (Some(wait), known) => *known = Some((wait, hang.clone())),
            (None, Some((_, known))) if continues => known.clone_from(hang),
            _ => {}
        }
    }

    /// The wait that matched the filter, and the hang of which it is a part.
    pub(in crate::runner) fn get(&self) -> Option<&(Wait, Hang)> {
        self.0.as_ref()
    }

    pub(in crate::runner) fn length(&self) -> Option<Duration> {
        self.get().map(|(wait, _)| wait.length())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One character is one sample, at two a second. A letter is the function that the thread
    /// sleeps in, in upper case if it was just woken. `!` follows work, `?` a wake-up of unknown
    /// cause, and `.` is not blocked. Returns the longest time in `a`, the number of waits in that
    /// hang, and when the thread left the hang. Times are in samples.
    fn longest(samples: &str) -> (u128, usize, Option<u128>) {
        let (mut threads, mut longest) = (Threads::default(), LongestHang::default());
        let mut function = 'a';
        for (index, letter) in (0..).zip(samples.chars()) {
            let movement = match letter {
                '!' => Movement::Worked,
                '?' => Movement::Unknown,
                'A'..='Z' => Movement::Woken,
                _ => Movement::Still,
            };
            if letter.is_alphabetic() {
                function = letter.to_ascii_lowercase();
            }
            let task = Task {
                state: 'D',
                frames: vec![function.into()],
                ..Task::default()
            };
            let at = Duration::from_millis(500 * index);
            let sample = Sample {
                asked: at,
                answered: at,
                tasks: Vec::from_iter((letter != '.').then_some((task, movement))),
                ..Sample::default()
            };
            for hang in threads.note(0, &sample) {
                longest.note(&hang, |task| task.is_in("a"));
            }
        }
        let (wait, hang) = longest.get().unwrap();
        let samples = |time: Duration| time.as_millis() / 500;
        (
            samples(wait.length()),
            hang.waits().count(),
            hang.left_at.map(samples),
        )
    }

    #[test]
    fn many_short_waits_are_not_one_long_one() {
        assert_eq!(longest("AAAAAaAAAAAA").0, 1);
    }

    #[test]
    fn work_between_long_waits_is_progress() {
        assert_eq!(longest("Aaaa!aaa!aaa"), (3, 1, Some(4)));
    }

    #[test]
    fn long_waits_with_nothing_done_between_them_are_one_hang() {
        assert_eq!(longest("AaaaAaaa.Aaaa"), (12, 1, None));
    }

    #[test]
    fn separate_hangs_are_not_added_up() {
        assert_eq!(longest("Aaaaa....Aaa...."), (4, 1, Some(5)));
    }

    #[test]
    fn moving_to_another_wait_is_no_recovery() {
        assert_eq!(longest("AaaaBbbbbbCccc"), (3, 3, None));
        assert_eq!(longest("AaaaB"), (3, 1, None));
        assert_eq!(longest("AaaaBbbb...."), (3, 2, Some(8)));
    }

    #[test]
    fn a_hang_lasts_while_it_is_unknown_what_wakes_the_thread() {
        assert_eq!(longest("AaaaB????bbb"), (3, 2, None));
        assert_eq!(longest("AaaaBBBBBBBB"), (3, 1, Some(4)));
    }
}
