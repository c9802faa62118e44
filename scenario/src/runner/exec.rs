//! A run with no kernel: the peer's commands run on this machine, on rockfall's own device.
//!
//! One device has both addresses, so packets between two programs meet the rules too. Both are
//! loopback's, so a program's TCP side channel stays on the machine.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;

use rockfall_clock::Instant;
use rockfall_device::{App, AppId, AppStatus};
use rockfall_exec::{Adapter, DEVICE_NAME, JobOptions};
use rockfall_fault::{Direction, Viewpoint};
use rockfall_format::{BuiltIns, Claim, EventKind, Scenario, StepAction};
use rockfall_host::{Engine, Standby};
use rockfall_lab::Local;
use rockfall_wire::Packet;

use super::Abort;
use super::live::{Live, TestbedEngine};
use super::session::Session;
use super::testbed::faults_for;

const ROCKFALL: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 3));
const PROGRAMS: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));

/// A guest's MTU, so that a scenario sends the same packets in both places.
const USUAL_MTU: u32 = 1500;

impl TestbedEngine for Adapter {
    fn start_app(&mut self, now: Instant, app: Box<dyn App>) -> Result<AppId, Abort> {
        self.node_mut().start_app(now, app)
    }

    fn app_status(&self, id: AppId) -> Option<AppStatus> {
        self.node().app_status(id)
    }
}

impl Session<'_> {
    pub(super) fn on_exec(&mut self, shared: &Path) -> Result<(), Abort> {
        rockfall_exec::check_provider().map_err(|missing| Abort::Unfit(missing.to_string()))?;
        let scenario = &self.read(&BuiltIns {
            rockfall: ROCKFALL,
            peer: PROGRAMS,
            device: DEVICE_NAME.into(),
            shared: shared.to_owned(),
        })?;
        let mut adapter = adapter(scenario, self.run.settings.control)?;
        let job = adapter
            .admit(Instant::ZERO, JobOptions::default())
            .map_err(Abort::step)?;
        let fixtures = self.fixtures(scenario, PROGRAMS)?;
        let start = |options| Standby::engine(adapter, None)?.start(options);
        let mut testbed = Live::new(fixtures, |it| direction(it.frame), start)?;
        let port = rockfall_lab::PeerPort {
            device: DEVICE_NAME.into(),
            number: 1,
            interface: "lo".into(),
            addresses: vec![PROGRAMS],
        };
        let programs = Local::start(rockfall_exec::environment(&job.folder), port)?;
        self.run(scenario, &mut testbed, vec![(&programs, ROCKFALL)])?;
        drop(programs);
        testbed.finish()
    }
}

/// Why the scenario cannot run here. Commands that are meant for a guest's root must never run on
/// the user's own machine, so a scenario must say `exec = true`.
pub(super) fn why_unfit(scenario: &Scenario) -> Option<String> {
    let needs = &scenario.needs;
    let sets_up = needs.kernel.is_some() || !needs.modules.is_empty() || !needs.sysctl.is_empty();
    let reads_log = (scenario.events.iter())
        .any(|event| matches!(event.what, EventKind::Finding { .. } | EventKind::Log(_)));
    let looks_inside = scenario.blocked_claims().next().is_some()
        || scenario.task_claims().next().is_some()
        || (scenario.actions()).any(|action| matches!(action, StepAction::Trace { .. }))
        || (scenario.claims.iter())
            .any(|claim| matches!(claim, Claim::Counter(name, _) if name.starts_with("peer.")));
    let why = if !scenario.may_exec {
        "its commands are for a guest; if they may run on this machine, put `exec = true` under [peer]"
    } else if scenario.peers > 1 {
        "it needs two guests; here, run both programs with `peer`"
    } else if sets_up || needs.append.is_some() || reads_log || looks_inside {
        "it asks about the peer's kernel, and here there is none"
    } else if scenario.uses.ipv6 {
        "it uses IPv6, and here it has only IPv4 addresses"
    } else {
        let faults = faults_for(scenario, Adapter::abilities(None), false);
        return faults.err().map(|abort| abort.to_string());
    };
    Some(why.to_owned())
}

/// Whether `exec` is the first place that can run the scenario.
pub fn runs_under_exec(scenario: &Scenario) -> bool {
    scenario.peers > 0 && why_unfit(scenario).is_none()
}

fn adapter(scenario: &Scenario, control: bool) -> Result<Adapter, Abort> {
    let mtu = scenario.needs.mtu.unwrap_or(USUAL_MTU) as usize;
    let faults = faults_for(scenario, Adapter::abilities(None), control)?;
    let mut adapter = Adapter::with_services(faults, mtu, scenario.seed).map_err(Abort::step)?;
    adapter.faults_mut().set_viewpoint(Arc::new(FacingPrograms));
    Ok(adapter)
}

/// The programs are the peer, so what they send comes in, and what they are sent goes out.
#[derive(Debug)]
struct FacingPrograms;

impl Viewpoint for FacingPrograms {
    fn sees(&self, packet: &Packet<'_>, direction: Direction) -> bool {
        match direction {
            Direction::In => packet.envelope.source != ROCKFALL,
            Direction::Out => packet.envelope.destination != ROCKFALL,
        }
    }
}

/// A frame comes in if a program sent it, and otherwise goes out.
pub(super) fn direction(frame: &[u8]) -> Direction {
    match Packet::parse(frame).is_ok_and(|it| FacingPrograms.sees(&it, Direction::In)) {
        true => Direction::In,
        false => Direction::Out,
    }
}
