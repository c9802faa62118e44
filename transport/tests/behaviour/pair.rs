//! Two transports, each with a QP, and a link between them that a test can watch and disturb.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

pub(crate) use rockfall_clock::Instant;
pub(crate) use rockfall_transport::*;
pub(crate) use rockfall_wire::Operation as Kind;
pub(crate) use rockfall_wire::{
    AckTimeout, Ecn, Envelope, Headers, Mtu, NakCode, Opcode, Packet, Path, Position, Psn, Qkey,
    Qpn, Reth, Rkey, RnrTimer, Syndrome,
};
use rockfall_wire::{Ethernet, PacketSink};

pub(crate) const A: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
pub(crate) const B: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
pub(crate) const QKEY: Qkey = Qkey(0x1234);
pub(crate) const LATENCY: Duration = Duration::from_micros(5);
/// The timeout of [`QpConnection::new`].
pub(crate) const ACK_TIMEOUT: Duration = Duration::from_nanos(4096 << 14);
pub(crate) const REGION_LEN: usize = 1 << 20;
pub(crate) const ALL_ACCESS: Access = Access::READ_WRITE
    .union(Access::MW_BIND)
    .union(Access::FLUSH_GLOBAL);

pub(crate) const SEND_FIRST: u8 = 0x00;
pub(crate) const SEND_MIDDLE: u8 = 0x01;
pub(crate) const SEND_LAST: u8 = 0x02;
pub(crate) const SEND_ONLY: u8 = 0x04;
pub(crate) const WRITE_FIRST: u8 = 0x06;
pub(crate) const WRITE_MIDDLE: u8 = 0x07;
pub(crate) const WRITE_LAST: u8 = 0x08;
pub(crate) const READ_REQUEST: u8 = 0x0c;
pub(crate) const READ_RESPONSE_ONLY: u8 = 0x10;
pub(crate) const ATOMIC_ACK: u8 = 0x12;
pub(crate) const UC_SEND_ONLY: u8 = 0x24;

/// The seed for [`pattern`], where one pattern is enough.
pub(crate) const SEED: u64 = 1;

/// The `wr_id` of a work request.
pub(crate) struct WrId(pub(crate) u64);

/// Test data in which shifted or swapped bytes can be detected.
pub(crate) fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let byte = |index: u64| ((seed << 32 | index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (0..length as u64).map(byte).collect()
}

pub(crate) fn envelope(path: &Path, source_port: u16) -> Envelope {
    Envelope::new(Ethernet::local_for(path), path, source_port)
}

/// Collects packets as frames, up to the given number.
pub(crate) struct FrameSink(pub(crate) Vec<Vec<u8>>, usize);

impl FrameSink {
    pub(crate) fn with_room_for(frames: usize) -> Self {
        Self(Vec::new(), frames)
    }
}

impl PacketSink for FrameSink {
    fn has_room(&self) -> bool {
        self.0.len() < self.1
    }

    fn send<E>(
        &mut self,
        path: &Path,
        source_port: u16,
        headers: &Headers,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        assert!(self.has_room());
        let envelope = envelope(path, source_port);
        let mut frame = vec![0xee; Packet::frame_len(&envelope, headers, len)];
        Packet::write_with(&envelope, headers, len, &mut frame, fill)?;
        self.0.push(frame);
        Ok(())
    }
}

/// A packet as it was sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SentPacket {
    pub(crate) at: Instant,
    pub(crate) envelope: Envelope,
    pub(crate) headers: Headers,
    pub(crate) len: usize,
}

impl SentPacket {
    pub(crate) fn kind(&self) -> Kind {
        self.headers.bth.opcode.operation()
    }

    pub(crate) fn psn(&self) -> u32 {
        self.headers.bth.psn.get()
    }

    pub(crate) fn syndrome(&self) -> Option<Syndrome> {
        Some(self.headers.aeth?.syndrome)
    }
}

pub(crate) struct TransportEnd {
    pub(crate) verbs: Transport,
    pub(crate) pd: Pd,
    pub(crate) cq: Cq,
    pub(crate) mr: Mr,
    pub(crate) qpn: Qpn,
    pub(crate) sent: Vec<SentPacket>,
}

