//! RC keeps its guarantees under random loss, delay, duplication and reordering.
//!
//! Both ends send at once. Each request has a slot of its own in both regions, so what the memory
//! must hold follows from the completions alone. A failure names its seed.

use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::pair::WcStatus::*;
use crate::pair::*;

const REQUEST_COUNT: u64 = 24;
const SLOT_LEN: u64 = 6000;
/// The data that this end sends and writes, and that the other end reads. It never changes.
const SOURCE_OFFSET: u64 = 0;
/// Where READs and atomics put their results.
const RESULTS_OFFSET: u64 = REQUEST_COUNT * SLOT_LEN;
const WRITTEN_OFFSET: u64 = 2 * REQUEST_COUNT * SLOT_LEN;
const RECEIVED_OFFSET: u64 = 3 * REQUEST_COUNT * SLOT_LEN;
const COUNTER_OFFSET: u64 = 4 * REQUEST_COUNT * SLOT_LEN;
/// Set in the `wr_id` of a receive.
const RECEIVE_FLAG: u64 = 1 << 32;

#[derive(Clone, Copy)]
struct PlannedRequest {
    operation: WrOperation,
    length: u32,
}

impl PlannedRequest {
    fn random(rng: &mut ChaCha8Rng, index: u64, peer: Mr) -> Self {
        let written = peer.remote(WRITTEN_OFFSET + index * SLOT_LEN);
        let length =
            [0, 1, 256, 1024, rng.random_range(0..=SLOT_LEN as u32)][rng.random_range(0..8).min(4)];
        let (operation, length) = match rng.random_range(0..7) {
            0 | 1 => (WrOperation::SendWithImm(index as u32), length),
            2 => (WrOperation::Write(written), length),
            3 => (WrOperation::WriteWithImm(written, index as u32), length),
            4 | 5 => (
                WrOperation::Read(peer.remote(SOURCE_OFFSET + index * SLOT_LEN)),
                length,
            ),
            _ => (
                WrOperation::FetchAdd {
                    remote: peer.remote(COUNTER_OFFSET),
                    add: 1,
                },
                8,
            ),
        };
        Self { operation, length }
    }

    fn post(&self, rng: &mut ChaCha8Rng, index: u64, end: &mut TransportEnd) {
        let area = match self.operation {
            WrOperation::Read(_) | WrOperation::FetchAdd { .. } => RESULTS_OFFSET,
            _ => SOURCE_OFFSET,
        };
        let (start, cut) = (area + index * SLOT_LEN, rng.random_range(0..=self.length));
        let sges = [
            end.mr.sge(start, cut),
            end.mr.sge(start + u64::from(cut), self.length - cut),
        ];
        let mut wr = SendWr::new(index, self.operation, &sges);
        wr.flags.set(SendFlags::FENCE, rng.random_bool(0.1));
        end.post_wr(wr);
    }

    fn takes_a_receive(&self) -> bool {
        matches!(
            self.operation,
            WrOperation::SendWithImm(_) | WrOperation::WriteWithImm(..)
        )
    }

    fn is_atomic(&self) -> bool {
        matches!(self.operation, WrOperation::FetchAdd { .. })
    }
}

/// The probability of each fault, for each packet.
#[derive(Clone, Copy)]
struct LinkFaults {
    loss: f64,
    duplication: f64,
    lateness: f64,
}

