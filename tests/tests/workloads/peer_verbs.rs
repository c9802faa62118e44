//! Each verbs call of `verbs-peer`, between two of its own QPs.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use nix::errno::Errno;
use rockfall_tests::verbs_peer::*;

const GRH_LEN: usize = 40;
const REGION_LEN: usize = 8192;
const SEND_SEED: u64 = 1;
const READ_SEED: u64 = 2;
const DATAGRAM_SEED: u64 = 3;

pub(crate) fn check(peer: &mut VerbsPeer, address: IpAddr, kernel: &str) {
    let mut check_on_new_pair = |check: fn(&mut VerbsPeer, PeerEndpoint, PeerEndpoint), qp_type| {
        let (a, b) = (
            peer.endpoint(qp_type, REGION_LEN),
            peer.endpoint(qp_type, REGION_LEN),
        );
        connect_qps(peer, address, a.qp, b.qp);
        check(peer, a, b);
    };
    check_on_new_pair(sends_and_writes, IbvQpType::Rc);
    check_on_new_pair(sends_and_writes, IbvQpType::Uc);
    check_on_new_pair(reads_and_atomics, IbvQpType::Rc);
    check_on_new_pair(notification_and_refusals, IbvQpType::Rc);
    if kernel != "debian-5.10" {
        check_on_new_pair(windows_are_bound_used_and_invalidated, IbvQpType::Rc);
    }
    if kernel == "debian-6.12" {
        check_on_new_pair(atomic_write_and_flush, IbvQpType::Rc);
    }
    datagrams(peer, address);
    an_srq_reports_its_limit(peer, address);
}

fn connect_qps(peer: &mut VerbsPeer, address: IpAddr, a: IbvQp, b: IbvQp) {
    peer.set_up_qp(a, QpSetup::new(address, b.qpn)).unwrap();
    peer.set_up_qp(b, QpSetup::new(address, a.qpn)).unwrap();
}

#[track_caller]
fn post_and_complete(
    peer: &mut VerbsPeer,
    end: PeerEndpoint,
    op: SendOp,
    sg_list: &[IbvSge],
) -> IbvWcOpcode {
    peer.post_send(end.qp, IbvSendWr::new(7, op, sg_list))
        .unwrap();
    let wc = peer.completion(end.cq);
    assert_eq!((wc.wr_id, wc.status), (7, IbvWcStatus::Success), "{op:?}");
    wc.opcode
}

fn post_receive(peer: &mut VerbsPeer, end: PeerEndpoint) {
    let whole_mr = end.mr.sge(0, REGION_LEN as u32);
    peer.post_recv(end.qp, 1, vec![whole_mr]).unwrap();
}

fn first_u64(peer: &mut VerbsPeer, mr: IbvMr) -> u64 {
    u64::from_ne_bytes(peer.read_mr(mr, 0, 8).unwrap().try_into().unwrap())
}

fn sends_and_writes(peer: &mut VerbsPeer, a: PeerEndpoint, b: PeerEndpoint) {
    let (imm, data) = (Some(0x0102_0304), [a.mr.sge(0, 1), a.mr.sge(1, 2999)]);
    peer.fill_mr(a.mr, 0, 3000, SEND_SEED).unwrap();
    post_receive(peer, b);
    post_and_complete(peer, a, SendOp::Send { imm }, &data);
    let wc = peer.completion(b.cq);
    assert_eq!(
        (wc.opcode, wc.byte_len, wc.imm),
        (IbvWcOpcode::Recv, 3000, imm)
    );
    assert!(peer.holds_pattern(b.mr, 0, 3000, SEND_SEED));

    let remote = b.mr.remote(4096);
    post_receive(peer, b);
    post_and_complete(peer, a, SendOp::Write { remote, imm }, &data);
    let wc = peer.completion(b.cq);
    assert_eq!((wc.opcode, wc.imm), (IbvWcOpcode::RecvRdmaWithImm, imm));
    assert!(peer.holds_pattern(b.mr, 4096, 3000, SEND_SEED));
}

