//! Invariants that hold under any network faults and any calls by the applications.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rockfall_clock::{Instant, earliest};
use rockfall_cm::*;
use rockfall_wire::Qpn;
use rockfall_wire::mad::{MAD_LEN, Mad, Method};

use crate::pair::*;

/// The probability of each fault, for each MAD.
#[derive(Clone, Copy, Debug, Default)]
struct NetworkFaults {
    loss: f64,
    duplication: f64,
    /// A delay of up to 6 s, which is more than any timeout but an MRA's.
    delay: f64,
    /// One of bytes 1 to 79 is overwritten at random.
    damage: f64,
}

/// The exchanges that one end's application knows of, and that have not ended yet.
#[derive(Default)]
struct OpenExchanges {
    ids: Vec<CommId>,
    tids: Vec<u64>,
}

struct World {
    now: Instant,
    ends: [GsiEnd; 2],
    agents: [AgentId; 2],
    open: [OpenExchanges; 2],
    faults: NetworkFaults,
    random: ChaCha8Rng,
    /// The receiver and the MAD, sorted by arrival time and then by order of sending.
    in_flight: BTreeMap<(Instant, usize), (usize, Mad)>,
    log: Vec<Mad>,
    established: usize,
    responses: usize,
}

impl World {
    fn new(seed: u64, faults: NetworkFaults) -> Self {
        let mut pair = GsiPair::new();
        pair.client.listen(SERVICE).unwrap();
        Self {
            now: Instant::ZERO,
            agents: pair.register_agents().into(),
            ends: [pair.client, pair.server],
            open: Default::default(),
            faults,
            random: ChaCha8Rng::seed_from_u64(seed),
            in_flight: BTreeMap::new(),
            log: Vec::new(),
            established: 0,
            responses: 0,
        }
    }

    /// Picks among few QP numbers, so that some connections turn out stale.
    fn random_qpn(&mut self) -> Qpn {
        Qpn::new(self.random.random_range(16..32))
    }

    /// One application makes one call. Many are invalid in their id's state, and are refused.
    fn make_random_call(&mut self) {
        let (side, qpn) = (self.random.random_range(0..2), self.random_qpn());
        let (now, end, open) = (self.now, &mut self.ends[side], &mut self.open[side]);
        let (path, random) = (end.path, &mut self.random);
        let id = open
            .ids
            .get(random.random_range(0..=open.ids.len()))
            .copied()
            .unwrap_or_default();
        let mut ended = false;
        match random.random_range(0..12) {
            0..3 => {
                let connect = Connect {
                    manual_rtu: random.random_bool(0.3),
                    ..Connect::new(path, SERVICE, qpn)
                };
                open.ids.push(end.connect(now, &connect).unwrap());
            }
            3 => open
                .ids
                .push(end.resolve(now, &Resolve::new(path, SERVICE)).unwrap()),
            4 | 5 => {
                let get =
                    vendor_class().message(Method::GET, 1, pattern(random.random_range(217..2000)));
                open.tids.push(
                    end.request(now, self.agents[side], path, get, Retry::default())
                        .unwrap(),
                );
            }
            6 => _ = end.accept(now, id, &ConnParam::new(qpn)),
            7 => _ = end.mra(id, CmTimeout::from_code(22)),
            8 => _ = end.establish(id),
            9 => _ = end.disconnect(now, id),
            10 => ended = end.reject(now, id, RejectReason::CONSUMER, &[]).is_ok(),
            _ => {
                end.destroy(now, id);
                ended = true;
            }
        }
        open.ids.retain(|&other| !ended || other != id);
    }

    fn handle_event(&mut self, side: usize, event: GsiEvent) {
        let (qpn, answers_at_once) = (self.random_qpn(), self.random.random_bool(0.8));
        let (now, end, open) = (self.now, &mut self.ends[side], &mut self.open[side]);
        let is_intact = |message: &Message| {
            self.faults.damage > 0.0 || message.data == pattern(message.data.len())
        };
        if let GsiEvent::Request(Request { id, .. }) | GsiEvent::Lookup(Lookup { id, .. }) = event {
            open.ids.push(id);
        }
        if let Some(id) = event.id() {
            assert!(open.ids.contains(&id), "an event after the last: {event}");
            open.ids.retain(|&other| !event.ends() || other != id);
        }
        match event {
            GsiEvent::Request(request) if answers_at_once => {
                _ = end.accept(now, request.id, &ConnParam::new(qpn)).unwrap()
            }
            GsiEvent::Lookup(lookup) if answers_at_once => {
                end.answer(lookup.id, &Answer::new(qpn)).unwrap();
                open.ids.pop();
            }
            GsiEvent::Established { .. } => self.established += 1,
            GsiEvent::MadRequest {
                agent,
                from,
                message,
            } => {
                assert!(is_intact(&message));
                let response = message.response(pattern(message.data.len() * 10));
                open.tids
                    .extend(end.send(now, agent, from, response, Retry::default()));
            }
            GsiEvent::MadResponse { message, .. } => {
                assert!(is_intact(&message));
                self.responses += 1;
                open.end_transaction(message.tid());
            }
            GsiEvent::MadSent { tid, .. } | GsiEvent::MadFailed { tid, .. } => {
                open.end_transaction(tid)
            }
            _ => {}
        }
    }

