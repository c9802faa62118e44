//! Checks and queues posted work requests. Keys are checked later, when they are used.

use rockfall_wire::Path;

use super::Qp;
use super::settings::QpSettings;
use crate::error::{Result, check_range, require};
use crate::resources::Resources;
use crate::work::total_length;
use crate::{
    Access, Data, FlushScope, MAX_MESSAGE_LEN, QpState, QpType, ReceiveRing, SendWr, Sge,
    VerbsError, Wc, WcOpcode, WcStatus, WrOperation,
};

impl Qp {
    pub(crate) fn post_send(&mut self, wr: &SendWr<'_>, shared: &mut Resources) -> Result<()> {
        let qp = &self.settings;
        let (state, needed) = (qp.state, QpState::Rts);
        if matches!(state, QpState::Reset | QpState::Init | QpState::Rtr) {
            return Err(VerbsError::NotReady { state, needed });
        }
        check_fits_qp_type(wr, qp.init.qp_type)?;
        let length = check_data(wr, qp)?;
        if matches!(state, QpState::Sqe | QpState::Error) {
            let wc = Wc::new(
                qp.qpn,
                wr.wr_id,
                wr.operation.wc_opcode(),
                WcStatus::Flushed,
            );
            shared.complete_or_lose(qp.init.send_cq, wc);
            return Ok(());
        }
        require(
            !wr.operation.awaits_response() || qp.read_depth() > 0,
            "max_rd_atomic is 0, so this would never be sent: connect with a read depth",
        )?;
        if self.requester.len() >= qp.init.cap.max_send_wr as usize {
            return Err(VerbsError::QueueFull(qp.init.cap.max_send_wr));
        }
        self.requester.post(wr, length, qp);
        Ok(())
    }

    pub(crate) fn set_receive_ring(&mut self, ring: Box<dyn ReceiveRing>) {
        self.responder.receives.queue.ring = Some(ring);
    }

    pub(crate) fn post_recv(
        &mut self,
        wr_id: u64,
        sges: &[Sge],
        shared: &mut Resources,
    ) -> Result<()> {
        let qp = &self.settings;
        let (state, needed) = (qp.state, QpState::Init);
        require(
            qp.init.srq.is_none(),
            "the queue pair takes its receives from an SRQ: post them there",
        )?;
        match state {
            QpState::Reset => Err(VerbsError::NotReady { state, needed }),
            QpState::Error => {
                let wc = Wc::new(qp.qpn, wr_id, WcOpcode::Recv, WcStatus::Flushed);
                shared.complete_or_lose(qp.init.recv_cq, wc);
                Ok(())
            }
            _ => self.responder.receives.post(wr_id, sges),
        }
    }
}

pub(super) fn check_path(path: &Path) -> Result<()> {
    require(
        path.local.is_ipv4() == path.remote.is_ipv4(),
        "the path mixes IPv4 and IPv6: give both ends addresses of one family",
    )
}

fn check_fits_qp_type(wr: &SendWr<'_>, qp_type: QpType) -> Result<()> {
    use WrOperation::*;
    let supported = match wr.operation {
        Send | SendWithImm(_) => true,
        Write(_) | WriteWithImm(..) | BindMw(_) | LocalInvalidate(_) => qp_type != QpType::Ud,
        _ => qp_type == QpType::Rc,
    };
    if !supported {
        let operation = wr.operation.name();
        return Err(VerbsError::Unsupported { operation, qp_type });
    }
    match (&wr.destination, qp_type) {
        (Some(destination), QpType::Ud) => check_path(&destination.path),
        (None, QpType::Ud) => Err(VerbsError::Invalid(
            "a datagram needs a destination: add one with `to`",
        )),
        (Some(_), _) => Err(VerbsError::Invalid(
            "a connected queue pair has its peer: give no destination",
        )),
        (None, _) => Ok(()),
    }
}

/// Checks a request's data against its operation and the QP, and returns the message's length.
fn check_data(wr: &SendWr<'_>, qp: &QpSettings) -> Result<u32> {
    let cap = &qp.init.cap;
    let length = match wr.data {
        Data::Sges(sges) => {
            check_range("the number of SGEs", sges.len() as u64, 0, cap.max_send_sge)?;
            total_length(sges)
        }
        Data::Inline(bytes) => {
            require(
                wr.operation.sends_data(),
                "only a SEND or a WRITE can have inline data",
            )?;
            check_range(
                "the inline length",
                bytes.len() as u64,
                0,
                cap.max_inline_data,
            )?;
            bytes.len() as u64
        }
    };
    check_range("the message's length", length, 0, MAX_MESSAGE_LEN)?;
    match wr.operation {
        WrOperation::CompareSwap { .. } | WrOperation::FetchAdd { .. } => {
            require(
                length == 8,
                "an atomic needs a scatter list of exactly 8 bytes",
            )?;
        }
        WrOperation::Flush {
            scope, placement, ..
        } => check_flush(scope, placement)?,
        _ => {}
    }
    let uses_data = !matches!(
        wr.operation,
        WrOperation::AtomicWrite(..) | WrOperation::Flush { .. }
    );
    require(
        length == 0 || (uses_data && !wr.operation.is_local()),
        "this operation takes no data: give it an empty list",
    )?;
    Ok(length as u32)
}

fn check_flush(scope: FlushScope, placement: Access) -> Result<()> {
    if let FlushScope::Range(length) = scope {
        check_range("the length to flush", length, 0, MAX_MESSAGE_LEN)?;
    }
    require(
        !placement.is_empty()
            && (Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT).contains(placement),
        "a FLUSH's placement is FLUSH_GLOBAL, FLUSH_PERSISTENT or both",
    )
}
