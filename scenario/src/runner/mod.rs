//! Plays a scenario.