    fn send_with_faults(&mut self, to: usize, mad: &Mad) {
        let NetworkFaults {
            loss,
            delay,
            damage,
            ..
        } = self.faults;
        let mut bytes: [u8; MAD_LEN] = *mad.as_bytes();
        if self.random.random_bool(damage) {
            bytes[self.random.random_range(1..80)] =
                self.random.random::<u8>() >> self.random.random_range(0..8);
        }
        let millis = if self.random.random_bool(delay) {
            self.random.random_range(1..6000)
        } else {
            1
        };
        let mad = Mad::parse(&bytes).unwrap();
        self.log.push(mad.clone());
        if !self.random.random_bool(loss) {
            self.in_flight.insert(
                (self.now + Duration::from_millis(millis), self.log.len()),
                (to, mad),
            );
        }
    }

    fn run_until(&mut self, end: Instant) {
        loop {
            for side in 0..2 {
                while let Some(event) = self.ends[side].poll_event() {
                    self.handle_event(side, event);
                }
                for mad in self.ends[side].take_sent() {
                    self.send_with_faults(1 - side, &mad);
                    if self.random.random_bool(self.faults.duplication) {
                        self.send_with_faults(1 - side, &mad);
                    }
                }
            }
            let arrival = self.in_flight.first_key_value().map(|(&(at, _), _)| at);
            let next = earliest([
                arrival,
                self.ends[0].next_deadline(),
                self.ends[1].next_deadline(),
            ]);
            let Some(next) = next.filter(|&next| next <= end) else {
                self.now = end;
                return;
            };
            self.now = self.now.max(next);
            if arrival == Some(next) {
                let (_, (to, mad)) = self.in_flight.pop_first().unwrap();
                self.ends[to].receive(self.now, &mad);
            } else {
                self.ends
                    .iter_mut()
                    .for_each(|end| end.handle_timeout(self.now));
            }
        }
    }

    /// Runs the applications, shuts them down, and checks that nothing remains.
    fn run_to_end(mut self) -> Self {
        for _ in 0..60 {
            self.make_random_call();
            let pause = Duration::from_millis(self.random.random_range(0..2000));
            self.run_until(self.now + pause);
        }
        // A late REQ can open a connection while the others are being closed.
        while {
            for (end, open) in self.ends.iter_mut().zip(&mut self.open) {
                open.ids.drain(..).for_each(|id| end.destroy(self.now, id));
            }
            self.run_until(self.now + Duration::from_secs(7 * 24 * 3600));
            self.open.iter().any(|open| !open.ids.is_empty())
        } {}
        for ((end, open), agent) in self.ends.iter_mut().zip(&self.open).zip(self.agents) {
            assert_eq!(open.tids, [], "each message ends in an event");
            assert_eq!(
                (end.objects(), end.timers(), end.outstanding()),
                (2, 0, vec![]) // The listener and the agent remain.
            );
            end.stop_listening(SERVICE);
            end.unregister(agent);
            assert_eq!((end.objects(), end.next_deadline()), (0, None));
        }
        self
    }
}

impl OpenExchanges {
    fn end_transaction(&mut self, tid: u64) {
        let position = self.tids.iter().position(|&open| open == tid);
        self.tids
            .remove(position.expect("a message ends only once"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn everything_ends_once_and_leaves_nothing_behind(
        seed: u64, loss in 0.0..0.4, duplication in 0.0..0.3, delay in 0.0..0.3,
    ) {
        World::new(seed, NetworkFaults { loss, duplication, delay, damage: 0.0 }).run_to_end();
    }

    #[test]
    fn damaged_mads_neither_panic_nor_leak(seed: u64, damage in 0.01..0.5) {
        World::new(seed, NetworkFaults { damage, duplication: 0.3, ..NetworkFaults::default() }).run_to_end();
    }
}

#[test]
fn the_same_seed_gives_the_same_mads_and_the_run_is_not_idle() {
    let faults = NetworkFaults {
        loss: 0.1,
        duplication: 0.1,
        delay: 0.1,
        damage: 0.0,
    };
    let [first, second] = [(); 2].map(|()| World::new(1, faults).run_to_end());
    assert_eq!(first.log, second.log);
    assert!(first.established >= 5 && first.responses >= 5);
}
