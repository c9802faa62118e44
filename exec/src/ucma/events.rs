//! Converts the CM's events to rdma_cm events.

use std::net::SocketAddr;
use std::time::Duration;

use nix::errno::Errno;
use rockfall_abi::ucma::{rdma_ucm_conn_param, rdma_ucm_ud_param};
use rockfall_abi::uverbs::cm_event::*;
use rockfall_clock::Instant;
use rockfall_device::cm::{
    self, ConnParam, DisconnectCause, Ece, IpHeader, Lookup, RejectReason, Request, ServiceId,
};
use rockfall_fault::PortId;
use rockfall_wire::{CommId, Path, Qpn};

use super::Ucma;
use super::channel::UcmaEvent;
use super::id::{Id, IdState};
use crate::call::Core;
use crate::claims::PacketClaim;

const TIMED_OUT: i32 = -(Errno::ETIMEDOUT as i32);

/// How long a request waits at a port that has connections and no listener. Some servers, such as
/// `perftest -R`, tell their client to connect just before they listen again. On a kernel the
/// server nearly always wins that race. Here each of its calls waits for the daemon, so it would
/// often lose.
const LISTEN_AGAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The most requests that may wait for a listener. Further ones are treated as having none.
const MOST_WAITING: usize = 4096;

/// What a REQ and a SIDR REQ have in common.
struct IncomingRequest {
    connection: CommId,
    service: ServiceId,
    path: Path,
    ip: Option<IpHeader>,
    qp_type: Option<cm::ConnectedQpType>,
}

impl Ucma {
    pub(crate) fn handle_event(&mut self, core: &mut Core, event: cm::GsiEvent) {
        if let cm::GsiEvent::Request(_) | cm::GsiEvent::Lookup(_) = event {
            return self.handle_request(core, event, core.now + LISTEN_AGAIN_TIMEOUT);
        }
        let handle = event
            .id()
            .and_then(|connection| self.connections.get(&connection));
        if let Some(id) = handle.and_then(|handle| self.ids.all.get_mut(handle))
            && let Some(event) = translate(core, id, &event)
        {
            self.channels.send_event(id, event);
        }
    }

    /// Retries the requests that arrived while no id listened.
    pub(crate) fn take_early_requests(&mut self, core: &mut Core) {
        for (event, deadline) in std::mem::take(&mut self.early) {
            self.handle_request(core, event, deadline);
        }
    }

    fn handle_request(&mut self, core: &mut Core, event: cm::GsiEvent, deadline: Instant) {
        let (connection, outcome) = match &event {
            cm::GsiEvent::Request(request)
                if core.now < deadline
                    && self.early.len() < MOST_WAITING
                    && self.may_listen_again(core, request) =>
            {
                return self.early.push((event, deadline));
            }
            // As in Linux, the REQ is dropped, and the peer repeats it. A SIDR REQ is rejected.
            cm::GsiEvent::Request(request)
                if (self.listener(core, request.service, &request.path))
                    .is_some_and(|(listener, _)| self.is_backlogged(listener)) =>
            {
                let _ = core.gsi().ignore(request.id);
                return;
            }
            cm::GsiEvent::Request(request) => (request.id, self.take_request(core, request)),
            cm::GsiEvent::Lookup(lookup) => (lookup.id, self.take_lookup(core, lookup)),
            _ => return,
        };
        if let Err(reason) = outcome {
            let now = core.now;
            // This fails only if the peer has given up already.
            let _ = core.gsi().reject(now, connection, reason, &[]);
        }
    }

    fn may_listen_again(&self, core: &Core, request: &Request) -> bool {
        let (port, service) = (core.topology.port_of(request.path.local), request.service);
        let side = port.map(PortId::side).unwrap_or_default();
        self.ports.is_served(side, service) && self.listeners(side, service).next().is_none()
    }

    fn is_backlogged(&self, listener: &Id) -> bool {
        listener.backlog == 0 || self.channels.is_full(listener.channel)
    }

    fn take_request(&mut self, core: &mut Core, request: &Request) -> Result<(), RejectReason> {
        let (id, peer) = (request.id, &request.peer);
        // The most that the program can agree to.
        let offer = ConnParam {
            responder_resources: peer.initiator_depth,
            initiator_depth: peer.responder_resources,
            ..ConnParam::new(Qpn::default())
        };
        let agreement = core
            .gsi()
            .preview(id, &offer)
            .or(Err(RejectReason::CONSUMER))?;
        let incoming = IncomingRequest {
            connection: id,
            service: request.service,
            path: request.path,
            ip: request.ip,
            qp_type: Some(request.qp_type),
        };
        (core.gsi().leave_to_owner(id)).or(Err(RejectReason::CONSUMER))?;
        let (id, event) = self.passive_id(core, &incoming)?;
        id.agreement = Some(agreement);
        let param = rdma_ucm_conn_param {
            retry_count: agreement.retry_cnt,
            ..connection_parameters(peer)
        };
        self.send_to_listener(event.with(&param, peer.ece));
        Ok(())
    }

    fn take_lookup(&mut self, core: &mut Core, lookup: &Lookup) -> Result<(), RejectReason> {
        let incoming = IncomingRequest {
            connection: lookup.id,
            service: lookup.service,
            path: lookup.path,
            ip: lookup.ip,
            qp_type: None,
        };
        let (_, event) = self.passive_id(core, &incoming)?;
        let param = datagram_parameters(&lookup.private_data);
        self.send_to_listener(event.with(&param, Ece::default()));
        Ok(())
    }

