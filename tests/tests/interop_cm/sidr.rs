//! Service id resolution, with rdma_cm's calls and with stock `udaddy`.

use rockfall_device::cm::{
    self, Answer, CommId, GsiEvent, Lookup, RejectReason, Resolve, ServiceId, SidrStatus,
};
use rockfall_device::verbs::{self, Destination, SendWr, Wc, WrOperation};
use rockfall_tests::guest::{Process, TIMEOUT};
use rockfall_tests::rig::{OUR_IP, PEER_IP};
use rockfall_tests::verbs_peer::CmEventType::*;
use rockfall_tests::verbs_peer::{self as rxe, RdmaPortSpace, pattern};
use rockfall_wire::Qpn;

use crate::bench::*;

const UDADDY: ServiceId = ServiceId::new(cm::PortSpace::UDP, 7174);
const MESSAGES: u32 = 10;
const SIZE: u32 = 100;
const GRH: u32 = 40;

fn lookup_on(b: &mut CmBench, service: ServiceId) -> Lookup {
    match b.event(|event| matches!(event, GsiEvent::Lookup(it) if it.service == service)) {
        GsiEvent::Lookup(lookup) => lookup,
        _ => unreachable!(),
    }
}

fn peer_asks(b: &mut CmBench, port: u16) {
    let id = b.peer_resolves(RdmaPortSpace::Udp, OUR_IP, port);
    let param = rxe::RdmaConnParam {
        private_data: pattern(1, 180),
        ..Default::default()
    };
    b.peer.cm_connect(id, param).unwrap();
}

fn we_ask(b: &CmBench, service: ServiceId) -> CommId {
    let resolve = Resolve {
        private_data: pattern(2, 180),
        ..Resolve::new(TO_PEER, service)
    };
    b.cm(|gsi, now| gsi.resolve(now, &resolve))
}

#[track_caller]
fn expect_unresolved(b: &mut CmBench, id: CommId, expected: SidrStatus) {
    our_event!(b, id, GsiEvent::Unresolved { status, .. } if status == expected);
}

pub(crate) fn rxe_looks_up(b: &mut CmBench) {
    let port = b.we_listen(cm::PortSpace::UDP);
    let service = ServiceId::new(cm::PortSpace::UDP, port);
    peer_asks(b, port);
    let lookup = lookup_on(b, service);
    assert_eq!(
        (lookup.ip.unwrap().source.ip(), lookup.private_data),
        (PEER_IP, pattern(1, 180))
    );
    let answer = Answer {
        private_data: pattern(3, 136),
        ..Answer::new(Qpn::new(77))
    };
    b.cm(|gsi, _| gsi.answer(lookup.id, &answer));
    let established = b.peer_event(Established, 0);
    let ud = established.ud.unwrap();
    assert_eq!(
        (ud.qp_num, ud.qkey, established.param.private_data),
        (77, answer.qkey.0, pattern(3, 136))
    );

    peer_asks(b, port);
    let id = lookup_on(b, service).id;
    b.cm(|gsi, now| gsi.reject(now, id, RejectReason::CONSUMER, &[]));
    b.peer_event(Unreachable, SidrStatus::REJECTED.0.into());

    let nobody = b.number();
    peer_asks(b, nobody);
    b.peer_event(Unreachable, SidrStatus::UNSUPPORTED.0.into());
}

