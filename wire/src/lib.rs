//! RoCEv2 frames, MADs and CM messages, from bytes to values and back.

#![forbid(unsafe_code)]

pub mod mad;