impl TransportEnd {
    /// An end whose QP is in RESET.
    pub(crate) fn new(qp_type: QpType, config: Config) -> Self {
        let mut verbs = Transport::new(config);
        let pd = verbs.alloc_pd().unwrap();
        let cq = verbs.create_cq(4096).unwrap();
        let mr = verbs.reg_mr(pd, vec![0; REGION_LEN], ALL_ACCESS).unwrap();
        let qpn = verbs.create_qp(QpInit::new(qp_type, pd, cq)).unwrap();
        let sent = Vec::new();
        Self {
            verbs,
            pd,
            cq,
            mr,
            qpn,
            sent,
        }
    }

    /// Replaces the QP with a new one, in RESET.
    pub(crate) fn recreate_qp(&mut self, change: impl FnOnce(&mut QpInit)) {
        let mut init = self.status().init;
        change(&mut init);
        self.verbs.destroy_qp(self.qpn).unwrap();
        self.qpn = self.verbs.create_qp(init).unwrap();
    }

    /// Registers a further region of 8 bytes.
    pub(crate) fn register_word(&mut self, pd: Pd, access: Access) -> Mr {
        self.verbs.reg_mr(pd, vec![0; 8], access).unwrap()
    }

    pub(crate) fn fill(&mut self, offset: u64, bytes: &[u8]) {
        self.verbs.write_mr(self.mr, offset, bytes).unwrap();
    }

    /// Stores a [`pattern`] at the start of the region, and returns it.
    pub(crate) fn fill_pattern(&mut self, seed: u64, length: usize) -> Vec<u8> {
        let data = pattern(seed, length);
        self.fill(0, &data);
        data
    }

    pub(crate) fn read_bytes(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.verbs.read_mr(self.mr, offset, &mut bytes).unwrap();
        bytes
    }

    pub(crate) fn read_u64(&self, offset: u64) -> u64 {
        u64::from_ne_bytes(self.read_bytes(offset, 8).try_into().unwrap())
    }

    #[track_caller]
    pub(crate) fn post_wr(&mut self, wr: SendWr<'_>) {
        self.verbs.post_send(self.qpn, &wr).unwrap();
    }

    #[track_caller]
    pub(crate) fn post_sges(&mut self, WrId(wr_id): WrId, operation: WrOperation, sges: &[Sge]) {
        self.post_wr(SendWr::new(wr_id, operation, sges));
    }

    /// Posts a signalled request on a part of the end's region.
    #[track_caller]
    pub(crate) fn post(&mut self, wr_id: WrId, operation: WrOperation, offset: u64, length: u32) {
        self.post_sges(wr_id, operation, &[self.mr.sge(offset, length)]);
    }

    #[track_caller]
    pub(crate) fn post_receive(&mut self, WrId(wr_id): WrId, offset: u64, length: u32) {
        let sges = [self.mr.sge(offset, length)];
        self.verbs.post_recv(self.qpn, wr_id, &sges).unwrap();
    }

    #[track_caller]
    pub(crate) fn modify(&mut self, attr: QpAttr) {
        self.verbs.modify_qp(self.qpn, &attr).unwrap();
    }

    #[track_caller]
    pub(crate) fn move_to(&mut self, state: QpState) {
        self.modify(state.into());
    }

    /// A gather entry with a key that no region has.
    pub(crate) fn bad_sge(&self) -> Sge {
        Sge {
            lkey: rockfall_wire::Lkey(7),
            ..self.mr.sge(0, 8)
        }
    }

    pub(crate) fn status(&self) -> QpStatus {
        self.verbs.query_qp(self.qpn).unwrap()
    }

    pub(crate) fn completions(&mut self) -> Vec<Wc> {
        std::iter::from_fn(|| self.verbs.poll_cq(self.cq).unwrap()).collect()
    }

    /// Takes all completions, and asserts that there is exactly one.
    #[track_caller]
    pub(crate) fn only_completion(&mut self) -> Wc {
        let all = self.completions();
        assert_eq!(all.len(), 1, "{all:?}");
        all[0]
    }

    /// Takes all completions, and maps each with `part`.
    pub(crate) fn map_completions<T>(&mut self, part: impl Fn(&Wc) -> T) -> Vec<T> {
        self.completions().iter().map(part).collect()
    }

    pub(crate) fn outcomes(&mut self) -> Vec<(u64, WcStatus)> {
        self.map_completions(|wc| (wc.wr_id, wc.status))
    }

