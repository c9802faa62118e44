//! The messages of the RDS workload, and the counts of those that arrived.

use std::fmt;

use zerocopy::network_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::rdma::{digest, pattern};

pub(super) const HEADER_SIZE: usize = size_of::<RdsHeader>();

/// The content of a message. Filler bytes follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RdsMessage {
    /// Counts from 1. Number 0 is a greeting, which may be lost because the other port is not bound
    /// yet.
    pub(super) number: u64,
    /// The highest number that the sender has received, which acknowledges that message.
    pub(super) echo: u64,
    pub(super) is_last: bool,
}

#[repr(C)]
#[derive(FromBytes, Immutable, IntoBytes)]
struct RdsHeader {
    /// The checksum of all bytes after this field.
    digest: U32,
    number: U64,
    echo: U64,
    is_last: u8,
}

impl RdsMessage {
    pub(super) fn to_bytes(self, size: usize) -> Vec<u8> {
        let header = RdsHeader {
            digest: U32::ZERO,
            number: self.number.into(),
            echo: self.echo.into(),
            is_last: self.is_last.into(),
        };
        let filler = pattern(self.number, size.saturating_sub(HEADER_SIZE));
        let mut bytes = [header.as_bytes(), &filler].concat();
        let (head, rest) = bytes.split_at_mut(size_of::<U32>());
        head.copy_from_slice(&digest(rest).to_be_bytes());
        bytes
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, _) = RdsHeader::read_from_prefix(bytes).ok()?;
        (header.digest == digest(&bytes[size_of::<U32>()..])).then_some(Self {
            number: header.number.get(),
            echo: header.echo.get(),
            is_last: header.is_last != 0,
        })
    }
}

/// Counts the messages that have arrived.
#[derive(Default)]
pub(super) struct ArrivalCounts {
    pub(super) highest: u64,
    received: u64,
    /// How many numbers were skipped. A message that comes late is not subtracted.
    missing: u64,
    /// Messages that came twice, or after a later one.
    repeated: u64,
    damaged: u64,
}

impl ArrivalCounts {
    /// Counts a message, and returns it unless it is damaged.
    pub(super) fn count(&mut self, bytes: &[u8]) -> Option<RdsMessage> {
        let message = RdsMessage::parse(bytes);
        match message.map(|message| message.number) {
            None => self.damaged += 1,
            Some(0) => {}
            Some(number) if number <= self.highest => self.repeated += 1,
            Some(number) => {
                self.received += 1;
                self.missing += number - self.highest - 1;
                self.highest = number;
            }
        }
        message
    }

    pub(super) fn is_clean(&self) -> bool {
        [self.missing, self.repeated, self.damaged] == [0; 3]
    }
}

impl fmt::Display for ArrivalCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "received={} missing={} repeated={} damaged={}",
            self.received, self.missing, self.repeated, self.damaged
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(number: u64) -> RdsMessage {
        RdsMessage {
            number,
            echo: 7,
            is_last: number == 3,
        }
    }

    fn counts_of(numbers: &[u64]) -> ArrivalCounts {
        let mut arrivals = ArrivalCounts::default();
        for &number in numbers {
            let parsed = arrivals.count(&message(number).to_bytes(100));
            assert_eq!(parsed, Some(message(number)));
        }
        arrivals
    }

    #[test]
    fn only_each_number_once_and_in_order_is_clean() {
        let cases: [(&[u64], _, _); 4] = [
            (&[0, 0, 1, 2, 3], "received=3 missing=0 repeated=0", true),
            (&[1, 4], "received=2 missing=2 repeated=0", false),
            (&[1, 2, 2], "received=2 missing=0 repeated=1", false),
            (&[2, 1], "received=1 missing=1 repeated=1", false),
        ];
        for (numbers, expected, is_clean) in cases {
            let arrivals = counts_of(numbers);
            assert_eq!(arrivals.to_string(), format!("{expected} damaged=0"));
            assert_eq!(arrivals.is_clean(), is_clean);
        }
    }

    #[test]
    fn any_changed_or_lost_byte_is_damage() {
        let (bytes, mut arrivals) = (message(1).to_bytes(100), ArrivalCounts::default());
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 1;
            assert_eq!(arrivals.count(&changed), None);
            assert_eq!(arrivals.count(&bytes[..index]), None);
        }
        assert_eq!(arrivals.damaged, 200);
        assert!(!arrivals.is_clean());
    }
}
