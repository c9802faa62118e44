//! The passive end of a connection: listening, and answering requests.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rockfall_device::cm::{self, RejectReason};
use rockfall_device::verbs::QpType;

use super::backend::lock;
use super::device::{DeviceRef, SharedDevice};
use super::error::MapError;
use super::events::ConnectionEvents;
use super::{ConnectOptions, Connection, Device, Error, QueuePair, Result};

/// Takes requests on a port, even after a `reboot`. Dropping it rejects those not yet taken.
pub struct Listener {
    device: Arc<SharedDevice>,
    port: u16,
}

impl Device {
    /// Listens on an rdma_cm port.
    pub fn listen(&self, port: u16) -> Result<Listener> {
        self.create(|device, store| {
            device.listen(port).map_error()?;
            store.listeners.insert(port, VecDeque::new());
            Ok(())
        })?;
        Ok(Listener {
            device: self.0.clone(),
            port,
        })
    }
}

impl Listener {
    /// Waits for a peer's request.
    pub fn wait(&self, timeout: Duration) -> Result<ConnectRequest> {
        self.device
            .backend
            .wait("connection request", timeout, |_, _| {
                let mut store = lock(&self.device.store);
                let request = store.listeners.get_mut(&self.port)?.pop_front()?;
                let device_ref = DeviceRef::new(&self.device, &store);
                Some(ConnectRequest {
                    device_ref,
                    request,
                    accepted: false,
                })
            })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.device.backend.call(|node, now| {
            node.device_mut().stop_listening(self.port);
            let requests = lock(&self.device.store).listeners.remove(&self.port);
            for request in requests.unwrap_or_default() {
                node.device_mut().destroy_id(now, request.id);
            }
        });
    }
}

/// A peer's request to connect. Dropping it rejects it.
pub struct ConnectRequest {
    device_ref: DeviceRef,
    request: cm::Request,
    accepted: bool,
}

impl ConnectRequest {
    /// The peer's address.
    pub fn peer(&self) -> IpAddr {
        self.request.path.remote
    }

    /// The private data, padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.request.peer.private_data
    }

    /// Accepts the request, and takes the QP to RTS.
    pub fn accept(mut self, qp: &QueuePair, options: &ConnectOptions) -> Result<Connection> {
        let (qp, id) = (qp.0.clone(), self.request.id);
        self.device_ref.check_same(&qp.device_ref, "queue pair")?;
        let requested_type = match self.request.qp_type {
            cm::ConnectedQpType::Rc => QpType::Rc,
            cm::ConnectedQpType::Uc => QpType::Uc,
        };
        self.device_ref.call(|it| {
            if it.device.verbs().query_qp(qp.qpn).map_error()?.init.qp_type != requested_type {
                return Err(Error::refused(format!(
                    "the peer asks for a QP of type {requested_type}"
                )));
            }
            it.device
                .accept(it.now, id, &options.param(qp.qpn))
                .map_error()?;
            let private_data = self.private_data().to_vec();
            it.store.connections.insert(
                id,
                ConnectionEvents {
                    private_data,
                    ..ConnectionEvents::default()
                },
            );
            Ok(())
        })?;
        self.accepted = true;
        Ok(Connection { qp, id })
    }

    /// Rejects the request, with up to 148 bytes of private data.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        let (id, reason) = (self.request.id, RejectReason::CONSUMER);
        self.device_ref.call(|it| {
            it.device
                .gsi()
                .reject(it.now, id, reason, private_data)
                .map_error()
        })
    }
}

impl Drop for ConnectRequest {
    fn drop(&mut self) {
        if !self.accepted {
            // This fails only if a reboot has destroyed the object already.
            let _ = self.device_ref.call(|it| {
                it.device.destroy_id(it.now, self.request.id);
                Ok(())
            });
        }
    }
}
