//! Runs one app on a device of its own, with the driver and the links that `serve` has.

use ipnet::IpNet;
use rockfall_device::{App, AppOutcome, AppStatus, DeviceConfig};
use rockfall_fault::Rule;
use rockfall_host::{Cable, DriverEvent, DriverOptions, LinkOptions, LinkSpec, Standby};
use rockfall_wire::Mtu;

use super::TIMEOUT;
use crate::Result;

/// The link, address and rules of a job's device.
#[derive(clap::Args)]
pub struct JobDevice {
    #[arg(long)]
    link: LinkSpec,
    #[arg(long)]
    ip: IpNet,
    #[arg(long = "fault")]
    pub(super) rules: Vec<Rule>,
}

impl JobDevice {
    /// Runs `app` until it ends, or for [`TIMEOUT`]. Any outcome but success is an error.
    pub(super) fn run(
        &self,
        app: Box<dyn App>,
        options: DriverOptions,
        ready: impl FnOnce(),
    ) -> Result<AppStatus> {
        let link_options = LinkOptions {
            addresses: vec![self.ip.addr()],
            ..LinkOptions::default()
        };
        let cable = Cable::open(&self.link, &link_options)?;
        let node = cable.node(DeviceConfig::new(self.ip)).build()?;
        if node.device().mtu() != Mtu::Mtu4096 {
            return Err(format!("{} is too narrow for a path MTU of 4096", self.link).into());
        }

        let standby = Standby::engine(node, [cable])?;
        let endings = (standby.handle()).subscribe(|event| *event == DriverEvent::AppEnded);
        let id = standby.handle().call(|node, now| {
            for rule in &self.rules {
                node.faults_mut().add(now, rule.clone())?;
            }
            node.start(now, app)
        })?;
        let driver = standby.start(options)?;
        ready();
        // Ignore the result: the app's status shows whether it finished.
        let _ = endings.next(TIMEOUT);
        let status = driver.call(|node, _| node.status(id));
        driver.stop()?;
        match &status.outcome {
            AppOutcome::Ok => Ok(status),
            AppOutcome::Failed(why) | AppOutcome::GotWrongData(why) => Err(why.as_str().into()),
            AppOutcome::Running => Err("the peer never came, or never finished".into()),
        }
    }
}
