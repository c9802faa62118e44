//! The programs of one `rockfall exec`: what they came with, and the state of the device for them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rockfall_device::cm::{CmTimeout, Timing};
use rockfall_device::{Sighting, Witness};
use rockfall_fault::{Direction, Owner, Rule, RuleName, Viewpoint};
use rockfall_host::Capture;
use rockfall_host::control::RuleReport;
use rockfall_wire::Packet;

use crate::claims::{Claim, Claims};
use crate::folder::Folder;
use crate::server::Token;

/// What a group of programs brings to a device.
#[derive(Default)]
pub struct Job {
    /// Rules, which last until the job is settled.
    pub rules: Vec<Rule>,
    /// A capture, likewise.
    pub capture: Option<Capture>,
    /// Whether other jobs may come, whose traffic the rules and the capture must leave alone.
    pub is_shared: bool,
    /// Decides the rules' random choices, if the device is shared.
    pub seed: u64,
    /// How long its connection requests go unanswered before they fail, if not Linux's 74 s.
    pub cm_timeout: Option<Duration>,
}

/// A job that is on a device.
#[derive(Debug)]
pub struct Admission {
    /// Its name there.
    pub owner: Owner,
    /// The folder whose [`environment`](crate::environment) its programs need.
    pub folder: PathBuf,
}

/// What is left of a job's rules and capture.
#[derive(Default)]
pub struct Settlement {
    /// The last counts of those that were still in force.
    pub rules: Vec<RuleReport>,
    /// The names of those that never fired.
    pub never_fired: Vec<String>,
    /// Finish it away from the driver's lock.
    pub capture: Option<Capture>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Sound,
    /// Only what destroys an object still works.
    Fatal,
    Removed,
}

pub(crate) struct Tenant {
    pub(crate) folder: Folder,
    pub(crate) listener: Token,
    pub(crate) rules: Vec<RuleName>,
    pub(crate) capture: Option<Capture>,
    /// Kept only if its packets must be told from others'.
    pub(crate) claims: Option<Arc<Claims>>,
    pub(crate) timing: Timing,
    pub(crate) health: Health,
    /// Whether a rule has made the port read as down, whatever the carrier.
    pub(crate) has_port_error: bool,
    /// Once it is, it stays only for as long as its programs hold anything.
    pub(crate) is_settled: bool,
}

#[derive(Default)]
pub(crate) struct Tenants(pub(crate) BTreeMap<Owner, Tenant>);

impl Tenants {
    pub(crate) fn claim(&self, owner: Owner, claim: Claim) {
        self.claims(owner).inspect(|claims| claims.add(claim));
    }

    pub(crate) fn unclaim(&self, owner: Owner, claim: Claim) {
        self.claims(owner).inspect(|claims| claims.remove(claim));
    }

    pub(crate) fn health(&self, owner: Owner) -> Health {
        (self.0.get(&owner)).map_or(Health::Removed, |tenant| tenant.health)
    }

    pub(crate) fn captures(&mut self) -> impl Iterator<Item = &mut Capture> {
        (self.0.values_mut()).filter_map(|tenant| tenant.capture.as_mut())
    }

    fn claims(&self, owner: Owner) -> Option<&Claims> {
        self.0.get(&owner)?.claims.as_deref()
    }
}

impl Witness for Tenants {
    fn see(&mut self, sighting: &Sighting<'_>) {
        for tenant in self.0.values_mut() {
            let Some(capture) = &mut tenant.capture else {
                continue;
            };
            let direction = match &tenant.claims {
                Some(claims) => direction_for(claims, sighting),
                None => Some(sighting.direction),
            };
            if let Some(direction) = direction {
                capture.see(&Sighting {
                    direction,
                    ..*sighting
                });
            }
        }
    }
}

fn direction_for(claims: &Claims, sighting: &Sighting<'_>) -> Option<Direction> {
    let packet = Packet::parse(sighting.frame).ok()?;
    let ways = [sighting.direction, sighting.direction.reverse()];
    ways.into_iter().find(|&way| claims.sees(&packet, way))
}

/// The CM's timing that gives up after about `total`, in up to 16 tries.
pub(crate) fn timing_for(total: Duration) -> Timing {
    let packet_lifetime = CmTimeout::from_code(0);
    let one_try = |timeout: CmTimeout| timeout.duration() + 2 * packet_lifetime.duration();
    let mut timeouts = (8..CmTimeout::MAX).map(CmTimeout::from_code);
    let shortest = timeouts.find(|&timeout| one_try(timeout) * 16 >= total);
    let timeout = shortest.unwrap_or(CmTimeout::from_code(CmTimeout::MAX));
    let tries = total.div_duration_f64(one_try(timeout)).round();
    Timing {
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
