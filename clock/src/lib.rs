//! The instant and the hierarchical timer wheel of rockfall.

#![forbid(unsafe_code)]
