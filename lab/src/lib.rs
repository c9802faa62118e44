//! Real kernels for rockfall to talk to, in QEMU guests.

#![forbid(unsafe_code)]
