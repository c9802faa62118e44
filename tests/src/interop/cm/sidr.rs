//! Service id resolution, with rdma_cm's calls and with stock `udaddy`.

use crate::guest::{Process, TIMEOUT};
use crate::verbs_peer::CmEventType::*;
use crate::verbs_peer::{self as peer, RdmaPortSpace, pattern};
use rockfall_device::cm::{
    self, Answer, CommId, GsiEvent, Lookup, RejectReason, Resolve, ServiceId, SidrStatus,
};
use rockfall_device::verbs::{self, Destination, SendWr, Wc, WrOperation};
use rockfall_wire::Qpn;

use super::bench::*;

const UDADDY_SERVICE: ServiceId = ServiceId::new(cm::PortSpace::UDP, 7174);
const MESSAGE_COUNT: u32 = 10;
const MESSAGE_LEN: u32 = 100;
const GRH_LEN: u32 = 40;

fn await_lookup_on(bench: &mut CmBench, service: ServiceId) -> Lookup {
    match bench.await_event(|event| matches!(event, GsiEvent::Lookup(it) if it.service == service))
    {
        GsiEvent::Lookup(lookup) => lookup,
        _ => unreachable!(),
    }
}

fn peer_sends_sidr_req(bench: &mut CmBench, port: u16) {
    let id = bench.peer_resolves(RdmaPortSpace::Udp, bench.path.local, port);
    let param = peer::RdmaConnParam {
        private_data: pattern(1, 180),
        ..Default::default()
    };
    bench.peer.cm_connect(id, param).unwrap();
}

fn we_send_sidr_req(bench: &CmBench, service: ServiceId) -> CommId {
    let resolve = Resolve {
        private_data: pattern(2, 180),
        ..Resolve::new(bench.path, service)
    };
    bench.cm(|gsi, now| gsi.resolve(now, &resolve))
}

#[track_caller]
fn expect_unresolved(bench: &mut CmBench, id: CommId, expected: SidrStatus) {
    our_event!(bench, id, GsiEvent::Unresolved { status, .. } if status == expected);
}

pub(crate) fn a_lookup_by_linux_is_answered_rejected_or_unsupported(bench: &mut CmBench) {
    let port = bench.we_listen(cm::PortSpace::UDP);
    let service = ServiceId::new(cm::PortSpace::UDP, port);
    peer_sends_sidr_req(bench, port);
    let lookup = await_lookup_on(bench, service);
    assert_eq!(
        (lookup.ip.unwrap().source.ip(), lookup.private_data),
        (bench.path.remote, pattern(1, 180))
    );
    let answer = Answer {
        private_data: pattern(3, 136),
        ..Answer::new(Qpn::new(77))
    };
    bench.cm(|gsi, _| gsi.answer(lookup.id, &answer));
    let established = bench.expect_peer_event(Established, STATUS_OK);
    let ud = established.ud.unwrap();
    assert_eq!(
        (ud.qp_num, ud.qkey, established.param.private_data),
        (77, answer.qkey.0, pattern(3, 136))
    );

    peer_sends_sidr_req(bench, port);
    let id = await_lookup_on(bench, service).id;
    bench.cm(|gsi, now| gsi.reject(now, id, RejectReason::CONSUMER, &[]));
    bench.expect_peer_event(Unreachable, SidrStatus::REJECTED.0.into());

    let unserved = bench.fresh_number();
    peer_sends_sidr_req(bench, unserved);
    bench.expect_peer_event(Unreachable, SidrStatus::UNSUPPORTED.0.into());
}

