//! The hosts of a run, and the events that rules raised on them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// One of the peers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordedHost {
    /// The addresses of each of its NICs. In a bond, only the first NIC has any.
    pub nics: Vec<Vec<IpAddr>>,
}

/// An event of a `raise` rule, or a crash or reboot that a guest's own command asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordedHostEvent {
    /// The host, from 1.
    pub peer: usize,
    /// The NIC, from 1. `None` is the whole host.
    pub nic: Option<usize>,
    /// The word of the key `event`.
    pub event: String,
    /// When it began.
    pub at: f64,
    /// When it had happened. `None` if it failed, or never finished.
    pub happened_at: Option<f64>,
    /// When it had been undone, if it was.
    pub undone_at: Option<f64>,
    /// Why it failed, or could not be undone.
    pub failure: Option<String>,
}
