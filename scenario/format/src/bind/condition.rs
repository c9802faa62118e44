//! Binding a condition: its subject, and the claims about that subject.

use rockfall_fault::{Matcher, PacketField, PortId, PortName};

use super::Binder;
use super::hosts::kernel_at;
use super::resolver::{Resolver, each, is_word, one_or_more, optional};
use super::scope::{Scope, WorksOnly};
use crate::built_ins::split_port;
use crate::document::{
    ConditionTable, FilePosition, Located, Pairs, SequenceTable, Template, TextOr,
};
use crate::{
    AppClaim, AppState, Bounds, Claim, CountedEvent, CounterName, EventId, EventKind, FindingKind,
    LeakClaim, Leakable, Moments, Result, Statistic, TraceClaim, keys,
};

/// The kinds of resource that `rdma resource` counts.
const RESOURCE_KINDS: [&str; 7] = ["pd", "cq", "qp", "cm_id", "mr", "ctx", "srq"];

pub(super) struct ConditionBinder<'a> {
    pub(super) resolve: &'a Resolver,
    pub(super) scope: &'a mut Scope,
    pub(super) table: &'a ConditionTable,
    pub(super) position: &'a FilePosition,
    counters: &'a [&'static str],
    /// In a wait, a bare number means "at least". In a check, it means "exactly".
    is_wait: bool,
}

impl Binder<'_> {
    pub(super) fn condition_of_check(
        &mut self,
        table: &Located<ConditionTable>,
    ) -> Result<Vec<Claim>> {
        self.condition(table, false)
    }

    pub(super) fn condition_of_wait(
        &mut self,
        table: &Located<ConditionTable>,
    ) -> Result<Vec<Claim>> {
        self.condition(table, true)
    }

    fn condition(&mut self, table: &Located<ConditionTable>, is_wait: bool) -> Result<Vec<Claim>> {
        let mut binder = ConditionBinder {
            resolve: self.resolve,
            scope: &mut self.scope,
            table: &table.value,
            position: &table.position,
            counters: &self.vocabulary.counters,
            is_wait,
        };
        let claims = binder.claims()?;
        self.scope.claims.extend(claims.iter().cloned());
        Ok(claims)
    }
}