    pub(crate) fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.verbs.poll_event()).collect()
    }

    pub(crate) fn counters(&self) -> &Counters {
        self.verbs.counters()
    }

    pub(crate) fn sent_psns(&self) -> Vec<u32> {
        self.sent.iter().map(SentPacket::psn).collect()
    }

    pub(crate) fn tear_down(&mut self) {
        self.verbs.destroy_qp(self.qpn).unwrap();
        self.verbs.dereg_mr(self.mr).unwrap();
        self.verbs.destroy_cq(self.cq).unwrap();
        self.verbs.dealloc_pd(self.pd).unwrap();
    }
}

/// Returns the delay of each copy of a frame, and may change the frame. An empty list drops the
/// frame.
type LinkModel = Box<dyn FnMut(&SentPacket, &mut [u8]) -> Vec<Duration>>;

pub(crate) struct QpPair {
    pub(crate) a: TransportEnd,
    pub(crate) b: TransportEnd,
    pub(crate) now: Instant,
    pub(crate) link: LinkModel,
    /// By time of arrival, and then in order of sending.
    in_flight: BTreeMap<(Instant, usize), Vec<u8>>,
    frames_queued: usize,
}

impl QpPair {
    /// A pair whose QPs are in RESET.
    pub(crate) fn unconnected(qp_type: QpType, profile: Profile) -> Self {
        let config = |first_qpn| Config {
            profile,
            mtu: Mtu::Mtu4096,
            first_qpn: Qpn::new(first_qpn),
            ..Config::default()
        };
        Self {
            a: TransportEnd::new(qp_type, config(0x100)),
            b: TransportEnd::new(qp_type, config(0x200)),
            now: Instant::ZERO,
            link: Box::new(|_, _| vec![LATENCY]),
            in_flight: BTreeMap::new(),
            frames_queued: 0,
        }
    }

    /// A pair in RTS, with a path MTU of 1,024.
    pub(crate) fn new(qp_type: QpType) -> Self {
        Self::unconnected(qp_type, Profile::Rxe).connect(|_| {})
    }

    pub(crate) fn rc_with(change: impl Fn(&mut QpConnection)) -> Self {
        Self::unconnected(QpType::Rc, Profile::Rxe).connect(change)
    }

    /// Takes both QPs to RTS. `change` is applied to each one's connection.
    pub(crate) fn connect(mut self, change: impl Fn(&mut QpConnection)) -> Self {
        let (a, b) = (self.a.qpn, self.b.qpn);
        for (end, path, peer) in [
            (&mut self.a, Path::new(A, B), b),
            (&mut self.b, Path::new(B, A), a),
        ] {
            let mut connection = QpConnection::new(path, Mtu::Mtu1024, peer);
            change(&mut connection);
            match end.status().init.qp_type {
                QpType::Ud => end.verbs.activate_ud_qp(end.qpn, QKEY).unwrap(),
                _ => end.verbs.connect_qp(end.qpn, &connection).unwrap(),
            }
        }
        self
    }

    /// Makes `a` post a WRITE from the start of its region to `offset` in `b`'s.
    #[track_caller]
    pub(crate) fn write_to_b(&mut self, wr_id: WrId, offset: u64, length: u32) {
        let write = WrOperation::Write(self.b.mr.remote(offset));
        self.a.post(wr_id, write, 0, length);
    }

    /// Like [`Self::write_to_b`], with immediate data.
    #[track_caller]
    pub(crate) fn write_imm_to_b(&mut self, wr_id: WrId, offset: u64, length: u32, imm: u32) {
        let write = WrOperation::WriteWithImm(self.b.mr.remote(offset), imm);
        self.a.post(wr_id, write, 0, length);
    }

    /// Makes `b` post a receive and `a` a SEND, both at the start of their regions.
    #[track_caller]
    pub(crate) fn send_to_b(&mut self, WrId(wr_id): WrId, length: u32) {
        self.b.post_receive(WrId(wr_id), 0, length);
        self.a.post(WrId(wr_id), WrOperation::Send, 0, length);
    }

    /// Makes `a` post a READ from `offset` in `b`'s region to the start of its own.
    #[track_caller]
    pub(crate) fn read_from_b(&mut self, wr_id: WrId, offset: u64, length: u32) {
        let read = WrOperation::Read(self.b.mr.remote(offset));
        self.a.post(wr_id, read, 0, length);
    }

