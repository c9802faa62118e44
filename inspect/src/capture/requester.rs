//! The checks on a requester.
//!
//! A captured response may be lost before it reaches the requester, and a request may be lost
//! before it reaches the sniffer. So a check that depends on a response reports a violation only on
//! its second occurrence.

use std::time::Duration;

use rockfall_clock::duration;
use rockfall_wire::{NakCode, Opcode, Psn, RnrTimer, Syndrome};

use super::packet::{CheckedPacket, opcode_name};
use super::{ProtocolCheck, Violation};

/// A count of 7 means no limit: for RNR retries everywhere, and for transport retries on rxe.
const INFINITE_RETRIES: u8 = 7;
/// The shortest ACK timeout that is assumed of a requester whose REQ was not seen.
const ASSUMED_TIMEOUT: Duration = Duration::from_millis(4);
/// Shorter RNR delays are within the error of a capture's clock.
const MIN_RNR_DELAY: Duration = Duration::from_micros(200);
/// A shorter wait between tries is no evidence of an adaptive timer, if the ACK timeout is long.
const MIN_RETRY_WAIT: Duration = Duration::from_millis(1);

/// The retry counts and the ACK timeout that the REQ and REP set for a requester.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RetryLimits {
    pub(super) retries: Option<u8>,
    pub(super) rnr_retries: Option<u8>,
    pub(super) timeout: Option<Duration>,
}

#[derive(Clone, Default)]
pub(super) struct RequesterChecks {
    /// The packet that a sequence NAK asks for, and how often the requester then restarted from a
    /// later one.
    sequence_nak: Option<(u64, u8)>,
    /// Reported only if the packet that the NAK asks for never appears. Until then, that packet may
    /// have been lost each time.
    pub(super) never_went_back: Option<Violation>,
    /// The latest RNR NAK that has had no retry: the packet's number, the NAK's time and its timer.
    open_rnr_nak: Option<(u64, Duration, RnrTimer)>,
    early_retries: u8,
    /// The packet that the requester last went back to, or else the first that is unanswered.
    repeated: RetriedPacket,
    /// Whether the requester's timer starts short and grows. Such a NIC gives up after a time, not
    /// a count.
    is_adaptive: bool,
    /// An adaptive requester's timeouts beyond the retry count.
    pub(super) adaptive_retries: u64,
}

#[derive(Clone, Default)]
struct RetriedPacket {
    number: u64,
    time: Duration,
    /// The retransmissions after a timeout, since the last response.
    timeouts: u64,
    after_rnr: u64,
    /// Whether any response has come since the last try.
    is_answered: bool,
    /// The wait before the last try, if that wait was much shorter than the ACK timeout.
    early_wait: Option<Duration>,
}

impl RequesterChecks {
    pub(super) fn answer(&mut self, now: Duration, number: u64, syndrome: Syndrome) {
        let repeated = &mut self.repeated;
        (repeated.timeouts, repeated.is_answered, repeated.early_wait) = (0, true, None);
        let is_ack = matches!(syndrome, Syndrome::Ack { .. });
        self.sequence_nak.take_if(|(missing, _)| {
            number > *missing
                || number == *missing && syndrome != Syndrome::Nak(NakCode::PsnSequence)
        });
        self.never_went_back
            .take_if(|_| self.sequence_nak.is_none());
        self.open_rnr_nak
            .take_if(|(refused, ..)| is_ack && number >= *refused);
        match syndrome {
            Syndrome::Nak(NakCode::PsnSequence) => _ = self.sequence_nak.get_or_insert((number, 0)),
            Syndrome::Rnr(timer) => _ = self.open_rnr_nak.get_or_insert((number, now, timer)),
            _ => {}
        }
    }

    /// The time of the RNR NAK that covers this packet, and the delay that it asked for.
    pub(super) fn rnr_nak(&self, number: u64) -> Option<(Duration, RnrTimer)> {
        let (refused, time, timer) = self.open_rnr_nak?;
        (number <= refused).then_some((time, timer))
    }

    pub(super) fn request(
        &mut self,
        seen: &CheckedPacket<'_>,
        number: u64,
        previous: Option<(u64, Opcode)>,
        limits: RetryLimits,
    ) -> Option<Violation> {
        let (before, opcode) = previous?;
        if number == before + 1 {
            return check_opcode_order(opcode, seen);
        }
        if number > before {
            return None;
        }
        let since =
            (self.repeated.number == number).then(|| seen.time.saturating_sub(self.repeated.time));
        if since.is_none() {
            self.repeated = RetriedPacket {
                number,
                ..RetriedPacket::default()
            };
        }
        self.repeated.time = seen.time;
        if !std::mem::take(&mut self.repeated.is_answered)
            && let Some((wait, timeout)) = since.zip(limits.timeout)
        {
            self.note_wait(wait, timeout);
        }
        self.check_go_back_n(seen, number);
        match self.rnr_nak(number) {
            Some((time, timer)) => self.rnr_retry(seen, time, timer, limits),
            None => self.timeout_retry(seen, since, limits),
        }
    }

