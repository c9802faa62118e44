//! A guest stands in for a machine that is not ours.
