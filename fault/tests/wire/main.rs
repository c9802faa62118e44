//! What rules do to frames, seen from both ends of the wire.

mod bench;
mod flows;
mod frames;
mod host_events;
mod hosts;
mod limits;
mod links;
mod many;
mod misbehaviour;
mod naks;
mod network;
mod programs;
mod schedule;
