//! A job is the programs of one `rockfall exec`. These are its options, and its state on the
//! device.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use parking_lot::Mutex;
use rockfall_device::cm::{CmTimeout, CmTiming};
use rockfall_device::{ObservedFrame, Observer};
use rockfall_fault::{Direction, Hop, Nic, Owner, Rule, RuleName, Side, Viewpoint};
use rockfall_host::Capture;
use rockfall_host::control::RuleReport;
use rockfall_wire::Packet;
use serde::{Deserialize, Serialize};

use crate::claims::{JobClaims, PacketClaim};
use crate::folder::JobFolder;
use crate::nic::{JobNic, JobNicId};
use crate::server::FdToken;

/// The options of a new job.
#[derive(Default)]
pub struct JobOptions {
    /// The job's rules, which are in force until the job ends.
    pub rules: Vec<Rule>,
    /// The job's capture, which is written until the job ends.
    pub capture: Option<Capture>,
    /// Whether other jobs may join the device. If so, the rules and the capture cover only this
    /// job's traffic.
    pub is_shared: bool,
    /// The seed of the rules, if the device is shared.
    pub seed: u64,
    /// How long a connection request goes unanswered before it fails, if not Linux's 74 s.
    pub cm_timeout: Option<Duration>,
    /// The folder of the job whose program started this one.
    pub within: Option<PathBuf>,
    /// The job's node. Without one, it is on the node of the job that it is within, or on node 1.
    pub node: Option<Side>,
}

/// A job that is on a device.
#[derive(Debug)]
pub struct AdmittedJob {
    /// The job's id on the device.
    pub owner: Owner,
    /// The folder whose [`environment`](crate::environment) its programs need.
    pub folder: PathBuf,
    /// The main address of each of its NICs.
    pub addresses: Vec<IpAddr>,
}

/// The results of a job that has ended.
#[derive(Default)]
pub struct JobOutcome {
    /// The final counts of the rules that were still in force.
    pub rules: Vec<RuleReport>,
    /// The names of the rules that never fired.
    pub never_fired: Vec<String>,
    /// The capture. To finish it may block, so do that without the driver's lock.
    pub capture: Option<Capture>,
    /// The regions that were used after their memory had been unmapped.
    pub stale_uses: StaleUses,
    /// Why the last host event that failed did not happen.
    pub event_failure: Option<String>,
}

/// Regions whose keys were used after the program had unmapped or freed their memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StaleUses {
    /// How many such regions there were.
    pub count: u64,
    /// The first 16 of them.
    pub regions: Vec<StaleRegion>,
}

/// A region, as it was registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StaleRegion {
    /// The process that registered it.
    pub pid: u32,
    /// Its first byte in that process.
    pub address: u64,
    /// Its length in bytes.
    pub length: u64,
}

impl StaleUses {
    const MOST_LISTED: usize = 16;

