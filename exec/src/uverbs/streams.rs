//! Streams: QPs whose doorbells need no answer.
//!
//! If each doorbell waits for a reply, the program and the device run in turn, one request at a
//! time. That suits a program that waits for each completion, because the device gets the CPU. A
//! program with many unread completions is not waiting. So the device writes that QP's handle into
//! the context's file, and for most of the QP's doorbells the shim then only wakes the device.
//!
//! A QP is a stream only while its doorbell cannot fail: it can send, and no rule at the verbs
//! can match the call. So a rule for packets does not change how a program's requests are posted.

use rockfall_fault::{Verb, VerbCall, WorkOpcodes};
use rockfall_wire::Qpn;

use super::Uverbs;
use super::sends::can_post;
use crate::call::Core;
use crate::pipe::Inode;

/// A program with this many unread completions is not waiting for the device.
const MIN_UNREAD: u32 = 16;

impl Uverbs {
    /// Makes the QP its context's stream, if the QP qualifies and the context has no stream.
    pub(super) fn consider_stream(&mut self, core: &mut Core, file: Inode, handle: u32, qpn: Qpn) {
        if !self.streams.contains_key(&file) && self.qualifies_as_stream(core, qpn) {
            self.streams.insert(file, qpn);
            self.publish_stream(file, handle);
        }
    }

    /// Takes the requests that the streams have posted, and ends the streams that no longer
    /// qualify.
    pub(crate) fn follow_streams(&mut self, core: &mut Core) {
        self.retain_streams(core, Self::qualifies_as_stream);
    }

    /// Ends every stream, so that each later doorbell waits for a reply.
    pub(crate) fn end_streams(&mut self, core: &mut Core) {
        self.retain_streams(core, |_, _, _| false);
    }

    /// The shim reads the stream's handle after the request is in the ring. So once the handle is
    /// cleared, one more read of the ring finds every request whose doorbell did not wait for a
    /// reply.
    fn retain_streams(&mut self, core: &mut Core, keeps: fn(&Self, &mut Core, Qpn) -> bool) {
        let mut streams = std::mem::take(&mut self.streams);
        streams.retain(|&file, &mut qpn| {
            let keeps = keeps(self, core, qpn);
            if !keeps {
                self.publish_stream(file, 0);
            }
            self.fetch_unannounced(core, qpn);
            keeps
        });
        self.streams = streams;
    }

    fn qualifies_as_stream(&self, core: &mut Core, qpn: Qpn) -> bool {
        let Some(qp) = self.qps.get(&qpn) else {
            return false;
        };
        let any_doorbell = VerbCall {
            opcodes: WorkOpcodes::ALL,
            ..qp.describe(Verb::PostSend)
        };
        (self.cqs.get(&qp.init.send_cq)).is_some_and(|cq| cq.ring.unread() >= MIN_UNREAD)
            && !core.node.faults().matches_call(qp.owner, &any_doorbell)
            && can_post(core, qpn)
    }

    fn publish_stream(&self, file: Inode, handle: u32) {
        if let Some(context) = self.contexts.0.get(&file) {
            context.arena.publish_stream(handle);
        }
    }
}