    /// Makes a passive id, and the CONNECT_REQUEST event for its listener.
    fn passive_id(
        &mut self,
        core: &mut Core,
        incoming: &IncomingRequest,
    ) -> Result<(&mut Id, UcmaEvent), RejectReason> {
        let Path { local, remote, .. } = incoming.path;
        let is_reachable =
            !local.is_loopback() || remote.is_loopback() || core.topology.port_of(remote).is_some();
        let (listener, nic) = (self.listener(core, incoming.service, &incoming.path))
            .filter(|(it, _)| is_reachable && it.qp_type.is_some() == incoming.qp_type.is_some())
            .ok_or(RejectReason::INVALID_SERVICE_ID)?;
        let listener = listener.clone();
        if self.is_backlogged(&listener) {
            return Err(RejectReason::CONSUMER);
        }
        let handle = (self.ids.allocate(listener.owner)).or(Err(RejectReason::NO_RESOURCES))?;
        self.ports.serve(core, &listener, incoming.service);
        let mut event = UcmaEvent::new(&listener, CONNECT_REQUEST, 0);
        event.response.id = handle;
        core.jobs
            .claim(listener.owner, PacketClaim::Connection(incoming.connection));
        self.connections.insert(incoming.connection, handle);
        let unnamed_peer = SocketAddr::new(remote, 0);
        let id = Id {
            handle,
            uid: 0,
            qp_type: incoming.qp_type,
            state: IdState::Passive,
            source: listener
                .source
                .map(|source| SocketAddr::new(local, source.port())),
            destination: Some(incoming.ip.map_or(unnamed_peer, |ip| ip.source)),
            nic: Some(nic),
            path: Some(incoming.path),
            connection: Some(incoming.connection),
            events_read: 0,
            ..listener
        };
        Ok((self.ids.all.entry(handle).or_insert(id), event))
    }

    fn send_to_listener(&mut self, request: UcmaEvent) {
        if let Some(listener) = self.ids.all.get_mut(&request.id) {
            listener.backlog -= 1;
            self.channels.send_event(listener, request);
        }
    }
}

fn translate(core: &Core, id: &mut Id, event: &cm::GsiEvent) -> Option<UcmaEvent> {
    Some(match event {
        cm::GsiEvent::Reply(reply) => {
            id.agreement = Some(reply.agreement);
            UcmaEvent::new(id, CONNECT_RESPONSE, 0)
                .with(&connection_parameters(&reply.peer), reply.peer.ece)
        }
        // On the active side, librdmacm generates ESTABLISHED itself.
        cm::GsiEvent::Established { .. } if id.state == IdState::Passive => {
            UcmaEvent::new(id, ESTABLISHED, 0)
        }
        cm::GsiEvent::Rejected {
            reason,
            private_data,
            ..
        } => {
            let mut param = rdma_ucm_conn_param::default();
            (param.private_data, param.private_data_len) = padded(private_data);
            UcmaEvent::new(id, REJECTED, reason.0.into()).with(&param, Ece::default())
        }
        cm::GsiEvent::Unreachable { .. } => UcmaEvent::new(id, UNREACHABLE, TIMED_OUT),
        cm::GsiEvent::Disconnected {
            cause: DisconnectCause::TimedOut,
            ..
        } => UcmaEvent::new(id, DISCONNECTED, TIMED_OUT),
        cm::GsiEvent::Disconnected { .. } => UcmaEvent::new(id, DISCONNECTED, 0),
        cm::GsiEvent::TimewaitExit { .. } => UcmaEvent::new(id, TIMEWAIT_EXIT, 0),
        cm::GsiEvent::Resolved { path, answer, .. } => {
            let param = rdma_ucm_ud_param {
                qp_num: answer.qpn.get(),
                qkey: answer.qkey.0,
                ah_attr: id.device(&core.jobs).ok()?.port.vector(path),
                ..datagram_parameters(&answer.private_data)
            };
            UcmaEvent::new(id, ESTABLISHED, 0).with(&param, answer.ece)
        }
        cm::GsiEvent::Unresolved {
            status,
            private_data,
            ..
        } => UcmaEvent::new(id, UNREACHABLE, status.0.into())
            .with(&datagram_parameters(private_data), Ece::default()),
        _ => return None,
    })
}

/// The peer's parameters, with `responder_resources` and `initiator_depth` swapped to our view.
fn connection_parameters(peer: &ConnParam) -> rdma_ucm_conn_param {
    let (private_data, private_data_len) = padded(&peer.private_data);
    rdma_ucm_conn_param {
        qp_num: peer.qpn.get(),
        private_data,
        private_data_len,
        srq: peer.srq.into(),
        responder_resources: peer.initiator_depth,
        initiator_depth: peer.responder_resources,
        flow_control: peer.flow_control.into(),
        rnr_retry_count: peer.rnr_retry_count,
        ..Default::default()
    }
}

fn datagram_parameters(private_data: &[u8]) -> rdma_ucm_ud_param {
    let (private_data, private_data_len) = padded(private_data);
    rdma_ucm_ud_param {
        private_data,
        private_data_len,
        ..Default::default()
    }
}

/// The private data padded with zeroes, and its length. A MAD holds less than 256 bytes of it.
fn padded(private_data: &[u8]) -> ([u8; 256], u8) {
    let bytes = std::array::from_fn(|index| private_data.get(index).copied().unwrap_or(0));
    (bytes, private_data.len() as u8)
}
