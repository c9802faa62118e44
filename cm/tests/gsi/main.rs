//! QP 1 against another of its kind, in memory and in virtual time.

mod agents;
mod handshake;
mod limits;
mod pair;
mod properties;
mod rmpp;
mod sidr;
mod teardown;
