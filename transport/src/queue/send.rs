//! Posted sends. A WQE stays here until it completes, since a retransmission is built from it.

use std::collections::VecDeque;

use crate::memory::keys::{Denied, Keys};
use crate::qp::seq::Seq;
use crate::{Data, Destination, Pd, SendFlags, SendWr, Sge, WcStatus, WrOperation};

#[derive(Clone, Copy, Debug)]
pub(crate) struct SendWqe {
    pub(crate) wr_id: u64,
    pub(crate) operation: WrOperation,
    pub(crate) flags: SendFlags,
    pub(crate) destination: Option<Destination>,
    pub(crate) length: u32,
    /// The WQE's first PSN.
    pub(crate) first: Seq,
    /// One past its last PSN. Equal to `first` if it sends nothing.
    pub(crate) end: Seq,
    /// A local failure, which is reported once all earlier WQEs have completed.
    pub(crate) failure: Option<WcStatus>,
    data: StoredData,
}

#[derive(Clone, Copy, Debug)]
enum StoredData {
    Sges(Span),
    Inline(Span),
}

#[derive(Default)]
pub(crate) struct SendQueue {
    pub(crate) wqes: VecDeque<SendWqe>,
    sges: Lists<Sge>,
    inline: Lists<u8>,
}

impl SendQueue {
    pub(crate) fn push(&mut self, wr: &SendWr<'_>, length: u32, first: Seq, end: Seq) {
        let data = match wr.data {
            Data::Sges(sges) => StoredData::Sges(self.sges.push(sges)),
            Data::Inline(bytes) => StoredData::Inline(self.inline.push(bytes)),
        };
        self.wqes.push_back(SendWqe {
            wr_id: wr.wr_id,
            operation: wr.operation,
            flags: wr.flags,
            destination: wr.destination,
            length,
            first,
            end,
            failure: None,
            data,
        });
    }

    pub(crate) fn pop(&mut self) -> Option<SendWqe> {
        let wqe = self.wqes.pop_front()?;
        match wqe.data {
            StoredData::Sges(span) => self.sges.pop(span),
            StoredData::Inline(span) => self.inline.pop(span),
        }
        Some(wqe)
    }

    /// Fills `into` with a WQE's data, starting `offset` bytes in.
    pub(crate) fn gather(
        &self,
        wqe: &SendWqe,
        keys: &mut Keys,
        pd: Pd,
        offset: u32,
        into: &mut [u8],
    ) -> Result<(), Denied> {
        match wqe.data {
            StoredData::Sges(span) => keys.gather(pd, self.sges.get(span), offset, into),
            StoredData::Inline(span) => {
                let bytes = self.inline.get(span).skip(offset as usize);
                into.iter_mut()
                    .zip(bytes)
                    .for_each(|(to, from)| *to = *from);
                Ok(())
            }
        }
    }

    /// The scatter list for the response to a WQE. A WQE with inline data has none.
    pub(crate) fn scatter_list(&self, wqe: &SendWqe) -> Option<impl Iterator<Item = &Sge>> {
        match wqe.data {
            StoredData::Sges(span) => Some(self.sges.get(span)),
            StoredData::Inline(_) => None,
        }
    }
}

/// A FIFO of lists of any length, stored end to end in one ring buffer.
#[derive(Default)]
struct Lists<T> {
    items: VecDeque<T>,
    removed: u64,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: u64,
    len: usize,
}

impl<T: Copy> Lists<T> {
    fn push(&mut self, list: &[T]) -> Span {
        let start = self.removed + self.items.len() as u64;
        self.items.extend(list);
        Span {
            start,
            len: list.len(),
        }
    }

    fn get(&self, span: Span) -> impl Iterator<Item = &T> {
        let start = (span.start - self.removed) as usize;
        self.items.range(start..start + span.len)
    }

    fn pop(&mut self, oldest: Span) {
        self.items.drain(..oldest.len);
        self.removed += oldest.len as u64;
    }
}
