//! `rockfall exec`: stock programs, as an unprivileged user, on a kernel that need have no RDMA.

mod bad_input;
mod faults;
mod guests;
mod programs;
mod scenarios;
mod sharing;
mod user;
