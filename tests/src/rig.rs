//! A guest and a device on one link.
