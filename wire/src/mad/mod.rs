//! MADs, RMPP and the CM messages.