    /// Drops the first `times` packets that `should_drop` accepts.
    pub(crate) fn lose_first(
        &mut self,
        mut times: usize,
        should_drop: impl Fn(&SentPacket) -> bool + 'static,
    ) {
        self.link = Box::new(move |sent, _| {
            if times == 0 || !should_drop(sent) {
                return vec![LATENCY];
            }
            times -= 1;
            Vec::new()
        });
    }

    /// Changes every packet on its way.
    pub(crate) fn alter(&mut self, change: impl Fn(&mut Envelope, &mut Headers) + 'static) {
        self.link = Box::new(move |_, frame| {
            Packet::edit(frame, |envelope, headers, _| change(envelope, headers)).unwrap();
            vec![LATENCY]
        });
    }

    /// Gives `b` a packet that seems to come from `a`.
    pub(crate) fn inject(&mut self, headers: Headers, payload: &[u8]) {
        let envelope = envelope(&Path::new(A, B), 0xc000);
        let frame = Packet {
            envelope,
            headers,
            payload,
        }
        .to_vec();
        self.b
            .verbs
            .handle_packet(self.now, &Packet::parse(&frame).unwrap());
    }

    /// The headers of a packet for `b`, by the opcode's number.
    pub(crate) fn headers(&self, opcode: u8, psn: u32) -> Headers {
        let opcode = Opcode::from_byte(opcode).unwrap();
        Headers::new(rockfall_wire::Bth::new(opcode, self.b.qpn, Psn::new(psn)))
    }

    /// Runs until nothing is pending.
    #[track_caller]
    pub(crate) fn run(&mut self) {
        let limit = self.now + Duration::from_secs(600);
        while self.step(limit) {}
        assert_eq!(self.next_event(), None, "the pair never comes to rest");
    }

    /// Runs until nothing is pending, and checks the id and the status of each completion of `a`.
    #[track_caller]
    pub(crate) fn run_expecting(&mut self, outcomes: &[(u64, WcStatus)]) {
        self.run();
        assert_eq!(self.a.outcomes(), outcomes);
    }

    /// Like [`Self::run_expecting`], where `b` must have the same completions as `a`.
    #[track_caller]
    pub(crate) fn run_expecting_at_both_ends(&mut self, outcomes: &[(u64, WcStatus)]) {
        self.run_expecting(outcomes);
        assert_eq!(self.b.outcomes(), outcomes);
    }

    pub(crate) fn run_for(&mut self, duration: Duration) {
        let limit = self.now + duration;
        while self.step(limit) {}
        self.now = limit;
    }

    /// Transmits, and handles the next arrivals and timers. False if none is due by `limit`.
    pub(crate) fn step(&mut self, limit: Instant) -> bool {
        self.transmit();
        let Some(next) = self.next_event().filter(|next| *next <= limit) else {
            return false;
        };
        self.now = self.now.max(next);
        while let Some(entry) = self
            .in_flight
            .first_entry()
            .filter(|entry| entry.key().0 <= self.now)
        {
            let frame = entry.remove();
            let packet = Packet::parse(&frame).unwrap();
            let end = if packet.envelope.destination == A {
                &mut self.a
            } else {
                &mut self.b
            };
            end.verbs.handle_packet(self.now, &packet);
        }
        self.a.verbs.handle_timeout(self.now);
        self.b.verbs.handle_timeout(self.now);
        true
    }

    fn next_event(&self) -> Option<Instant> {
        let arrival = self.in_flight.keys().next().map(|key| key.0);
        rockfall_clock::earliest([
            arrival,
            self.a.verbs.next_deadline(),
            self.b.verbs.next_deadline(),
        ])
    }

    fn transmit(&mut self) {
        for end in [&mut self.a, &mut self.b] {
            while end.verbs.wants_transmit() {
                // A small batch, so that every test also stops and resumes in mid-message.
                let mut frames = FrameSink::with_room_for(7);
                end.verbs.poll_transmit(self.now, &mut frames);
                for mut frame in frames.0 {
                    let Packet {
                        envelope,
                        headers,
                        payload,
                    } = Packet::parse(&frame).unwrap();
                    let sent = SentPacket {
                        at: self.now,
                        envelope,
                        headers,
                        len: payload.len(),
                    };
                    end.sent.push(sent);
                    for delay in (self.link)(&sent, &mut frame) {
                        self.frames_queued += 1;
                        self.in_flight
                            .insert((self.now + delay, self.frames_queued), frame.clone());
                    }
                }
            }
        }
    }
}
