//! Tries a fresh rdma_cm connection on each port that is still there and up.

use std::time::Duration;

use rockfall_fault::{Nic, PortId};
use rockfall_format::{AppSpec, AppState, BuiltIns};
use rockfall_lab::{Command, ProbeOutcome, Process};
use rockfall_report::record::{PortHealth, PortProbe};

use super::StepRunner;
use crate::runner::Abort;
use crate::vocabulary::probe_app;

/// No stock program and no bundled scenario listens here.
const CM_PORT: u16 = 4793;
/// `guest probe` gives up by itself within a minute.
const PROBE_TIMEOUT: Duration = Duration::from_secs(120);

impl StepRunner<'_, '_> {
    /// Each port connects to rockfall. Under `exec` the ports are rockfall's own, so none is
    /// probed.
    pub(super) fn probe_ports(&mut self, addresses: &BuiltIns) -> Result<Vec<PortProbe>, Abort> {
        if self.peers.hosts().iter().any(|it| !it.peer.has_kernel()) {
            return Ok(Vec::new());
        }
        self.testbed.start(&app("accept", &[("size", "4096")])?)?;
        let mut probes = Vec::new();
        for port in self.scenario.ports().iter() {
            let outcome = match self.peers.hosts().get(port.side().index()) {
                None => self.probe_in_sim(port)?,
                Some(host) => {
                    // A bond has one RDMA port for all its NICs.
                    let Some(rdma_port) = host.peer.ports().get(port.nic().index()) else {
                        continue;
                    };
                    if host.is_on() {
                        let rockfall = addresses.address(None, port.nic());
                        let words =
                            ["rockfall", "guest", "probe", &rdma_port.interface].map(String::from);
                        let ends = [rdma_port.addresses[0], rockfall].map(|it| it.to_string());
                        let words = words.into_iter().chain(ends).chain([CM_PORT.to_string()]);
                        let probe = host.peer.spawn(Command::new(words))?;
                        self.await_probe(&probe)?
                    } else {
                        ProbeOutcome::Absent("it has switched itself off".into())
                    }
                }
            };
            let mut probe = port_probe(port.side().index() + 1, port.nic(), outcome);
            probe.qp1_in_error = probe.state == PortHealth::Broken && self.has_qp1_in_error(port);
            probes.push(probe);
        }
        Ok(probes)
    }

    /// False if the peer cannot say.
    pub(super) fn has_qp1_in_error(&self, port: PortId) -> bool {
        self.peers
            .hosts()
            .get(port.side().index())
            .is_some_and(|host| {
                let rdma_port = host.peer.ports().get(port.nic().index());
                rdma_port.is_some_and(|it| host.peer.has_qp1_in_error(&it.device).unwrap_or(false))
            })
    }

    fn probe_in_sim(&mut self, port: PortId) -> Result<ProbeOutcome, Abort> {
        let mut client = app("traffic", &[("count", "1"), ("size", "64")])?;
        client.name += &format!(" from {port}");
        (client.at, client.nic) = (Some(port.side()), port.nic());
        self.testbed.start(&client)?;
        let error = self.poll(PROBE_TIMEOUT, |runner| {
            let client = runner.evidence.apps.get(&client.name)?;
            (client.outcome != AppState::Running).then(|| client.error.clone())
        })?;
        let error = error.unwrap_or_else(|| Some("the connection did not finish".into()));
        Ok(error.map_or(ProbeOutcome::Works, ProbeOutcome::Broken))
    }

    /// Waits for the probe's output, not its exit: one that blocks in teardown is a stuck task.
    fn await_probe(&mut self, probe: &Process) -> Result<ProbeOutcome, Abort> {
        let outcome = self.poll(PROBE_TIMEOUT, |_| {
            let has_ended = probe.exit().is_some();
            let failure = || ProbeOutcome::Untested(probe.stderr().trim().to_owned());
            (serde_json::from_str(&probe.stdout()).ok()).or_else(|| has_ended.then(failure))
        })?;
        Ok(outcome.unwrap_or_else(|| ProbeOutcome::Broken("the attempt blocks".into())))
    }
}

fn app(kind: &str, options: &[(&str, &str)]) -> Result<AppSpec, Abort> {
    probe_app(kind, CM_PORT, options).ok_or_else(|| Abort::step(kind))
}

fn port_probe(peer: usize, nic: Nic, outcome: ProbeOutcome) -> PortProbe {
    let (state, why) = match outcome {
        ProbeOutcome::Works => (PortHealth::Works, None),
        ProbeOutcome::Absent(why) => (PortHealth::Absent, Some(why)),
        ProbeOutcome::Broken(why) => (PortHealth::Broken, Some(why)),
        ProbeOutcome::Untested(why) => (PortHealth::Untested, Some(why)),
    };
    PortProbe {
        peer,
        nic,
        state,
        why,
        qp1_in_error: false,
    }
}
