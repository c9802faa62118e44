//! The verbs, as methods of [`Transport`](crate::Transport). Each checks everything before it
//! changes anything.

mod cq;
mod memory;
mod multicast;
mod qp;
mod srq;
