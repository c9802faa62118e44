//! Network namespaces that a test makes for itself.
