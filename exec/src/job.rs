//! A job is the programs of one `rockfall exec`. These are its options, and its state on the
//! device.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rockfall_device::cm::{CmTimeout, CmTiming};
use rockfall_device::{ObservedFrame, Observer};
use rockfall_fault::{Direction, Owner, Rule, RuleName, Viewpoint};
use rockfall_host::Capture;
use rockfall_host::control::RuleReport;
use rockfall_wire::Packet;
use serde::{Deserialize, Serialize};

use crate::claims::{JobClaims, PacketClaim};
use crate::folder::JobFolder;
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
}

/// A job that is on a device.
#[derive(Debug)]
pub struct AdmittedJob {
    /// The job's id on the device.
    pub owner: Owner,
    /// The folder whose [`environment`](crate::environment) its programs need.
    pub folder: PathBuf,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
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
    pub(crate) health: Health,
    /// Whether a rule has made the port read as down, whatever the carrier.
    pub(crate) has_port_error: bool,
    /// A job that has ended stays only while its programs have a connection or a file open.
    pub(crate) has_ended: bool,
    pub(crate) stale_uses: Arc<Mutex<StaleUses>>,
    /// The values in the job's `hw_counters` files. They are updated only once a program has opened
    /// one.
    pub(crate) written_counters: Option<BTreeMap<&'static str, u64>>,
    /// The jobs that this job was started within, innermost first. Their rules and captures cover
    /// this job too.
    pub(crate) outer: Vec<Owner>,
}

impl JobState {
    /// A job with no rules and no capture.
    pub(crate) fn new(folder: JobFolder, listener: FdToken) -> Self {
        Self {
            folder,
            listener,
            rules: Vec::new(),
            capture: None,
            claims: None,
            timing: CmTiming::default(),
            health: Health::Working,
            has_port_error: false,
            has_ended: false,
            stale_uses: Arc::default(),
            written_counters: None,
            outer: Vec::new(),
        }
    }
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

    pub(crate) fn health(&self, owner: Owner) -> Health {
        (self.0.get(&owner)).map_or(Health::Removed, |job| job.health)
    }

    pub(crate) fn captures(&mut self) -> impl Iterator<Item = &mut Capture> {
        (self.0.values_mut()).filter_map(|job| job.capture.as_mut())
    }

    /// The job, and those that were started within it.
    pub(crate) fn family(&self, owner: Owner) -> Vec<Owner> {
        let inner = self.0.iter().filter(|(_, it)| it.outer.contains(&owner));
        std::iter::once(owner)
            .chain(inner.map(|(&inner, _)| inner))
            .collect()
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
                None => Some(observed.direction),
            };
            if let Some(direction) = direction {
                capture.see(&ObservedFrame {
                    direction,
                    ..*observed
                });
            }
        }
    }
}

fn direction_for(claims: &JobClaims, observed: &ObservedFrame<'_>) -> Option<Direction> {
    let packet = Packet::parse(observed.frame).ok()?;
    let ways = [observed.direction, observed.direction.reverse()];
    ways.into_iter().find(|&way| claims.sees(&packet, way))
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
