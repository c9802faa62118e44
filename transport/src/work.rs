//! Work requests as the caller writes them. Posting copies one, so it borrows only for the call.

use rockfall_wire::{Lkey, Path, Qkey, Qpn, Rkey};

use crate::{Access, Mw, WcOpcode};

/// The bytes at the start of every UD receive buffer that hold the sender's IP header.
pub const GRH_LEN: u32 = 40;

/// One piece of a scatter or gather list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sge {
    /// Where the piece starts, in the region's addresses.
    pub addr: u64,
    /// The piece's length in bytes.
    pub length: u32,
    /// The region's key.
    pub lkey: Lkey,
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The address.
    pub addr: u64,
    /// The key of the region or window that holds it.
    pub rkey: Rkey,
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The path to the receiver, as in an address handle.
    pub path: Path,
    /// The receiving QP: 0xffffff for a multicast group.
    pub qpn: Qpn,
    /// That QP's Q_Key.
    pub qkey: Qkey,
}

/// What a memory window is to expose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bind {
    /// The window.
    pub mw: Mw,
    /// The low byte of the window's new key. [`Mw::rkey`] gives the whole key.
    pub tag: u8,
    /// The key of a region that allows [`Access::MW_BIND`].
    pub lkey: Lkey,
    /// Where the window starts, in the region's addresses.
    pub addr: u64,
    /// The window's length in bytes. Zero unbinds a type 1 window.
    pub length: u64,
    /// What the peer may do through it.
    pub access: Access,
}

/// How much a FLUSH covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushScope {
    /// This many bytes from the address.
    Range(u32),
    /// The whole region.
    Region,
}

/// RC has every operation. UD has `Send` and `SendWithImm`; UC adds WRITEs and local operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WrOperation {
    /// Sends the data into the peer's next receive.
    Send,
    /// A SEND with immediate data.
    SendWithImm(u32),
    /// A SEND that also invalidates one of the peer's keys.
    SendWithInvalidate(Rkey),
    /// Writes the data into the peer's memory.
    Write(Remote),
    /// A WRITE that also consumes a receive, to deliver immediate data.
    WriteWithImm(Remote, u32),
    /// Reads the peer's memory into the scatter list.
    Read(Remote),
    /// Replaces 8 aligned bytes if they hold `compare`. The scatter list gets what they held.
    CompareSwap {
        /// The bytes.
        remote: Remote,
        /// The value expected.
        compare: u64,
        /// The new value.
        swap: u64,
    },
    /// Adds to 8 aligned bytes. The scatter list gets what they held.
    FetchAdd {
        /// The bytes.
        remote: Remote,
        /// The addend.
        add: u64,
    },
    /// Stores 8 aligned bytes at once, after all earlier requests.
    AtomicWrite(Remote, [u8; 8]),
    /// Waits until earlier WRITEs are visible or persistent at the peer.
    Flush {
        /// The start of what is flushed.
        remote: Remote,
        /// How much is flushed.
        scope: FlushScope,
        /// [`Access::FLUSH_GLOBAL`], [`Access::FLUSH_PERSISTENT`] or both.
        placement: Access,
    },
    /// Binds a memory window of either type.
    BindMw(Bind),
    /// Invalidates a type 2 window, once all earlier requests have completed.
    LocalInvalidate(Rkey),
}

impl WrOperation {
    pub(crate) fn wc_opcode(&self) -> WcOpcode {
        match self {
            Self::Send | Self::SendWithImm(_) | Self::SendWithInvalidate(_) => WcOpcode::Send,
            Self::Write(_) | Self::WriteWithImm(..) => WcOpcode::RdmaWrite,
            Self::Read(_) => WcOpcode::RdmaRead,
            Self::CompareSwap { .. } => WcOpcode::CompareSwap,
            Self::FetchAdd { .. } => WcOpcode::FetchAdd,
            Self::AtomicWrite(..) => WcOpcode::AtomicWrite,
            Self::Flush { .. } => WcOpcode::Flush,
            Self::BindMw(_) => WcOpcode::BindMw,
            Self::LocalInvalidate(_) => WcOpcode::LocalInvalidate,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Send | Self::SendWithImm(_) => "SEND",
            Self::SendWithInvalidate(_) => "SEND with invalidate",
            Self::Write(_) | Self::WriteWithImm(..) => "RDMA WRITE",
            Self::Read(_) => "RDMA READ",
            Self::CompareSwap { .. } => "compare and swap",
            Self::FetchAdd { .. } => "fetch and add",
            Self::AtomicWrite(..) => "ATOMIC WRITE",
            Self::Flush { .. } => "FLUSH",
            Self::BindMw(_) => "memory window binding",
            Self::LocalInvalidate(_) => "local invalidate",
        }
    }

    /// Whether the operation's packets carry the work request's data.
    pub(crate) fn sends_data(&self) -> bool {
        matches!(self.wc_opcode(), WcOpcode::Send | WcOpcode::RdmaWrite)
    }

    /// Whether the operation sends no packet.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::BindMw(_) | Self::LocalInvalidate(_))
    }

    /// Whether the operation needs its own response, and not only an ACK. These count against the
    /// read depth.
    pub(crate) fn awaits_response(&self) -> bool {
        !self.sends_data() && !self.is_local()
    }
}

bitflags::bitflags! {
    /// Options of one send work request. The values are libibverbs'.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u32 {
        /// Wait for earlier READs and atomics to complete.
        const FENCE = 1;
        /// Report success too, and not only failure.
        const SIGNALED = 2;
        /// Wake a receiver that waits for solicited completions.
        const SOLICITED = 4;
    }
}

/// The local side of a send work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data<'a> {
    /// Registered memory, which is read or written until the request completes.
    Sges(&'a [Sge]),
    /// Bytes that are copied as the request is posted. For SENDs and WRITEs.
    Inline(&'a [u8]),
}

/// A send work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SendWr<'a> {
    /// The caller's tag, returned in the completion.
    pub wr_id: u64,
    /// What to do.
    pub operation: WrOperation,
    /// The local data or buffer.
    pub data: Data<'a>,
    /// The request's options.
    pub flags: SendFlags,
    /// Where the request goes: needed on UD, refused on RC and UC.
    pub destination: Option<Destination>,
}

impl<'a> SendWr<'a> {
    /// A signalled request on registered memory.
    pub fn new(wr_id: u64, operation: WrOperation, sges: &'a [Sge]) -> Self {
        Self {
            wr_id,
            operation,
            data: Data::Sges(sges),
            flags: SendFlags::SIGNALED,
            destination: None,
        }
    }

    /// A signalled request with inline data.
    pub fn inline(wr_id: u64, operation: WrOperation, bytes: &'a [u8]) -> Self {
        Self {
            data: Data::Inline(bytes),
            ..Self::new(wr_id, operation, &[])
        }
    }

    /// Replaces the flags, [`SendFlags::SIGNALED`] among them.
    #[must_use]
    pub fn flags(self, flags: SendFlags) -> Self {
        Self { flags, ..self }
    }

    /// Addresses a datagram.
    #[must_use]
    pub fn to(self, destination: Destination) -> Self {
        Self {
            destination: Some(destination),
            ..self
        }
    }
}

/// The total length of a scatter or gather list.
pub(crate) fn total_length(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.length)).sum()
}
