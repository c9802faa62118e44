//! A peer's RDMA ports, as sysfs shows them.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use super::{AgentConnection, Command, Peer, Process, printable};
use crate::{LabError, Result};

pub(super) const RDMA_DEVICES_FOLDER: &str = "/sys/class/infiniband";
/// How often to read sysfs, which does not announce a change of state.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// One of a peer's RDMA ports.
#[derive(Clone, Debug)]
pub struct PeerPort {
    /// The RDMA device: `rxe0` to `rxe3` in a guest.
    pub device: String,
    /// The port's number on that device: 1 in a guest.
    pub number: u32,
    /// Its network interface: `eth0` to `eth3`, or `bond0`, in a guest.
    pub interface: String,
    /// The addresses at the start, IPv4 first. Of a remote machine, only the one that was given.
    pub addresses: Vec<IpAddr>,
}

impl PeerPort {
    /// The port whose GID table has `address`.
    pub(crate) fn find(
        connection: &AgentConnection,
        address: IpAddr,
        device: Option<&str>,
        timeout: Duration,
    ) -> Result<Self> {
        let search = format!(
            "cd {RDMA_DEVICES_FOLDER} && grep -lsx {} */ports/*/gids/*",
            gid(address)
        );
        let found = Process::spawn(connection, Command::shell(&search))?.finish(timeout)?;
        for path in printable(&found.stdout).lines() {
            if let [name, _, number, _, index] = path.split('/').collect::<Vec<_>>()[..]
                && device.is_none_or(|device| device == name)
                && let Ok(number) = number.parse()
            {
                let interface =
                    format!("{RDMA_DEVICES_FOLDER}/{name}/ports/{number}/gid_attrs/ndevs/{index}");
                return Ok(Self {
                    device: name.to_owned(),
                    number,
                    interface: printable(connection.read(&interface)?.trim()),
                    addresses: vec![address],
                });
            }
        }
        let named = device.map(|it| format!(" called {it}")).unwrap_or_default();
        Err(LabError::Failed(format!(
            "no RDMA device{named} has the address {address}; see `rdma link` and `ip address` there"
        )))
    }
}

impl Peer {
    /// Whether that RDMA port is in the state `ACTIVE`.
    pub fn port_is_active(&self, port: &PeerPort) -> Result<bool> {
        let PeerPort { device, number, .. } = port;
        let state = self.read(&format!(
            "{RDMA_DEVICES_FOLDER}/{device}/ports/{number}/state"
        ))?;
        Ok(state.trim_end().ends_with(": ACTIVE"))
    }

    /// Waits until the peer's first RDMA port is `ACTIVE`, or is not if `active` is false.
    pub fn wait_for_port(&self, active: bool, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        while self.port_is_active(self.port())? != active {
            if start.elapsed() > timeout {
                let change = if active { "come up" } else { "go down" };
                let what = format!("the port of {} to {change}", self.port().device);
                return Err(self.console().timeout_error(&what, timeout));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

pub(super) fn gid(address: IpAddr) -> String {
    let address = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    address.segments().map(|it| format!("{it:04x}")).join(":")
}
