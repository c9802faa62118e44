//! SEND, WRITE and READ: sizes, scatter and gather lists, flags, ordering and the send window.

use crate::pair::WcStatus::Success;
use crate::pair::*;

#[test]
fn every_operation_moves_every_size_at_every_mtu() {
    for mtu in Mtu::ALL {
        let size = mtu.bytes();
        for length in [0, 1, size - 1, size, size + 1, 2 * size, 3 * size + 5] {
            let mut pair = QpPair::rc_with(|it| it.path_mtu = mtu);
            let (data, len) = (pattern(SEED, length), length as u32);
            let remote = pair.b.mr.remote(0x10001);
            pair.a.fill(3, &data);
            pair.b.post_receive(WrId(9), 0, len);
            pair.a.post(WrId(1), WrOperation::Send, 3, len);
            pair.a.post(WrId(2), WrOperation::Write(remote), 3, len);
            pair.a
                .post(WrId(3), WrOperation::Read(remote), 0x20000, len);
            pair.run();

            let done = pair
                .a
                .map_completions(|wc| (wc.status, wc.opcode, wc.byte_len));
            let opcodes = [WcOpcode::Send, WcOpcode::RdmaWrite, WcOpcode::RdmaRead];
            assert_eq!(done, opcodes.map(|opcode| (Success, opcode, len)));
            assert_eq!(pair.b.only_completion().byte_len, len);
            assert_eq!(pair.b.read_bytes(0, length), data);
            assert_eq!(
                pair.b.read_bytes(0x10000, length + 2),
                [&[0], &data[..], &[0]].concat()
            );
            assert_eq!(pair.a.read_bytes(0x20000, length), data);
            assert_eq!(pair.a.sent.len(), 2 * length.div_ceil(size).max(1) + 1);
        }
    }
}

#[test]
fn immediate_data_arrives_with_the_last_packet() {
    for length in [0, 10, 3000] {
        let mut pair = QpPair::new(QpType::Rc);
        pair.b.post_receive(WrId(1), 0, 4096);
        pair.b.post_receive(WrId(2), 0, 0);
        pair.a
            .post(WrId(1), WrOperation::SendWithImm(0x0102_0304), 0, length);
        pair.write_imm_to_b(WrId(2), 0, length, 7);
        pair.run();
        let got = pair
            .b
            .map_completions(|wc| (wc.opcode, wc.imm, wc.byte_len));
        assert_eq!(
            got,
            [
                (WcOpcode::Recv, Some(0x0102_0304), length),
                (WcOpcode::RecvRdmaWithImm, Some(7), length)
            ]
        );
    }
}

#[test]
fn sge_boundaries_are_independent_of_packet_boundaries() {
    let mut pair = QpPair::new(QpType::Rc);
    let data = pattern(SEED, 3000);
    pair.a.fill(9000, &data[..1]);
    pair.a.fill(0, &data[1..1500]);
    pair.a.fill(5000, &data[1500..]);
    let (from, to) = (pair.a.mr, pair.b.mr);
    let gather = [
        from.sge(9000, 1),
        from.sge(0, 1499),
        from.sge(77, 0),
        from.sge(5000, 1500),
    ];
    let scatter = [to.sge(0, 0), to.sge(4000, 2047), to.sge(0, 2000)];
    pair.b.verbs.post_recv(pair.b.qpn, 1, &scatter).unwrap();
    pair.a.post_sges(WrId(1), WrOperation::Send, &gather);
    let back = [from.sge(30_000, 1025), from.sge(20_000, 1022)];
    pair.a
        .post_sges(WrId(2), WrOperation::Read(to.remote(4000)), &back);
    pair.run();
    assert_eq!(
        [pair.b.read_bytes(4000, 2047), pair.b.read_bytes(0, 953)].concat(),
        data
    );
    assert_eq!(
        [
            pair.a.read_bytes(30_000, 1025),
            pair.a.read_bytes(20_000, 1022)
        ]
        .concat(),
        data[..2047]
    );
}

#[test]
fn inline_data_is_kept_for_a_retransmission() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.lose_first(1, |sent| sent.kind() == Kind::Write && sent.psn() == 1);
    for index in 0..3 {
        let write = WrOperation::Write(pair.b.mr.remote(index * 200));
        pair.a
            .post_wr(SendWr::inline(index, write, &pattern(index, 200)));
    }
    pair.run();
    assert_eq!(
        pair.b.read_bytes(0, 600),
        [0, 1, 2].map(|seed| pattern(seed, 200)).concat()
    );
}

