//! Tries a fresh rdma_cm connection on each port that is still there and up.

use std::net::IpAddr;
use std::time::Duration;

use rockfall_format::AppState;
use rockfall_lab::{Command, ProbeOutcome, Process};
use rockfall_report::record::{PortHealth, PortProbe};

use super::StepRunner;
use crate::runner::Abort;
use crate::vocabulary::probe_app;

/// No stock program and no bundled scenario listens here.
const PORT: u16 = 4793;
/// `guest probe` gives up by itself within a minute.
const TIMEOUT: Duration = Duration::from_secs(120);

impl StepRunner<'_, '_> {
    /// Under `exec` there are none: the port is rockfall's own.
    pub(super) fn probe_ports(&mut self) -> Result<Vec<PortProbe>, Abort> {
        let outcomes = match self.peers.hosts() {
            [] => vec![self.in_simulator()?],
            [only] if !only.peer.has_kernel() => Vec::new(),
            [only] => {
                let rockfall = only.other_end;
                self.start_app("accept", &[("size", "4096")], false)?;
                let probe = self.spawn_probe(0, Some(rockfall))?;
                vec![self.outcome(&probe)?]
            }
            _ => self.between_guests()?.into(),
        };
        Ok((1..).zip(outcomes).map(port_probe).collect())
    }

    fn in_simulator(&mut self) -> Result<ProbeOutcome, Abort> {
        self.start_app("accept", &[("size", "4096")], false)?;
        let name = self.start_app("traffic", &[("count", "1"), ("size", "64")], true)?;
        let error = self.poll(TIMEOUT, |runner| {
            let client = runner.evidence.apps.get(&name)?;
            (client.outcome != AppState::Running).then(|| client.error.clone())
        })?;
        let error = error.unwrap_or_else(|| Some("the connection did not finish".into()));
        Ok(error.map_or(ProbeOutcome::Works, ProbeOutcome::Broken))
    }

    fn start_app(
        &mut self,
        kind: &str,
        options: &[(&str, &str)],
        at_peer: bool,
    ) -> Result<String, Abort> {
        let mut app = probe_app(kind, PORT, options).ok_or_else(|| Abort::step(kind))?;
        app.at_peer = at_peer;
        self.testbed.start(&app).map(|()| app.name)
    }

    /// Each connects to the other. If that fails, or only one port is left, each connects to itself,
    /// which passes through its QP 1 all the same.
    fn between_guests(&mut self) -> Result<[ProbeOutcome; 2], Abort> {
        let looks = [self.spawn_probe(0, None)?, self.spawn_probe(1, None)?];
        let mut outcomes = [self.outcome(&looks[0])?, self.outcome(&looks[1])?];
        let works = |outcome: &ProbeOutcome| matches!(outcome, ProbeOutcome::Works);
        let mut across = None;
        if outcomes.iter().all(works) {
            let probes = [self.spawn_between(0, 1)?, self.spawn_between(1, 0)?];
            across = Some([self.outcome(&probes[0])?, self.outcome(&probes[1])?]);
        }
        if across.as_ref().is_some_and(|both| both.iter().all(works)) {
            return Ok(outcomes);
        }
        for (index, outcome) in outcomes.iter_mut().enumerate().filter(|it| works(it.1)) {
            let probe = self.spawn_between(index, index)?;
            *outcome = self.outcome(&probe)?;
        }
        // If each is sound by itself, the fault lies on the way between them.
        Ok((across.filter(|_| outcomes.iter().all(works))).unwrap_or(outcomes))
    }

    fn spawn_between(&self, from: usize, to: usize) -> Result<Process, Abort> {
        let server = &self.peers.hosts()[to].peer;
        // The probe tries again until this listens. A second one finds the port taken, and ends.
        server.spawn(["rockfall", "guest", "accept", "--port", &PORT.to_string()])?;
        self.spawn_probe(from, Some(server.port().addresses[0]))
    }

    fn spawn_probe(&self, index: usize, to: Option<IpAddr>) -> Result<Process, Abort> {
        let peer = &self.peers.hosts()[index].peer;
        let port = peer.port();
        let mut words =
            Vec::from(["rockfall", "guest", "probe", &port.interface].map(String::from));
        words.push(port.addresses[0].to_string());
        words.extend(to.iter().flat_map(|to| [to.to_string(), PORT.to_string()]));
        Ok(peer.spawn(Command::new(words))?)
    }

    /// Its exit is not awaited: a probe that blocks in teardown is found as a stuck task.
    fn outcome(&mut self, probe: &Process) -> Result<ProbeOutcome, Abort> {
        let outcome = self.poll(TIMEOUT, |_| {
            let has_ended = probe.exit().is_some();
            let failure = || ProbeOutcome::Untested(probe.stderr().trim().to_owned());
            (serde_json::from_str(&probe.stdout()).ok()).or_else(|| has_ended.then(failure))
        })?;
        Ok(outcome.unwrap_or_else(|| ProbeOutcome::Broken("the attempt blocks".into())))
    }
}

fn port_probe((peer, outcome): (usize, ProbeOutcome)) -> PortProbe {
    let (state, why) = match outcome {
        ProbeOutcome::Works => (PortHealth::Works, None),
        ProbeOutcome::Absent(why) => (PortHealth::Absent, Some(why)),
        ProbeOutcome::Broken(why) => (PortHealth::Broken, Some(why)),
        ProbeOutcome::Untested(why) => (PortHealth::Untested, Some(why)),
    };
    PortProbe {
        peer,
        nic: Default::default(),
        state,
        why,
    }
}