fn reads_and_atomics(peer: &mut VerbsPeer, a: PeerEndpoint, b: PeerEndpoint) {
    peer.fill_mr(b.mr, 8, 3000, READ_SEED).unwrap();
    let remote = b.mr.remote(8);
    post_and_complete(peer, a, SendOp::Read { remote }, &[a.mr.sge(8, 3000)]);
    assert!(peer.holds_pattern(a.mr, 8, 3000, READ_SEED));

    let (remote, result) = (b.mr.remote(0), [a.mr.sge(0, 8)]);
    post_and_complete(peer, a, SendOp::FetchAdd { remote, add: 5 }, &result);
    let (compare, swap) = (5, 9);
    let op = SendOp::CompareSwap {
        remote,
        compare,
        swap,
    };
    assert_eq!(
        post_and_complete(peer, a, op, &result),
        IbvWcOpcode::CompSwap
    );
    assert_eq!((first_u64(peer, a.mr), first_u64(peer, b.mr)), (5, 9));
}

fn notification_and_refusals(peer: &mut VerbsPeer, a: PeerEndpoint, b: PeerEndpoint) {
    let sent_before = peer.counter("sent_pkts");
    assert!(peer.resize_cq(b.cq, 2000).unwrap() >= 2000);
    peer.req_notify_cq(b.cq, true).unwrap();
    post_receive(peer, b);
    peer.write_mr(a.mr, 0, b"inline".to_vec()).unwrap();
    let send = IbvSendWr::new(1, SendOp::Send { imm: None }, &[a.mr.sge(0, 6)]);
    let send = send.with_flags(IbvSendFlags::INLINE | IbvSendFlags::SOLICITED);
    peer.post_send(a.qp, send).unwrap();
    assert!(peer.get_cq_event(b.cq, TIMEOUT).unwrap());
    assert_eq!(peer.read_mr(b.mr, 0, 6).unwrap(), b"inline");
    assert!(peer.counter("sent_pkts") > sent_before);

    post_receive(peer, a);
    peer.set_qp_state(a.qp, IbvQpState::Err).unwrap();
    let wc = peer.completion(a.cq);
    assert_eq!((wc.wr_id, wc.status), (1, IbvWcStatus::WrFlushErr));
    assert_eq!(peer.query_qp(a.qp).unwrap().0, IbvQpState::Err);

    let busy = peer.destroy_cq(a.cq).unwrap_err();
    assert_eq!(busy.errno(), Some(Errno::EBUSY));
    peer.destroy_qp(a.qp).unwrap();
    assert!(peer.destroy_qp(a.qp).is_err());
    peer.destroy_cq(a.cq).unwrap();
    peer.dereg_mr(a.mr).unwrap();
    peer.dealloc_pd(a.pd).unwrap();
}

fn windows_are_bound_used_and_invalidated(peer: &mut VerbsPeer, a: PeerEndpoint, b: PeerEndpoint) {
    let mr = peer.reg_mr(
        b.pd,
        REGION_LEN,
        IbvAccess::LOCAL_WRITE | IbvAccess::MW_BIND,
    );
    let bind = MwBind {
        mr: mr.unwrap(),
        offset: 64,
        length: 64,
        access: IbvAccess::REMOTE_WRITE,
    };
    let write_through = |peer: &mut VerbsPeer, rkey: u32| {
        let (remote, imm) = (bind.mr.remote(64), None);
        let remote = RemoteBuffer { rkey, ..remote };
        peer.fill_mr(a.mr, 0, 64, rkey.into()).unwrap();
        post_and_complete(peer, a, SendOp::Write { remote, imm }, &[a.mr.sge(0, 64)]);
        assert!(peer.holds_pattern(bind.mr, 64, 64, rkey.into()));
    };
    let mw = peer.alloc_mw(b.pd, IbvMwType::One).unwrap();
    let rkey = peer.bind_mw(b.qp, mw, 1, bind).unwrap();
    peer.expect_success(b.cq);
    write_through(peer, rkey);
    peer.dealloc_mw(mw).unwrap();

    let mw = peer.alloc_mw(b.pd, IbvMwType::Two).unwrap();
    let rkey = mw.rkey ^ 1;
    post_and_complete(peer, b, SendOp::BindMw { mw, rkey, bind }, &[]);
    write_through(peer, rkey);
    post_receive(peer, b);
    post_and_complete(peer, a, SendOp::SendWithInv { rkey }, &[a.mr.sge(0, 8)]);
    assert_eq!(peer.completion(b.cq).invalidated_rkey, Some(rkey));
    let rkey = mw.rkey ^ 2;
    post_and_complete(peer, b, SendOp::BindMw { mw, rkey, bind }, &[]);
    let opcode = post_and_complete(peer, b, SendOp::LocalInv { rkey }, &[]);
    assert_eq!(opcode, IbvWcOpcode::LocalInv);
}

