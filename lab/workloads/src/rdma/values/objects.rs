//! Handles of verbs objects, and the events that name them. No handle is ever reused.

use serde::{Deserialize, Serialize};

use super::{IbvSge, RemoteBuffer, c_enum};

/// A protection domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvPd(pub(crate) usize);

/// A completion queue, with a completion channel of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvCq(pub(crate) usize);

/// A shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvSrq(pub(crate) usize);

/// An address handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvAh(pub(crate) usize);

/// A queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvQp {
    pub(crate) handle: usize,
    /// The QP's number on the wire.
    pub qpn: u32,
}

/// A memory region, and the page-aligned memory under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvMr {
    pub(crate) handle: usize,
    /// The address of its first byte.
    pub addr: u64,
    /// The region's size in bytes.
    pub length: usize,
    /// The key for local access.
    pub lkey: u32,
    /// The key for remote access.
    pub rkey: u32,
}

impl IbvMr {
    /// A scatter entry. It is not checked, so that a test can make a bad one.
    pub fn sge(&self, offset: u64, length: u32) -> IbvSge {
        IbvSge {
            addr: self.addr.wrapping_add(offset),
            length,
            lkey: self.lkey,
        }
    }

    /// The address and rkey by which a peer reaches the byte at `offset`.
    pub fn remote(&self, offset: u64) -> RemoteBuffer {
        RemoteBuffer {
            addr: self.addr.wrapping_add(offset),
            rkey: self.rkey,
        }
    }
}

/// A memory window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvMw {
    pub(crate) handle: usize,
    /// The key it was allocated with. Each bind changes the low byte.
    pub rkey: u32,
}

/// How a memory window is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IbvMwType {
    /// By `bind_mw`.
    One = 1,
    /// By a work request.
    Two = 2,
}

/// What a memory window is bound to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MwBind {
    /// The region, which needs [`IbvAccess::MW_BIND`].
    pub mr: IbvMr,
    /// Where in the region the window starts.
    pub offset: u64,
    /// The window's size.
    pub length: u64,
    /// What the window allows.
    pub access: IbvAccess,
}

/// `ibv_access_flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IbvAccess(u32);

bitflags::bitflags! {
    impl IbvAccess: u32 {
        /// Receives, READ responses and atomic results may be written to the region.
        const LOCAL_WRITE = 1;
        /// RDMA WRITE and ATOMIC WRITE.
        const REMOTE_WRITE = 1 << 1;
        /// RDMA READ.
        const REMOTE_READ = 1 << 2;
        /// Compare-swap and fetch-add.
        const REMOTE_ATOMIC = 1 << 3;
        /// Windows may be bound to the region.
        const MW_BIND = 1 << 4;
        /// Remote addresses count from the start of the window.
        const ZERO_BASED = 1 << 5;
        /// FLUSH for global visibility. Linux 6.2 and later. The QP must allow it too.
        const FLUSH_GLOBAL = 1 << 8;
        /// FLUSH for persistence. rxe grants it only on persistent memory.
        const FLUSH_PERSISTENT = 1 << 9;
    }
}

impl IbvAccess {
    /// Local write, and remote write, read and atomics. Every kernel supports these.
    pub const READ_WRITE_ATOMIC: Self = Self(0xf);
}

c_enum! {
    /// `ibv_event_type`.
    AsyncEventType, "IBV_EVENT_" {
        CqErr = 0,
        QpFatal = 1,
        QpReqErr = 2,
        QpAccessErr = 3,
        CommEst = 4,
        SqDrained = 5,
        PathMig = 6,
        PathMigErr = 7,
        DeviceFatal = 8,
        PortActive = 9,
        PortErr = 10,
        SrqErr = 14,
        SrqLimitReached = 15,
        QpLastWqeReached = 16,
        GidChange = 18,
    }
}

/// What an asynchronous event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventObject {
    /// A completion queue.
    Cq(IbvCq),
    /// A queue pair.
    Qp(IbvQp),
    /// A shared receive queue.
    Srq(IbvSrq),
    /// The port or the whole device.
    Device,
}

/// An asynchronous event, already acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsyncEvent {
    /// What happened.
    pub kind: AsyncEventType,
    /// The object of the event.
    pub element: EventObject,
}
