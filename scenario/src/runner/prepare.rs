//! Making a peer ready for a scenario, or finding that it cannot run it.

use std::net::IpAddr;
use std::time::Duration;

use rockfall_format::{KernelSeries, PeerNeeds};
use rockfall_lab::{Command, LabError, Output, Peer};

use super::Abort;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// The first `rdma_resolve_addr` can take its whole timeout unless the neighbour is known. On a
/// peer with no `ping`, this does nothing.
const PING: &str = r#"
for ping in ping 'busybox ping'; do
    command -v "${ping% *}" >/dev/null || continue
    for address; do
        $ping -c 1 -W 5 "$address" >/dev/null || $ping -c 1 -W 20 "$address" >/dev/null ||
            { printf %s "$address"; exit 1; }
    done
    exit 0
done
"#;

pub(super) fn check_release(needs: &PeerNeeds, release: &str) -> Result<(), Abort> {
    match (needs.kernel, KernelSeries::of_release(release)) {
        (Some(range), Some(version)) if !range.contains(version) => Err(Abort::Unfit(format!(
            "it needs a kernel of version {range}, and this is {release}"
        ))),
        _ => Ok(()),
    }
}

/// Checks for the programs, sets the sysctls, and pings the `neighbours` that the peer talks to.
pub(super) fn prepare(needs: &PeerNeeds, peer: &Peer, neighbours: &[IpAddr]) -> Result<(), Abort> {
    for program in &needs.programs {
        if !shell(peer, r#"command -v "$1""#, [program.clone()])?
            .exit
            .success()
        {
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
    if peer.has_kernel() && !neighbours.is_empty() {
        let ping = shell(peer, PING, neighbours.iter().map(ToString::to_string))?;
        if !ping.exit.success() {
            return Err(Abort::step(format!(
                "the peer gets no answer to a ping of {}; check the link and the addresses",
                ping.stdout
            )));
        }
    }
    Ok(())
}

fn shell(
    peer: &Peer,
    script: &str,
    arguments: impl IntoIterator<Item = String>,
) -> Result<Output, LabError> {
    let words = ["sh", "-c", script, "sh"].map(String::from).into_iter();
    peer.output(Command::new(words.chain(arguments)), COMMAND_TIMEOUT)
}
