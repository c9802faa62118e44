//! Faults that lose, delay, repeat or refuse packets, and the harm that each can do.
//!
//! A real network or a real peer can cause each kind, and each lasts a limited time. None forges
//! data, since no program can be blamed for trusting a packet whose ICRC is right.

use std::time::Duration;

use rand::RngExt;

use super::{DrawnFault, FaultPicker, FrameMatch, rule};
use crate::schedule::{Harm, in_one_unit};

const ANY: &[&str] = &[""];
pub(super) const ROCE: &[&str] = &["rc", "uc", "ud", "cm", "rmpp"];
pub(super) const DATAGRAMS: &[&str] = &["uc", "ud"];
const REQUESTS: &[&str] = &["rc.send", "rc.write", "rc.read", "rc.atomic"];
const HANDSHAKE: &[&str] = &["cm.req", "cm.rep"];

/// rdma_cm's wait for an answer, with the longest packet lifetime that a kernel adds.
pub(super) const CM_TIMEOUT: Duration = Duration::from_secs(7);
const CM_TRIES: u32 = 16;
const RC_TRIES: u32 = 8;
/// The longest ACK timeout that rdma_cm chooses. It also covers the wait before an ARP retry.
const ACK_TIMEOUT: Duration = Duration::from_millis(2200);

pub(super) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl FrameMatch {
    /// The harm of losing `losses` of the matched frames.
    fn harm_of_losing(&self, losses: u32) -> Harm {
        if self.traffic.matches_any(DATAGRAMS) {
            return Harm::SILENT;
        }
        let is_mad = self.traffic.matches_any(&["cm", "rmpp"]);
        let delay = if is_mad { CM_TIMEOUT } else { ACK_TIMEOUT } * losses;
        let mut harm = Harm {
            losses,
            ..Harm::delay(delay)
        };
        // The loss of these frames can hide a disconnect.
        if self
            .traffic
            .matches_any(&["cm.dreq", "cm.rej", "arp", "ndp"])
        {
            harm.silence = delay;
        }
        harm
    }
}

impl FaultPicker<'_> {
    pub(super) fn drop(&mut self) -> DrawnFault {
        let target = self.pick_match(ANY)?;
        let all_tries = if target.traffic.matches_any(&["cm"]) {
            CM_TRIES
        } else {
            RC_TRIES
        };
        let count = self.pick(&[1, 1, 1, 1, 2, 2, 3, all_tries - 1, all_tries, all_tries]);
        let harm = target.harm_of_losing(count);
        target.into_fault("drop", &format!("count={count}"), harm)
    }

    pub(super) fn random_loss(&mut self) -> DrawnFault {
        self.pick_traffic(&["rc"])?;
        let (chance, count) = (self.pick(&[1, 5, 20]), self.pick_or_long(&[4], &[30, 30]));
        let harm = Harm {
            losses: count,
            ..Harm::delay(ACK_TIMEOUT * count)
        };
        rule(
            format!("drop rc chance={chance}% count={count}"),
            self.targets.first_step,
            harm,
        )
    }

    pub(super) fn corrupt(&mut self) -> DrawnFault {
        let target = self.pick_match(ROCE)?;
        let harm = target.harm_of_losing(1);
        target.into_fault("corrupt", "count=1", harm)
    }

    pub(super) fn delay(&mut self) -> DrawnFault {
        let target = self.pick_match(ANY)?;
        let (by, count) = (self.pick_delay(), self.pick(&[1, 1, 2, 3]));
        let harm = target.harm_of_losing(count).and(Harm::delay(by));
        target.into_fault(
            "delay",
            &format!("by={} count={count}", in_one_unit(by)),
            harm,
        )
    }

    /// A delay, from less than a round trip to more than the life of a connection.
    fn pick_delay(&mut self) -> Duration {
        let short = Duration::from_micros(self.rng.random_range(1..50));
        self.pick_or_long(&[ms(1), ms(600), ms(5000)], &[short, short, ms(80_000)])
    }

    pub(super) fn duplicate(&mut self) -> DrawnFault {
        let target = self.pick_match(ROCE)?;
        let count = self.pick(&[1, 1, 3]);
        let keys = match self.rng.random_ratio(1, 3) {
            true => format!("count={count}"),
            false => format!("by={} count={count}", in_one_unit(self.pick_delay())),
        };
        // A NAK that comes twice uses up two retries.
        let harm =
            target.harm_of_losing(count * u32::from(target.traffic.matches_any(&["rc.nak"])));
        target.into_fault("duplicate", &keys, harm)
    }

    pub(super) fn reorder(&mut self) -> DrawnFault {
        let target = self.pick_match(ROCE)?;
        let (behind, count) = (self.pick(&[1, 2, 5]), self.pick(&[1, 1, 3]));
        let harm = target.harm_of_losing(count);
        target.into_fault("reorder", &format!("behind={behind} count={count}"), harm)
    }

    pub(super) fn replay(&mut self) -> DrawnFault {
        let target = self.pick_request()?;
        let keys = format!("last={} count=1", self.pick(&[1, 4, 20]));
        target.into_fault("replay", &keys, Harm::default())
    }

    fn pick_request(&mut self) -> Option<FrameMatch> {
        let target = self.pick_match(REQUESTS)?;
        (target.traffic.pattern != "rc.read-response").then_some(target)
    }

    pub(super) fn rnr(&mut self) -> DrawnFault {
        let target = self.pick_match(&["rc.send"])?;
        let (code, count) = (self.pick(&[1, 12, 0]), self.pick(&[1, 2, 8]));
        let keys = format!("timer=code:{code} count={count}");
        target.into_fault("rnr", &keys, Harm::delay(ms(700) * count))
    }

    pub(super) fn nak(&mut self) -> DrawnFault {
        let target = self.pick_request()?;
        let (code, harm) = self.pick(&[
            ("sequence-error", target.harm_of_losing(1)),
            ("invalid-request", Harm::FATAL),
            ("remote-access", Harm::FATAL),
            ("remote-operation", Harm::FATAL),
        ]);
        target.into_fault("nak", &format!("code={code} count=1"), harm)
    }

    pub(super) fn mra(&mut self) -> DrawnFault {
        let target = self.pick_match(HANDSHAKE)?;
        let code = self.pick_or_long(&[16, 20], &[24]);
        // If the MRA asks for more than the CM's own timeout, every later try waits that long too.
        let extra_wait = Duration::from_nanos(4096 << code).saturating_sub(CM_TIMEOUT) * CM_TRIES;
        let harm = target.harm_of_losing(1).and(Harm::delay(extra_wait));
        target.into_fault("mra", &format!("service-timeout=code:{code} count=1"), harm)
    }

    pub(super) fn reject(&mut self) -> DrawnFault {
        let target = self.pick_match(HANDSHAKE)?;
        let reason = self.pick(&[
            "consumer-defined",
            "invalid-service-id",
            "no-resources",
            "stale-connection",
        ]);
        // A real peer that has accepted a message does not refuse its repeat.
        let keys = format!("round=1 reason={reason} count=1");
        target.into_fault("reject", &keys, Harm::FATAL)
    }

    pub(super) fn disconnect(&mut self) -> DrawnFault {
        self.targets
            .traffic_profile
            .has_any(&["cm.rtu"])
            .then_some(())?;
        if self.rng.random_ratio(1, 3) {
            let (trigger, step) = self.pick_delay_trigger();
            return rule(format!("disconnect {trigger}"), step, Harm::FATAL);
        }
        let target = self.pick_match(&["cm.rtu", "rc"])?;
        target.into_fault("disconnect", "count=1", Harm::FATAL)
    }
}
