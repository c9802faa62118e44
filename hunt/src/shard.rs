//! Splitting the seeds between hunts that know nothing of one another.

use std::fmt::{self, Display};
use std::str::FromStr;

/// The Ith of N shares of the seeds: I, I + N, I + 2N and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    first: u32,
    stride: u32,
}

impl Shard {
    /// How many of the seeds from 1 to `last` belong to the shard.
    pub(crate) fn count_up_to(self, last: u64) -> u64 {
        let beyond_first = last.checked_sub(self.first.into());
        beyond_first.map_or(0, |beyond| beyond / u64::from(self.stride) + 1)
    }

    /// The shard's seed at a position, from 0.
    pub(crate) fn seed(self, position: u64) -> u64 {
        u64::from(self.first) + position * u64::from(self.stride)
    }

    /// The inverse of [`Self::seed`], for a seed of this shard.
    pub(crate) fn position(self, seed: u64) -> u64 {
        self.count_up_to(seed) - 1
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once('/');
        let numbers = numbers.and_then(|(i, n)| Some((i.parse().ok()?, n.parse().ok()?)));
        match numbers {
            Some((first, stride)) if (1..=stride).contains(&first) => Ok(Self { first, stride }),
            _ => Err("write I/N, with I from 1 to N, such as 2/4"),
        }
    }
}

impl Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.first, self.stride)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_have_each_seed_once() {
        for (count, last) in [(1, 5), (3, 9), (4, 10), (7, 3)] {
            let mut seeds = Vec::new();
            for number in 1..=count {
                let shard: Shard = format!("{number}/{count}").parse().unwrap();
                for position in 0..shard.count_up_to(last) {
                    assert_eq!(shard.position(shard.seed(position)), position);
                    seeds.push(shard.seed(position));
                }
            }
            seeds.sort_unstable();
            assert_eq!(seeds, Vec::from_iter(1..=last));
        }
    }
}
