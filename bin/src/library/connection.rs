//! Connections through the CM, addressed as rdma_cm's are.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rockfall_device::cm::CommId;

use super::device::LockedDevice;
use super::error::MapError;
use super::events::ConnectionEvents;
use super::queue_pair::OwnedQp;
use super::{ConnectOptions, Error, QueuePair, Result};

/// A connection, from its first message to its end. Dropping it ends it, and flushes its QP.
pub struct Connection {
    pub(super) qp: Arc<OwnedQp>,
    pub(super) id: CommId,
}

impl QueuePair {
    /// Begins to connect to a listener. [`Connection::wait_established`] gives the outcome.
    pub fn connect(&self, peer: SocketAddr, options: &ConnectOptions) -> Result<Connection> {
        let id = self.0.device_ref.call(|it| {
            let mut request = it.device.request_to(peer, self.0.qpn).map_error()?;
            request.param = options.param(self.0.qpn);
            request.retry_count = options.retry_count;
            request.ack_timeout = options.ack_timeout;
            let id = it.device.connect(it.now, &request).map_error()?;
            it.store.connections.insert(id, ConnectionEvents::default());
            Ok(id)
        })?;
        Ok(Connection {
            qp: self.0.clone(),
            id,
        })
    }
}

impl Connection {
    /// Waits until the handshake is over. The error says how it failed.
    pub fn wait_established(&self, timeout: Duration) -> Result<()> {
        self.qp
            .device_ref
            .wait("end to the handshake", timeout, |locked| {
                match self.events(locked)? {
                    ConnectionEvents {
                        established: true, ..
                    } => Ok(Some(())),
                    ConnectionEvents { end, .. } => end.clone().map_or(Ok(None), Err),
                }
            })
    }

    /// The private data of the peer's REQ, REP or REJ, padded with zeros. Empty until one arrives.
    pub fn private_data(&self) -> Result<Vec<u8>> {
        self.qp
            .device_ref
            .call(|locked| Ok(self.events(locked)?.private_data.clone()))
    }

    /// Begins to disconnect, and flushes the QP.
    pub fn disconnect(&self) -> Result<()> {
        self.qp
            .device_ref
            .call(|it| match it.store.connections.get(&self.id) {
                Some(ConnectionEvents { end: Some(_), .. }) => Ok(()),
                _ => it.device.disconnect(it.now, self.id).map_error(),
            })
    }

    /// Waits until the connection has ended, whichever side ended it.
    pub fn wait_closed(&self, timeout: Duration) -> Result<()> {
        self.qp
            .device_ref
            .wait("end to the connection", timeout, |locked| {
                Ok(self.events(locked)?.end.is_some().then_some(()))
            })
    }

    fn events<'a>(&self, locked: LockedDevice<'a>) -> Result<&'a ConnectionEvents> {
        locked
            .store
            .connections
            .get(&self.id)
            .ok_or_else(Error::rebooted)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // This fails only if a reboot has destroyed the object already.
        let _ = self.qp.device_ref.call(|it| {
            it.store.connections.remove(&self.id);
            it.device.destroy_id(it.now, self.id);
            Ok(())
        });
    }
}