#[test]
fn an_empty_write_or_read_needs_no_key() {
    let mut pair = QpPair::new(QpType::Rc);
    let nowhere = Remote {
        addr: 1,
        rkey: Rkey(0),
    };
    pair.a.post(WrId(1), WrOperation::Write(nowhere), 0, 0);
    pair.a.post(WrId(2), WrOperation::Read(nowhere), 0, 0);
    pair.run_expecting(&[(1, Success), (2, Success)]);
}

#[test]
fn an_unsignalled_send_has_no_completion_unless_the_qp_signals_all() {
    for (sq_sig_all, expected) in [
        (false, &[(2, Success)][..]),
        (true, &[(1, Success), (2, Success)]),
    ] {
        let mut pair = QpPair::unconnected(QpType::Rc, Profile::Rxe);
        pair.a.recreate_qp(|init| init.sq_sig_all = sq_sig_all);
        let mut pair = pair.connect(|_| {});
        let write = WrOperation::Write(pair.b.mr.remote(0));
        pair.a
            .post_wr(SendWr::inline(1, write, b"x").flags(SendFlags::empty()));
        pair.a.post(WrId(2), write, 0, 1);
        pair.run_expecting(expected);
    }
}

#[test]
fn a_fenced_write_waits_until_the_read_completes() {
    let mut pair = QpPair::new(QpType::Rc);
    let data = pair.b.fill_pattern(SEED, 5000);
    pair.read_from_b(WrId(1), 0, 5000);
    let sges = [pair.a.mr.sge(0, 5000)];
    let copy = SendWr::new(2, WrOperation::Write(pair.b.mr.remote(8000)), &sges);
    pair.a.post_wr(copy.flags(SendFlags::FENCE));
    pair.run();
    assert_eq!(pair.b.read_bytes(8000, 5000), data);
}

#[test]
fn no_more_reads_are_outstanding_than_the_depth() {
    let mut pair = QpPair::rc_with(|it| it.max_rd_atomic = 3);
    for wr_id in 0..7 {
        pair.read_from_b(WrId(wr_id), 0, 2000);
    }
    pair.run();
    let rounds: Vec<_> = pair
        .a
        .sent
        .chunk_by(|a, b| a.at == b.at)
        .map(<[_]>::len)
        .collect();
    assert_eq!(rounds, [3, 3, 1]);
    assert_eq!(pair.a.completions().len(), 7);
}

#[test]
fn a_long_message_stays_within_the_window_and_requests_intermediate_acks() {
    let mut pair = QpPair::new(QpType::Rc);
    pair.write_to_b(WrId(1), 0, 200 * 1024);
    pair.run_expecting(&[(1, Success)]);
    assert_eq!(
        pair.a
            .sent
            .iter()
            .filter(|sent| sent.at == Instant::ZERO)
            .count(),
        128
    );
    assert_eq!(pair.b.sent_psns(), [63, 127, 191, 199]);
}

#[test]
fn psns_wrap_within_a_message() {
    let mut pair =
        QpPair::rc_with(|it| (it.sq_psn, it.rq_psn) = (Psn::new(0xff_fffe), Psn::new(0xff_fffe)));
    let data = pair.b.fill_pattern(SEED, 4000);
    pair.lose_first(1, |sent| sent.psn() == 0xff_ffff);
    pair.read_from_b(WrId(1), 0, 4000);
    pair.write_to_b(WrId(2), 8000, 1);
    pair.run_expecting(&[(1, Success), (2, Success)]);
    assert_eq!(pair.a.read_bytes(0, 4000), data);
    assert_eq!(pair.a.sent_psns(), [0xff_fffe, 2, 0xff_ffff, 2]);
}

#[test]
fn qps_take_turns_on_the_link() {
    let mut end = QpPair::new(QpType::Rc).a;
    let other = end.verbs.create_qp(end.status().init).unwrap();
    let connection = QpConnection::new(Path::new(A, B), Mtu::Mtu1024, Qpn::new(0x999));
    end.verbs.connect_qp(other, &connection).unwrap();
    end.post(WrId(1), WrOperation::Send, 0, 100_000);
    end.verbs
        .post_send(other, &SendWr::inline(2, WrOperation::Send, b"x"))
        .unwrap();
    let mut frames = FrameSink::with_room_for(20);
    end.verbs.poll_transmit(Instant::ZERO, &mut frames);
    let is_other =
        |frame: &Vec<u8>| Packet::parse(frame).unwrap().headers.bth.dest_qp.get() == 0x999;
    assert_eq!(frames.0.iter().position(is_other), Some(16)); // One turn is 16 packets.
}
