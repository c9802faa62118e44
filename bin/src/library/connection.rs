//! Connections through the CM, addressed as rdma_cm's are.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rockfall_device::cm::{self, CommId, ConnParam, RejectReason};
use rockfall_device::verbs::{self, QpType};
use rockfall_wire::{AckTimeout, Qpn};

use super::device::{Inside, Port, Tie};
use super::error::Lift;
use super::mailbox::Story;
use super::place::lock;
use super::queue_pair::OwnedQp;
use super::{Device, Error, QueuePair, Result};

/// What one end asks for. The defaults are those of rdma_cm and its stock programs.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConnectOptions {
    private_data: Vec<u8>,
    read_depth: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    ack_timeout: AckTimeout,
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

    /// How many reads and atomics may be outstanding each way: 16.
    pub fn read_depth(self, read_depth: u8) -> Self {
        Self { read_depth, ..self }
    }

    /// How often a lost packet is sent again: 7, which is also the most. The connecting end decides.
    pub fn retry_count(self, retry_count: u8) -> Self {
        Self {
            retry_count,
            ..self
        }
    }

    /// How often a send is tried again after an RNR NAK: 7, which is for ever. Through the CM it
    /// is the peer's sends that this applies to.
    pub fn rnr_retry_count(self, rnr_retry_count: u8) -> Self {
        Self {
            rnr_retry_count,
            ..self
        }
    }

    /// How long to wait for an ACK, rounded to the nearest code: 537 ms. `None` is for ever.
    /// The connecting end decides.
    pub fn ack_timeout(self, timeout: Option<Duration>) -> Self {
        let ack_timeout = timeout.map_or(AckTimeout::from_code(0), AckTimeout::nearest);
        Self {
            ack_timeout,
            ..self
        }
    }

    fn param(&self, qpn: Qpn) -> ConnParam {
        ConnParam {
            responder_resources: self.read_depth,
            initiator_depth: self.read_depth,
            rnr_retry_count: self.rnr_retry_count,
            private_data: self.private_data.clone(),
            ..ConnParam::new(qpn)
        }
    }

    pub(super) fn apply_to(&self, connection: &mut verbs::Connection) {
        connection.max_rd_atomic = self.read_depth;
        connection.max_dest_rd_atomic = self.read_depth;
        connection.retry_cnt = self.retry_count;
        connection.rnr_retry = self.rnr_retry_count;
        connection.timeout = self.ack_timeout;
    }
}

/// A connection, from its first message to its end. Dropping it ends it, and flushes its QP.
pub struct Connection {
    qp: Arc<OwnedQp>,
    id: CommId,
}

impl QueuePair {
    /// Begins to connect to a listener. [`Connection::wait_established`] gives the outcome.
    pub fn connect(&self, peer: SocketAddr, options: &ConnectOptions) -> Result<Connection> {
        let id = self.0.tie.call(|it| {
            let mut request = it.device.request_to(peer, self.0.qpn).lift()?;
            request.param = options.param(self.0.qpn);
            request.retry_count = options.retry_count;
            request.ack_timeout = options.ack_timeout;
            let id = it.device.connect(it.now, &request).lift()?;
            it.mail.connections.insert(id, Story::default());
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
        self.qp.tie.wait("end to the handshake", timeout, |inside| {
            match self.story(inside)? {
                Story {
                    established: true, ..
                } => Ok(Some(())),
                Story { end, .. } => end.clone().map_or(Ok(None), Err),
            }
        })
    }

    /// The private data of the peer's REQ, REP or REJ, padded with zeros. It is empty until one came.
    pub fn private_data(&self) -> Result<Vec<u8>> {
        self.qp
            .tie
            .call(|inside| Ok(self.story(inside)?.private_data.clone()))
    }

    /// Begins to disconnect, and flushes the QP.
    pub fn disconnect(&self) -> Result<()> {
        self.qp
            .tie
            .call(|it| match it.mail.connections.get(&self.id) {
                Some(Story { end: Some(_), .. }) => Ok(()),
                _ => it.device.disconnect(it.now, self.id).lift(),
            })
    }

    /// Waits until the connection has ended, whichever side ended it.
    pub fn wait_closed(&self, timeout: Duration) -> Result<()> {
        self.qp
            .tie
            .wait("end to the connection", timeout, |inside| {
                Ok(self.story(inside)?.end.is_some().then_some(()))
            })
    }

    fn story<'a>(&self, inside: Inside<'a>) -> Result<&'a Story> {
        inside
            .mail
            .connections
            .get(&self.id)
            .ok_or_else(Error::rebooted)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // This fails only if a reboot has taken it already.
        let _ = self.qp.tie.call(|it| {
            it.mail.connections.remove(&self.id);
            it.device.destroy_id(it.now, self.id);
            Ok(())
        });
    }
}

