//! What entering each state does to a QP.

use super::requester::Requester;
use super::responder::Responder;
use super::{Pacer, Qp};
use crate::error::Result;
use crate::resources::Resources;
use crate::{QpAttr, QpState, QpStatus};

impl Qp {
    pub(crate) fn modify(&mut self, change: &QpAttr, shared: &mut Resources) -> Result<()> {
        let from = self.settings.state;
        let to = change.check(self.init().qp_type, from, shared.config.mtu)?;
        self.settings.attr.update(change);
        if let Some(psn) = change.rq_psn {
            self.responder.start_at(psn);
        }
        if let Some(psn) = change.sq_psn {
            self.requester.start_at(psn);
        }
        match (from, to) {
            (_, QpState::Reset) => self.reset(shared),
            (_, QpState::Error) => {
                self.responder.abandon_reads();
                self.fail(shared);
            }
            (QpState::Rts, QpState::Sqd) => self.requester.drain(&self.settings, shared),
            (QpState::Sqd, QpState::Rts) => self.requester.draining = false,
            _ => {}
        }
        self.settings.state = to;
        Ok(())
    }

    /// Discards all work without completing it.
    pub(crate) fn reset(&mut self, shared: &mut Resources) {
        self.responder.abandon_reads();
        self.responder.hand_over_replies(&self.settings, shared);
        self.cancel_timer(shared);
        self.requester = Requester::default();
        self.responder = Responder::new(&self.init().cap);
        self.pacer = Pacer::default();
        self.raised_comm_est = false;
        self.settings.attr = QpAttr::default();
        self.settings.state = QpState::Reset;
    }

    pub(crate) fn status(&self) -> QpStatus {
        let (state, attr) = (self.settings.state, self.settings.attr);
        QpStatus {
            init: self.settings.init,
            state,
            attr: QpAttr {
                state: Some(state),
                rq_psn: attr.rq_psn.map(|_| self.responder.expected_psn()),
                sq_psn: attr.sq_psn.map(|_| self.requester.next_psn()),
                ..attr
            },
            sq_draining: self.requester.draining,
            outstanding_sends: self.requester.len(),
        }
    }

    /// Enters the error state. Queued replies, including the NAK, are still sent.
    pub(super) fn fail(&mut self, shared: &mut Resources) {
        self.responder.hand_over_replies(&self.settings, shared);
        if self.settings.state != QpState::Error {
            self.settings.state = QpState::Error;
            self.requester.flush(&self.settings, shared);
            self.responder.flush(&self.settings, shared);
        }
    }

    /// After a local send error: enters SQE if this is UC or UD as mlx5, and otherwise ERR.
    pub(super) fn fail_sending(&mut self, shared: &mut Resources) {
        if self.settings.imitates_mlx5() && !self.settings.is_reliable() {
            self.settings.state = QpState::Sqe;
            self.requester.flush(&self.settings, shared);
        } else {
            self.fail(shared);
        }
    }
}
