//! RoCEv2 frames, MADs and CM messages, from bytes to values and back.
//!
//! Parsing never panics and never requires a reserved bit to be zero. A packet that was parsed is
//! written back to the same bytes.

#![forbid(unsafe_code)]

mod address;
mod batch;
mod codes;
mod echo;
mod envelope;
mod frame;
mod headers;
pub mod icrc;
mod id_map;
mod ids;
mod ip;
mod keyword;
mod layout;
pub mod mad;
mod opcode;
mod packet;
mod resolution;
mod sink;
mod view;

pub use address::{Gid, Guid, Mac, Path};
pub use batch::Batch;
pub use codes::{AckTimeout, Mtu, RnrTimer};
pub use echo::Echo;
pub use envelope::{Ecn, Envelope, Ethernet, ROCE_PORT, Vlan};
pub use frame::{Frame, Malformed};
pub use headers::{Aeth, AtomicEth, Bth, Deth, Feth, Headers, NakCode, Reth, Syndrome};
pub use id_map::{IdHasher, IdMap};
pub use ids::{CommId, Lkey, Psn, Qkey, Qpn, Rkey};
pub use opcode::{Extra, Opcode, Operation, Position, Service};
pub use packet::Packet;
pub use resolution::{Resolution, ResolutionKind};
pub use sink::{PacketSink, source_port};
pub use view::PacketView;
