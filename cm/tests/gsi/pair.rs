//! Two ends and the wire between them. Time jumps to the next deadline.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use rockfall_clock::{Instant, earliest};
use rockfall_cm::*;
use rockfall_wire::mad::cm::Kind;
use rockfall_wire::mad::{Class, Mad, Method};
use rockfall_wire::{Envelope, Ethernet, Guid, Headers, Packet, PacketSink, Path, Psn, Qpn};

pub(crate) const SERVICE: ServiceId = ServiceId::new(PortSpace::TCP, 7471);
pub(crate) const CLIENT_QP: Qpn = Qpn::new(17);
pub(crate) const SERVER_QP: Qpn = Qpn::new(34);

/// Takes the next event, which must match, and gives the names that the pattern binds.
macro_rules! next_event {
    ($end:expr, $pattern:pat $(if $guard:expr)? $(=> $value:expr)?) => {
        match $end.poll_event() {
            Some($pattern) $(if $guard)? => { $($value)? }
            other => panic!("expected {}, got {other:?}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use next_event;

#[derive(Default)]
pub(crate) struct Sink(pub(crate) Vec<(Headers, Mad)>);

impl PacketSink for Sink {
    fn has_room(&self) -> bool {
        true
    }

    fn send<E>(
        &mut self,
        _: &Path,
        _: u16,
        headers: &Headers,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut payload = vec![0; len];
        fill(&mut payload)?;
        self.0.push((*headers, Mad::parse(&payload).unwrap()));
        Ok(())
    }
}

pub(crate) struct GsiEnd {
    gsi: Gsi,
    /// The path to the other end.
    pub(crate) path: Path,
}

impl GsiEnd {
    fn new(host: u8, other: u8) -> Self {
        let ip = |host| IpAddr::from(Ipv4Addr::new(192, 0, 2, host));
        let gsi = Gsi::new(GsiConfig {
            guid: Guid(host.into()),
            ..GsiConfig::default()
        });
        Self {
            gsi,
            path: Path::new(ip(host), ip(other)),
        }
    }

    pub(crate) fn receive_packet(
        &mut self,
        now: Instant,
        source: IpAddr,
        headers: Headers,
        payload: &[u8],
    ) {
        let path = Path::new(source, self.path.local);
        let envelope = Envelope::new(Ethernet::local_for(&path), &path, 0);
        self.gsi.handle_packet(
            now,
            &Packet {
                envelope,
                headers,
                payload,
            },
        );
    }

    pub(crate) fn receive(&mut self, now: Instant, mad: &Mad) {
        self.receive_packet(
            now,
            self.path.remote,
            Headers::mad(Psn::new(0)),
            mad.as_bytes(),
        );
    }

    /// Takes all that this end wants to send.
    pub(crate) fn take_sent(&mut self) -> Vec<Mad> {
        let mut sink = Sink::default();
        let before = self.wants_transmit();
        self.poll_transmit(Instant::ZERO, &mut sink);
        assert_eq!((before, self.wants_transmit()), (!sink.0.is_empty(), false));
        sink.0.into_iter().map(|(_, mad)| mad).collect()
    }

    #[track_caller]
    pub(crate) fn take_only_sent(&mut self) -> Mad {
        let [mad] = self.take_sent().try_into().unwrap();
        mad
    }

    /// The one MAD with which this end answers `mad`.
    #[track_caller]
    pub(crate) fn answer_to(&mut self, mad: &Mad) -> Mad {
        self.receive(Instant::ZERO, mad);
        self.take_only_sent()
    }

    /// Takes the next event, which must be a REJ with this reason.
    #[track_caller]
    pub(crate) fn expect_rejected(&mut self, expected: RejectReason) {
        next_event!(self, GsiEvent::Rejected { reason, .. } if reason == expected);
    }

    /// Takes the next event, which must be a transfer that the peer ended with this status.
    #[track_caller]
    pub(crate) fn expect_refused(&mut self, status: rockfall_wire::mad::rmpp::Status) {
        next_event!(self, GsiEvent::MadFailed { failure, .. } if failure == MadFailure::Refused(status));
    }

    /// Takes all events, which must be only the failure of this transaction.
    #[track_caller]
    pub(crate) fn expect_failure(&mut self, agent: AgentId, tid: u64, failure: MadFailure) {
        let failed = GsiEvent::MadFailed {
            agent,
            tid,
            failure,
        };
        assert_eq!(self.take_events(), [failed]);
    }

    /// Takes all events, which must be these.
    #[track_caller]
    pub(crate) fn expect_events(&mut self, expected: &[GsiEvent]) {
        assert_eq!(self.take_events(), expected);
    }

    /// Takes all events, which must be just this connection's `Established`.
    #[track_caller]
    pub(crate) fn expect_established(&mut self, id: CommId) {
        self.expect_events(&[GsiEvent::Established { id }]);
    }

    pub(crate) fn take_events(&mut self) -> Vec<GsiEvent> {
        std::iter::from_fn(|| self.poll_event()).collect()
    }

    #[track_caller]
    pub(crate) fn counter(&self, name: &str) -> u64 {
        self.counters()
            .into_iter()
            .find(|&(known, _)| known == name)
            .unwrap()
            .1
    }
}

impl Deref for GsiEnd {
    type Target = Gsi;

    fn deref(&self) -> &Gsi {
        &self.gsi
    }
}

impl DerefMut for GsiEnd {
    fn deref_mut(&mut self) -> &mut Gsi {
        &mut self.gsi
    }
}

pub(crate) struct GsiPair {
    pub(crate) now: Instant,
    pub(crate) client: GsiEnd,
    /// Listens on [`SERVICE`].
    pub(crate) server: GsiEnd,
    /// Every MAD that either end has sent, including the lost ones.
    pub(crate) log: Vec<Mad>,
    loses: Box<dyn FnMut(&Mad) -> bool>,
}

impl GsiPair {
    pub(crate) fn new() -> Self {
        let mut server = GsiEnd::new(2, 1);
        server.listen(SERVICE).unwrap();
        Self {
            now: Instant::ZERO,
            client: GsiEnd::new(1, 2),
            server,
            log: Vec::new(),
            loses: Box::new(|_| false),
        }
    }

    /// A pair with [`vendor_class`] registered on both ends, and the client's agent.
    pub(crate) fn with_agent() -> (Self, AgentId) {
        let mut pair = Self::new();
        let (agent, _) = pair.register_agents();
        (pair, agent)
    }

    /// A pair with an established connection, and the client's id and the server's.
    #[track_caller]
    pub(crate) fn connected() -> (Self, CommId, CommId) {
        let mut pair = Self::new();
        let (client, server) = pair.establish_connection();
        (pair, client, server)
    }

    /// Sends a message that needs no response from the client to the server.
    pub(crate) fn client_sends(
        &mut self,
        agent: AgentId,
        message: Message,
    ) -> Result<u64, GsiError> {
        let (path, retry) = (self.client.path, Retry::default());
        self.client.send(self.now, agent, path, message, retry)
    }

    /// Sends a message that needs no response from the server to the client.
    pub(crate) fn server_sends(
        &mut self,
        agent: AgentId,
        message: Message,
    ) -> Result<u64, GsiError> {
        let (path, retry) = (self.server.path, Retry::default());
        self.server.send(self.now, agent, path, message, retry)
    }

    pub(crate) fn lose_if(&mut self, loses: impl FnMut(&Mad) -> bool + 'static) {
        self.loses = Box::new(loses);
    }

    /// Loses the next `count` messages of a kind.
    pub(crate) fn lose(&mut self, kind: Kind, mut count: usize) {
        self.lose_if(move |mad| {
            let lost = Kind::of(mad) == Some(kind) && count > 0;
            count -= usize::from(lost);
            lost
        });
    }

    /// Delivers MADs until neither end has any to send. The clock does not advance.
    pub(crate) fn exchange(&mut self) {
        while self.client.wants_transmit() || self.server.wants_transmit() {
            let both_ways = [self.client.take_sent(), self.server.take_sent()];
            for (mads, receiver) in both_ways
                .into_iter()
                .zip([&mut self.server, &mut self.client])
            {
                for mad in mads {
                    if !(self.loses)(&mad) {
                        receiver.receive(self.now, &mad);
                    }
                    self.log.push(mad);
                }
            }
        }
    }

    fn run_until(&mut self, end: Option<Instant>) {
        self.exchange();
        while let Some(next) = earliest([self.client.next_deadline(), self.server.next_deadline()])
            && end.is_none_or(|end| next <= end)
        {
            self.now = self.now.max(next);
            self.client.handle_timeout(self.now);
            self.server.handle_timeout(self.now);
            self.exchange();
        }
    }

    pub(crate) fn run_for_ms(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        self.run_until(Some(end));
        self.now = end;
    }

    /// Runs until no timer is left.
    pub(crate) fn run_until_idle(&mut self) {
        self.run_until(None);
    }

    /// Runs until no timer is left, and checks that only the server's listener remains.
    #[track_caller]
    pub(crate) fn assert_ends_clean(&mut self) {
        self.run_and_assert_remaining(0);
    }

    /// As [`Self::assert_ends_clean`], but each end also has its one agent.
    #[track_caller]
    pub(crate) fn assert_only_agents_remain(&mut self) {
        self.run_and_assert_remaining(1);
    }

    #[track_caller]
    fn run_and_assert_remaining(&mut self, agents: usize) {
        self.run_until_idle();
        for (end, listeners) in [(&self.client, 0), (&self.server, 1)] {
            assert_eq!(end.outstanding(), [""; 0]);
            assert_eq!((end.objects(), end.timers()), (listeners + agents, 0));
        }
    }

    /// Empties `log`, and returns the kinds of the CM messages in it.
    pub(crate) fn take_logged_kinds(&mut self) -> Vec<Kind> {
        self.log
            .drain(..)
            .filter_map(|mad| Kind::of(&mad))
            .collect()
    }

    pub(crate) fn default_connect(&self) -> Connect {
        Connect::new(self.client.path, SERVICE, CLIENT_QP)
    }

    pub(crate) fn connect(&mut self) -> CommId {
        let connect = self.default_connect();
        self.client.connect(self.now, &connect).unwrap()
    }

    pub(crate) fn resolve(&mut self) -> CommId {
        let resolve = Resolve::new(self.client.path, SERVICE);
        self.client.resolve(self.now, &resolve).unwrap()
    }

    /// A REQ for which the client keeps no state.
    pub(crate) fn stateless_req(&mut self, qpn: u32) -> Mad {
        let connect = Connect::new(self.client.path, SERVICE, Qpn::new(qpn));
        let id = self.client.connect(self.now, &connect).unwrap();
        let req = self.client.take_only_sent();
        self.client.destroy(self.now, id);
        self.client.take_sent();
        req
    }

    /// Connects until the server has its request event. Returns the client's id and the server's.
    #[track_caller]
    pub(crate) fn connect_until_request(&mut self, connect: &Connect) -> (CommId, CommId) {
        let client = self.client.connect(self.now, connect).unwrap();
        self.exchange();
        (
            client,
            next_event!(self.server, GsiEvent::Request(request) => request.id),
        )
    }

    /// As [`Self::connect_until_request`], but the client sends its RTU only when it is told to.
    #[track_caller]
    pub(crate) fn request_with_manual_rtu(&mut self) -> (CommId, CommId) {
        let mut connect = self.default_connect();
        connect.manual_rtu = true;
        self.connect_until_request(&connect)
    }

    /// Sends a request from the client, and returns its transaction id.
    pub(crate) fn request(&mut self, agent: AgentId, message: Message) -> u64 {
        let (path, retry) = (self.client.path, Retry::default());
        let tid = self.client.request(self.now, agent, path, message, retry);
        tid.unwrap()
    }

    pub(crate) fn accept(&mut self, id: CommId) {
        self.server
            .accept(self.now, id, &ConnParam::new(SERVER_QP))
            .unwrap();
        self.exchange();
    }

    /// Connects, and discards the handshake's events and log.
    #[track_caller]
    pub(crate) fn establish_connection(&mut self) -> (CommId, CommId) {
        let (client, server) = self.connect_until_request(&self.default_connect());
        self.accept(server);
        next_event!(self.client, GsiEvent::Reply(_));
        self.client.expect_established(client);
        self.server.expect_established(server);
        self.log.clear();
        (client, server)
    }

    /// Registers [`vendor_class`] on the client and on the server.
    pub(crate) fn register_agents(&mut self) -> (AgentId, AgentId) {
        let [client, server] =
            [&mut self.client, &mut self.server].map(|end| end.register(&vendor_class()).unwrap());
        (client, server)
    }
}

/// A vendor class that has RMPP, with 216 bytes of data in a segment.
pub(crate) fn vendor_class() -> Registration {
    Registration {
        class: Class(0x30),
        class_version: 1,
        oui: 0x00_1405,
        methods: vec![Method::GET, Method::SEND],
    }
}

pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// `data`, padded with zeros to the size of its field.
pub(crate) fn padded(data: &[u8], size: usize) -> Vec<u8> {
    [data, &vec![0; size - data.len()]].concat()
}
