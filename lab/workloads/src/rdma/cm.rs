//! rdma_cm's calls. Each id's `context` holds its handle, so that an event can name it.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::ptr;
use std::time::Duration;

use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use super::error::checked;
use super::{
    AsyncEventType, CallError, CmEventType, CmId, IbvEce, RdmaConnParam, RdmaPortSpace, Result,
    VerbsSession, sys,
};

/// The timeout is short, and address resolution is retried: if the neighbour answers before the
/// kernel has queued the request, the request waits out its whole timeout.
const RESOLVE_TIMEOUT_MS: c_int = 500;
const RESOLVE_TRIES: u32 = 40;
/// How long a loaded kernel may take to deliver an event that is due.
const EVENT_TIMEOUT: Duration = Duration::from_secs(60);

impl VerbsSession {
    /// `rdma_create_id`.
    pub fn cm_create_id(&mut self, port_space: RdmaPortSpace) -> Result<CmId> {
        let (mut id, space) = (ptr::null_mut(), port_space.code());
        // SAFETY: the channel is open, and the id is taken over only once it exists.
        unsafe {
            let (channel, context) = (self.cm_channel, ptr::null_mut());
            checked!(self.cm.rdma_create_id(channel, &mut id, context, space))?;
            Ok(self.register_id(id))
        }
    }

    /// # Safety
    /// The id is alive and in no table.
    pub(super) unsafe fn register_id(&mut self, id: *mut sys::rdma_cm_id) -> CmId {
        let handle = self.ids.insert(id);
        // SAFETY: the id is alive, and `context` is its user's to set.
        unsafe { (*id).context = ptr::without_provenance_mut(handle) };
        CmId(handle)
    }

    pub(super) fn raw_id(&self, id: CmId) -> Result<*mut sys::rdma_cm_id> {
        self.ids.get(id.0).copied()
    }

    /// `rdma_destroy_id`. The id's queued events are dropped, and its QP is not destroyed.
    pub fn cm_destroy_id(&mut self, id: CmId) -> Result<()> {
        // SAFETY: the id is alive, and its events were acknowledged as they came.
        unsafe { checked!(self.cm.rdma_destroy_id(self.raw_id(id)?)) }?;
        self.cm_events.retain(|event| event.id != id);
        self.ids.remove(id.0).map(drop)
    }

    /// `rdma_set_option`, for the code of the QP's local ACK timeout.
    pub fn cm_set_ack_timeout(&mut self, id: CmId, mut code: u8) -> Result<()> {
        let (id, value) = (self.raw_id(id)?, (&raw mut code).cast());
        let [level, name] = [sys::RDMA_OPTION_ID, sys::RDMA_OPTION_ID_ACK_TIMEOUT];
        // SAFETY: the id is alive, and the value is one byte.
        unsafe { checked!(self.cm.rdma_set_option(id, level as _, name as _, value, 1)) }
    }

    /// A new id for an RC connection, with its route to `to` resolved.
    pub(crate) fn cm_create_resolved_id(
        &mut self,
        to: SocketAddr,
        ack_timeout: Option<u8>,
    ) -> Result<CmId> {
        let id = self.cm_create_id(RdmaPortSpace::Tcp)?;
        ack_timeout.map_or(Ok(()), |code| self.cm_set_ack_timeout(id, code))?;
        self.cm_resolve(id, to).map(|()| id)
    }

    /// `rdma_bind_addr`.
    pub fn cm_bind(&mut self, id: CmId, address: SocketAddr) -> Result<()> {
        let address = SockaddrStorage::from(address);
        // SAFETY: the id and the address are alive.
        unsafe { checked!(self.cm.rdma_bind_addr(self.raw_id(id)?, sockaddr(&address))) }
    }

    /// `rdma_listen`.
    pub fn cm_listen(&mut self, id: CmId, backlog: u16) -> Result<()> {
        // SAFETY: the id is alive.
        unsafe { checked!(self.cm.rdma_listen(self.raw_id(id)?, backlog.into())) }
    }

    /// Resolves the address and then the route, and takes their two events. Others stay queued.
    pub fn cm_resolve(&mut self, id: CmId, to: SocketAddr) -> Result<()> {
        for _ in 0..RESOLVE_TRIES {
            self.cm_resolve_addr(id, to)?;
            if self.cm_next_event(id, EVENT_TIMEOUT)?.kind == CmEventType::AddrResolved {
                self.cm_resolve_route(id)?;
                return self
                    .cm_expect(id, CmEventType::RouteResolved, EVENT_TIMEOUT)
                    .map(drop);
            }
        }
        Err(CallError::other(format!(
            "cannot resolve {}: nothing answers ARP or NDP for it, or no RDMA port leads there",
            to.ip()
        )))
    }

    pub(crate) fn cm_resolve_addr(&mut self, id: CmId, to: SocketAddr) -> Result<()> {
        let address = SockaddrStorage::from(to);
        let (from, to) = (ptr::null_mut(), sockaddr(&address));
        // SAFETY: the id and the address are alive.
        unsafe {
            checked!(
                self.cm
                    .rdma_resolve_addr(self.raw_id(id)?, from, to, RESOLVE_TIMEOUT_MS)
            )
        }
    }

