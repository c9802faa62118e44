//! The lab: kernels, guests and remote peers.

mod debian;
mod events;
mod failures;
mod fixtures;
mod guest;
mod kernels;
mod mirror;
mod remote;
mod saved;
mod shell;
mod split;
mod trace;
