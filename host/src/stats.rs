//! The links' counters. They do not include frames that a rule dropped.

use rockfall_fault::{LinkState, Nic};
use serde::{Deserialize, Serialize};

/// Frames that a link lost, by reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkLosses {
    /// A queue was full, ours or the kernel's.
    pub overload: u64,
    /// The frame was larger than the interface's MTU.
    pub too_big: u64,
    /// No guest was connected, the interface was down, or there was no route.
    pub no_peer: u64,
    /// The link could not parse the frame, or cannot carry a frame of its kind.
    pub malformed: u64,
}

/// What has crossed a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkTraffic {
    /// Frames taken from the link.
    pub frames_in: u64,
    /// The bytes in `frames_in`.
    pub bytes_in: u64,
    /// Frames given to the link, those that it lost included.
    pub frames_out: u64,
    /// The bytes in `frames_out`.
    pub bytes_out: u64,
    /// Frames lost, in either direction.
    pub lost: LinkLosses,
}

/// One link of a running driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkStatus {
    /// The letter of the link's host. A proxy's second link is `b`.
    pub side: String,
    /// Which of that host's NICs.
    #[serde(default)]
    pub nic: Nic,
    /// The link, as the user wrote it. `internal` for a node of `exec`, which has no cable.
    pub link: String,
    /// False while a `qemu:` link has no guest.
    pub connected: bool,
    /// The faults that are active on the link.
    #[serde(flatten)]
    pub state: LinkState,
    /// The link's counters.
    #[serde(flatten)]
    pub traffic: LinkTraffic,
}
