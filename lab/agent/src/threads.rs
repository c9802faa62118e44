//! Threads and their kernel stacks, from `/proc`.
//!
//! `cmdline` and `maps` are never read: they take a lock that a hung task may hold.

use std::fs;
use std::io;

use super::protocol::{Activity, Selection, Task};
use super::transfer;

/// Task flags, as in `/proc/PID/stat`.
const PF_EXITING: u64 = 0x4;
const PF_WQ_WORKER: u64 = 0x20;
/// SIGKILL's bit in the masks of pending signals in `/proc/PID/status`.
const SIGKILL_BIT: u64 = 1 << (libc::SIGKILL - 1);

struct Stat {
    name: String,
    state: char,
    session: u32,
    flags: u64,
    page_faults: u64,
    threads: u64,
}

pub(super) fn list(selection: &Selection) -> io::Result<Vec<Task>> {
    let mut threads = Vec::new();
    for pid in numbered_entries("/proc")? {
        // A process may exit during the scan.
        let Some(process) = read_stat(&format!("/proc/{pid}")) else {
            continue;
        };
        let must_scan_threads = process.threads > 1 && selection.scans_all_sessions();
        if must_scan_threads || selection.may_include(&process) {
            let tids = numbered_entries(&format!("/proc/{pid}/task")).unwrap_or_default();
            threads.extend(
                tids.into_iter()
                    .filter_map(|tid| read_task(selection, pid, tid)),
            );
        }
    }
    Ok(threads)
}

impl Stat {
    /// State D, or a kernel worker in state S: that is in a work item, since idle is state I.
    fn is_blocked(&self) -> bool {
        self.state == 'D' || (self.state == 'S' && self.flags & PF_WQ_WORKER != 0)
    }
}

impl Selection {
    fn scans_all_sessions(&self) -> bool {
        self.blocked || !self.asleep_in.is_empty()
    }

    /// Whether the thread is selected by `stat` alone, without a look at its stack.
    fn includes(&self, stat: &Stat) -> bool {
        self.sessions.contains(&stat.session) || (self.blocked && stat.is_blocked())
    }

    fn may_include(&self, stat: &Stat) -> bool {
        self.includes(stat) || (!self.asleep_in.is_empty() && "SD".contains(stat.state))
    }
}

fn read_task(selection: &Selection, pid: u32, tid: u32) -> Option<Task> {
    let folder = format!("/proc/{pid}/task/{tid}");
    let stat = read_stat(&folder).filter(|stat| selection.may_include(stat))?;
    let stack = read_text(&folder, "stack");
    let is_on_stack = |function: &String| stack.contains(function);
    if !selection.includes(&stat) && !selection.asleep_in.iter().any(is_on_stack) {
        return None;
    }
    let (status, io) = (read_text(&folder, "status"), read_text(&folder, "io"));
    let mut activity = activity(&stat, &status, &io);
    if stat.is_blocked() {
        activity.transfer = transfer::in_progress(&read_text(&folder, "syscall"));
    }
    Some(Task {
        pid,
        tid,
        session: stat.session,
        activity,
        is_blocked: stat.is_blocked(),
        name: stat.name,
        state: stat.state,
        frames: Vec::new(),
        stack,
    })
}

fn activity(stat: &Stat, status: &str, io: &str) -> Activity {
    let field = |name: &str, radix| {
        let value = status.lines().find_map(|line| line.strip_prefix(name));
        (value.and_then(|value| u64::from_str_radix(value.trim(), radix).ok())).unwrap_or(0)
    };
    let pending = field("SigPnd:", 16) | field("ShdPnd:", 16);
    let counts = io.split_whitespace().filter_map(|word| word.parse().ok());
    Activity {
        sleeps: field("voluntary_ctxt_switches:", 10),
        work: counts.fold(stat.page_faults, u64::wrapping_add),
        dying: stat.flags & PF_EXITING != 0 || pending & SIGKILL_BIT != 0,
        transfer: None,
    }
}

fn numbered_entries(folder: &str) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(folder)?.flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.collect())
}

/// Empty if the thread has exited or the file is not readable.
fn read_text(folder: &str, file: &str) -> String {
    let bytes = fs::read(format!("{folder}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn read_stat(folder: &str) -> Option<Stat> {
    parse_stat(&read_text(folder, "stat"))
}

/// The name may contain spaces and parentheses, so it ends at the last `)`.
fn parse_stat(text: &str) -> Option<Stat> {
    let (name, fields) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields = Vec::from_iter(fields.split_whitespace().take(18));
    // `field` is the field's number in proc(5).
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: name.to_owned(),
        state: fields.first()?.chars().next()?,
        session: number(6)?.try_into().ok()?,
        flags: number(9)?,
        page_faults: number(10)?.wrapping_add(number(12)?),
        threads: number(20)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAT: &str = "42 (a) R 1 (b) D 7 8 9 0 -1 4194304 100 0 5 0 1 2 0 0 20 0 3 0";

    #[test]
    fn a_comm_with_spaces_and_parentheses_is_parsed_whole() {
        let stat = parse_stat(STAT).unwrap();
        assert_eq!(
            (&*stat.name, stat.state, stat.session, stat.threads),
            ("a) R 1 (b", 'D', 9, 3)
        );
    }

    #[test]
    fn of_interruptible_sleepers_only_a_kernel_worker_is_blocked() {
        for (state, flags, is_blocked) in [
            ('D', 0, true),
            ('S', 0, false),
            ('S', PF_WQ_WORKER, true),
            ('I', PF_WQ_WORKER, false),
        ] {
            let text = STAT.replace(" D ", &format!(" {state} "));
            let stat = parse_stat(&text.replace("4194304", &flags.to_string())).unwrap();
            assert_eq!(stat.is_blocked(), is_blocked, "{state} {flags}");
        }
    }

    #[test]
    fn activity_counts_sleeps_and_work_and_sees_a_pending_kill() {
        let status = "SigPnd:\t0000000000000000\nShdPnd:\t0000000000000100\n\
                      voluntary_ctxt_switches:\t12\nnonvoluntary_ctxt_switches:\t99\n";
        let read = activity(&parse_stat(STAT).unwrap(), status, "rchar: 10\nsyscr: 2\n");
        assert_eq!((read.sleeps, read.work, read.dying), (12, 117, true));
    }
}
