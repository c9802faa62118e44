//! What one end of a connection asks for.

use std::time::Duration;

use rockfall_device::cm::ConnParam;
use rockfall_device::verbs;
use rockfall_wire::{AckTimeout, Qpn};

/// What one end asks for. The defaults are those of rdma_cm and its stock programs.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConnectOptions {
    private_data: Vec<u8>,
    read_depth: u8,
    pub(super) retry_count: u8,
    rnr_retry_count: u8,
    pub(super) ack_timeout: AckTimeout,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            private_data: Vec::new(),
            read_depth: 16,
            retry_count: 7,
            rnr_retry_count: 7,
            ack_timeout: AckTimeout::from_code(17),
        }
    }
}

impl ConnectOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Up to 56 bytes for the peer when connecting, and 196 when accepting.
    pub fn private_data(self, data: &[u8]) -> Self {
        Self {
            private_data: data.to_vec(),
            ..self
        }
    }

    /// How many reads and atomics may be outstanding each way. The default is 16.
    pub fn read_depth(self, read_depth: u8) -> Self {
        Self { read_depth, ..self }
    }

    /// How many times a lost packet is sent again. The default and maximum is 7. Through the CM,
    /// only the connecting end's value counts.
    pub fn retry_count(self, retry_count: u8) -> Self {
        Self {
            retry_count,
            ..self
        }
    }

    /// How many times a send is retried after an RNR NAK. The default is 7, which is for ever. In a
    /// connection through the CM, this applies to the peer's sends.
    pub fn rnr_retry_count(self, rnr_retry_count: u8) -> Self {
        Self {
            rnr_retry_count,
            ..self
        }
    }

    /// How long to wait for an ACK, rounded to 4.096 us times a power of two. The default is 537
    /// ms, and `None` is for ever. Through the CM, only the connecting end's value counts.
    pub fn ack_timeout(self, timeout: Option<Duration>) -> Self {
        let ack_timeout = timeout.map_or(AckTimeout::from_code(0), AckTimeout::nearest);
        Self {
            ack_timeout,
            ..self
        }
    }

    pub(super) fn param(&self, qpn: Qpn) -> ConnParam {
        ConnParam {
            responder_resources: self.read_depth,
            initiator_depth: self.read_depth,
            rnr_retry_count: self.rnr_retry_count,
            private_data: self.private_data.clone(),
            ..ConnParam::new(qpn)
        }
    }

    pub(super) fn apply_to(&self, connection: &mut verbs::QpConnection) {
        connection.max_rd_atomic = self.read_depth;
        connection.max_dest_rd_atomic = self.read_depth;
        connection.retry_cnt = self.retry_count;
        connection.rnr_retry = self.rnr_retry_count;
        connection.timeout = self.ack_timeout;
    }
}
