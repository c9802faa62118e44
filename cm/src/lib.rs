//! MAD agents, RMPP and the InfiniBand connection manager, free of I/O.
//!
//! [`Gsi`] is all of a port's QP 1. The *application* is the code that holds the `Gsi` and calls
//! it, such as a device (the "owner" of [`Gsi::leave_to_owner`]). It drives the `Gsi`, in any
//! order:
//!
//! - in: [`handle_packet`](Gsi::handle_packet), [`handle_timeout`](Gsi::handle_timeout), and calls
//!   such as [`connect`](Gsi::connect);
//! - out: [`poll_event`](Gsi::poll_event), then [`poll_transmit`](Gsi::poll_transmit) and
//!   [`next_deadline`](Gsi::next_deadline). Events come first because the RTU that is waiting to
//!   go out tells the peer that our QP is ready.
//!
//! This crate does not depend on QPs. Calls take a QP's number, and an [`Agreement`] holds all that
//! is needed to move that QP to RTR and RTS.
//!
//! | Side | Call | Events | Then |
//! |---|---|---|---|
//! | Active | [`connect`](Gsi::connect) | [`Reply`](GsiEvent::Reply), [`Established`](GsiEvent::Established) | [`disconnect`](Gsi::disconnect) |
//! | Passive | [`listen`](Gsi::listen) | [`Request`](GsiEvent::Request) | [`accept`](Gsi::accept), [`reject`](Gsi::reject) or [`mra`](Gsi::mra) |
//! | Datagram client | [`resolve`](Gsi::resolve) | [`Resolved`](GsiEvent::Resolved) | |
//! | Datagram server | [`listen`](Gsi::listen) | [`Lookup`](GsiEvent::Lookup) | [`answer`](Gsi::answer) or [`reject`](Gsi::reject) |
//! | Agent | [`register`](Gsi::register) | [`MadRequest`](GsiEvent::MadRequest) | [`send`](Gsi::send) |
//!
//! A communication id is freed by the event that [ends](GsiEvent::ends) it, or by the application's
//! [`reject`](Gsi::reject), [`ignore`](Gsi::ignore), [`answer`](Gsi::answer),
//! [`forget`](Gsi::forget) or [`destroy`](Gsi::destroy). Its number is reused only after 2^32
//! others, so a late call fails and harms no other connection.

#![forbid(unsafe_code)]

mod agent;
mod config;
mod connection;
mod counters;
mod error;
mod event;
mod gsi;
mod port;
mod service;
mod sidr;
pub mod tracker;

pub use agent::{AgentId, MadFailure, Message, Registration};
pub use config::{CmTiming, GsiConfig, GsiLimits};
pub use connection::{Agreement, ConnParam, Connect, ConnectedQpType, Phase, Reply, Request};
pub use error::GsiError;
pub use event::{DisconnectCause, GsiEvent};
pub use gsi::Gsi;
pub use port::Address;
pub use rockfall_wire::CommId;
pub use rockfall_wire::mad::cm::{
    CmTimeout, Ece, IpHeader, PortSpace, RejectReason, ServiceId, SidrStatus,
};
pub use sidr::{Answer, Lookup, Resolve};
pub use tracker::Retry;