impl ConditionBinder<'_> {
    fn claims(&mut self) -> Result<Vec<Claim>> {
        let table = self.table;
        let (subject, claims) = if let Some(name) = &table.process {
            (name, self.process(name)?)
        } else if let Some(name) = table.client.as_ref().or(table.service.as_ref()) {
            (name, self.app(name)?)
        } else if let Some(name) = &table.fault {
            (name, self.fault(name)?)
        } else if let Some(name) = &table.trace {
            (name, self.trace(name)?)
        } else {
            return Ok(vec![self.single_claim()?]);
        };
        match claims.is_empty() {
            true => Err(keys::no_claim(&subject.position)),
            false => Ok(claims),
        }
    }

    /// The claim of a condition whose subject, such as `packets`, allows only one claim.
    fn single_claim(&mut self) -> Result<Claim> {
        let (resolve, table) = (self.resolve, self.table);
        if let Some(matcher) = &table.packets {
            let packets = self.packets(matcher, &table.fields)?;
            self.happens_claim(packets)
        } else if let Some(elements) = &table.sequence {
            self.sequence(elements)
        } else if let Some(name) = &table.counter {
            self.counter(name)
        } else if let Some(kinds) = &table.kernel {
            self.finding(kinds)
        } else if let Some(pattern) = &table.log {
            self.scope.restrict(WorksOnly::OnKernel, pattern);
            let words = format!("kernel log lines with /{}/", resolve.text(pattern)?);
            self.kernel_happens_claim(words, EventKind::Log(resolve.regex(pattern)?))
        } else if let Some(flag) = &table.stalled {
            self.scope.restrict(WorksOnly::InSimulator, flag);
            Ok(Claim::Stalled(resolve.flag(flag)?))
        } else if let Some(what) = &table.leak {
            self.leak(what)
        } else {
            self.task()
        }
    }

    fn count(&self, count: &Template) -> Result<Bounds<u64>> {
        if self.is_wait && !self.resolve.text(count)?.contains("..") {
            return Ok(Bounds::at_least(self.resolve.quantity(count)?));
        }
        self.resolve.bounds(count)
    }

    fn app(&self, subject: &Template) -> Result<Vec<Claim>> {
        let (resolve, table) = (self.resolve, self.table);
        let name = resolve.key_of(subject, &subject.position.key, &self.scope.apps)?;
        let outcomes = AppState::NAMED.iter().map(|(word, _)| word);
        let outcome = optional(&table.outcome, |it| resolve.one_of(it, "outcome", outcomes))?;
        let states = AppState::NAMED.iter();
        let states = states.filter(|(word, _)| outcome.as_deref() == Some(word));
        let mut claims = Vec::from_iter(states.map(|&(_, state)| AppClaim::Outcome(state)));
        claims.extend(optional(&table.error, |it| resolve.regex(it))?.map(AppClaim::Error));
        let known = self.scope.apps[&name];
        for (key, count) in table.counts.iter().flatten() {
            if !known.contains(&key.as_str()) {
                return Err(count.position.unknown_key("count", known));
            }
            claims.push(AppClaim::Count(key.clone(), self.count(count)?));
        }
        let about_app = |claim| Claim::App(name.clone(), claim);
        Ok(claims.into_iter().map(about_app).collect())
    }

    fn fault(&self, subject: &Template) -> Result<Vec<Claim>> {
        let name = self.resolve.one_of(subject, "fault", &self.scope.rules)?;
        let matches = optional(&self.table.matches, |it| self.count(it))?;
        let hits = optional(&self.table.hits, |it| self.count(it))?;
        let mut claims = Vec::from_iter(matches.map(|it| Claim::Matches(name.clone(), it)));
        claims.extend(hits.map(|it| Claim::Hits(name, it)));
        Ok(claims)
    }

    fn trace(&self, subject: &Template) -> Result<Vec<Claim>> {
        let (resolve, table) = (self.resolve, self.table);
        let name = resolve.key_of(subject, "trace", &self.scope.traces)?;
        let is_timed = self.scope.traces[&name];
        if self.is_wait {
            return Err(subject
                .error("a trace is read when it ends, so a step cannot wait on it")
                .help("use it in a check"));
        }
        let under = optional(&table.under, |it| resolve.function(it))?;
        let count = optional(&table.calls, |it| resolve.bounds(it))?;
        if let Some(under) = table.under.as_ref().filter(|_| is_timed) {
            return Err(under
                .error("a trace with `for` times calls, and has no stacks")
                .help("add a trace without `for`"));
        }
        let mut claims = Vec::new();
        if under.is_some() || count.is_some() {
            let count = count.unwrap_or(Bounds::at_least(1));
            claims.push(TraceClaim::Calls { under, count });
        }
        for (times, statistic) in [
            (&table.median, Statistic::Median),
            (&table.p90, Statistic::P90),
            (&table.max, Statistic::Max),
        ] {
            let Some(times) = times else { continue };
            if !is_timed {
                return Err(times
                    .error("this trace only counts calls")
                    .help("give its step a `for`, to time them"));
            }
            claims.push(TraceClaim::Cost(statistic, resolve.times(times)?));
        }
        let about_trace = |claim| Claim::Trace(name.clone(), claim);
        Ok(claims.into_iter().map(about_trace).collect())
    }

    fn sequence(&mut self, list: &Located<Vec<Located<TextOr<SequenceTable>>>>) -> Result<Claim> {
        if let Some(TextOr::Table(first)) = list.value.first().map(|it| &it.value)
            && let Some(after) = &first.after
        {
            return Err(after.error("the first of a sequence comes after nothing"));
        }
        let sequence = one_or_more(list, |element| {
            let (packets, after) = match &element.value {
                TextOr::Text(matcher) => {
                    (self.packets(&element.with(matcher.clone()), &None)?, None)
                }
                TextOr::Table(table) => {
                    let matcher =
                        (element.position).require_key(&table.packets, "packets", "\"cm.req\"")?;
                    let packets = self.packets(matcher, &table.fields)?;
                    (
                        packets,
                        optional(&table.after, |it| self.resolve.times(it))?,
                    )
                }
            };
            Ok((self.add_event(packets), after))
        });
        sequence.map(Claim::Sequence)
    }

    fn packets(&mut self, matcher: &Template, written: &Option<Pairs>) -> Result<CountedEvent> {
        let mut words = format!("packets {}", self.resolve.text(matcher)?);
        let (line, matcher) = (matcher, Box::new(self.resolve.rule::<Matcher>(matcher)?));
        for name in matcher.named_ports() {
            self.scope.refer_to(name, line);
        }
        let mut fields = Vec::new();
        for (key, range) in written.iter().flatten() {
            let unknown =
                || (range.position).unknown_key("field", PacketField::all().map(PacketField::name));
            let field = PacketField::all().find(|field| field.name() == key);
            fields.push((field.ok_or_else(unknown)?, self.resolve.bounds(range)?));
            words += &format!(" {key}={}", self.resolve.text(range)?);
        }
        let what = EventKind::Packet { matcher, fields };
        Ok(CountedEvent {
            words,
            what,
            at: None,
        })
    }

    fn counter(&mut self, subject: &Template) -> Result<Claim> {
        let name = self.resolve.name(subject)?;
        let of_peer = match split_port(&name) {
            Some((Some(side), nic, file)) => {
                self.scope.restrict(WorksOnly::OnKernel, subject);
                self.scope
                    .refer_to(PortName(Some(side), Some(nic)), subject);
                Some((PortId::new(side, nic), file.to_owned()))
            }
            _ => self
                .resolve
                .one_of(subject, "counter", self.counters)
                .map(|_| None)?,
        };
        let value = self
            .position
            .require_key(&self.table.value, "value", "\"1..\"")?;
        let written = name;
        Ok(Claim::Counter(
            CounterName { written, of_peer },
            self.count(value)?,
        ))
    }

    fn leak(&mut self, subject: &Template) -> Result<Claim> {
        self.scope.restrict(WorksOnly::OnKernel, subject);
        if self.is_wait {
            return Err(subject
                .error("a leak is measured after the last step, so a step cannot wait on it")
                .help("use it in a check"));
        }
        let (resolve, table) = (self.resolve, self.table);
        let what = match resolve.text(subject)?.trim().strip_prefix("slab:") {
            Some(cache) if is_word(cache, "-_.") => Leakable::Slab(cache.to_owned()),
            Some(_) => {
                let error = subject.error("this is not the name of a slab cache");
                return Err(error.help("write a name from /proc/slabinfo: \"slab:kmalloc-64\""));
            }
            None => {
                let mut kinds = Vec::from(RESOURCE_KINDS.map(|kind| (kind, Some(kind))));
                kinds.push(("rdma", None));
                let kind = resolve.choice(subject, &kinds);
                Leakable::Resources(kind.map_err(|it| it.or_help("or write `slab:NAME`"))?)
            }
        };
        let earlier = self.scope.claims.iter();
        Ok(Claim::Leak(LeakClaim {
            id: earlier.filter(|it| matches!(it, Claim::Leak(_))).count(),
            what,
            since: optional(&table.since, |it| {
                resolve.one_of(it, "mark", &self.scope.marks)
            })?,
            count: optional(&table.count, |it| self.count(it))?.unwrap_or(Bounds::at_least(1)),
            at: kernel_at(resolve, self.scope, &table.at)?,
        }))
    }

    fn finding(&mut self, subject: &Located<Vec<Template>>) -> Result<Claim> {
        self.scope.restrict(WorksOnly::OnKernel, subject);
        let mut known = FindingKind::NAMED.to_vec();
        known.retain(|(_, kind)| kind.is_reported());
        let kinds = one_or_more(subject, |it| self.resolve.choice(it, &known))?;
        let frames = each(&self.table.frames, |it| self.resolve.function(it))?;
        let names = Vec::from_iter(kinds.iter().map(|kind| kind.name()));
        let mut words = format!("{} reports", names.join(" or "));
        if !frames.is_empty() {
            words += &format!(" in {}", frames.join(", "));
        }
        self.kernel_happens_claim(words, EventKind::Finding { kinds, frames })
    }

    fn kernel_happens_claim(&mut self, mut words: String, what: EventKind) -> Result<Claim> {
        let at = kernel_at(self.resolve, self.scope, &self.table.at)?;
        words.extend(at.map(|side| format!(" on {}", side.peer_name())));
        self.happens_claim(CountedEvent { words, what, at })
    }

    fn add_event(&mut self, event: CountedEvent) -> EventId {
        self.scope.events.push(event);
        self.scope.events.len() - 1
    }

    /// The claim that an event happens as often, and at the times, that the condition says.
    pub(super) fn happens_claim(&mut self, event: CountedEvent) -> Result<Claim> {
        let (resolve, table) = (self.resolve, self.table);
        let mark = |name: &Template| resolve.one_of(name, "mark", &self.scope.marks);
        let moments = Moments {
            count: optional(&table.count, |it| self.count(it))?.unwrap_or(Bounds::at_least(1)),
            since: optional(&table.since, mark)?,
            until: optional(&table.until, mark)?,
            first: optional(&table.first, |it| resolve.times(it))?,
            gap: optional(&table.gap, |it| resolve.times(it))?,
        };
        Ok(Claim::Happens(self.add_event(event), moments))
    }
}
