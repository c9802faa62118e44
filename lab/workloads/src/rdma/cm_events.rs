//! Takes rdma_cm's events. Each is copied and acknowledged at once, so no destroy waits for one.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use super::error::checked;
use super::{
    CallError, CmEvent, CmEventType, CmId, RdmaConnParam, RdmaPortSpace, Result, UdParam,
    VerbsSession, sys, wait_until_readable,
};

impl VerbsSession {
    /// Makes the channel non-blocking, since librdmacm discards some events and then reads again.
    pub(super) fn unblock_cm_channel(&self) -> Result<()> {
        // SAFETY: the channel is open.
        let channel = unsafe { BorrowedFd::borrow_raw((*self.cm_channel).fd) };
        let changed = fcntl(channel, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
        changed
            .map(drop)
            .map_err(|errno| CallError::call("fcntl", errno))
    }

    /// Takes the next event of any id, if one comes in time.
    pub fn cm_get_event(&mut self, timeout: Duration) -> Result<Option<CmEvent>> {
        match self.cm_events.pop_front() {
            Some(event) => Ok(Some(event)),
            None => self.read_cm_event(timeout),
        }
    }

    /// Takes the channel's next event for `id`, not one queued earlier. Queues other ids' events.
    pub(super) fn cm_next_event(&mut self, id: CmId, timeout: Duration) -> Result<CmEvent> {
        let start = Instant::now();
        while let Some(event) = self.read_cm_event(timeout.saturating_sub(start.elapsed()))? {
            if event.id == id {
                return Ok(event);
            }
            self.cm_events.push_back(event);
        }
        Err(CallError::other(format!("no CM event in {timeout:?}")))
    }

    /// Like `cm_next_event`, but fails unless the event is of this kind.
    pub(crate) fn cm_expect(
        &mut self,
        id: CmId,
        kind: CmEventType,
        timeout: Duration,
    ) -> Result<CmEvent> {
        match self.cm_next_event(id, timeout)? {
            event if event.kind == kind => Ok(event),
            CmEvent {
                kind: got, status, ..
            } => Err(CallError::other(format!(
                "expected {kind}, got {got} with status {status}"
            ))),
        }
    }

    /// The local rdma_cm port number of a resolved id, not its device's port. 0 if it has none.
    pub(crate) fn cm_local_port(&self, id: CmId) -> Result<u16> {
        // SAFETY: the id is in its table.
        let local = unsafe { &(*self.raw_id(id)?).route.addr.anon1.src_storage };
        Ok(socket_address(local).map_or(0, |address| address.port()))
    }

    fn read_cm_event(&mut self, timeout: Duration) -> Result<Option<CmEvent>> {
        let start = Instant::now();
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is open, and an event is read only between its get and its ack.
        unsafe {
            while let Err(error) = checked!(self.cm.rdma_get_cm_event(self.cm_channel, &mut raw)) {
                if error.errno() != Some(Errno::EAGAIN) {
                    return Err(error);
                }
                if !wait_until_readable(
                    (*self.cm_channel).fd,
                    timeout.saturating_sub(start.elapsed()),
                )? {
                    return Ok(None);
                }
            }
            let event = self.copy_event(&*raw);
            self.cm.rdma_ack_cm_event(raw);
            Ok(Some(event))
        }
    }

    /// # Safety
    /// The event is librdmacm's, is not yet acknowledged, and has not been copied before.
    unsafe fn copy_event(&mut self, raw: &sys::rdma_cm_event) -> CmEvent {
        let kind = CmEventType::from(raw.event);
        // SAFETY: such an event keeps its ids and its private data alive. librdmacm zeroes the
        // whole union, and both of its members start with the private data.
        unsafe {
            let id = match kind == CmEventType::ConnectRequest {
                true => self.register_id(raw.id),
                false => CmId((*raw.id).context.addr()),
            };
            let addresses = &(*raw.id).route.addr;
            let has_destination = RdmaPortSpace::from((*raw.id).ps) == RdmaPortSpace::Udp
                && matches!(kind, CmEventType::Established | CmEventType::MulticastJoin);
            CmEvent {
                kind,
                status: raw.status,
                id,
                param: conn_param(&raw.param.conn),
                ud: has_destination.then(|| UdParam {
                    dest: super::qp::destination_of(&raw.param.ud.ah_attr),
                    qp_num: raw.param.ud.qp_num,
                    qkey: raw.param.ud.qkey,
                }),
                local: socket_address(&addresses.anon1.src_storage),
                peer: socket_address(&addresses.anon2.dst_storage),
            }
        }
    }
}

/// # Safety
/// The private data is null, or as long as it says.
unsafe fn conn_param(raw: &sys::rdma_conn_param) -> RdmaConnParam {
    let private_data = match raw.private_data.is_null() {
        true => &[],
        // SAFETY: the caller guarantees that the data has this length.
        false => unsafe {
            std::slice::from_raw_parts(raw.private_data.cast(), raw.private_data_len.into())
        },
    };
    RdmaConnParam {
        private_data: private_data.to_vec(),
        responder_resources: raw.responder_resources,
        initiator_depth: raw.initiator_depth,
        flow_control: raw.flow_control != 0,
        retry_count: raw.retry_count,
        rnr_retry_count: raw.rnr_retry_count,
        srq: raw.srq != 0,
        qp_num: raw.qp_num,
    }
}

fn socket_address(storage: &sys::sockaddr_storage) -> Option<SocketAddr> {
    // SAFETY: the storage is large enough for an address of any family.
    let address = unsafe { SockaddrStorage::from_raw(ptr::from_ref(storage).cast(), None) }?;
    let v4 = address.as_sockaddr_in().map(|&address| address.into());
    v4.or_else(|| address.as_sockaddr_in6().map(|&address| address.into()))
}
