//! MAD agents on QP 1, and the messages they exchange.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A registered umad agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MadAgent(pub(crate) usize);

/// What an agent registers for. The class version is 1, and the kernel does RMPP.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MadRegistration {
    /// The management class.
    pub class: u8,
    /// The vendor, for classes 0x30 to 0x4f.
    pub oui: u32,
    /// The request methods that the agent serves. Responses to its own requests need none.
    pub methods: Vec<u8>,
}

/// A message to send.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MadSend {
    /// The destination. Linux matches a response or an RMPP ACK to its request by the GIDs in the
    /// GRH. An IPv4 packet has none, so use IPv6 if a reply is expected.
    pub to: IpAddr,
    /// From the common MAD header on. With the RMPP header's active flag set it may be of any
    /// length. The kernel replaces the upper half of a request's transaction id.
    pub bytes: Vec<u8>,
    /// How long to wait for the response; zero expects none.
    pub timeout: Duration,
    /// How many times to resend the message after `timeout` passes with no response.
    pub retries: u32,
}

/// A message that arrived, or one of our own that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MadReceived {
    /// 0, or `ETIMEDOUT` with the header of the request that got no answer.
    pub status: u32,
    /// The other side.
    pub from: IpAddr,
    /// From the common MAD header on; an RMPP transfer is whole, with one set of headers.
    pub bytes: Vec<u8>,
}
