//! The current addresses of the pages of a process's regions.
//!
//! A kernel would pin the pages. Here the shim moves them to another address before the program
//! unmaps them, and tells the device that address. So a region keeps its pages, and never reaches
//! what is later mapped at their old address. Pages that only their regions still use are called
//! stale.

use std::ops::Range;
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use rustc_hash::FxHashMap;

/// The most moves that have begun and not ended. A thread makes one move at a time.
const MOST_MOVES: usize = 1024;
/// The most parts of one region, and the most stale runs of one process. Linux allows a process
/// about as many mappings. Beyond this, a part is lost and a run stays mapped.
const MOST_PARTS: usize = 65_536;

/// The key of a region in [`Pins`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pin(u64);

/// How a move ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MoveOutcome {
    /// The program has unmapped or discarded the pages.
    Stale,
    /// The program has them at their new address.
    InUse,
    Cancelled,
}

/// A part of a region whose pages are contiguous.
#[derive(Clone)]
struct Part {
    offset: u64,
    addresses: Range<u64>,
    /// Set if the pages are stale, to count their users. They stay mapped while a clone exists.
    stale: Option<Arc<()>>,
}

/// The current address of a contiguous run of a region's bytes.
pub(super) struct PageRun {
    pub(super) address: u64,
    pub(super) length: u64,
    pub(super) is_stale: bool,
    /// Their new address, while a move is in progress.
    pub(super) destination: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Pins {
    /// Each region's parts, in order of offset. Pages that were lost leave a gap.
    regions: FxHashMap<Pin, Vec<Part>>,
    last: u64,
    /// The ranges that are being moved, each with the start of its destination.
    moves: Vec<(Range<u64>, u64)>,
    /// The mappings that the shim made for stale pages.
    stale: Vec<(Range<u64>, Weak<()>)>,
    /// Whether a mapping in `stale` may have lost its last user.
    may_release: bool,
}

/// The parts of `range` below `cut`, within it, and above it. Any of them may be empty.
fn split(range: &Range<u64>, cut: &Range<u64>) -> [Range<u64>; 3] {
    let [low, high] = [cut.start, cut.end].map(|at| at.max(range.start).min(range.end));
    [range.start..low, low..high, high..range.end]
}

fn overlaps(range: &Range<u64>, other: &Range<u64>) -> bool {
    range.start.max(other.start) < range.end.min(other.end)
}

impl Pins {
    pub(crate) fn add(&mut self, addresses: Range<u64>) -> Pin {
        self.last += 1;
        let part = Part {
            offset: 0,
            addresses,
            stale: None,
        };
        self.regions.insert(Pin(self.last), vec![part]);
        Pin(self.last)
    }

    pub(crate) fn remove(&mut self, pin: Pin) {
        let parts = self.regions.remove(&pin).unwrap_or_default();
        self.may_release |= parts.iter().any(|part| part.stale.is_some());
    }

    /// A mapping of stale pages that no region uses any more. Each is returned once.
    pub(crate) fn release(&mut self) -> Option<Range<u64>> {
        let is_unused = |(_, users): &(_, Weak<()>)| users.strong_count() == 0;
        let found = (self.may_release).then(|| self.stale.iter().position(is_unused))?;
        self.may_release = found.is_some();
        Some(self.stale.swap_remove(found?).0)
    }

    pub(crate) fn begin_move(&mut self, pages: Range<u64>, to: u64) -> Result<(), Errno> {
        to.checked_add(pages.end - pages.start)
            .ok_or(Errno::EINVAL)?;
        if self.moves.len() == MOST_MOVES {
            return Err(Errno::ENOMEM);
        }
        self.moves.push((pages, to));
        Ok(())
    }

    pub(crate) fn end_move(&mut self, to: u64, outcome: MoveOutcome) -> Result<(), Errno> {
        let index = self.moves.iter().position(|begun| begun.1 == to);
        let (pages, _) = self.moves.swap_remove(index.ok_or(Errno::EINVAL)?);
        if outcome == MoveOutcome::Cancelled {
            return Ok(());
        }
        let moved =
            |range: Range<u64>| range.start - pages.start + to..range.end - pages.start + to;
        let stale = (outcome == MoveOutcome::Stale).then(Arc::default);
        self.replace(&pages, |part| {
            Some(Part {
                offset: part.offset,
                addresses: moved(part.addresses),
                stale: stale.clone().or(part.stale),
            })
        });
        if let Some(users) = stale.filter(|_| self.stale.len() < MOST_PARTS) {
            self.stale
                .push((moved(pages.clone()), Arc::downgrade(&users)));
        }
        self.may_release = true;
        Ok(())
    }

    /// Records that the range is unmapped. Registered pages that were not moved out of it are lost.
    pub(super) fn forget(&mut self, range: Range<u64>) {
        self.replace(&range, |_| None);
        // The addresses may soon be the program's again, so the shim must never unmap them.
        let hit = self.stale.extract_if(.., |(it, _)| overlaps(it, &range));
        for (mapping, users) in Vec::from_iter(hit) {
            let [below, _, above] = split(&mapping, &range);
            let rest = [below, above].into_iter().filter(|rest| !rest.is_empty());
            let room = MOST_PARTS - self.stale.len();
            (self.stale).extend(rest.take(room).map(|rest| (rest, users.clone())));
        }
    }

