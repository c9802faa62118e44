//! Both ends' CMs, and the steps that the checks share.
//!
//! Unless a check is about data, neither end has a QP: each only sends a QP number. Every step
//! takes a new port and QP number, so that one check's leftover state cannot affect another.

use std::net::IpAddr;

use crate::device::TestDevice;
use crate::interop::Testbed;
use crate::verbs_peer::{self as peer, CmEvent, CmEventType, CmId, RdmaPortSpace, VerbsPeer};
use rockfall_clock::Instant;
use rockfall_device::cm::{self, CommId, Connect, Gsi, ServiceId};
use rockfall_device::verbs::{
    Access, Cq, Mr, QpAttr, QpInit, QpType, Transport, VerbsError, Wc, WcStatus,
};
use rockfall_device::{Device, DeviceEvent};
use rockfall_wire::{Path, Qpn};

/// The status of an rdma_cm event that reports no error.
pub(crate) const STATUS_OK: i32 = 0;

/// Waits for the next event of one of our ids, which must match.
macro_rules! our_event {
    ($bench:expr, $id:expr, $pattern:pat $(if $guard:expr)? $(=> $value:expr)?) => {
        match $bench.next_event_of($id) {
            $pattern $(if $guard)? => { $($value)? }
            other => panic!("expected {}, got {other:?}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use our_event;

pub(crate) struct CmBench<'a> {
    pub(crate) peer: VerbsPeer,
    pub(crate) ours: &'a TestDevice,
    pub(crate) testbed: &'a Testbed<'a>,
    /// From our first address to the peer's.
    pub(crate) path: Path,
    /// Our events that no check has asked for yet.
    events: Vec<cm::GsiEvent>,
    our_ids: Vec<CommId>,
    peer_ids: Vec<CmId>,
    services: Vec<ServiceId>,
    last_number: u16,
}

impl<'a> CmBench<'a> {
    pub(crate) fn new(testbed: &'a Testbed) -> Self {
        let [our_ip, peer_ip] = testbed.addresses[0];
        Self {
            peer: testbed.start_verbs_peer(),
            ours: testbed.device,
            testbed,
            path: Path::new(our_ip, peer_ip),
            events: Vec::new(),
            our_ids: Vec::new(),
            peer_ids: Vec::new(),
            services: Vec::new(),
            last_number: 10_000,
        }
    }

    /// Removes a check's rules, ids and listeners, and restores the default limits.
    pub(crate) fn clean_up(&mut self) {
        self.ours.clear_rules();
        for id in self.peer_ids.drain(..).rev() {
            self.peer.cm_destroy_id(id).unwrap();
        }
        self.ours.device(|device, now| {
            *device.gsi().limits_mut() = cm::GsiLimits::default();
            self.services
                .drain(..)
                .for_each(|service| device.gsi().stop_listening(service));
            self.our_ids
                .drain(..)
                .for_each(|id| device.destroy_id(now, id));
        });
    }

    /// Cleans up after a check that failed. The peer's ids end with their process.
    pub(crate) fn restart(&mut self) {
        self.peer = self.testbed.start_verbs_peer();
        self.peer_ids.clear();
        self.clean_up();
    }

    pub(crate) fn expect_nothing_left(&self) {
        self.ours
            .wait("every id, transfer and timer to end", |node, _| {
                let gsi = node.device_mut().gsi();
                (gsi.objects() + gsi.timers() == 0).then_some(())
            });
        for counter in ["mad_drop_malformed", "mad_drop_bad_key", "rmpp_violations"] {
            assert_eq!(self.ours.counter(counter), 0, "{counter}");
        }
    }

    /// A number that no check has used, for a port or for a QP that does not exist.
    pub(crate) fn fresh_number(&mut self) -> u16 {
        self.last_number += 1;
        self.last_number
    }

    /// Runs `work` on our device, and unwraps the result.
    #[track_caller]
    pub(crate) fn device<T, E: std::fmt::Debug>(
        &self,
        work: impl FnOnce(&mut Device, Instant) -> Result<T, E>,
    ) -> T {
        self.ours.device(work).unwrap()
    }

    /// Runs `work` on our GSI, which has the CM and the MAD agents, and unwraps the result.
    #[track_caller]
    pub(crate) fn cm<T>(
        &self,
        work: impl FnOnce(&mut Gsi, Instant) -> Result<T, cm::GsiError>,
    ) -> T {
        self.gsi(work).unwrap()
    }

    /// Runs `work` on our verbs, and unwraps the result.
    #[track_caller]
    pub(crate) fn verbs(&self, work: impl FnOnce(&mut Transport) -> Result<(), VerbsError>) {
        self.ours.verbs(work).unwrap();
    }

    pub(crate) fn gsi<T>(&self, work: impl FnOnce(&mut Gsi, Instant) -> T) -> T {
        self.ours.device(|device, now| work(device.gsi(), now))
    }

    /// Waits for the first of our events that is `wanted`. Others stay queued.
    #[track_caller]
    pub(crate) fn await_event(&mut self, wanted: impl Fn(&cm::GsiEvent) -> bool) -> cm::GsiEvent {
        let event = self.ours.wait("an event of QP 1", |node, _| {
            while let Some(event) = node.poll_unclaimed() {
                if let DeviceEvent::Cm(event) = event {
                    self.events.push(event);
                }
            }
            Some(self.events.remove(self.events.iter().position(&wanted)?))
        });
        self.our_ids.extend(event.id());
        event
    }

    /// The next event of `id`. MRAs are skipped, because a slow guest may send one at any time.
    #[track_caller]
    pub(crate) fn next_event_of(&mut self, id: CommId) -> cm::GsiEvent {
        self.await_event(|event| {
            event.id() == Some(id) && !matches!(event, cm::GsiEvent::Delayed { .. })
        })
    }

    /// The next event of `id` must be a REJ with this reason. Returns its private data.
    #[track_caller]
    pub(crate) fn expect_rejected(&mut self, id: CommId, expected: cm::RejectReason) -> Vec<u8> {
        our_event!(self, id, cm::GsiEvent::Rejected { reason, private_data, .. } if reason == expected => private_data)
    }

    #[track_caller]
    pub(crate) fn expect_disconnected(&mut self, id: CommId, cause: cm::DisconnectCause) {
        assert_eq!(
            self.next_event_of(id),
            cm::GsiEvent::Disconnected { id, cause }
        );
    }

    /// Waits for the peer's next event, which must be of this kind and status.
    #[track_caller]
    pub(crate) fn expect_peer_event(&mut self, kind: CmEventType, status: i32) -> CmEvent {
        let event = self.peer.cm_event(kind);
        assert_eq!(event.status, status, "{event:?}");
        if kind == CmEventType::ConnectRequest {
            self.peer_ids.push(event.id);
        }
        event
    }

    pub(crate) fn we_listen(&mut self, space: cm::PortSpace) -> u16 {
        let port = self.fresh_number();
        self.we_listen_on(ServiceId::new(space, port));
        port
    }

    pub(crate) fn we_listen_on(&mut self, service: ServiceId) {
        self.cm(|gsi, _| gsi.listen(service));
        self.services.push(service);
    }

    pub(crate) fn peer_listens(&mut self, space: RdmaPortSpace, address: IpAddr) -> u16 {
        let port = self.fresh_number();
        self.peer_ids
            .push(self.peer.listener(space, (address, port)));
        port
    }

    pub(crate) fn peer_resolves(
        &mut self,
        space: RdmaPortSpace,
        address: IpAddr,
        port: u16,
    ) -> CmId {
        let id = self.peer.resolved(space, (address, port));
        self.peer_ids.push(id);
        id
    }

    pub(crate) fn peer_destroys(&mut self, id: CmId) {
        self.peer_ids.retain(|&other| other != id);
        self.peer.cm_destroy_id(id).unwrap();
    }

    pub(crate) fn peer_param(&mut self) -> peer::RdmaConnParam {
        peer::RdmaConnParam {
            qp_num: self.fresh_number().into(),
            ..Default::default()
        }
    }

    pub(crate) fn our_param(&mut self) -> cm::ConnParam {
        cm::ConnParam::new(Qpn::new(self.fresh_number().into()))
    }

    #[track_caller]
    pub(crate) fn await_request_on(&mut self, port: u16) -> cm::Request {
        match self.await_event(
            |event| matches!(event, cm::GsiEvent::Request(it) if it.service.port() == Some(port)),
        ) {
            cm::GsiEvent::Request(request) => request,
            _ => unreachable!(),
        }
    }

    /// The peer sends a REQ to one of our ports.
    pub(crate) fn peer_connects(&mut self, port: u16, param: peer::RdmaConnParam) -> CmId {
        let id = self.peer_resolves(RdmaPortSpace::Tcp, self.path.local, port);
        self.peer.cm_connect(id, param).unwrap();
        id
    }

    /// The peer connects to a new listener, and we wait for our request event. Like the steps
    /// below, returns our id and the peer's.
    pub(crate) fn peer_requests(&mut self) -> (CommId, CmId) {
        let (port, param) = (self.we_listen(cm::PortSpace::TCP), self.peer_param());
        let theirs = self.peer_connects(port, param);
        (self.await_request_on(port).id, theirs)
    }

    /// We accept, and wait for the peer's event. The peer has no QP, so it does not send its RTU
    /// yet.
    pub(crate) fn we_accept(&mut self, id: CommId) {
        let param = self.our_param();
        self.cm(|gsi, now| gsi.accept(now, id, &param));
        self.expect_peer_event(CmEventType::ConnectResponse, STATUS_OK);
    }

    pub(crate) fn peer_establishes(&mut self, (ours, theirs): (CommId, CmId)) {
        self.peer.cm_establish(theirs).unwrap();
        our_event!(self, ours, cm::GsiEvent::Established { .. });
    }

    pub(crate) fn establish_from_peer(&mut self) -> (CommId, CmId) {
        let ids = self.peer_requests();
        self.we_accept(ids.0);
        self.peer_establishes(ids);
        ids
    }

    /// Starts a listener on the peer, and returns the settings for connecting to it.
    pub(crate) fn request_for_new_listener(&mut self) -> Connect {
        let port = self.peer_listens(RdmaPortSpace::Tcp, self.path.remote);
        self.request_for_port(port)
    }

    pub(crate) fn request_for_port(&mut self, port: u16) -> Connect {
        let service = ServiceId::new(cm::PortSpace::TCP, port);
        Connect::new(self.path, service, self.our_param().qpn)
    }

    pub(crate) fn we_connect(&mut self, connect: &Connect) -> CommId {
        let id = self.cm(|gsi, now| gsi.connect(now, connect));
        self.our_ids.push(id);
        id
    }

    /// We connect, and wait for the peer's request event.
    pub(crate) fn we_request(&mut self, connect: &Connect) -> (CommId, CmId) {
        (
            self.we_connect(connect),
            self.expect_peer_event(CmEventType::ConnectRequest, STATUS_OK)
                .id,
        )
    }

    /// The peer accepts, and we wait for our reply event.
    pub(crate) fn peer_accepts(&mut self, (ours, theirs): (CommId, CmId)) {
        let param = self.peer_param();
        self.peer.cm_accept(theirs, param).unwrap();
        self.await_reply(ours);
    }

    #[track_caller]
    pub(crate) fn await_reply(&mut self, id: CommId) -> cm::Reply {
        our_event!(self, id, cm::GsiEvent::Reply(reply) => reply)
    }

    pub(crate) fn establish_from_us(&mut self, connect: &Connect) -> (CommId, CmId) {
        let ids = self.we_request(connect);
        self.peer_accepts(ids);
        our_event!(self, ids.0, cm::GsiEvent::Established { .. });
        self.expect_peer_event(CmEventType::Established, STATUS_OK);
        ids
    }
}

/// A real QP of ours, with 64 KiB of memory.
#[derive(Clone, Copy)]
pub(crate) struct OurQp {
    pub(crate) qpn: Qpn,
    pub(crate) mr: Mr,
    cq: Cq,
}

impl OurQp {
    pub(crate) fn new(bench: &CmBench, qp_type: QpType) -> Self {
        let create = |verbs: &mut Transport| -> Result<_, VerbsError> {
            let (pd, cq) = (verbs.alloc_pd()?, verbs.create_cq(256)?);
            let mr = verbs.reg_mr(pd, vec![0; 1 << 16], Access::READ_WRITE)?;
            let qpn = verbs.create_qp(QpInit::new(qp_type, pd, cq))?;
            match qp_type {
                QpType::Ud => verbs.activate_ud_qp(qpn, cm::Answer::RDMA_UDP_QKEY)?,
                _ => verbs.modify_qp(qpn, &QpAttr::init(Access::READ_WRITE))?,
            }
            Ok(Self { qpn, mr, cq })
        };
        bench.ours.verbs(create).unwrap()
    }

    /// Waits for the next completion, which must be a success.
    #[track_caller]
    pub(crate) fn completion(&self, device: &TestDevice) -> Wc {
        let completion = device.wait("a completion", |node, _| {
            node.device_mut().verbs().poll_cq(self.cq).unwrap()
        });
        assert_eq!(completion.status, WcStatus::Success);
        completion
    }
}

pub(crate) fn with_manual_rtu(mut connect: Connect) -> Connect {
    connect.manual_rtu = true;
    connect
}

/// `data`, padded with zeros to the size of its field.
pub(crate) fn padded(data: &[u8], size: usize) -> Vec<u8> {
    [data, &vec![0; size - data.len()]].concat()
}
