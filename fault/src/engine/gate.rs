//! Decides which of a rule's matches fire it: `skip`, `every`, `chance` and `count`, in that order.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::flow::ConnectionId;
use crate::recent::Recent;
use crate::rule::schedule::{Chance, Schedule};

/// What a rule uses random numbers for. Each purpose has a stream to itself.
#[derive(Debug, Clone, Copy)]
pub(super) enum Purpose {
    Firing,
    Acting,
}

/// A random stream for one rule. Other rules do not affect it.
pub(super) fn random_stream(seed: u64, name: &str, purpose: Purpose) -> ChaCha8Rng {
    // FNV-1a, written out: a library's hash may change, and a recorded seed must keep its meaning.
    let hash = name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    });
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    key[8..16].copy_from_slice(&hash.to_le_bytes());
    key[16] = purpose as u8;
    ChaCha8Rng::from_seed(key)
}

#[derive(Debug, Default)]
struct GateCounts {
    matches: u64,
    fired: u64,
    in_burst: bool,
}

impl GateCounts {
    fn is_spent(&self, schedule: &Schedule) -> bool {
        schedule.count.is_some_and(|count| self.fired >= count)
    }

    fn draw(&mut self, chance: Chance, random: &mut ChaCha8Rng) -> bool {
        let mut happens = |probability: f64| random.random::<f64>() < probability;
        match chance {
            Chance::Always => true,
            Chance::Independent(probability) => happens(probability),
            Chance::Bursts {
                enter,
                leave,
                in_bad,
                in_good,
            } => {
                self.in_burst ^= happens(if self.in_burst { leave } else { enter });
                happens(if self.in_burst { in_bad } else { in_good })
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Gate {
    random: ChaCha8Rng,
    /// The counts of the whole rule. With `per=connection`, they cover only the frames that have no
    /// known connection.
    shared: GateCounts,
    connections: Recent<ConnectionId, GateCounts>,
}

impl Gate {
    pub(super) fn new(random: ChaCha8Rng, max_connections: usize) -> Self {
        Self {
            random,
            shared: GateCounts::default(),
            connections: Recent::new(max_connections),
        }
    }

    pub(super) fn is_spent(&self, schedule: &Schedule) -> bool {
        !schedule.per_connection && self.shared.is_spent(schedule)
    }

    /// Counts a match, and returns whether it fires the rule.
    pub(super) fn admit(&mut self, schedule: &Schedule, connection: Option<ConnectionId>) -> bool {
        let counts = match connection.filter(|_| schedule.per_connection) {
            Some(id) => self.connections.get_or_insert_with(id, GateCounts::default),
            None => &mut self.shared,
        };
        counts.matches += 1;
        let fires = !counts.is_spent(schedule)
            && counts.matches > schedule.skip
            && (counts.matches - schedule.skip).is_multiple_of(schedule.every)
            && counts.draw(schedule.chance, &mut self.random);
        counts.fired += u64::from(fires);
        fires
    }
}
