//! The steps that `serve`, `connect` and `proxy` share, from the flags to the final report.

use std::sync::Arc;
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_fault::{Abilities, FaultEvent, Faults, Role, Rule};
use rockfall_host::control::{ControlServer, Instance, Stats};
use rockfall_host::{
    Capture, Driver, DriverEvent, DriverOptions, Engine, Standby, Subscription, TimedEvent,
};
use serde::Serialize;

use super::options::FaultOptions;
use super::output;
use super::{Failure, Status};
use crate::cli::signals::Interrupts;
use crate::cli::text::note;

/// What is checked or opened before any link is touched, so that bad input changes nothing.
pub(super) struct Preparation<'a> {
    options: &'a FaultOptions,
    pub(super) seed: u64,
    rules: Vec<Rule>,
    interrupts: Interrupts,
    server: ControlServer,
}

impl<'a> Preparation<'a> {
    pub(super) fn new(options: &'a FaultOptions) -> Result<Self, Failure> {
        Ok(Self {
            options,
            seed: options.seed_or_new(),
            rules: options.rules()?,
            interrupts: Interrupts::catch()?,
            server: ControlServer::bind(options.socket.as_deref())?,
        })
    }

    /// The rules of the command line, in force from the driver's start.
    pub(super) fn faults(&self, role: Role, abilities: Abilities) -> Result<Faults, Failure> {
        let mut faults = Faults::new(rockfall_fault::FaultConfig {
            seed: self.seed,
            abilities,
            role,
            ..Default::default()
        });
        for rule in &self.rules {
            let name = faults
                .add(Instant::ZERO, rule.clone())
                .map_err(Failure::bad_input)?;
            rule.notes()
                .iter()
                .for_each(|text| note(format_args!("note: {name}: {text}")));
        }
        Ok(faults)
    }

    /// Starts the driver, and lets control clients in.
    pub(super) fn launch<E: Engine>(
        self,
        standby: Standby<E>,
        instance: Instance<E>,
    ) -> Result<LiveSession<'a, E>, Failure> {
        let capture = self.options.pcap.as_deref().map(Capture::create);
        let options = DriverOptions {
            capture: capture.transpose()?,
            observer: None,
        };
        let events = standby.handle().subscribe(is_watched);
        let driver = standby.start(options)?;
        let handle = driver.handle();
        self.interrupts.on_first(move || handle.request_stop());
        let instance = Arc::new(instance);
        let server = self.server.serve(instance.clone())?;
        Ok(LiveSession {
            options: self.options,
            seed: self.seed,
            driver,
            instance,
            events,
            server,
        })
    }
}

/// Whether the command listens for an event: only rare ones. `ctl events` shows all.
fn is_watched(event: &DriverEvent) -> bool {
    matches!(
        event,
        DriverEvent::Link { .. }
            | DriverEvent::Fault(FaultEvent::Overflow { .. })
            | DriverEvent::AppEnded
    )
}

fn log(timed_event: &TimedEvent) {
    if timed_event.event != DriverEvent::AppEnded {
        note(output::event_line(timed_event));
    }
}

/// A running command. The driver is dropped first, so that control clients hear of its end.
pub(super) struct LiveSession<'a, E: Engine> {
    options: &'a FaultOptions,
    seed: u64,
    driver: Driver<E>,
    pub(super) instance: Arc<Instance<E>>,
    events: Subscription,
    server: ControlServer,
}

#[derive(Serialize)]
struct FinalStats {
    seed: u64,
    #[serde(flatten)]
    stats: Stats,
}

impl<E: Engine> LiveSession<'_, E> {
    pub(super) fn announce(&self, activity: impl std::fmt::Display) {
        let (seed, socket) = (self.seed, self.server.path().display());
        note(format_args!(
            "ready: {activity} (seed {seed}, control socket {socket})"
        ));
    }

    /// Logs events until `is_last` accepts one. Returns `false` if the driver stopped first.
    pub(super) fn log_events_until(&self, is_last: impl Fn(&DriverEvent) -> bool) -> bool {
        while let Ok(Some(timed_event)) = self.events.next(Duration::MAX) {
            log(&timed_event);
            if is_last(&timed_event.event) {
                return true;
            }
        }
        false
    }

    /// Stops the driver and prints the statistics. A system failure is reported after them.
    pub(super) fn finish(self) -> Result<Status, Failure> {
        let stopped = self.driver.stop();
        drop(self.server);
        while let Ok(Some(timed_event)) = self.events.next(Duration::ZERO) {
            log(&timed_event);
        }
        let report = FinalStats {
            seed: self.seed,
            stats: self.instance.stats(),
        };
        output::report(self.options.json, &report, || {
            output::summary(&report.stats)
        })?;
        let status = report_problems(&report.stats, self.options.require_hits);
        stopped.map(|()| status).map_err(Failure::cannot_run)
    }
}

/// Reports lost frames, rules that never fired and failed apps, and returns the exit status.
fn report_problems(stats: &Stats, require_hits: bool) -> Status {
    let mut status = Status::AsExpected;
    for link in &stats.links {
        if let lost @ 1.. = link.traffic.lost.overload {
            let link = &link.link;
            note(format_args!(
                "warning: {link} lost {lost} frames to overload, which no rule asked for"
            ));
        }
    }
    for rule in stats.rules.iter().filter(|rule| rule.overflow > 0) {
        let (lost, name) = (rule.overflow, &rule.name);
        note(format_args!(
            "warning: rule {name} lost {lost} frames to the memory limit"
        ));
    }
    output::note_never_fired(&stats.never_fired, require_hits);
    if require_hits && !stats.never_fired.is_empty() {
        status = Status::NotAsExpected;
    }
    for app in &stats.apps {
        if let Some(why) = &app.failure {
            note(format_args!("error: {} failed: {why}", app.name));
            status = Status::NotAsExpected;
        }
    }
    status
}