fn atomic_write_and_flush(peer: &mut VerbsPeer, a: PeerEndpoint, b: PeerEndpoint) {
    let access = IbvAccess::READ_WRITE_ATOMIC | IbvAccess::FLUSH_GLOBAL;
    let mr = peer.reg_mr(b.pd, REGION_LEN, access).unwrap();
    peer.set_qp_access(b.qp, access).unwrap();
    let (remote, value) = (mr.remote(0), 77u64.to_ne_bytes());
    let opcode = post_and_complete(peer, a, SendOp::AtomicWrite { remote, value }, &[]);
    assert_eq!(
        (opcode, first_u64(peer, mr)),
        (IbvWcOpcode::AtomicWrite, 77)
    );
    let flush = SendOp::Flush {
        remote,
        length: 64,
        placement: 1,
        whole_region: false,
    };
    assert_eq!(post_and_complete(peer, a, flush, &[]), IbvWcOpcode::Flush);
    post_and_complete(peer, a, SendOp::Read { remote }, &[a.mr.sge(0, 8)]);
    assert_eq!(first_u64(peer, a.mr), 77);
}

fn datagrams(peer: &mut VerbsPeer, address: IpAddr) {
    let a = peer.endpoint(IbvQpType::Ud, REGION_LEN);
    let b = peer.endpoint(IbvQpType::Ud, REGION_LEN);
    connect_qps(peer, address, a.qp, b.qp);
    let group = IpAddr::from(Ipv4Addr::new(239, 1, 2, 3));
    peer.attach_mcast(b.qp, group).unwrap();
    let op = SendOp::SendTo {
        ah: peer.create_ah(a.pd, address).unwrap(),
        qpn: b.qp.qpn,
        qkey: QpSetup::QKEY,
        imm: None,
    };
    peer.fill_mr(a.mr, 0, 1000, DATAGRAM_SEED).unwrap();
    post_receive(peer, b);
    post_and_complete(peer, a, op, &[a.mr.sge(0, 1000)]);
    let wc = peer.completion(b.cq);
    assert_eq!((wc.grh, wc.src_qp), (true, a.qp.qpn));
    assert!(peer.holds_pattern(b.mr, GRH_LEN, 1000, DATAGRAM_SEED));
    peer.detach_mcast(b.qp, group).unwrap();
}

fn an_srq_reports_its_limit(peer: &mut VerbsPeer, address: IpAddr) {
    let a = peer.endpoint(IbvQpType::Rc, REGION_LEN);
    let srq = peer.create_srq(a.pd, 4).unwrap();
    let cq = peer.create_cq(4).unwrap();
    let init = IbvQpInit {
        srq: Some(srq),
        ..IbvQpInit::new(IbvQpType::Rc, a.pd, cq)
    };
    let qp = peer.create_qp(init).unwrap();
    connect_qps(peer, address, a.qp, qp);
    for _ in 0..2 {
        peer.post_srq_recv(srq, 5, vec![a.mr.sge(64, 64)]).unwrap();
    }
    peer.set_srq_limit(srq, 2).unwrap();
    assert_eq!(peer.srq_limit(srq).unwrap(), 2);
    post_and_complete(peer, a, SendOp::Send { imm: None }, &[a.mr.sge(0, 8)]);
    assert_eq!(peer.completion(cq).wr_id, 5);
    let event = peer.async_event(AsyncEventType::SrqLimitReached);
    assert_eq!(event.element, EventObject::Srq(srq));
    assert_eq!(peer.poll_cq(cq, 1, Duration::ZERO).unwrap(), []);
    peer.destroy_qp(qp).unwrap();
    peer.destroy_srq(srq).unwrap();
}
