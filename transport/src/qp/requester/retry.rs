//! Retransmission after a timeout, a gap or an RNR NAK, until the retries are used up.
//!
//! The timeout runs only while an acknowledgement is due, so waiting for the link or for the pacer
//! never causes a timeout.

use rockfall_clock::Instant;
use rockfall_wire::RnrTimer;

use super::Requester;
use crate::WcStatus;
use crate::qp::Broken;
use crate::qp::settings::QpSettings;
use crate::resources::Resources;

const RNR_RETRY_FOR_EVER: u8 = 7;

/// The retries used since the last progress.
#[derive(Default)]
pub(super) struct Retries {
    transport: u8,
    rnr: u8,
    /// A retransmission is in progress. Further reports of the gap refer to the earlier packets.
    recovering: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) enum RequesterWait {
    #[default]
    Nothing,
    Answer(Instant),
    Rnr(Instant),
}

impl Requester {
    pub(in crate::qp) fn deadline(&self) -> Option<Instant> {
        match self.wait {
            RequesterWait::Nothing => None,
            RequesterWait::Answer(deadline) | RequesterWait::Rnr(deadline) => Some(deadline),
        }
    }

    pub(in crate::qp) fn handle_timeout(
        &mut self,
        now: Instant,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), Broken> {
        match self.wait {
            RequesterWait::Answer(deadline) if deadline <= now => return self.retry(qp, shared),
            RequesterWait::Rnr(deadline) if deadline <= now => self.wait = RequesterWait::Nothing,
            _ => {}
        }
        Ok(())
    }

    /// Starts the ACK timeout for the packet just sent with AckReq, unless a wait is running.
    pub(super) fn expect_answer(&mut self, now: Instant, qp: &QpSettings) {
        self.ack_requested = self.next;
        if matches!(self.wait, RequesterWait::Nothing) {
            self.restart_timeout(now, qp);
        }
    }

    /// Resets the retry counts and the timeout, since `unacked` has advanced.
    pub(super) fn note_progress(&mut self, now: Instant, qp: &QpSettings) {
        self.retries = Retries::default();
        self.restart_timeout(now, qp);
    }

    /// Restarts the timeout on an out-of-sequence response. The responder is still answering
    /// packets from before the retransmission, so it cannot have seen the new ones yet.
    pub(super) fn note_stray_response(&mut self, now: Instant, qp: &QpSettings) {
        if matches!(self.wait, RequesterWait::Answer(_)) {
            self.restart_timeout(now, qp);
        }
    }

    /// Retransmits, unless already doing so: the packet at `unacked`, or its response, was lost.
    pub(super) fn handle_gap(
        &mut self,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), Broken> {
        if self.retries.recovering {
            return Ok(());
        }
        self.retry(qp, shared)
    }

    pub(super) fn handle_rnr(
        &mut self,
        now: Instant,
        delay: RnrTimer,
        qp: &QpSettings,
        shared: &mut Resources,
    ) -> Result<(), Broken> {
        if matches!(self.wait, RequesterWait::Rnr(_)) {
            return Ok(());
        }
        let max_rnr_retries = qp.attr.rnr_retry.unwrap_or(0);
        if max_rnr_retries != RNR_RETRY_FOR_EVER {
            if self.retries.rnr >= max_rnr_retries {
                shared.counters.retry_rnr_exceeded_err += 1;
                return Err(self.fail_oldest(WcStatus::RnrRetryExceeded, qp, shared));
            }
            self.retries.rnr += 1;
        }
        // The packet did arrive, so losses during a long wait for a receive do not add up.
        self.retries.transport = 0;
        self.rewind();
        self.wait = RequesterWait::Rnr(now + delay.duration());
        Ok(())
    }

    fn retry(&mut self, qp: &QpSettings, shared: &mut Resources) -> Result<(), Broken> {
        if self.retries.transport >= qp.attr.retry_cnt.unwrap_or(0) {
            shared.counters.retry_exceeded_err += 1;
            return Err(self.fail_oldest(WcStatus::RetryExceeded, qp, shared));
        }
        self.retries.transport += 1;
        shared.counters.completer_retry_err += 1;
        self.rewind();
        Ok(())
    }

    fn rewind(&mut self) {
        (self.next, self.ack_requested, self.cursor) = (self.unacked, self.unacked, 0);
        self.retries.recovering = true;
        self.wait = RequesterWait::Nothing;
    }

    fn restart_timeout(&mut self, now: Instant, qp: &QpSettings) {
        let timeout = qp
            .ack_timeout()
            .filter(|_| self.ack_requested > self.unacked);
        self.wait = timeout.map_or(RequesterWait::Nothing, |timeout| {
            RequesterWait::Answer(now + timeout)
        });
    }
}