/// Runs one seed, and returns whether all the work succeeded.
fn run_seed(seed: u64, faults: LinkFaults) -> bool {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut pair = connect(&mut rng);
    let mut link_rng = ChaCha8Rng::seed_from_u64(!seed);
    pair.link = Box::new(move |_, _| {
        let copies = usize::from(!link_rng.random_bool(faults.loss))
            + usize::from(link_rng.random_bool(faults.duplication));
        let mut delay = || match link_rng.random_bool(faults.lateness) {
            // From a little reordering up to twice the timeout.
            true => Duration::from_micros(1 << link_rng.random_range(3..14)),
            false => LATENCY,
        };
        (0..copies).map(|_| delay()).collect()
    });
    let plans = [pair.b.mr, pair.a.mr].map(|peer| {
        (0..REQUEST_COUNT)
            .map(|index| PlannedRequest::random(&mut rng, index, peer))
            .collect::<Vec<_>>()
    });
    for index in 0..REQUEST_COUNT {
        plans[0][index as usize].post(&mut rng, index, &mut pair.a);
        plans[1][index as usize].post(&mut rng, index, &mut pair.b);
        pair.run_for(Duration::from_micros(rng.random_range(0..4) * 10));
        // Receives are posted after the sends, so that RNR NAKs occur too.
        if index >= REQUEST_COUNT / 2 {
            for slot in [2 * index - REQUEST_COUNT, 2 * index - REQUEST_COUNT + 1] {
                let offset = RECEIVED_OFFSET + slot * SLOT_LEN;
                for end in [&mut pair.a, &mut pair.b] {
                    end.post_receive(WrId(RECEIVE_FLAG | slot), offset, SLOT_LEN as u32);
                }
            }
        }
    }
    pair.run();
    check_both_directions(pair, &plans)
}

fn connect(rng: &mut ChaCha8Rng) -> QpPair {
    let profile = [Profile::Rxe, Profile::Mlx5][rng.random_range(0..2)];
    let mtu = Mtu::ALL[rng.random_range(0..3)];
    let psn = Psn::new(0) - rng.random_range(0..200);
    let depth = rng.random_range(1..6);
    let mut pair = QpPair::unconnected(QpType::Rc, profile).connect(|it| {
        (it.path_mtu, it.timeout) = (mtu, AckTimeout::from_code(10));
        (it.sq_psn, it.rq_psn) = (psn, psn);
        (it.max_rd_atomic, it.max_dest_rd_atomic) = (depth, depth);
    });
    for end in [&mut pair.a, &mut pair.b] {
        let mut source = vec![0; (REQUEST_COUNT * SLOT_LEN) as usize];
        rng.fill(&mut source[..]);
        end.fill(SOURCE_OFFSET, &source);
    }
    pair
}

/// Returns whether every request of both ends succeeded.
fn check_both_directions(mut pair: QpPair, plans: &[Vec<PlannedRequest>; 2]) -> bool {
    let [(a_sends, a_receives), (b_sends, b_receives)] = [&mut pair.a, &mut pair.b].map(|end| {
        assert_eq!(end.verbs.outstanding(), [""; 0]);
        end.move_to(QpState::Error);
        end.completions()
            .into_iter()
            .partition::<Vec<_>, _>(|wc| wc.wr_id & RECEIVE_FLAG == 0)
    });
    let done = [
        check_direction(&plans[0], (&pair.a, &a_sends), (&pair.b, &b_receives)),
        check_direction(&plans[1], (&pair.b, &b_sends), (&pair.a, &a_receives)),
    ];
    for end in [&mut pair.a, &mut pair.b] {
        end.tear_down();
        assert_eq!(
            (end.verbs.live_objects(), end.verbs.next_deadline()),
            (0, None)
        );
    }
    done == [REQUEST_COUNT as usize; 2]
}

