//! One RoCEv2 port with its transport, CM and faults, free of I/O.

#![forbid(unsafe_code)]
