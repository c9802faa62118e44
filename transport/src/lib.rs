//! Queue pairs, completion queues and memory keys for RoCEv2, free of I/O.

#![forbid(unsafe_code)]