    /// Records a new mapping. If another thread is moving pages away from these addresses, their
    /// regions follow the move and lose nothing.
    pub(crate) fn note_mapping(&mut self, range: Range<u64>) {
        if !self.moves.iter().any(|(pages, _)| overlaps(pages, &range)) {
            self.forget(range);
        }
    }

    /// The first contiguous run of pages in the range that any region uses.
    pub(super) fn first_run(&self, range: Range<u64>) -> Option<Range<u64>> {
        let page = crate::ring::page_size() as u64;
        let parts = self.regions.values().flatten().map(|part| &part.addresses);
        let mut used = Vec::from_iter(parts.filter(|it| overlaps(it, &range)).map(|it| {
            let end = it.end.checked_next_multiple_of(page).unwrap_or(u64::MAX);
            (it.start - it.start % page).max(range.start)..end.min(range.end)
        }));
        used.sort_unstable_by_key(|pages| pages.start);
        used.into_iter()
            .reduce(|run, next| match next.start <= run.end {
                true => run.start..run.end.max(next.end),
                false => run,
            })
    }

    pub(super) fn locate(&self, pin: Pin, offset: u64) -> Option<PageRun> {
        let parts = self.regions.get(&pin)?;
        let part = parts[..parts.partition_point(|part| part.offset <= offset)].last()?;
        let address = part.addresses.start.checked_add(offset - part.offset)?;
        let mut run = PageRun {
            address,
            length: (part.addresses.end.checked_sub(address)).filter(|&left| left > 0)?,
            is_stale: part.stale.is_some(),
            destination: None,
        };
        for (pages, to) in &self.moves {
            if pages.contains(&address) {
                run.length = run.length.min(pages.end - address);
                run.destination = Some(to + (address - pages.start));
            } else if pages.start > address {
                run.length = run.length.min(pages.start - address);
            }
        }
        Some(run)
    }

    /// Replaces each part of a region within `cut` with the result of `change`.
    fn replace(&mut self, cut: &Range<u64>, change: impl Fn(Part) -> Option<Part>) {
        let is_hit = |parts: &&mut Vec<Part>| parts.iter().any(|it| overlaps(&it.addresses, cut));
        for parts in self.regions.values_mut().filter(is_hit) {
            for part in std::mem::take(parts) {
                let [below, within, above] = split(&part.addresses, cut).map(|addresses| {
                    (!addresses.is_empty()).then(|| Part {
                        offset: part.offset + (addresses.start - part.addresses.start),
                        addresses,
                        stale: part.stale.clone(),
                    })
                });
                parts.extend(
                    [below, within.and_then(&change), above]
                        .into_iter()
                        .flatten(),
                );
            }
            parts.truncate(MOST_PARTS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tests' unit of address: 64 KiB, which is a multiple of every page size.
    const K: u64 = 1 << 16;

    fn place(pins: &Pins, pin: Pin, offset: u64) -> Option<(u64, u64, bool)> {
        (pins.locate(pin, offset)).map(|run| (run.address, run.length, run.is_stale))
    }

    #[test]
    fn stale_pages_stay_until_their_last_region_has_gone() {
        let mut pins = Pins::default();
        let (wide, narrow) = (pins.add(K + 8..4 * K), pins.add(2 * K..2 * K + 1));
        assert_eq!(pins.first_run(2 * K..3 * K), Some(2 * K..3 * K));
        pins.begin_move(2 * K..3 * K, 9 * K).unwrap();
        assert_eq!(place(&pins, wide, 0), Some((K + 8, K - 8, false)));
        assert_eq!(pins.locate(narrow, 0).unwrap().destination, Some(9 * K));
        pins.end_move(9 * K, MoveOutcome::Stale).unwrap();
        assert_eq!(pins.first_run(2 * K..3 * K), None);
        assert_eq!(place(&pins, wide, K), Some((9 * K + 8, K - 8, true)));
        assert_eq!(place(&pins, wide, 2 * K), Some((3 * K + 8, K - 8, false)));
        pins.remove(wide);
        assert_eq!(pins.release(), None);
        pins.remove(narrow);
        assert_eq!(
            [pins.release(), pins.release()],
            [Some(9 * K..10 * K), None]
        );
    }

    #[test]
    fn what_the_program_unmaps_is_neither_reached_nor_released() {
        let mut pins = Pins::default();
        let pin = pins.add(K..3 * K);
        pins.begin_move(K..3 * K, 8 * K).unwrap();
        pins.end_move(8 * K, MoveOutcome::Stale).unwrap();
        pins.forget(7 * K..9 * K);
        assert_eq!(place(&pins, pin, 0), None);
        assert_eq!(place(&pins, pin, K), Some((9 * K, K, true)));
        pins.remove(pin);
        assert_eq!(
            [pins.release(), pins.release()],
            [Some(9 * K..10 * K), None]
        );
    }
}
