//! A guest's carrier, through QEMU's machine protocol.
//!
//! Each change makes a new connection to the monitor, because QEMU starts after rockfall, and
//! serves one client at a time.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::monitor::{Monitor, TIMEOUT};
use crate::error::{HostError, Result};
use crate::link::LinkSpec;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const NIC_LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// The monitor of the guest at the other end of `link`.
pub(crate) struct Qmp {
    pub(crate) path: PathBuf,
    pub(crate) link: LinkSpec,
}

impl Qmp {
    pub(super) fn set_link(&self, up: bool) -> Result<()> {
        let change = || {
            let mut session = Monitor::open(&self.path)?;
            let start = Instant::now();
            // A starting QEMU connects to the link a moment before `info network` lists it.
            let nic = loop {
                let command = json!({"command-line": "info network"});
                let network = session.execute("human-monitor-command", command)?;
                match choose_nic(network.as_str().unwrap_or_default(), &self.link) {
                    Err(_) if start.elapsed() < NIC_LOOKUP_TIMEOUT => thread::sleep(POLL_INTERVAL),
                    nic => break nic?,
                }
            };
            session
                .execute("set_link", json!({"name": nic, "up": up}))
                .map(drop)
        };
        change().map_err(|cause| {
            let path = self.path.display();
            let cause = match cause.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    format!("nothing listens there; start QEMU with `-qmp unix:{path},server=on,wait=off`")
                }
                ErrorKind::WouldBlock | ErrorKind::TimedOut => format!(
                    "no answer in {TIMEOUT:?}; a monitor serves one client, so give rockfall its own `-qmp`"
                ),
                _ => cause.to_string(),
            };
            HostError::cannot(format_args!("set the guest's carrier through {path}"), cause)
        })
    }

    /// Whether QEMU has exited, so that there is no carrier to restore.
    pub(super) fn is_gone(&self) -> bool {
        crate::sys::listener::is_abandoned(&self.path)
    }
}

/// The NIC whose backend is `link`, or else the only NIC, from the text of `info network`.
fn choose_nic(network: &str, link: &LinkSpec) -> io::Result<String> {
    let is_ours = |field: &str| match link {
        LinkSpec::Qemu(path) => field
            .strip_prefix("unix:")
            .is_some_and(|theirs| Path::new(theirs).ends_with(path)),
        LinkSpec::Tap(name) | LinkSpec::Raw(name) => field.strip_prefix("ifname=") == Some(name),
        LinkSpec::Udp => false,
    };
    let mut nics = Vec::new();
    for line in network.lines() {
        match (line.split_once(": "), nics.last()) {
            (Some((name, details)), _) if details.contains("type=nic") => {
                nics.push(name.trim_start_matches([' ', '\\']));
            }
            (Some((_, backend)), Some(&nic)) if backend.trim_end().split(',').any(is_ours) => {
                return Ok(nic.to_owned());
            }
            _ => {}
        }
    }
    match nics[..] {
        [nic] => Ok(nic.to_owned()),
        _ => Err(io::Error::other(format!(
            "cannot tell which of the guest's NICs {nics:?} is on {link}; \
             use --link-down-cmd and --link-up-cmd instead"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: &str = "rdma: index=0,type=nic,model=virtio-net-pci,macaddr=52:54:00:12:34:56\r\n \
        \\ n0: index=0,type=stream,unix:/run/link\r\n";
    const TAP: &str = "e1000.0: index=0,type=nic,model=e1000,macaddr=52:54:00:12:34:57\r\n \
        \\ n1: index=0,type=tap,ifname=vm0,script=no,downscript=no\r\n";

    fn choose(network: &str, link: &str) -> Option<String> {
        choose_nic(network, &link.parse().unwrap()).ok()
    }

    #[test]
    fn the_nic_is_the_one_on_our_link_or_the_only_one() {
        let both = format!("{STREAM}{TAP}");
        assert_eq!(choose(&both, "qemu:/run/link").unwrap(), "rdma");
        assert_eq!(choose(&both, "raw:vm0").unwrap(), "e1000.0");
        assert_eq!(choose(TAP, "udp").unwrap(), "e1000.0");
        assert_eq!(choose(&both, "raw:vm"), None);
        assert_eq!(choose("", "udp"), None);
    }
}
