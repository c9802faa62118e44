//! The settings of QP 1, and the limits on the resources that peers can make it use.

use rockfall_wire::mad::cm::CmTimeout;
use rockfall_wire::{Guid, Mtu};

use crate::Retry;
use crate::error::{Result, check_at_most};

/// The settings of a [`Gsi`](crate::Gsi).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GsiConfig {
    /// The node GUID, by which peers recognise a stale connection. No two ports may share one.
    pub guid: Guid,
    /// The port's MTU. A REQ for a larger one is rejected.
    pub mtu: Mtu,
    /// Together with the GUID, seeds the communication ids, transaction ids and starting PSNs.
    pub seed: u64,
    /// The resource limits.
    pub limits: GsiLimits,
}

/// Resource limits. A request that would exceed a limit is refused and counted. Existing objects
/// are not affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GsiLimits {
    /// Communication ids in any state, timewait and SIDR included.
    pub connections: usize,
    /// Peers' REQs that are not yet established, plus peers' service id resolution (SIDR) requests
    /// that are not yet answered.
    pub handshakes: usize,
    /// Agents' messages being sent or waiting for a response, in total.
    pub transactions: usize,
    /// RMPP transfers that are partly received. As many finished ones are remembered, in addition.
    pub rmpp_transfers: usize,
    /// The total bytes of the partly received RMPP transfers. This also limits the length of one
    /// message.
    pub rmpp_bytes: usize,
    /// MADs that wait for the link. A refusal or a repeated answer is dropped once the queue is
    /// half full, so that a flood from a peer leaves room for other MADs.
    pub queued_mads: usize,
    /// Events that the application has not taken. At this limit, new requests from peers are
    /// refused.
    pub queued_events: usize,
}

impl Default for GsiLimits {
    fn default() -> Self {
        Self {
            connections: 262_144,
            handshakes: 32_768,
            transactions: 65_536,
            rmpp_transfers: 1024,
            rmpp_bytes: 64 << 20,
            queued_mads: 131_072,
            queued_events: 65_536,
        }
    }
}

/// The CM's timeout and retries for one request. The default is Linux 6.12's: 16 tries in 74 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmTiming {
    /// How long we give the peer to answer.
    pub response_timeout: CmTimeout,
    /// How long the peer should wait for our answer before it repeats a REP or a DREQ.
    pub own_response_timeout: CmTimeout,
    /// The one-way packet lifetime. Twice this is added to `response_timeout`.
    pub packet_lifetime: CmTimeout,
    /// How many times either side repeats a message, up to 15.
    pub retries: u8,
}

impl Default for CmTiming {
    fn default() -> Self {
        Self {
            response_timeout: CmTimeout::from_code(20),
            own_response_timeout: CmTimeout::from_code(20),
            packet_lifetime: CmTimeout::from_code(16),
            retries: 15,
        }
    }
}

impl CmTiming {
    pub(crate) fn retry(self) -> Result<Retry> {
        Ok(Retry {
            timeout: self.response_timeout.duration() + 2 * self.packet_lifetime.duration(),
            retries: check_at_most("the CM retry count", self.retries, 15)?.into(),
        })
    }
}