pub(crate) fn we_look_up(b: &mut CmBench) {
    let service = ServiceId::new(
        cm::PortSpace::UDP,
        b.peer_listens(RdmaPortSpace::Udp, PEER_IP),
    );
    let id = we_ask(b, service);
    let request = b.peer_event(ConnectRequest, 0);
    assert_eq!(request.param.private_data, pattern(2, 180));
    let param = rxe::RdmaConnParam {
        private_data: pattern(4, 136),
        qp_num: 88,
        ..Default::default()
    };
    b.peer.cm_accept(request.id, param).unwrap();
    let answer = Answer {
        private_data: pattern(4, 136),
        ..Answer::new(Qpn::new(88))
    };
    assert_eq!(
        b.event_of(id),
        GsiEvent::Resolved {
            id,
            path: TO_PEER,
            answer
        }
    );

    let id = we_ask(b, service);
    let request = b.peer_event(ConnectRequest, 0);
    b.peer.cm_reject(request.id, Vec::new()).unwrap();
    expect_unresolved(b, id, SidrStatus::REJECTED);

    let nobody = ServiceId::new(cm::PortSpace::UDP, b.number());
    let id = we_ask(b, nobody);
    expect_unresolved(b, id, SidrStatus::UNSUPPORTED);
}

/// A UD QP with a receive posted for each of udaddy's messages.
fn datagram_qp(b: &CmBench) -> OurQp {
    b.rig.device(|device, _| {
        let ours = OurQp::new(device, verbs::QpType::Ud);
        for _ in 0..MESSAGES {
            device
                .verbs()
                .post_recv(ours.qpn, 0, &[ours.mr.sge(0, GRH + SIZE)])
                .unwrap();
        }
        ours
    })
}

/// udaddy's server answers to the QP that the immediate data names.
fn send_messages(b: &CmBench, ours: OurQp, qpn: Qpn) {
    let to = Destination {
        path: TO_PEER,
        qpn,
        qkey: Answer::RDMA_UDP_QKEY,
    };
    let buffer = [ours.mr.sge(4096, SIZE)];
    let send = SendWr::new(1, WrOperation::SendWithImm(ours.qpn.get()), &buffer).to(to);
    b.verbs(|verbs| (0..MESSAGES).try_for_each(|_| verbs.post_send(ours.qpn, &send)));
}

/// Waits for all of udaddy's messages, and returns the QP that sent them.
fn receive_messages(b: &CmBench, ours: OurQp) -> Qpn {
    let completions = std::iter::repeat_with(|| ours.completion(&b.rig));
    let receives: Vec<Wc> = completions
        .filter(|wc| wc.wr_id == 0)
        .take(MESSAGES as usize)
        .collect();
    assert!(
        receives
            .iter()
            .all(|wc| wc.byte_len == GRH + SIZE && wc.imm == wc.src_qp.map(Qpn::get))
    );
    receives[0].src_qp.unwrap()
}

pub(crate) fn udaddy_is_the_client(b: &mut CmBench) {
    let ours = datagram_qp(b);
    b.we_listen_on(UDADDY);
    let udaddy = format!("udaddy -s {OUR_IP} -C {MESSAGES} -S {SIZE}");
    let udaddy = b.rig.guest.spawn(udaddy).unwrap();
    let id = lookup_on(b, UDADDY).id;
    b.cm(|gsi, _| gsi.answer(id, &Answer::new(ours.qpn)));
    send_messages(b, ours, receive_messages(b, ours));
    assert_finishes(udaddy);
}

pub(crate) fn udaddy_is_the_server(b: &mut CmBench) {
    let ours = datagram_qp(b);
    let udaddy = format!("udaddy -C {MESSAGES} -S {SIZE}");
    let udaddy = b.rig.guest.spawn(udaddy).unwrap();
    b.rig
        .guest
        .sh("until rdma resource show cm_id | grep -q 'LISTEN.*udaddy'; do sleep 0.1; done");
    let id = we_ask(b, UDADDY);
    let qpn = our_event!(b, id, GsiEvent::Resolved { answer, .. } => answer.qpn);
    send_messages(b, ours, qpn);
    assert_eq!(receive_messages(b, ours), qpn);
    assert_finishes(udaddy);
}

#[track_caller]
fn assert_finishes(udaddy: Process) {
    let output = udaddy.finish(TIMEOUT).unwrap();
    assert!(
        output
            .stdout
            .contains("data transfers complete\ntest complete\nreturn status 0"),
        "{output:?}"
    );
}
