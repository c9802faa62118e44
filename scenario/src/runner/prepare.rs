//! Making a peer ready for a scenario, or finding that it cannot run it.

use std::net::IpAddr;
use std::time::Duration;

use rockfall_format::{KernelSeries, PeerNeeds};
use rockfall_lab::{Command, LabError, Output, Peer};

use super::Abort;

const TIMEOUT: Duration = Duration::from_secs(120);

/// The first `rdma_resolve_addr` can take its whole timeout unless the neighbour is known. On a
/// peer with no `ping`, this does nothing.
const PING: &str = r#"
for ping in ping 'busybox ping'; do
    command -v "${ping% *}" >/dev/null || continue
    $ping -c 1 -W 5 "$1" || $ping -c 1 -W 20 "$1"
    exit
done
"#;

pub(super) fn check_release(needs: &PeerNeeds, release: &str) -> Result<(), Abort> {
    match (needs.kernel, KernelSeries::of_release(release)) {
        (Some(wanted), Some(version)) if !wanted.contains(version) => Err(Abort::Unfit(format!(
            "it needs a kernel of version {wanted}, and this is {release}"
        ))),
        _ => Ok(()),
    }
}

/// `other_end` is the address that the peer will talk to.
pub(super) fn prepare(needs: &PeerNeeds, peer: &Peer, other_end: IpAddr) -> Result<(), Abort> {
    for program in &needs.programs {
        if !shell(peer, r#"command -v "$1""#, program)?.exit.success() {
            return Err(Abort::Unfit(format!(
                "the peer has no program `{program}`; install it (a guest runs this machine's programs)"
            )));
        }
    }
    for (name, value) in &needs.sysctl {
        peer.set(name, value).map_err(|error| match error {
            LabError::Failed(why) => {
                Abort::Unfit(format!("the peer cannot set {name} to {value}: {why}"))
            }
            error => error.into(),
        })?;
    }
    if peer.has_kernel() && !shell(peer, PING, &other_end.to_string())?.exit.success() {
        return Err(Abort::step(format!(
            "the peer gets no answer to a ping of {other_end}; check the link and the addresses"
        )));
    }
    Ok(())
}

fn shell(peer: &Peer, script: &str, argument: &str) -> Result<Output, LabError> {
    peer.output(Command::new(["sh", "-c", script, "sh", argument]), TIMEOUT)
}
