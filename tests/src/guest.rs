//! Boots guests, at most two at once.
