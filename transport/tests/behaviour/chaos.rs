//! RC keeps its guarantees under random loss, delay, duplication and reordering.
//!
//! Both ends send at once. Each request has a slot of its own in both regions, so what the memory
//! must hold follows from the completions alone. A failure names its seed.

use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::pair::WcStatus::*;
use crate::pair::*;

const REQUESTS: u64 = 24;
const SLOT: u64 = 6000;
/// Never changes: what this end sends and writes, and what the other reads.
const SOURCE: u64 = 0;
/// Where READs and atomics put their results.
const RESULTS: u64 = REQUESTS * SLOT;
const WRITTEN: u64 = 2 * REQUESTS * SLOT;
const RECEIVED: u64 = 3 * REQUESTS * SLOT;
const COUNTER: u64 = 4 * REQUESTS * SLOT;
/// Set in the `wr_id` of a receive.
const RECEIVE: u64 = 1 << 32;

#[derive(Clone, Copy)]
struct PlannedRequest {
    operation: WrOperation,
    length: u32,
}

impl PlannedRequest {
    fn random(rng: &mut ChaCha8Rng, index: u64, peer: Mr) -> Self {
        let written = peer.remote(WRITTEN + index * SLOT);
        let length =
            [0, 1, 256, 1024, rng.random_range(0..=SLOT as u32)][rng.random_range(0..8).min(4)];
        let (operation, length) = match rng.random_range(0..7) {
            0 | 1 => (WrOperation::SendWithImm(index as u32), length),
            2 => (WrOperation::Write(written), length),
            3 => (WrOperation::WriteWithImm(written, index as u32), length),
            4 | 5 => (
                WrOperation::Read(peer.remote(SOURCE + index * SLOT)),
                length,
            ),
            _ => (
                WrOperation::FetchAdd {
                    remote: peer.remote(COUNTER),
                    add: 1,
                },
                8,
            ),
        };
        Self { operation, length }
    }

