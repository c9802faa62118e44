//! Posted receives, for a QP or an SRQ.

use std::collections::VecDeque;

use crate::error::{Result, check_range};
use crate::work::total_length;
use crate::{MAX_MESSAGE_LEN, Sge, VerbsError};

/// Receives that are posted without `post_recv`, such as through a ring in shared memory.
pub trait ReceiveRing: Send {
    /// How many receives are in the ring.
    fn posted(&self) -> u32;

    /// Takes the oldest, adds its scatter list to `sges`, and returns its `wr_id`.
    fn take(&mut self, sges: &mut Vec<Sge>) -> Option<u64>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RecvWqe {
    pub(crate) wr_id: u64,
    pub(crate) length: u32,
    num_sge: u32,
}

#[derive(Default)]
pub(crate) struct RecvQueue {
    wqes: VecDeque<RecvWqe>,
    /// The scatter lists of all the WQEs, end to end.
    sges: VecDeque<Sge>,
    /// Where receives come from once `wqes` is empty.
    pub(crate) ring: Option<Box<dyn ReceiveRing>>,
    pub(crate) max_wr: u32,
    pub(crate) max_sge: u32,
}

impl RecvQueue {
    pub(crate) fn new(max_wr: u32, max_sge: u32) -> Self {
        Self {
            max_wr,
            max_sge,
            ..Self::default()
        }
    }

    pub(crate) fn len(&self) -> u32 {
        self.wqes.len() as u32 + self.ring.as_ref().map_or(0, |ring| ring.posted())
    }

    pub(crate) fn push(&mut self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        let length = total_length(sges);
        check_range("the number of SGEs", sges.len() as u64, 0, self.max_sge)?;
        check_range("the receive's length", length, 0, MAX_MESSAGE_LEN)?;
        if self.len() >= self.max_wr {
            return Err(VerbsError::QueueFull(self.max_wr));
        }
        self.sges.extend(sges);
        self.wqes.push_back(RecvWqe {
            wr_id,
            length: length as u32,
            num_sge: sges.len() as u32,
        });
        Ok(())
    }

    /// Takes the oldest receive, and replaces `sges` with its scatter list.
    pub(crate) fn pop(&mut self, sges: &mut Vec<Sge>) -> Option<RecvWqe> {
        sges.clear();
        let Some(wqe) = self.wqes.pop_front() else {
            return Some(RecvWqe {
                wr_id: self.ring.as_mut()?.take(sges)?,
                length: total_length(sges).min(MAX_MESSAGE_LEN.into()) as u32,
                num_sge: sges.len() as u32,
            });
        };
        sges.extend(self.sges.drain(..wqe.num_sge as usize));
        Some(wqe)
    }
}