/// Checks the memory and completions of one direction, and returns how many requests succeeded.
fn check_direction(
    plan: &[PlannedRequest],
    (from, sends): (&TransportEnd, &[Wc]),
    (to, receives): (&TransportEnd, &[Wc]),
) -> usize {
    let done = count_successes(sends, &[RetryExceeded]);
    let retries_spent = from.counters().retry_exceeded_err == 1;
    assert_eq!(
        done < plan.len(),
        retries_spent,
        "work fails for that reason and no other"
    );
    assert!(!retries_spent || from.counters().completer_retry_err >= 7);

    // The data of request `index` has moved from its slot at `source` to `offset` at `target`.
    let assert_moved = |index: u64, source: &TransportEnd, target: &TransportEnd, offset| {
        let length = plan[index as usize].length as usize;
        let sent = source.read_bytes(SOURCE_OFFSET + index * SLOT_LEN, length);
        assert!(target.read_bytes(offset, length) == sent, "request {index}");
    };
    let mut atomics = 0;
    for (index, request) in (0..).zip(&plan[..done]) {
        let slot = index * SLOT_LEN;
        match request.operation {
            WrOperation::Write(_) | WrOperation::WriteWithImm(..) => {
                assert_moved(index, from, to, WRITTEN_OFFSET + slot)
            }
            WrOperation::Read(_) => assert_moved(index, to, from, RESULTS_OFFSET + slot),
            WrOperation::FetchAdd { .. } => {
                assert_eq!(from.read_u64(RESULTS_OFFSET + slot), atomics)
            }
            _ => {}
        }
        atomics += u64::from(request.is_atomic());
    }
    // A request whose answer never came may have been executed, but only once.
    let posted_atomics = plan.iter().filter(|request| request.is_atomic()).count() as u64;
    assert!((atomics..=posted_atomics).contains(&to.read_u64(COUNTER_OFFSET)));

    let mut messages = (0..)
        .zip(plan)
        .filter(|(_, request)| request.takes_a_receive());
    for (slot, wc) in (0..).zip(&receives[..count_successes(receives, &[])]) {
        let (index, request) = messages.next().expect("a message arrived twice");
        assert_eq!((wc.imm, wc.byte_len), (Some(index as u32), request.length));
        let place = if wc.opcode == WcOpcode::Recv {
            RECEIVED_OFFSET + slot * SLOT_LEN
        } else {
            WRITTEN_OFFSET + index * SLOT_LEN
        };
        assert_moved(index, from, to, place);
    }
    assert!(
        messages.all(|(index, _)| index >= done as u64),
        "a message succeeded and never arrived"
    );
    done
}

/// Checks that all work completed once and in order: successes, then one of `errors` if any failed,
/// then flushes.
fn count_successes(completions: &[Wc], errors: &[WcStatus]) -> usize {
    assert!(
        completions
            .iter()
            .map(|wc| wc.wr_id & !RECEIVE_FLAG)
            .eq(0..REQUEST_COUNT)
    );
    let done = completions
        .iter()
        .take_while(|wc| wc.status == Success)
        .count();
    let expected = errors.iter().chain(std::iter::repeat(&Flushed));
    for (wc, status) in completions[done..].iter().zip(expected) {
        assert_eq!(wc.status, *status);
    }
    done
}

/// Returns how many of the seeds saw all their work succeed.
fn successful_seeds(seeds: std::ops::Range<u64>, faults: LinkFaults) -> usize {
    let succeeds = |&seed: &u64| {
        let outcome = std::panic::catch_unwind(|| run_seed(seed, faults));
        outcome.unwrap_or_else(|_| panic!("seed {seed} failed"))
    };
    seeds.filter(succeeds).count()
}

#[test]
fn all_work_succeeds_on_a_bad_link() {
    let faults = LinkFaults {
        loss: 0.05,
        duplication: 0.05,
        lateness: 0.05,
    };
    assert_eq!(successful_seeds(0..60, faults), 60);
}

#[test]
fn all_work_succeeds_under_heavy_duplication_and_reordering() {
    let faults = LinkFaults {
        loss: 0.0,
        duplication: 0.5,
        lateness: 0.3,
    };
    assert_eq!(successful_seeds(100..130, faults), 30);
}

#[test]
fn work_succeeds_or_fails_cleanly_on_a_very_bad_link() {
    let faults = LinkFaults {
        loss: 0.35,
        duplication: 0.1,
        lateness: 0.1,
    };
    let successful_seeds = successful_seeds(200..260, faults);
    assert!(
        (5..=55).contains(&successful_seeds),
        "both outcomes must be common, but {successful_seeds} of 60 survived"
    );
}

#[test]
#[ignore = "slow"]
fn the_guarantees_hold_for_many_more_seeds() {
    for (seeds, loss) in [(1000..2000, 0.02), (2000..3000, 0.15), (3000..4000, 0.4)] {
        let faults = LinkFaults {
            loss,
            duplication: 0.2,
            lateness: 0.2,
        };
        assert!(successful_seeds(seeds, faults) > 0);
    }
}
