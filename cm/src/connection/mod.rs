//! The connection manager's state machine.
//!
//! ```text
//! connect ─► ReqSent ──REP──► RepReceived ──(our RTU)──┐
//!                                                      ├─► Established ─► DreqSent ─► TimeWait
//!     REQ ─► ReqReceived ──accept──► RepSent ──RTU─────┘        └──────────DREQ──────────┘
//! ```
//!
//! A REJ or a timeout can end any state. After a REP it leads through `TimeWait`, since a QP may
//! have sent data. The three `Sent` states repeat their message when the tracker's timer expires.
//! The specification's MRA states are fields of these states.

mod active;
mod handshake;
mod messages;
mod params;
mod passive;
mod state;
mod table;
mod teardown;

pub(crate) use messages::with_ece;
pub use params::{Agreement, ConnParam, Connect, ConnectedQpType, Reply, Request};
pub use state::Phase;
pub(crate) use table::Connections;
