//! What REQ and SIDR REQ have in common: listeners, rdma_cm's IP addressing, and admission.

use std::fmt;
use std::net::SocketAddr;

use rockfall_wire::mad::cm::{
    IpHeader, Kind, LOCAL_COMM_ID, PortSpace, RejectReason, ServiceId, SidrStatus, rej, req,
    sidr_rep, sidr_req,
};
use rockfall_wire::mad::{Mad, TooLong};
use rockfall_wire::{CommId, Path};

use crate::error::{Result, check_room_under};
use crate::{Address, Gsi, GsiError};

/// Why the CM refuses a request without asking the application.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    NoListener,
    Limit,
    Stale,
    ClassVersion,
    Invalid(RejectReason),
}

impl Refusal {
    fn reason(self) -> RejectReason {
        match self {
            Self::NoListener => RejectReason::INVALID_SERVICE_ID,
            Self::Limit => RejectReason::NO_RESOURCES,
            Self::Stale => RejectReason::STALE_CONNECTION,
            Self::ClassVersion => RejectReason::INVALID_CLASS_VERSION,
            Self::Invalid(reason) => reason,
        }
    }

    fn sidr_status(self) -> SidrStatus {
        match self {
            Self::NoListener => SidrStatus::UNSUPPORTED,
            Self::Limit => SidrStatus::NO_QP,
            Self::ClassVersion => SidrStatus::UNSUPPORTED_VERSION,
            Self::Stale | Self::Invalid(_) => SidrStatus::REJECTED,
        }
    }
}

impl Gsi {
    /// Takes requests for `service`, on any of the port's addresses: REQs as
    /// [`GsiEvent::Request`](crate::GsiEvent::Request), SIDR REQs as
    /// [`GsiEvent::Lookup`](crate::GsiEvent::Lookup).
    pub fn listen(&mut self, service: ServiceId) -> Result<()> {
        self.listeners
            .insert(service)
            .then_some(())
            .ok_or(GsiError::ServiceInUse(service))
    }

    /// Refuses requests for `service` from now on. Requests already reported still need an answer.
    pub fn stop_listening(&mut self, service: ServiceId) {
        self.listeners.remove(&service);
    }

    /// Starts or stops admitting requests for `service` even without a [listener](Self::listen).
    /// This is for a port whose addresses belong to several hosts, each with its own services.
    pub fn share_service(&mut self, service: ServiceId, is_shared: bool) {
        match is_shared {
            true => self.shared_services.insert(service),
            false => self.shared_services.remove(&service),
        };
    }

    pub(crate) fn id_count(&self) -> usize {
        self.connections.len() + self.lookups.len()
    }

    /// An unused communication id. Fails at the limit `connections`.
    pub(crate) fn new_id(&mut self) -> Result<CommId> {
        check_room_under(
            "connections",
            self.port.config.limits.connections,
            self.id_count(),
        )?;
        loop {
            let id = self.port.next_id();
            if !self.connections.contains(id) && !self.lookups.contains(id) {
                return Ok(id);
            }
        }
    }

    /// Checks a peer's request for `service`, and splits rdma_cm's header from its private data.
    pub(crate) fn admit(
        &mut self,
        service: ServiceId,
        private_data: &[u8],
    ) -> Result<Admitted, Refusal> {
        if !self.listeners.contains(&service) && !self.shared_services.contains(&service) {
            return Err(Refusal::NoListener);
        }
        let (ip, private_data) = match (service.space(), IpHeader::parse(private_data)) {
            (Some(_), Some((ip, rest))) => (Some(ip), rest),
            // In the IB port space, a socket of family AF_IB sends no header.
            (None | Some(PortSpace::IB), _) => (None, private_data),
            (Some(_), None) => return Err(Refusal::Invalid(RejectReason::CONSUMER)),
        };
        let handshakes = self.connections.handshakes() + self.lookups.handshakes();
        if handshakes >= self.port.config.limits.handshakes || !self.port.has_room_for_events() {
            return Err(Refusal::Limit);
        }
        let id = self.new_id().map_err(|_| Refusal::Limit)?;
        Ok(Admitted {
            id,
            ip,
            private_data: private_data.to_vec(),
        })
    }

    /// Refuses a REQ, a REP or a SIDR REQ, and keeps no state for it.
    pub(crate) fn refuse(&mut self, from: Address, mad: &Mad, refusal: Refusal) {
        let counters = &mut self.port.counters;
        *match refusal {
            Refusal::NoListener => &mut counters.cm_refused_no_listener,
            Refusal::Limit => &mut counters.cm_refused_limit,
            Refusal::Stale => &mut counters.cm_refused_stale,
            Refusal::ClassVersion | Refusal::Invalid(_) => &mut counters.cm_refused_invalid,
        } += 1;
        let answer = match Kind::of(mad) {
            Some(Kind::SidrReq) => sidr_reply(mad, refusal.sidr_status()),
            kind => Kind::Rej
                .reply_to(mad)
                .with(rej::SUBJECT, kind.unwrap_or(Kind::Req).subject())
                .with(rej::REASON, refusal.reason()),
        };
        self.port.send_low_priority(from, answer);
    }
}

/// A request that has a listener and is within the limits.
pub(crate) struct Admitted {
    pub(crate) id: CommId,
    pub(crate) ip: Option<IpHeader>,
    pub(crate) private_data: Vec<u8>,
}

/// The SIDR REP that answers `request`.
pub(crate) fn sidr_reply(request: &Mad, status: SidrStatus) -> Mad {
    Kind::SidrRep
        .reply_to(request)
        .with(sidr_rep::STATUS, status)
        .with(sidr_rep::SERVICE_ID, request.get(sidr_req::SERVICE_ID))
}

/// Fills the private data of a REQ or a SIDR REQ with rdma_cm's header, if the service has a port,
/// and then with `data`.
pub(crate) fn with_private_data(
    mad: Mad,
    Path { local, remote, .. }: Path,
    source_port: Option<u16>,
    data: &[u8],
) -> Result<Mad> {
    let (area, service) = match Kind::of(&mad) {
        Some(Kind::SidrReq) => (sidr_req::PRIVATE_DATA, sidr_req::SERVICE_ID),
        _ => (req::PRIVATE_DATA, req::SERVICE_ID),
    };
    if local.is_ipv4() != remote.is_ipv4() {
        return Err(GsiError::MixedFamilies);
    }
    if mad.get(service).port().is_none() {
        return Ok(mad.with_area(area, data)?);
    }
    let ephemeral_port = 0xc000 | mad.get(LOCAL_COMM_ID).0 as u16;
    let source = SocketAddr::new(local, source_port.unwrap_or(ephemeral_port));
    let header = IpHeader {
        source,
        destination: remote,
    };
    let (len, room) = (data.len(), area.size() - IpHeader::LEN);
    let filled = mad.with_area(area, &[&header.to_bytes(), data].concat());
    filled.map_err(|_| TooLong { len, room }.into())
}

/// Displays a service as its rdma_cm port, or else as its id.
pub(crate) struct ServiceName(pub(crate) ServiceId);

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.port() {
            Some(port) => write!(f, "port {port}"),
            None => write!(f, "service {:#x}", self.0.0),
        }
    }
}
