//! Carries out requests on a running driver.

use std::time::Duration;

use parking_lot::Mutex;
use rockfall_clock::Instant;
use rockfall_clock::duration;
use rockfall_device::{App, AppError, AppId, AppOutcome, Node};
use rockfall_fault::{FaultError, FaultEvent, Faults, LinkCommand, Nic, Rule, Side};

use super::protocol::{ControlRefusal, Greeting, PROTOCOL, RefusalKind};
use super::report::{Added, AppReport, NamedCounts, RuleList, RuleReport, Stats};
use crate::driver::DriverHandle;
use crate::engine::{Engine, NodeEngine};
use crate::event::DriverEvent;

/// How soon a wait notices that its rule or its client has gone.
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_millis(200);

type ReadApp<E> = Box<dyn Fn(&E) -> AppReport + Send>;

/// A running command, as its control socket presents it.
pub struct Instance<E: Engine> {
    command: String,
    pub(super) handle: DriverHandle<E>,
    apps: Mutex<Vec<ReadApp<E>>>,
}

impl<E: NodeEngine> Instance<E> {
    /// Starts an app, and includes its counts in the statistics under this name.
    pub fn start(&self, name: &str, app: Box<dyn App>) -> Result<(), AppError> {
        self.handle.call(|engine, now| {
            let (name, app) = (name.to_owned(), engine.node_mut().start(now, app)?);
            let read = move |engine: &E| app_report(engine.node(), &name, app);
            self.apps.lock().push(Box::new(read));
            Ok(())
        })
    }
}

impl<E: Engine> Instance<E> {
    /// `command` is the word that started it, such as `serve`.
    pub fn new(command: &str, handle: DriverHandle<E>) -> Self {
        Self {
            command: command.to_owned(),
            handle,
            apps: Mutex::default(),
        }
    }

    /// Every counter. This works after the driver has stopped, too.
    pub fn stats(&self) -> Stats {
        let links = self.handle.traffic();
        self.handle.call(|engine, now| {
            let rules = RuleReport::all(engine.faults());
            let never_fired = engine.faults().never_fired().map(str::to_owned).collect();
            let apps = self.apps.lock().iter().map(|read| read(engine)).collect();
            let counters = counts(engine.counters());
            Stats {
                time: now.since_start().as_secs_f64(),
                links,
                apps,
                rules,
                never_fired,
                counters,
            }
        })
    }

    pub(super) fn greeting(&self) -> Greeting {
        Greeting {
            protocol: PROTOCOL,
            rockfall: env!("CARGO_PKG_VERSION").to_owned(),
            command: self.command.clone(),
            pid: std::process::id(),
        }
    }

    pub(super) fn list(&self) -> RuleList {
        let rules = (self.handle).call(|engine, _| RuleReport::all(engine.faults()));
        RuleList { rules }
    }

    pub(super) fn add(&self, line: &str) -> Result<Added, ControlRefusal> {
        let rule = line
            .parse::<Rule>()
            .map_err(|error| RefusalKind::Refused.because(error))?;
        let notes = rule.notes().to_vec();
        let name = self.change(|engine, now| engine.faults_mut().add(now, rule))?;
        Ok(Added {
            name: name.to_string(),
            notes,
        })
    }

    /// Removes or releases a rule, as `end` does. Returns the rule as it was just before.
    pub(super) fn end_rule(
        &self,
        name: &str,
        end: fn(&mut Faults, Instant, &str) -> Result<(), FaultError>,
    ) -> Result<RuleList, ControlRefusal> {
        self.change(|engine, now| {
            let rules = vec![RuleReport::named(engine.faults(), name)?];
            end(engine.faults_mut(), now, name)?;
            Ok(RuleList { rules })
        })
    }

    /// Removes every rule, and returns the rules as they were just before.
    pub(super) fn clear(&self) -> Result<RuleList, ControlRefusal> {
        self.change(|engine, now| {
            let rules = RuleReport::all(engine.faults());
            engine.faults_mut().clear(now);
            Ok(RuleList { rules })
        })
    }