    pub(crate) fn add(&mut self, region: StaleRegion) {
        self.count += 1;
        if self.regions.len() < Self::MOST_LISTED {
            self.regions.push(region);
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    #[default]
    Working,
    /// After a fatal error. Only the verbs that post, arm a CQ or destroy still work.
    Fatal,
    Removed,
}

pub(crate) struct JobState {
    pub(crate) folder: JobFolder,
    pub(crate) listener: FdToken,
    pub(crate) rules: Vec<RuleName>,
    pub(crate) capture: Option<Capture>,
    /// Present only if the job's packets must be distinguished from those of other jobs.
    pub(crate) claims: Option<Arc<JobClaims>>,
    pub(crate) timing: CmTiming,
    /// The node that this job asked for, or inherited from its enclosing job.
    pub(crate) node: Option<Side>,
    /// Sorted by NIC index. Never empty.
    pub(crate) nics: Vec<JobNic>,
    /// A job that has ended stays only while its programs have a connection or a file open.
    pub(crate) has_ended: bool,
    pub(crate) stale_uses: Arc<Mutex<StaleUses>>,
    pub(crate) event_failure: Option<String>,
    /// The values in the job's `hw_counters` files. They are updated only once a program has opened
    /// one.
    pub(crate) written_counters: Option<BTreeMap<(Nic, &'static str), u64>>,
    /// The jobs that this job was started within, innermost first. Their rules and captures cover
    /// this job too.
    pub(crate) outer: Vec<Owner>,
}

#[derive(Default)]
pub(crate) struct JobTable(pub(crate) BTreeMap<Owner, JobState>);

impl JobTable {
    pub(crate) fn claim(&self, owner: Owner, claim: PacketClaim) {
        self.claims(owner).for_each(|claims| claims.add(claim));
    }

    pub(crate) fn unclaim(&self, owner: Owner, claim: PacketClaim) {
        self.claims(owner).for_each(|claims| claims.remove(claim));
    }

    pub(crate) fn nics(&self, owner: Owner) -> &[JobNic] {
        self.0.get(&owner).map_or(&[], |job| &job.nics)
    }

    pub(crate) fn nic(&self, id: JobNicId) -> Result<&JobNic, Errno> {
        (self.nics(id.owner).get(id.nic.index())).ok_or(Errno::ENODEV)
    }

    /// The job's NIC whose GID table now has this address, unless the NIC has been removed.
    pub(crate) fn nic_at(&self, owner: Owner, ip: IpAddr) -> Option<&JobNic> {
        (self.nics(owner).iter()).find(|nic| nic.is_present() && nic.port.has(ip))
    }

    pub(crate) fn side(&self, owner: Owner) -> Side {
        (self.0.get(&owner).and_then(|job| job.node)).unwrap_or_default()
    }

    pub(crate) fn health(&self, id: JobNicId) -> Health {
        self.nic(id).map_or(Health::Removed, |nic| nic.state.health)
    }

    pub(crate) fn all_nics(&self) -> impl Iterator<Item = (JobNicId, &JobNic)> {
        let jobs = self.0.iter();
        jobs.flat_map(|(&owner, job)| job.nics.iter().map(move |nic| (nic.id_in(owner), nic)))
    }

    pub(crate) fn captures(&mut self) -> impl Iterator<Item = &mut Capture> {
        (self.0.values_mut()).filter_map(|job| job.capture.as_mut())
    }

    /// Whether a job is `outer`, or was started within it.
    pub(crate) fn is_within(&self, job: Owner, outer: Owner) -> bool {
        job == outer || self.0.get(&job).is_some_and(|it| it.outer.contains(&outer))
    }

    /// The claims of this job, and of the jobs that it was started within.
    pub(crate) fn claims(&self, owner: Owner) -> impl Iterator<Item = &JobClaims> {
        let outer = self.0.get(&owner).map_or(&[][..], |job| &job.outer);
        let owners = std::iter::once(owner).chain(outer.iter().copied());
        owners.filter_map(|owner| self.0.get(&owner)?.claims.as_deref())
    }
}

impl Observer for JobTable {
    fn see(&mut self, observed: &ObservedFrame<'_>) {
        for job in self.0.values_mut() {
            let Some(capture) = &mut job.capture else {
                continue;
            };
            let direction = match &job.claims {
                Some(claims) => direction_for(claims, observed),
                None => Some(observed.hop.direction),
            };
            if let Some(direction) = direction {
                capture.see(&ObservedFrame {
                    hop: Hop {
                        direction,
                        ..observed.hop
                    },
                    ..*observed
                });
            }
        }
    }
}

fn direction_for(claims: &JobClaims, observed: &ObservedFrame<'_>) -> Option<Direction> {
    let packet = Packet::parse(observed.frame).ok()?;
    let both = [observed.hop.direction, observed.hop.direction.reverse()];
    both.into_iter().find(|&way| claims.sees(&packet, way))
}

/// The CM's timing that gives up after about `total`, in up to 16 tries.
pub(crate) fn timing_for(total: Duration) -> CmTiming {
    let packet_lifetime = CmTimeout::from_code(0);
    let one_try = |timeout: CmTimeout| timeout.duration() + 2 * packet_lifetime.duration();
    let mut timeouts = (8..CmTimeout::MAX).map(CmTimeout::from_code);
    let shortest = timeouts.find(|&timeout| one_try(timeout) * 16 >= total);
    let timeout = shortest.unwrap_or(CmTimeout::from_code(CmTimeout::MAX));
    let tries = total.div_duration_f64(one_try(timeout)).round();
    CmTiming {
        response_timeout: timeout,
        own_response_timeout: timeout,
        packet_lifetime,
        retries: tries.clamp(1.0, 16.0) as u8 - 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cm_gives_up_within_a_tenth_of_the_time_asked_for() {
        for millis in [50, 100, 333, 1000, 2500, 74_000, 3_600_000] {
            let timing = timing_for(Duration::from_millis(millis));
            let one_try =
                timing.response_timeout.duration() + 2 * timing.packet_lifetime.duration();
            let total = one_try.as_millis() as u64 * (u64::from(timing.retries) + 1);
            assert!(
                total.abs_diff(millis) <= millis / 10,
                "{total} for {millis}"
            );
        }
    }
}