/// Takes requests on a port, even after a `reboot`. Dropping it rejects those not yet taken.
pub struct Listener {
    device: Arc<Port>,
    port: u16,
}

impl Device {
    /// Listens on an rdma_cm port.
    pub fn listen(&self, port: u16) -> Result<Listener> {
        self.create(|device, mail| {
            device.listen(port).lift()?;
            mail.listeners.insert(port, VecDeque::new());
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
            .place
            .wait("connection request", timeout, |_, _| {
                let mut mail = lock(&self.device.mail);
                let request = mail.listeners.get_mut(&self.port)?.pop_front()?;
                let tie = Tie::new(&self.device, &mail);
                Some(ConnectRequest {
                    tie,
                    request,
                    accepted: false,
                })
            })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.device.place.call(|node, now| {
            node.device_mut().stop_listening(self.port);
            let requests = lock(&self.device.mail).listeners.remove(&self.port);
            for request in requests.unwrap_or_default() {
                node.device_mut().destroy_id(now, request.id);
            }
        });
    }
}

/// A peer's request to connect. Dropping it rejects it.
pub struct ConnectRequest {
    tie: Tie,
    request: cm::Request,
    accepted: bool,
}

impl ConnectRequest {
    /// Who asks.
    pub fn peer(&self) -> IpAddr {
        self.request.path.remote
    }

    /// The private data, padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.request.peer.private_data
    }

    /// Says yes, and takes the QP to RTS.
    pub fn accept(mut self, qp: &QueuePair, options: &ConnectOptions) -> Result<Connection> {
        let (qp, id) = (qp.0.clone(), self.request.id);
        self.tie.check_same(&qp.tie, "queue pair")?;
        let wanted = match self.request.qp_type {
            cm::QpType::Rc => QpType::Rc,
            cm::QpType::Uc => QpType::Uc,
        };
        self.tie.call(|it| {
            if it.device.verbs().query_qp(qp.qpn).lift()?.init.qp_type != wanted {
                return Err(Error::refused(format!(
                    "the peer asks for a QP of type {wanted}"
                )));
            }
            it.device
                .accept(it.now, id, &options.param(qp.qpn))
                .lift()?;
            let private_data = self.private_data().to_vec();
            it.mail.connections.insert(
                id,
                Story {
                    private_data,
                    ..Story::default()
                },
            );
            Ok(())
        })?;
        self.accepted = true;
        Ok(Connection { qp, id })
    }

    /// Says no, with up to 148 bytes of private data.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        let (id, reason) = (self.request.id, RejectReason::CONSUMER);
        self.tie.call(|it| {
            it.device
                .gsi()
                .reject(it.now, id, reason, private_data)
                .lift()
        })
    }
}

impl Drop for ConnectRequest {
    fn drop(&mut self) {
        if !self.accepted {
            // This fails only if a reboot has taken it already.
            let _ = self.tie.call(|it| {
                it.device.destroy_id(it.now, self.request.id);
                Ok(())
            });
        }
    }
}