    pub(super) fn link(
        &self,
        command: LinkCommand,
        target: (Side, Option<Nic>),
        length: Option<Duration>,
    ) -> Result<(), ControlRefusal> {
        self.change(|engine, now| engine.faults_mut().link(now, command, target, length))
    }

    /// Waits until the rule has fired `goal` times and its effects are in force.
    pub(super) fn wait(
        &self,
        name: &str,
        goal: u64,
        timeout: Duration,
        has_client: impl Fn() -> bool,
    ) -> Result<RuleList, ControlRefusal> {
        let deadline = self.handle.now() + timeout;
        // Waking for this one event, rather than after every turn, costs the data path nothing.
        let awaited = name.to_owned();
        let goal_events = self.handle.subscribe(move |event| match event {
            DriverEvent::Fault(FaultEvent::Fired { rule, hits }) => {
                *hits == goal && **rule == awaited
            }
            _ => false,
        });
        loop {
            let running = self.handle.check();
            let rule = self
                .handle
                .call(|engine, _| RuleReport::named(engine.faults(), name))?;
            if rule.hits >= goal {
                return match self.handle.settle() {
                    Ok(()) | Err(crate::HostError::Stopped) => Ok(RuleList { rules: vec![rule] }),
                    Err(failure) => Err(failure.into()),
                };
            }
            let so_far = format!(
                "`{name}` has fired {} of {goal} times, on {} matches",
                rule.hits, rule.matches
            );
            running.map_err(|why| RefusalKind::Failed.because(format!("{why}; {so_far}")))?;
            if rule.spent {
                return Err(
                    RefusalKind::Unmet.because(format!("{so_far}, and will never fire again"))
                );
            }
            let time_left = deadline - self.handle.now();
            if time_left.is_zero() || !has_client() {
                let timeout = duration::write(timeout);
                return Err(RefusalKind::Unmet.because(format!("after {timeout}, {so_far}")));
            }
            // The result does not matter: the loop reads the rule's counts again.
            let _ = goal_events.next(time_left.min(RECHECK_INTERVAL));
        }
    }

    /// Makes a change, and waits for its link changes and host events, with no time limit.
    fn change<T>(
        &self,
        make: impl FnOnce(&mut E, Instant) -> Result<T, FaultError>,
    ) -> Result<T, ControlRefusal> {
        self.handle.check()?;
        let unfinished = |engine: &E| Vec::from_iter(engine.faults().unfinished_host_events());
        let failures = self.handle.subscribe(|event| match event {
            DriverEvent::Fault(FaultEvent::Host { failure, .. }) => failure.is_some(),
            _ => false,
        });
        let (result, begun) = self.handle.call(|engine, now| {
            let before = unfinished(engine);
            let result = make(engine, now)?;
            let mut begun = unfinished(engine);
            begun.retain(|request| !before.contains(request));
            Ok::<_, FaultError>((result, begun))
        })?;
        if !begun.is_empty() {
            self.handle.wait(Duration::MAX, |engine, _| {
                (!unfinished(engine).iter().any(|it| begun.contains(it))).then_some(())
            })?;
        }
        self.handle.settle()?;
        while let Ok(Some(failure)) = failures.next(Duration::ZERO) {
            if let DriverEvent::Fault(FaultEvent::Host { what, undo, .. }) = failure.event
                && begun.iter().any(|it| (it.event, it.undo) == (what, undo))
            {
                return Err(RefusalKind::Failed.because(failure.event));
            }
        }
        Ok(result)
    }
}

fn counts(pairs: Vec<(&'static str, u64)>) -> NamedCounts {
    pairs
        .into_iter()
        .map(|(name, count)| (name.to_owned(), count))
        .collect()
}

fn app_report(node: &Node, name: &str, app: AppId) -> AppReport {
    let status = node.status(app);
    let failure = match status.outcome {
        AppOutcome::Failed(why) | AppOutcome::GotWrongData(why) => Some(why),
        AppOutcome::Running | AppOutcome::Ok => None,
    };
    AppReport {
        name: name.to_owned(),
        counts: counts(status.counts),
        failure,
    }
}
