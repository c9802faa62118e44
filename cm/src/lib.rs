//! MAD agents, RMPP and the InfiniBand connection manager, free of I/O.

#![forbid(unsafe_code)]
