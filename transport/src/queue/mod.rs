//! The queues between the caller and the protocol. Each is bounded, takes memory only as it fills,
//! and allocates nothing once it has reached its working size.

pub(crate) mod cq;
pub(crate) mod recv;
pub(crate) mod send;
pub(crate) mod srq;
