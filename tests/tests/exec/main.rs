//! `rockfall exec`: stock programs, as an unprivileged user, on a kernel that need have no RDMA.

mod aim;
mod bad_input;
mod ci;
mod clusters;
mod comparison;
mod edges;
mod faults;
mod guests;
mod host_events;
mod memory;
mod neighbours;
mod nesting;
mod nodes;
mod programs;
mod scenarios;
mod sharing;
mod strictness;
mod tools;
mod user;
