//! The increase in the `hw_counters` of the peers' ports, for the conditions that ask about them.

use rockfall_fault::{PortId, Side};
use rockfall_format::{Claim, Scenario};
use rockfall_lab::{LabError, PeerPort};

use super::Abort;
use super::evidence::Evidence;
use super::host::Host;

pub(super) struct PeerCounters<'s>(Vec<PeerCounter<'s>>);

struct PeerCounter<'s> {
    written: &'s str,
    port: PortId,
    file: &'s str,
    last: u64,
    increase: u64,
}

impl<'s> PeerCounters<'s> {
    /// Reads each counter's starting value. Fails if a port lacks the counter.
    pub(super) fn new(scenario: &'s Scenario, hosts: &[Host]) -> Result<Self, Abort> {
        let mut counters = Vec::new();
        for claim in &scenario.claims {
            if let Claim::Counter(name, _) = claim
                && let Some((port, file)) = &name.of_peer
            {
                let written = &name.written;
                let last = read(hosts, *port, file).map_err(|error| match error {
                    LabError::Failed(_) => {
                        Abort::Unfit(format!("the peer's port has no counter {written}: {error}"))
                    }
                    error => error.into(),
                })?;
                counters.push(PeerCounter {
                    written,
                    port: *port,
                    file,
                    last,
                    increase: 0,
                });
            }
        }
        Ok(Self(counters))
    }

    pub(super) fn sample(&mut self, hosts: &[Host], evidence: &mut Evidence) {
        for counter in &mut self.0 {
            if let Ok(value) = read(hosts, counter.port, counter.file) {
                // A device that was removed and added again counts from 0.
                counter.increase += value.checked_sub(counter.last).unwrap_or(value);
                counter.last = value;
                (evidence.counters).insert(counter.written.to_owned(), counter.increase);
            }
        }
    }

    /// Notes that a host is off, so that its counters will start again from 0.
    pub(super) fn restart(&mut self, side: Side) {
        let of_host = self.0.iter_mut().filter(|it| it.port.side() == side);
        of_host.for_each(|counter| counter.last = 0);
    }
}

fn read(hosts: &[Host], port: PortId, name: &str) -> Result<u64, LabError> {
    let peer = &hosts[port.side().index()].peer;
    let PeerPort { device, number, .. } = (peer.ports().get(port.nic().index()))
        .ok_or_else(|| LabError::Failed("a bond has one RDMA port".into()))?;
    let file = format!("/sys/class/infiniband/{device}/ports/{number}/hw_counters/{name}");
    let value = peer.read(&file)?.trim().parse();
    value.map_err(|_| LabError::Failed(format!("{file} holds no number")))
}
