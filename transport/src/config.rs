//! The transport's settings: which device to imitate, how to number QPs, and the limits.

use rockfall_wire::{Mtu, Qpn};

/// The longest message, in bytes.
pub const MAX_MESSAGE_LEN: u32 = 1 << 31;

/// The most READs and atomics that one QP can have outstanding, in either direction.
pub const MAX_RD_ATOMIC: u8 = 128;

/// Which device's behaviour our packets imitate. A peer may behave as either device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Linux's Soft-RoCE: no MigReq, no credits, one ACK for each AckReq, no ECT. The device
    /// also gives a FLUSH the ICRC that rxe expects.
    #[default]
    Rxe,
    /// Mellanox hardware: MigReq, real credits, coalesced ACKs and ECT. A local send error takes a
    /// UC or UD QP to SQE, where rxe takes it to the error state.
    Mlx5,
}

/// How many objects may exist, and how large each may be. The defaults are rxe's, or above them.
///
/// Queues take memory as they fill, not when they are created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Protection domains.
    pub max_pd: u32,
    /// Memory regions.
    pub max_mr: u32,
    /// Memory windows.
    pub max_mw: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in one completion queue.
    pub max_cqe: u32,
    /// Queue pairs.
    pub max_qp: u32,
    /// Shared receive queues.
    pub max_srq: u32,
    /// Work requests in one send, receive or shared receive queue.
    pub max_wr: u32,
    /// Scatter or gather entries in one work request.
    pub max_sge: u32,
    /// Bytes of inline data in one work request.
    pub max_inline_data: u32,
    /// Multicast groups joined.
    pub max_mcast_grp: u32,
    /// QPs attached to one multicast group.
    pub max_mcast_qp_attach: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_pd: 1 << 20,
            max_mr: 1 << 19,
            max_mw: 1 << 19,
            max_cq: 1 << 20,
            max_cqe: 1 << 20,
            max_qp: 1 << 20,
            max_srq: 1 << 20,
            max_wr: 1 << 20,
            max_sge: 32,
            max_inline_data: 512,
            max_mcast_grp: 8192,
            max_mcast_qp_attach: 56,
        }
    }
}

/// The settings of a [`Transport`](crate::Transport).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// Which device to imitate.
    pub profile: Profile,
    /// The port's active MTU: the largest path MTU, and the longest UD message.
    pub mtu: Mtu,
    /// The number of the first QP; later ones count up from it. Numbers below 16 are reserved.
    pub first_qpn: Qpn,
    /// The limits on objects.
    pub limits: Limits,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            mtu: Mtu::Mtu1024,
            first_qpn: Qpn::new(17),
            limits: Limits::default(),
        }
    }
}