    fn post(&self, rng: &mut ChaCha8Rng, index: u64, end: &mut End) {
        let area = match self.operation {
            WrOperation::Read(_) | WrOperation::FetchAdd { .. } => RESULTS,
            _ => SOURCE,
        };
        let (start, cut) = (area + index * SLOT, rng.random_range(0..=self.length));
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

/// Runs one seed, and returns whether all the work succeeded.
fn run(seed: u64, loss: f64, duplication: f64, lateness: f64) -> bool {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut pair = connect(&mut rng);
    let mut link_rng = ChaCha8Rng::seed_from_u64(!seed);
    pair.link = Box::new(move |_, _| {
        let copies = usize::from(!link_rng.random_bool(loss))
            + usize::from(link_rng.random_bool(duplication));
        let mut delay = || match link_rng.random_bool(lateness) {
            // From a little reordering up to twice the timeout.
            true => Duration::from_micros(1 << link_rng.random_range(3..14)),
            false => LATENCY,
        };
        (0..copies).map(|_| delay()).collect()
    });
    let plans = [pair.b.mr, pair.a.mr].map(|peer| {
        (0..REQUESTS)
            .map(|index| PlannedRequest::random(&mut rng, index, peer))
            .collect::<Vec<_>>()
    });
    for index in 0..REQUESTS {
        plans[0][index as usize].post(&mut rng, index, &mut pair.a);
        plans[1][index as usize].post(&mut rng, index, &mut pair.b);
        pair.run_for(Duration::from_micros(rng.random_range(0..4) * 10));
        // Receives are posted after the sends, so that RNR NAKs occur too.
        if index >= REQUESTS / 2 {
            for slot in [2 * index - REQUESTS, 2 * index - REQUESTS + 1] {
                pair.a
                    .receive(RECEIVE | slot, RECEIVED + slot * SLOT, SLOT as u32);
                pair.b
                    .receive(RECEIVE | slot, RECEIVED + slot * SLOT, SLOT as u32);
            }
        }
    }
    pair.run();
    judge(pair, &plans)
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
        let mut source = vec![0; (REQUESTS * SLOT) as usize];
        rng.fill(&mut source[..]);
        end.fill(SOURCE, &source);
    }
    pair
}

fn judge(mut pair: QpPair, plans: &[Vec<PlannedRequest>; 2]) -> bool {
    let [(a_sends, a_receives), (b_sends, b_receives)] = [&mut pair.a, &mut pair.b].map(|end| {
        assert_eq!(end.verbs.outstanding(), [""; 0]);
        end.move_to(QpState::Error);
        end.completions()
            .into_iter()
            .partition::<Vec<_>, _>(|wc| wc.wr_id & RECEIVE == 0)
    });
    let done = [
        judge_direction(&plans[0], (&pair.a, &a_sends), (&pair.b, &b_receives)),
        judge_direction(&plans[1], (&pair.b, &b_sends), (&pair.a, &a_receives)),
    ];
    for end in [&mut pair.a, &mut pair.b] {
        end.tear_down();
        assert_eq!(
            (end.verbs.live_objects(), end.verbs.next_deadline()),
            (0, None)
        );
    }
    done == [REQUESTS as usize; 2]
}

/// Checks the memory and completions of one direction, and returns how many requests succeeded.
fn judge_direction(
    plan: &[PlannedRequest],
    (from, sends): (&End, &[Wc]),
    (to, receives): (&End, &[Wc]),
) -> usize {
    let done = successes(sends, &[RetryExceeded]);
    let retries_spent = from.counters().retry_exceeded_err == 1;
    assert_eq!(
        done < plan.len(),
        retries_spent,
        "work fails for that reason and no other"
    );
    assert!(!retries_spent || from.counters().completer_retry_err >= 7);

    let mut atomics = 0;
    for (index, request) in (0..).zip(&plan[..done]) {
        let (slot, length) = (index * SLOT, request.length as usize);
        match request.operation {
            WrOperation::Write(_) | WrOperation::WriteWithImm(..) => {
                assert!(to.bytes(WRITTEN + slot, length) == from.bytes(SOURCE + slot, length));
            }
            WrOperation::Read(_) => {
                assert!(from.bytes(RESULTS + slot, length) == to.bytes(SOURCE + slot, length))
            }
            WrOperation::FetchAdd { .. } => assert_eq!(from.word(RESULTS + slot), atomics),
            _ => {}
        }
        atomics += u64::from(request.is_atomic());
    }
    // A request whose answer never came may have been executed, but only once.
    let posted_atomics = plan.iter().filter(|request| request.is_atomic()).count() as u64;
    assert!((atomics..=posted_atomics).contains(&to.word(COUNTER)));

    let mut messages = (0..)
        .zip(plan)
        .filter(|(_, request)| request.takes_a_receive());
    for (slot, wc) in (0..).zip(&receives[..successes(receives, &[])]) {
        let (index, request) = messages.next().expect("a message arrived twice");
        assert_eq!((wc.imm, wc.byte_len), (Some(index as u32), request.length));
        let length = request.length as usize;
        let place = if wc.opcode == WcOpcode::Recv {
            RECEIVED + slot * SLOT
        } else {
            WRITTEN + index * SLOT
        };
        assert!(to.bytes(place, length) == from.bytes(SOURCE + index * SLOT, length));
    }
    assert!(
        messages.all(|(index, _)| index >= done as u64),
        "a message succeeded and never arrived"
    );
    done
}

/// Checks that all work completed once and in order: successes, then one of `errors` if any failed,
/// then flushes.
fn successes(completions: &[Wc], errors: &[WcStatus]) -> usize {
    assert!(
        completions
            .iter()
            .map(|wc| wc.wr_id & !RECEIVE)
            .eq(0..REQUESTS)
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
fn successful_seeds(
    seeds: std::ops::Range<u64>,
    loss: f64,
    duplication: f64,
    lateness: f64,
) -> usize {
    let survives = |&seed: &u64| {
        let outcome = std::panic::catch_unwind(|| run(seed, loss, duplication, lateness));
        outcome.unwrap_or_else(|_| panic!("seed {seed} failed"))
    };
    seeds.filter(survives).count()
}

#[test]
fn all_work_succeeds_on_a_bad_link() {
    assert_eq!(successful_seeds(0..60, 0.05, 0.05, 0.05), 60);
}

#[test]
fn all_work_succeeds_under_heavy_duplication_and_reordering() {
    assert_eq!(successful_seeds(100..130, 0.0, 0.5, 0.3), 30);
}

#[test]
fn work_succeeds_or_fails_cleanly_on_a_very_bad_link() {
    let successful_seeds = successful_seeds(200..260, 0.35, 0.1, 0.1);
    assert!(
        (5..=55).contains(&successful_seeds),
        "both outcomes must be common, but {successful_seeds} of 60 survived"
    );
}

#[test]
#[ignore = "slow"]
fn the_guarantees_hold_for_many_more_seeds() {
    for (seeds, loss) in [(1000..2000, 0.02), (2000..3000, 0.15), (3000..4000, 0.4)] {
        assert!(successful_seeds(seeds, loss, 0.2, 0.2) > 0);
    }
}