    /// Detects an adaptive timer from the wait between two unanswered tries. One early try may be a
    /// copy that the network made, so this needs a second early try, or a wait that has doubled.
    fn note_wait(&mut self, wait: Duration, timeout: Duration) {
        if wait < MIN_RETRY_WAIT.min(timeout / 16) {
            return;
        }
        let early_wait = (wait < timeout * 3 / 4).then_some(wait);
        if let Some(before) = std::mem::replace(&mut self.repeated.early_wait, early_wait) {
            let has_doubled = (before * 3 / 2..before * 5 / 2).contains(&wait);
            self.is_adaptive |= has_doubled || before.max(wait) < timeout / 2;
        }
    }

    fn check_go_back_n(&mut self, seen: &CheckedPacket<'_>, number: u64) {
        let Some((missing, skips)) = &mut self.sequence_nak else {
            return;
        };
        if number <= *missing {
            (*skips, self.never_went_back) = (0, None);
            return;
        }
        *skips = skips.saturating_add(1);
        if *skips == 2 {
            let psn = seen.packet.headers.bth.psn.get();
            let psn = Psn::new(psn.wrapping_sub((number - *missing) as u32)).get();
            let violation = self
                .never_went_back
                .insert(seen.violation(ProtocolCheck::GoBackN, ""));
            violation.text = format!(
                "a NAK asks for PSN {psn}, but the requester goes back only to {}",
                seen.label()
            );
        }
    }

    fn rnr_retry(
        &mut self,
        seen: &CheckedPacket<'_>,
        refused: Duration,
        timer: RnrTimer,
        limits: RetryLimits,
    ) -> Option<Violation> {
        self.open_rnr_nak = None;
        self.repeated.after_rnr += 1;
        let (asked, waited) = (timer.duration(), seen.time.saturating_sub(refused));
        // A requester that never got the NAK tries again when its ACK timeout runs out.
        let timeout = limits.timeout.unwrap_or(ASSUMED_TIMEOUT);
        let is_early = asked >= MIN_RNR_DELAY && waited < asked.min(timeout) / 2;
        self.early_retries = if is_early {
            self.early_retries.saturating_add(1)
        } else {
            0
        };
        if self.early_retries == 2 {
            let [waited, asked] = [waited, asked].map(duration::show);
            let text = format!("comes again {waited} after an RNR NAK that asks for {asked}");
            return Some(seen.violation(ProtocolCheck::RnrDelay, &text));
        }
        // Each NAK that was lost on its way costs a transport retry instead.
        let allowed = limits
            .rnr_retries
            .filter(|&count| count < INFINITE_RETRIES)?;
        let tries = self.repeated.after_rnr;
        (tries == u64::from(allowed) + u64::from(limits.retries?) + 1).then(|| {
            let text =
                format!("is retried after {tries} RNR NAKs, and {allowed} retries were granted");
            seen.violation(ProtocolCheck::RetryLimit, &text)
        })
    }

    fn timeout_retry(
        &mut self,
        seen: &CheckedPacket<'_>,
        since: Option<Duration>,
        limits: RetryLimits,
    ) -> Option<Violation> {
        // Hardware retransmits early, without using up a retry. A NAK may have caused the first
        // retransmission.
        if since? < limits.timeout? / 2 {
            return None;
        }
        self.repeated.timeouts += 1;
        let allowed = limits.retries.filter(|&count| count < INFINITE_RETRIES)?;
        if self.is_adaptive {
            self.adaptive_retries += u64::from(self.repeated.timeouts > u64::from(allowed));
            return None;
        }
        (self.repeated.timeouts == u64::from(allowed) + 1).then(|| {
            let text = format!("is retried more than the {allowed} times that the REQ allows");
            seen.violation(ProtocolCheck::RetryLimit, &text)
        })
    }
}

/// Checks a packet against the one with the PSN just before.
fn check_opcode_order(before: Opcode, seen: &CheckedPacket<'_>) -> Option<Violation> {
    let opcode = seen.packet.headers.bth.opcode;
    let follows = match before.position().ends() {
        true => opcode.position().starts(),
        false => !opcode.position().starts() && opcode.operation() == before.operation(),
    };
    (!follows).then(|| {
        let text = format!("follows {}", opcode_name(before));
        seen.violation(ProtocolCheck::OpcodeOrder, &text)
    })
}
