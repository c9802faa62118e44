//! Separates the reports of hosts, and of tasks, whose lines are interleaved in one log.

use std::sync::LazyLock;

use regex::Regex;

use super::PastedLog;
use super::conclude::FindingCollector;
use crate::kernel_log::assembler::Assembler;
use crate::kernel_log::regex;
use crate::kernel_log::report::Origin;
use crate::kernel_log::token::Token;

/// Beyond this limit, the least recently used source is removed, which ends its report.
const MAX_SOURCES: usize = 256;

/// A host name in a prefix of pdsh or syslog. A kernel tag such as `rcu:` does not match: it has no
/// digit, and never comes before the timestamp.
static HOST: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"^([a-z][a-z.-]*[0-9][a-z0-9.-]*|[0-9]+(?:\.[0-9]+){3}): |",
        r"^([A-Za-z0-9_.-]+): \[ *[0-9]+\.[0-9]{6}\]|",
        r":[0-9]{2}:[0-9]{2}[^ ]* ([^ ]+) kernel:"
    );
    regex(pattern)
});
/// printk's caller id: `T123` for a task, `C0` for a CPU. All CPUs count as one source, since one
/// CPU may report a stall and another print the stack.
static CALLER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:\[ *|caller=)(?:(T[0-9]+)|(C)[0-9]+)[\];,]"));

#[derive(Debug, Default)]
pub(super) struct Sources {
    /// Each source's name and assembler. The most recently used source is last.
    sources: Vec<(String, Assembler)>,
    collector: FindingCollector,
}

impl Sources {
    /// A line that names no source belongs to the same source as the previous line.
    pub(super) fn take_line(&mut self, number: usize, line: &str, tokens: &[Token]) {
        let is_open = |(_, it): &(String, Assembler)| it.open.is_some();
        if !tokens.is_empty() || self.sources.len() > 1 && self.sources.iter().any(is_open) {
            self.select(source_name(line), !tokens.is_empty());
        }
        let Some((_, assembler)) = self.sources.last_mut() else {
            return;
        };
        self.collector.add(assembler.begin_message());
        for &token in tokens {
            self.collector.add(assembler.take(number, token));
        }
    }

    /// Moves the named source to the end of the list, adding it if `may_add` allows.
    fn select(&mut self, name: String, may_add: bool) {
        if let Some(index) = self.sources.iter().rposition(|(known, _)| *known == name) {
            return self.sources[index..].rotate_left(1);
        }
        match self.sources.last_mut() {
            Some(_) if name.is_empty() || !may_add => {}
            Some((last, _)) if last.is_empty() => *last = name,
            _ => self.sources.push((name, Assembler::new(Origin::Pasted))),
        }
        if self.sources.len() > MAX_SOURCES {
            self.collector.add(self.sources.remove(0).1.open);
        }
    }

    pub(super) fn finish(mut self) -> PastedLog {
        for (_, assembler) in &mut self.sources {
            self.collector.add(assembler.open.take());
        }
        self.collector.finish()
    }
}

fn source_name(line: &str) -> String {
    let found = [&HOST, &CALLER]
        .into_iter()
        .flat_map(|it| it.captures(line));
    let parts = found.filter_map(|it| it.iter().skip(1).flatten().next());
    parts.map(|part| part.as_str()).collect()
}
