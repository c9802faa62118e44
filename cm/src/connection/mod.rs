//! The connection manager's state machine.
//!
//! ```text
//! connect ─► ReqSent ──REP──► RepReceived ──(our RTU)──┐
//!                                                      ├─► Established ─► DreqSent ─► TimeWait
//!     REQ ─► ReqReceived ──accept──► RepSent ──RTU─────┘        └──────────DREQ──────────┘
//! ```
//!
//! A REJ or a timeout ends a connection: through `TimeWait` if there was a REP, since a QP may
//! have sent data. The three `Sent` states repeat their message when their timer expires.
//! The specification's MRA states are the fields `got_mra` and `mra_timeout`.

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
