//! Posted receives, for a QP or an SRQ.

use std::collections::VecDeque;

use crate::error::check_range;
use crate::work::total_length;
use crate::{Error, MAX_MESSAGE_LEN, Sge};

#[derive(Clone, Copy, Debug)]
pub(crate) struct RecvWqe {
    pub(crate) wr_id: u64,
    pub(crate) length: u32,
    num_sge: u32,
}

pub(crate) struct RecvQueue {
    wqes: VecDeque<RecvWqe>,
    /// The scatter lists of all the WQEs, end to end.
    sges: VecDeque<Sge>,
    pub(crate) max_wr: u32,
    pub(crate) max_sge: u32,
}

impl RecvQueue {
    pub(crate) fn new(max_wr: u32, max_sge: u32) -> Self {
        Self {
            wqes: VecDeque::new(),
            sges: VecDeque::new(),
            max_wr,
            max_sge,
        }
    }

    pub(crate) fn len(&self) -> u32 {
        self.wqes.len() as u32
    }

    pub(crate) fn push(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), Error> {
        let length = total_length(sges);
        check_range("the number of SGEs", sges.len() as u64, 0, self.max_sge)?;
        check_range("the receive's length", length, 0, MAX_MESSAGE_LEN)?;
        if self.len() >= self.max_wr {
            return Err(Error::QueueFull(self.max_wr));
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
        let wqe = self.wqes.pop_front()?;
        sges.clear();
        sges.extend(self.sges.drain(..wqe.num_sge as usize));
        Some(wqe)
    }
}
