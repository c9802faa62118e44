//! Threads and their kernel stacks, from `/proc`.
//!
//! Only `stat` and `stack` are read: `cmdline` and `maps` take a lock that a hung task may hold.

use std::fs;
use std::io;

use super::protocol::{Selection, Thread};

struct Stat {
    name: String,
    state: char,
    session: u32,
}

pub(super) fn list(selection: Selection) -> io::Result<Vec<Thread>> {
    let mut threads = Vec::new();
    for pid in numbered_entries("/proc")? {
        if let Selection::Session(session) = selection
            && (read_stat(&format!("/proc/{pid}")).is_none_or(|stat| stat.session != session))
        {
            continue;
        }
        // Any process may end while we look.
        for tid in numbered_entries(&format!("/proc/{pid}/task")).unwrap_or_default() {
            let folder = format!("/proc/{pid}/task/{tid}");
            let wanted =
                |stat: &Stat| stat.state == 'D' || !matches!(selection, Selection::Blocked);
            let Some(Stat { name, state, .. }) = read_stat(&folder).filter(wanted) else {
                continue;
            };
            threads.push(Thread {
                pid,
                tid,
                name,
                state,
                stack: fs::read_to_string(format!("{folder}/stack")).unwrap_or_default(),
            });
        }
    }
    Ok(threads)
}

fn numbered_entries(folder: &str) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(folder)?.flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.collect())
}

fn read_stat(folder: &str) -> Option<Stat> {
    let text = fs::read(format!("{folder}/stat")).ok()?;
    parse_stat(&String::from_utf8_lossy(&text))
}

/// The name may hold spaces and brackets, so it runs to the last `)`.
fn parse_stat(text: &str) -> Option<Stat> {
    let (name, fields) = text.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = fields.split_whitespace();
    Some(Stat {
        name: name.to_owned(),
        state: fields.next()?.chars().next()?,
        session: fields.nth(2)?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_the_fields() {
        let stat = parse_stat("42 (a) R 1 (b) D 7 8 9 0 -1").unwrap();
        assert_eq!(
            (&*stat.name, stat.state, stat.session),
            ("a) R 1 (b", 'D', 9)
        );
    }
}