pub(crate) fn our_lookup_is_answered_rejected_or_unsupported(bench: &mut CmBench) {
    let service = ServiceId::new(
        cm::PortSpace::UDP,
        bench.peer_listens(RdmaPortSpace::Udp, bench.path.remote),
    );
    let id = we_send_sidr_req(bench, service);
    let request = bench.expect_peer_event(ConnectRequest, STATUS_OK);
    assert_eq!(request.param.private_data, pattern(2, 180));
    let param = peer::RdmaConnParam {
        private_data: pattern(4, 136),
        qp_num: 88,
        ..Default::default()
    };
    bench.peer.cm_accept(request.id, param).unwrap();
    let answer = Answer {
        private_data: pattern(4, 136),
        ..Answer::new(Qpn::new(88))
    };
    assert_eq!(
        bench.next_event_of(id),
        GsiEvent::Resolved {
            id,
            path: bench.path,
            answer
        }
    );

    let id = we_send_sidr_req(bench, service);
    let request = bench.expect_peer_event(ConnectRequest, STATUS_OK);
    bench.peer.cm_reject(request.id, Vec::new()).unwrap();
    expect_unresolved(bench, id, SidrStatus::REJECTED);

    let unserved = ServiceId::new(cm::PortSpace::UDP, bench.fresh_number());
    let id = we_send_sidr_req(bench, unserved);
    expect_unresolved(bench, id, SidrStatus::UNSUPPORTED);
}

/// A UD QP with a receive posted for each of udaddy's messages.
fn datagram_qp(bench: &CmBench) -> OurQp {
    let ours = OurQp::new(bench, verbs::QpType::Ud);
    let buffer = [ours.mr.sge(0, GRH_LEN + MESSAGE_LEN)];
    for _ in 0..MESSAGE_COUNT {
        bench.verbs(|verbs| verbs.post_recv(ours.qpn, 0, &buffer));
    }
    ours
}

/// Sends our QPN as immediate data, because udaddy's server replies to the QP named there.
fn send_messages(bench: &CmBench, ours: OurQp, qpn: Qpn) {
    let to = Destination {
        path: bench.path,
        qpn,
        qkey: Answer::RDMA_UDP_QKEY,
    };
    let buffer = [ours.mr.sge(4096, MESSAGE_LEN)];
    let send = SendWr::new(1, WrOperation::SendWithImm(ours.qpn.get()), &buffer).to(to);
    bench.verbs(|verbs| (0..MESSAGE_COUNT).try_for_each(|_| verbs.post_send(ours.qpn, &send)));
}

/// Waits for all of udaddy's messages, and returns the QP that sent them.
fn receive_messages(bench: &CmBench, ours: OurQp) -> Qpn {
    let completions = std::iter::repeat_with(|| ours.completion(bench.ours));
    let receives: Vec<Wc> = completions
        .filter(|wc| wc.wr_id == 0)
        .take(MESSAGE_COUNT as usize)
        .collect();
    assert!(
        receives
            .iter()
            .all(|wc| wc.byte_len == GRH_LEN + MESSAGE_LEN && wc.imm == wc.src_qp.map(Qpn::get))
    );
    receives[0].src_qp.unwrap()
}

pub(crate) fn a_udaddy_client_exchanges_datagrams_with_us(bench: &mut CmBench) {
    let ours = datagram_qp(bench);
    bench.we_listen_on(UDADDY_SERVICE);
    let udaddy = format!(
        "udaddy -s {} -C {MESSAGE_COUNT} -S {MESSAGE_LEN}",
        bench.path.local
    );
    let udaddy = bench.testbed.peer.spawn(udaddy).unwrap();
    let id = await_lookup_on(bench, UDADDY_SERVICE).id;
    bench.cm(|gsi, _| gsi.answer(id, &Answer::new(ours.qpn)));
    send_messages(bench, ours, receive_messages(bench, ours));
    assert_finishes(udaddy);
}

pub(crate) fn a_udaddy_server_exchanges_datagrams_with_us(bench: &mut CmBench) {
    let ours = datagram_qp(bench);
    let udaddy = format!("udaddy -C {MESSAGE_COUNT} -S {MESSAGE_LEN}");
    let udaddy = bench.testbed.peer.spawn(udaddy).unwrap();
    let listens = "until rdma resource show cm_id | grep -q 'LISTEN.*udaddy'; do sleep 0.1; done";
    bench.testbed.peer.run(listens, TIMEOUT).unwrap();
    let id = we_send_sidr_req(bench, UDADDY_SERVICE);
    let qpn = our_event!(bench, id, GsiEvent::Resolved { answer, .. } => answer.qpn);
    send_messages(bench, ours, qpn);
    assert_eq!(receive_messages(bench, ours), qpn);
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
