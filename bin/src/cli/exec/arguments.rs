//! The arguments of `exec`.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use rockfall_clock::duration;
use rockfall_exec::{DeviceSpec, JobRequest, Sharing};
use rockfall_fault::{Nic, Side};
use rockfall_host::LinkSpec;

use super::Failure;
use crate::cli::live::options::FaultOptions;
use crate::cli::live::port::PortFlags;

#[derive(Args)]
#[command(
    after_help = "Exit status: the program's; 128 + N after signal N; 126 or 127 if it cannot be run; 125 if rockfall fails."
)]
pub(in crate::cli) struct ExecArguments {
    /// Share a device only with those that give this name [default: those with the same --ip, or else the `exec` that this one runs under]
    #[arg(long, value_name = "NAME", value_parser = device_name)]
    device: Option<String>,
    /// Share the device with no other `exec`
    #[arg(long, conflicts_with = "device")]
    private: bool,
    /// Run the program on this host of the device, 1 to 8, which rules call side a to h [default: that of the `exec` that this one runs under, or 1]
    #[arg(long, value_name = "N", value_parser = node)]
    node: Option<Side>,
    /// Give each node this many NICs, 1 to 4: rxe0, rxe1 and so on [default: as the device has, or 1]
    #[arg(long, value_name = "N", value_parser = last_nic)]
    nics: Option<Nic>,
    /// Give up an unanswered connection request after this long [default: 74s, as Linux does]
    #[arg(long, value_name = "DURATION", value_parser = cm_timeout)]
    cm_timeout: Option<Duration>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub(super) program: Vec<OsString>,
    /// Reach real peers by tap:NAME, raw:IFACE, udp or qemu:PATH [default: nothing leaves the machine, whose addresses the device has, with an MTU of 9000]
    #[arg(long, requires = "addresses", help_heading = "Port")]
    link: Option<LinkSpec>,
    #[command(flatten, next_help_heading = "Port")]
    port: PortFlags,
    #[command(flatten)]
    pub(super) faults: FaultOptions,
}

impl ExecArguments {
    pub(super) fn request(&self) -> Result<JobRequest, Failure> {
        let [carrier] = self.faults.carriers()?;
        Ok(JobRequest {
            sharing: match &self.device {
                Some(name) => Sharing::ByName(name.clone()),
                None if self.private => Sharing::Private,
                None => Sharing::ByAddress,
            },
            device: DeviceSpec {
                link: self.link.clone(),
                port: self.port.spec(),
                carrier,
                last_nic: self.nics,
            },
            node: self.node,
            rules: self.faults.rules()?,
            seed: self.faults.seed_or_new(),
            cm_timeout: self.cm_timeout,
            capture: self.faults.pcap.clone().map(Into::into),
            control_socket: self.faults.socket.clone().map(Into::into),
        })
    }
}

fn device_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match (1..=40).contains(&text.len()) && text.chars().all(is_allowed) {
        true => Ok(text.to_owned()),
        false => Err("use 1 to 40 letters, digits, '.', '_' and '-'"),
    }
}

fn node(text: &str) -> Result<Side, &'static str> {
    parse_nth(text, Side::all()).ok_or("give a number from 1 to 8")
}

fn last_nic(text: &str) -> Result<Nic, &'static str> {
    parse_nth(text, Nic::all()).ok_or("give a number from 1 to 4")
}

/// The item at the position that the text gives, counting from 1.
fn parse_nth<T>(text: &str, mut items: impl Iterator<Item = T>) -> Option<T> {
    items.nth(text.parse::<usize>().ok()?.checked_sub(1)?)
}

fn cm_timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
    let time = duration::parse(text).ok();
    (time.filter(|time| allowed.contains(time))).ok_or("give a time from 10ms to 1h, such as 2s")
}
