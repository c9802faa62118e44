//! One end of a measured connection: a QP, the data to send, and memory that checks what arrives.

use rockfall_device::Device;
use rockfall_device::verbs::{
    Access, Cq, Mr, Notify, QpAttr, QpInit, QpType, Remote, SendWr, Wc, WcStatus, WrOperation,
};
use rockfall_wire::Qpn;

use super::JobLoad;
use super::pattern::{self, CheckedMemory};
use crate::Result;

/// How many requests a source keeps outstanding.
pub(super) const DEPTH: u32 = 16;
/// Enough that a sink never answers with an RNR NAK.
const POSTED_RECEIVES: u32 = 4 * DEPTH;

pub(super) struct JobEndpoint {
    pub(super) qpn: Qpn,
    load: JobLoad,
    cq: Cq,
    pattern: Mr,
    checked: Mr,
    posted: u64,
}

impl JobEndpoint {
    pub(super) fn new(device: &mut Device, load: JobLoad) -> Result<Self> {
        let (verbs, len) = (device.verbs(), load.message_len());
        let (pd, cq) = (verbs.alloc_pd()?, verbs.create_cq(2 * POSTED_RECEIVES)?);
        verbs.req_notify_cq(cq, Notify::Next)?;
        let mut init = QpInit::new(QpType::Rc, pd, cq);
        (init.cap.max_send_wr, init.cap.max_recv_wr) = (POSTED_RECEIVES, POSTED_RECEIVES);
        let end = Self {
            qpn: verbs.create_qp(init)?,
            pattern: verbs.reg_mr(pd, pattern::bytes(len), Access::READ_WRITE)?,
            checked: verbs.reg_mr(pd, CheckedMemory::new(len), Access::READ_WRITE)?,
            posted: 0,
            load,
            cq,
        };
        verbs.modify_qp(end.qpn, &QpAttr::init(Access::READ_WRITE))?;
        (0..POSTED_RECEIVES).try_for_each(|_| end.post_receive(device))?;
        Ok(end)
    }

    /// The address and key of the region that the peer reads or writes, as CM private data.
    pub(super) fn offer(&self) -> Vec<u8> {
        rockfall_apps::offer(match self.load {
            JobLoad::Read => self.pattern,
            _ => self.checked,
        })
    }

    pub(super) fn post_receive(&self, device: &mut Device) -> Result<()> {
        let buffer = self.checked.sge(0, self.load.message_len());
        Ok(device.verbs().post_recv(self.qpn, 0, &[buffer])?)
    }

    /// Posts the request that moves the next message. A SEND needs no `remote`.
    pub(super) fn post(&mut self, device: &mut Device, remote: Option<Remote>) -> Result<()> {
        let (offset, len) = (pattern::offset_of(self.posted), self.load.message_len());
        let message = self.pattern.sge(offset, len);
        let (operation, local) = match (self.load, remote) {
            (JobLoad::Send | JobLoad::Ping, _) => (WrOperation::Send, message),
            (JobLoad::Write, Some(remote)) => (WrOperation::Write(remote), message),
            (JobLoad::Read, Some(Remote { addr, rkey })) => {
                let addr = addr.wrapping_add(offset);
                let buffer = self.checked.sge(0, len);
                (WrOperation::Read(Remote { addr, rkey }), buffer)
            }
            (_, None) => return Err("the peer offered no memory".into()),
        };
        self.posted += 1;
        let buffers = [local];
        let request = SendWr::new(self.posted, operation, &buffers);
        Ok(device.verbs().post_send(self.qpn, &request)?)
    }

    /// Takes a successful completion, or else arms the CQ. Skips flushed ones; fails on any other.
    pub(super) fn poll(&self, device: &mut Device) -> Result<Option<Wc>> {
        while let Some(completion) = device.verbs().poll_cq(self.cq)? {
            match completion.status {
                WcStatus::Success => return Ok(Some(completion)),
                WcStatus::Flushed => {}
                status => {
                    let hint = "memory refuses any byte that is not the one expected";
                    return Err(format!("a transfer failed: {status} ({hint})").into());
                }
            }
        }
        device.verbs().req_notify_cq(self.cq, Notify::Next)?;
        Ok(None)
    }
}
