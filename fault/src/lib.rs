//! Rules that make RoCEv2 traffic misbehave, free of I/O.
//!
//! [`Faults`] is a stage between a device and its link, or between several links. It learns about
//! the ends only from their frames, and forges any reply that a rule calls for.
//!
//! ```
//! use rockfall_clock::Instant;
//! use rockfall_fault::{FaultConfig, Direction, Faults};
//!
//! let mut faults = Faults::new(FaultConfig::default());
//! faults.add(Instant::ZERO, "delay any by=5ms name=slow".parse()?)?;
//!
//! let verdict = faults.handle_frame(Instant::ZERO, Direction::In, &mut [0; 60]);
//! assert!(verdict.is_taken());
//!
//! faults.handle_timeout(Instant::from_nanos(5_000_000));
//! assert_eq!(faults.poll_injected().map(|late| late.frame.len()), Some(60));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod abilities;
mod config;
mod direction;
mod engine;
mod field;
mod flow;
mod kind;
mod port;
mod recent;
mod report;
mod rule;
mod touch;

pub use abilities::{Abilities, Ability};
pub use config::{FaultConfig, FaultLimits, Role};
pub use direction::{Direction, Hop, HopEnd};
pub use engine::{
    DelayedCall, Faults, HostEventId, HostEventRequest, LinkCommand, Owner, RuleScope, Viewpoint,
};
pub use field::PacketField;
pub use flow::{ConnectionId, FlowKey, FlowTracker, TrackedFrame, packet_number};
pub use port::{Nic, PortId, Ports, Side};
pub use report::{
    Effect, FaultCounters, FaultError, FaultEvent, FrameVerdict, Injected, LinkState, RuleName,
    RuleStatus,
};
pub use rule::{
    Action, HostEvent, HostEventKind, ImposedCmEvent, Match, Matcher, PortName, Rule, RuleBuilder,
    RuleError, Verb, VerbCall, VerbFault, WorkOpcode, WorkOpcodes,
};
pub use touch::{RuleEffect, Touch};