    pub(crate) fn cm_resolve_route(&mut self, id: CmId) -> Result<()> {
        // SAFETY: the id is alive.
        unsafe {
            checked!(
                self.cm
                    .rdma_resolve_route(self.raw_id(id)?, RESOLVE_TIMEOUT_MS)
            )
        }
    }

    /// `rdma_connect`: a REQ, or a SIDR REQ in the UDP port space.
    pub fn cm_connect(&mut self, id: CmId, param: RdmaConnParam) -> Result<()> {
        let mut raw = self.conn_param(id, &param)?;
        // SAFETY: the id is alive and has a device, and `param` outlives the call.
        unsafe { checked!(self.cm.rdma_connect(self.raw_id(id)?, &mut raw)) }
    }

    /// `rdma_accept`.
    pub fn cm_accept(&mut self, id: CmId, param: RdmaConnParam) -> Result<()> {
        let mut raw = self.conn_param(id, &param)?;
        // SAFETY: the id is alive and has a device, and `param` outlives the call.
        unsafe { checked!(self.cm.rdma_accept(self.raw_id(id)?, &mut raw)) }
    }

    /// Refuses an id that has no device, for calls in which librdmacm would crash on one.
    fn require_device(&self, id: CmId) -> Result<()> {
        // SAFETY: the id is in its table.
        if unsafe { (*self.raw_id(id)?).verbs }.is_null() {
            return Err(CallError::other(
                "the id has no device yet; resolve it first",
            ));
        }
        Ok(())
    }

    fn conn_param(&self, id: CmId, param: &RdmaConnParam) -> Result<sys::rdma_conn_param> {
        self.require_device(id)?;
        Ok(sys::rdma_conn_param {
            private_data: param.private_data.as_ptr().cast(),
            private_data_len: private_data_len(&param.private_data)?,
            responder_resources: param.responder_resources,
            initiator_depth: param.initiator_depth,
            flow_control: param.flow_control.into(),
            retry_count: param.retry_count,
            rnr_retry_count: param.rnr_retry_count,
            srq: param.srq.into(),
            qp_num: param.qp_num,
        })
    }

    /// `rdma_reject`.
    pub fn cm_reject(&mut self, id: CmId, private_data: Vec<u8>) -> Result<()> {
        let (data, length) = (
            private_data.as_ptr().cast(),
            private_data_len(&private_data)?,
        );
        // SAFETY: the id is alive, and the data is that long.
        unsafe { checked!(self.cm.rdma_reject(self.raw_id(id)?, data, length)) }
    }

    /// `rdma_establish`: an id without a QP sends its RTU, after `ConnectResponse`.
    pub fn cm_establish(&mut self, id: CmId) -> Result<()> {
        // SAFETY: the id is alive.
        unsafe { checked!(self.cm.rdma_establish(self.raw_id(id)?)) }
    }

    /// `rdma_notify`: data has come before the RTU.
    pub fn cm_notify_established(&mut self, id: CmId) -> Result<()> {
        let event = AsyncEventType::CommEst.code();
        // SAFETY: the id is alive.
        unsafe { checked!(self.cm.rdma_notify(self.raw_id(id)?, event)) }
    }

    /// `rdma_disconnect`.
    pub fn cm_disconnect(&mut self, id: CmId) -> Result<()> {
        self.require_device(id)?;
        // SAFETY: the id is alive and has a device.
        unsafe { checked!(self.cm.rdma_disconnect(self.raw_id(id)?)) }
    }

    /// `rdma_set_local_ece`, which only an id without a QP may call.
    pub fn cm_set_local_ece(&mut self, id: CmId, ece: IbvEce) -> Result<()> {
        let mut ece = sys::ibv_ece {
            vendor_id: ece.vendor_id,
            options: ece.options,
            comp_mask: 0,
        };
        // SAFETY: the id is alive.
        unsafe { checked!(self.cm.rdma_set_local_ece(self.raw_id(id)?, &mut ece)) }
    }

    /// `rdma_get_remote_ece`, which only an id without a QP may call.
    pub fn cm_get_remote_ece(&mut self, id: CmId) -> Result<IbvEce> {
        let mut ece = sys::ibv_ece::default();
        // SAFETY: the id is alive.
        unsafe { checked!(self.cm.rdma_get_remote_ece(self.raw_id(id)?, &mut ece)) }?;
        Ok(IbvEce {
            vendor_id: ece.vendor_id,
            options: ece.options,
        })
    }
}

/// librdmacm only reads an address, though it declares the pointer without `const`.
fn sockaddr(address: &SockaddrStorage) -> *mut sys::sockaddr {
    address.as_ptr().cast_mut().cast()
}

fn private_data_len(private_data: &[u8]) -> Result<u8> {
    u8::try_from(private_data.len()).map_err(|_| CallError::other("private data ends at 255 bytes"))
}
