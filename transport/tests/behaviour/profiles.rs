//! The rxe and mlx5 profiles, in the packets that we send and in those that we accept.

use crate::pair::*;

/// `b` posts 13 receives, so that ten are left after the SENDs.
fn pair_after_three_sends(profile: Profile) -> QpPair {
    let mut pair =
        QpPair::unconnected(QpType::Rc, profile).connect(|it| it.path.traffic_class = 26 << 2);
    (0..13).for_each(|wr_id| pair.b.post_receive(WrId(wr_id), 0, 8));
    (0..3).for_each(|wr_id| pair.a.post(WrId(wr_id), WrOperation::Send, 0, 8));
    pair.run();
    assert_eq!(pair.a.completions().len(), 3);
    pair
}

/// The PSN, the syndrome byte and the MSN of each packet that `b` sent.
fn acks(pair: &QpPair) -> Vec<(u32, u8, u32)> {
    let ack = |sent: &SentPacket| {
        (
            sent.psn(),
            sent.syndrome().unwrap().byte(),
            sent.headers.aeth.unwrap().msn,
        )
    };
    pair.b.sent.iter().map(ack).collect()
}

fn assert_mig_req_and_ecn(pair: &QpPair, mig_req: bool, ecn: Ecn) {
    for sent in pair.a.sent.iter().chain(&pair.b.sent) {
        assert_eq!(
            (sent.headers.bth.mig_req, sent.envelope.traffic_class),
            (mig_req, ecn.within(26 << 2))
        );
    }
}

#[test]
fn as_rxe_each_request_has_its_ack_with_no_credits() {
    let pair = pair_after_three_sends(Profile::Rxe);
    assert_eq!(acks(&pair), [(0, 0x1f, 1), (1, 0x1f, 2), (2, 0x1f, 3)]); // 0x1f: no credits.
    assert_mig_req_and_ecn(&pair, false, Ecn::NotEct);
}

#[test]
fn as_mlx5_acks_are_coalesced_and_count_the_receives() {
    let pair = pair_after_three_sends(Profile::Mlx5);
    // Ten receives are left, and code 6 stands for eight.
    assert_eq!(acks(&pair), [(2, 6, 3)]);
    assert_mig_req_and_ecn(&pair, true, Ecn::Ect0);
}

#[test]
fn zero_credits_do_not_stop_the_sender() {
    let mut pair = QpPair::unconnected(QpType::Rc, Profile::Mlx5).connect(|_| {});
    for wr_id in 0..2 {
        pair.send_to_b(WrId(wr_id), 8);
        pair.run_for(2 * LATENCY);
        assert_eq!(pair.a.outcomes(), [(wr_id, WcStatus::Success)]);
    }
    assert_eq!(acks(&pair), [(0, 0, 1), (1, 0, 2)]);
}

#[test]
fn ack_req_is_answered_in_mid_message_and_ignored_on_uc() {
    for (qp_type, acked) in [(QpType::Rc, &[0, 1, 2][..]), (QpType::Uc, &[])] {
        let mut pair = QpPair::new(qp_type);
        pair.alter(|envelope, headers| {
            (headers.bth.ack_req, headers.bth.mig_req) = (true, true);
            envelope.source_port ^= headers.bth.psn.get() as u16;
        });
        pair.send_to_b(WrId(1), 3000);
        pair.run_expecting_at_both_ends(&[(1, WcStatus::Success)]);
        assert_eq!(pair.b.sent_psns(), acked);
    }
}
