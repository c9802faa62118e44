//! Verbs that are refused say why, and change nothing.

use crate::pair::*;
use crate::unreliable::destination_b;

#[track_caller]
fn assert_error<T: std::fmt::Debug>(result: Result<T, VerbsError>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn a_state_change_needs_a_valid_transition_and_its_attributes() {
    let TransportEnd { mut verbs, qpn, .. } = TransportEnd::new(QpType::Rc, Config::default());
    let connection = QpConnection::new(Path::new(A, B), Mtu::Mtu1024, Qpn::new(5));
    assert_error(
        verbs.modify_qp(qpn, &connection.rts(QpType::Rc)),
        "cannot go from RESET to RTS",
    );
    assert_error(
        verbs.modify_qp(qpn, &QpState::Init.into()),
        "needs the attribute access",
    );
    assert_error(
        verbs.activate_ud_qp(qpn, QKEY),
        "needs the attribute access",
    );
    verbs.modify_qp(qpn, &QpAttr::init(ALL_ACCESS)).unwrap();
    let mut early = connection.rtr(QpType::Rc);
    early.sq_psn = Some(Psn::new(1));
    assert_error(verbs.modify_qp(qpn, &early), "sq_psn cannot be set");
    assert_eq!(verbs.query_qp(qpn).unwrap().attr.path, None);
}

#[test]
fn a_refused_connect_leaves_the_qp_in_reset() {
    type Change = fn(&mut QpConnection);
    let mistakes: [(Change, &str); 5] = [
        (
            |it| it.retry_cnt = 8,
            "retry_cnt is 8, and must be from 0 to 7",
        ),
        (|it| it.max_rd_atomic = 129, "max_rd_atomic is 129"),
        (
            |it| it.path_mtu = Mtu::Mtu2048,
            "path_mtu is 2048, and must be from 256 to 1024",
        ),
        (
            |it| it.path.remote = "2001:db8::1".parse().unwrap(),
            "mixes IPv4 and IPv6",
        ),
        (
            |it| it.path.remote = [239, 1, 1, 1].into(),
            "use a UD queue pair",
        ),
    ];
    for (mistake, words) in mistakes {
        let mut end = TransportEnd::new(QpType::Rc, Config::default());
        let mut connection = QpConnection::new(Path::new(A, B), Mtu::Mtu1024, Qpn::new(5));
        mistake(&mut connection);
        assert_error(end.verbs.connect_qp(end.qpn, &connection), words);
        assert_eq!(end.status().state, QpState::Reset);
    }
}

#[test]
fn an_invalid_send_is_refused_when_posted_and_is_not_queued() {
    let pair = QpPair::new(QpType::Rc);
    let (to, mr) = (destination_b(&pair), pair.a.mr);
    let remote = mr.remote(0);
    let (short, many, huge) = (
        [mr.sge(0, 4)],
        [mr.sge(0, 1); 5],
        [mr.sge(0, 1 << 31), mr.sge(0, 1)],
    );
    let (read, write) = (WrOperation::Read(remote), WrOperation::Write(remote));
    let fetch_add = WrOperation::FetchAdd { remote, add: 1 };
    let atomic_write = WrOperation::AtomicWrite(remote, [0; 8]);
    let with_short_sge = |operation| SendWr::new(1, operation, &short);
    let send = with_short_sge(WrOperation::Send);
    let assert_refused = |qp_type, wr: SendWr<'_>, words| {
        let mut end = QpPair::new(qp_type).a;
        assert_error(end.verbs.post_send(end.qpn, &wr), words);
        assert_eq!(end.status().outstanding_sends, 0, "{words}");
    };
    assert_refused(QpType::Uc, with_short_sge(read), "UC has no RDMA READ");
    for (wr, words) in [
        (with_short_sge(write).to(to), "UD has no RDMA WRITE"),
        (send, "needs a destination"),
    ] {
        assert_refused(QpType::Ud, wr, words);
    }
    for (wr, words) in [
        (send.to(to), "give no destination"),
        (SendWr::new(1, WrOperation::Send, &many), "SGEs is 5"),
        (
            SendWr::new(1, WrOperation::Send, &huge),
            "length is 2147483649",
        ),
        (
            SendWr::inline(1, WrOperation::Send, &[0; 257]),
            "inline length is 257",
        ),
        (SendWr::inline(1, read, &[0]), "only a SEND or a WRITE"),
        (with_short_sge(fetch_add), "exactly 8 bytes"),
        (with_short_sge(atomic_write), "takes no data"),
    ] {
        assert_refused(QpType::Rc, wr, words);
    }
}

#[test]
fn work_needs_the_right_state_and_room() {
    let send = SendWr::new(1, WrOperation::Send, &[]);
    let mut end = TransportEnd::new(QpType::Rc, Config::default());
    assert_error(end.verbs.post_send(end.qpn, &send), "move it to RTS");
    assert_error(end.verbs.post_recv(end.qpn, 1, &[]), "move it to INIT");

    let mut end = QpPair::rc_with(|it| it.max_rd_atomic = 0).a;
    let read = SendWr::new(1, WrOperation::Read(end.mr.remote(0)), &[]);
    assert_error(end.verbs.post_send(end.qpn, &read), "max_rd_atomic is 0");
    for _ in 0..256 {
        end.post_wr(send);
        end.post_receive(WrId(1), 0, 0);
    }
    assert_eq!(
        end.verbs.post_send(end.qpn, &send),
        Err(VerbsError::QueueFull(256))
    );
    assert_eq!(
        end.verbs.post_recv(end.qpn, 1, &[]),
        Err(VerbsError::QueueFull(256))
    );
}

#[test]
fn objects_have_limits_and_cannot_be_destroyed_while_in_use() {
    let mut config = Config::default();
    config.limits.max_qp = 1;
    let mut end = TransportEnd::new(QpType::Rc, config);
    assert_error(end.verbs.create_qp(end.status().init), "max_qp = 1");
    assert_error(end.verbs.destroy_cq(end.cq), "destroy its QPs first");
    assert_error(end.verbs.dealloc_pd(end.pd), "still in use");
    assert_error(
        end.verbs.reg_mr(end.pd, vec![0], Access::REMOTE_WRITE),
        "needs LOCAL_WRITE",
    );
    assert_error(
        end.verbs
            .reg_mr_iova(end.pd, vec![0; 2], u64::MAX, ALL_ACCESS),
        "wrap around",
    );
    assert_error(
        end.verbs.write_mr(end.mr, u64::MAX, &[0]),
        "the end of the range",
    );
    end.tear_down();
    assert_error(end.verbs.query_qp(end.qpn), "no such queue pair");
    assert_eq!(end.verbs.live_objects(), 0);
}
