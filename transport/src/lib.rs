//! Queue pairs, completion queues and memory keys for RoCEv2, free of I/O.
//!
//! A [`Transport`] is the verbs half of one port. Its caller posts work with the verbs, and drives
//! it:
//!
//! 1. [`Transport::handle_packet`] for each packet that is not for QP 1;
//! 2. [`Transport::handle_timeout`] once [`Transport::next_deadline`] has passed;
//! 3. [`Transport::poll_transmit`], again and again while [`Transport::wants_transmit`] holds;
//! 4. [`Transport::poll_event`] until it is empty. Any other call can raise an event, step 3
//!    included: an unreliable send completes as it leaves.
//!
//! Failure has three forms: a refused call is a [`VerbsError`] and changes nothing, a dropped
//! packet is counted under its [`DropReason`], and a failed work request completes with a
//! [`WcStatus`]. By default, statuses, events and counters are those of Linux's rxe.

#![forbid(unsafe_code)]

mod completion;
mod config;
mod counters;
mod error;
mod event;
mod memory;
mod outbox;
mod port;
mod qp;
mod queue;
mod resources;
mod table;
mod verbs;
mod work;

pub use completion::{Notify, Wc, WcOpcode, WcStatus};
pub use config::{Config, Limits, MAX_MESSAGE_LEN, MAX_RD_ATOMIC, Profile};
pub use counters::{Counters, DropReason};
pub use error::{Object, VerbsError};
pub use event::Event;
pub use memory::{Access, Memory, MemoryFault, Mr, Mw, MwType, Pd};
pub use port::{Numbering, Transport};
pub use qp::attr::{QpAttr, QpCap, QpConnection, QpInit, QpState, QpStatus, QpType};
pub use queue::cq::Cq;
pub use queue::recv::ReceiveRing;
pub use queue::srq::{Srq, SrqAttr};
pub use work::{
    Bind, Data, Destination, FlushScope, GRH_LEN, Remote, SendFlags, SendWr, Sge, WrOperation,
};
