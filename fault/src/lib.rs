//! Rules that make RoCEv2 traffic misbehave, free of I/O.

#![forbid(unsafe_code)]
