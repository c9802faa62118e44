//! Folds a stream of frames into a few arrows: similar frames that are close in time share one.
//!
//! How coarse the folding must be is not known until the last frame. So the frames are folded at
//! several levels of coarseness ("grains") at once. A folding is dropped once it has too many
//! arrows, and the finest that remains is used.

use rockfall_clock::duration;

use super::Route;
use super::label::{ArrowKind, Label};
use crate::words::counted;

/// A pause of more seconds than this ends a burst.
const MAX_PAUSE_SECONDS: f64 = 0.1;

/// Each grain: which frames may share a burst, and its longest pause in seconds. Finest first.
const GRAINS: [(Mix, f64); 8] = [
    (Mix::Nothing, 0.0),
    (Mix::Repeats, MAX_PAUSE_SECONDS),
    (Mix::Ordinary, MAX_PAUSE_SECONDS),
    (Mix::Ordinary, f64::INFINITY),
    (Mix::Family, MAX_PAUSE_SECONDS),
    (Mix::Family, f64::INFINITY),
    (Mix::All, 1.0),
    (Mix::All, f64::INFINITY),
];

#[derive(Clone, Copy)]
enum Mix {
    Nothing,
    Repeats,
    /// Repeats, and data packets that are neither retransmitted nor touched by a rule.
    Ordinary,
    Family,
    All,
}

/// The frames of one burst that have the same label.
#[derive(Clone, Debug)]
pub(crate) struct Arrow {
    pub(crate) label: Label,
    pub(crate) count: u64,
    pub(crate) at: f64,
    pub(crate) last_at: f64,
    /// The number of the first frame.
    pub(crate) frame: u64,
    /// The first frame's PSN, unless that frame is a MAD or is not RoCE.
    pub(crate) psn: Option<u32>,
}

/// Frames that followed one another. Its arrows are in the order in which each first came.
#[derive(Debug)]
pub(crate) struct Burst {
    pub(crate) arrows: Vec<Arrow>,
    pub(crate) at: f64,
    pub(crate) last_at: f64,
}

pub(super) struct FrameFolder {
    /// Finest first. The last is never dropped.
    foldings: Vec<Folding>,
    max_arrows: usize,
    max_kinds: usize,
}

struct Folding {
    grain: (Mix, f64),
    bursts: Vec<Burst>,
    arrows: usize,
}

impl FrameFolder {
    /// The result has at most `max_arrows` arrows, or else one for each kind. Kinds beyond
    /// `max_kinds` share one more arrow for each sender and receiver.
    pub(super) fn new(max_arrows: usize, max_kinds: usize) -> Self {
        let folding = |grain| Folding {
            grain,
            bursts: Vec::new(),
            arrows: 0,
        };
        let foldings = GRAINS.map(folding).into();
        Self {
            foldings,
            max_arrows,
            max_kinds,
        }
    }

    /// Takes one frame, as an arrow whose count is 1.
    pub(super) fn push(&mut self, arrow: &Arrow) {
        let mut remaining = self.foldings.len();
        self.foldings.retain_mut(|folding| {
            folding.push(arrow, self.max_kinds);
            remaining -= 1;
            folding.arrows <= self.max_arrows || remaining == 0
        });
    }

    /// Sorts by frame number, because a frame that might have been a sniffer's copy was pushed
    /// late.
    pub(super) fn finish(mut self) -> Vec<Burst> {
        let mut bursts = self.foldings.swap_remove(0).bursts;
        for burst in &mut bursts {
            burst.arrows.sort_by_key(|arrow| arrow.frame);
            burst.at = burst.at.min(burst.arrows[0].at);
        }
        bursts.sort_by_key(|burst| burst.arrows[0].frame);
        bursts
    }
}

impl Folding {
    fn push(&mut self, arrow: &Arrow, max_kinds: usize) {
        match self.bursts.last_mut() {
            Some(burst) if burst.accepts(arrow, self.grain) => {
                self.arrows -= burst.arrows.len();
                burst.push(arrow, max_kinds);
                self.arrows += burst.arrows.len();
            }
            _ => {
                self.arrows += 1;
                self.bursts.push(Burst {
                    arrows: vec![arrow.clone()],
                    at: arrow.at,
                    last_at: arrow.at,
                });
            }
        }
    }
}

impl Burst {
    /// Whether its arrows hide the order in which the frames came.
    pub(crate) fn is_mixed(&self) -> bool {
        self.arrows.len() > 1 && self.arrows.iter().any(|arrow| arrow.count > 1)
    }

    pub(crate) fn in_words(&self) -> String {
        let frames = counted(self.arrows.iter().map(|it| it.count).sum(), "frame");
        format!(
            "{frames} over {}",
            duration::show_seconds(self.last_at - self.at)
        )
    }

    fn accepts(&self, arrow: &Arrow, (mix, pause): (Mix, f64)) -> bool {
        let (first, next) = (&self.arrows[0].label, &arrow.label);
        arrow.at - self.last_at <= pause
            && match mix {
                Mix::Nothing => false,
                Mix::Repeats => first == next,
                Mix::Ordinary => first == next || first.is_ordinary() && next.is_ordinary(),
                Mix::Family => first.kind.family() == next.kind.family(),
                Mix::All => true,
            }
    }

    fn push(&mut self, arrow: &Arrow, max_kinds: usize) {
        self.last_at = self.last_at.max(arrow.at);
        let find = |label: Label| self.arrows.iter().position(|it| it.label == label);
        let (mut label, mut existing) = (arrow.label, find(arrow.label));
        if existing.is_none() && self.arrows.len() >= max_kinds {
            label = overflow_label(label.route);
            existing = find(label);
        }
        match existing {
            Some(index) => {
                let existing = &mut self.arrows[index];
                (existing.count, existing.last_at) = (existing.count + 1, self.last_at);
                if arrow.frame < existing.frame {
                    (existing.frame, existing.at, existing.psn) =
                        (arrow.frame, arrow.at, arrow.psn);
                }
            }
            None => self.arrows.push(Arrow { label, ..*arrow }),
        }
    }
}

fn overflow_label(route: Route) -> Label {
    Label {
        kind: ArrowKind::OtherKinds,
        route: route.without_nics(),
        is_retransmission: false,
        rule: None,
        hosts: None,
    }
}

#[cfg(test)]
mod tests {
    use rockfall_wire::mad::cm::{self, RejectReason};
    use rockfall_wire::{Operation, Service};

    use super::*;

    fn fold(max: usize, kinds: impl IntoIterator<Item = ArrowKind>) -> Vec<Vec<(String, u64)>> {
        let mut folder = FrameFolder::new(max, max);
        for (frame, kind) in (1..).zip(kinds) {
            folder.push(&Arrow {
                label: Label {
                    kind,
                    ..overflow_label(Route::of_pair(false))
                },
                count: 1,
                at: 0.0,
                last_at: 0.0,
                frame,
                psn: None,
            });
        }
        let show = |arrow: &Arrow| (arrow.label.kind.name(), arrow.count);
        let bursts = folder.finish().into_iter();
        bursts
            .map(|it| it.arrows.iter().map(show).collect())
            .collect()
    }

    const REQ: ArrowKind = ArrowKind::Cm(cm::Kind::Req);
    const SEND: ArrowKind = ArrowKind::Data(Service::Rc, Operation::Send);
    const ACK: ArrowKind = ArrowKind::Data(Service::Rc, Operation::Acknowledge);

    #[test]
    fn frames_are_folded_only_past_the_limit_on_arrows() {
        assert_eq!(fold(3, [REQ; 3]).len(), 3);
        assert_eq!(fold(3, [REQ; 4]), [[("REQ".to_owned(), 4)]]);
    }

    #[test]
    fn an_rnr_nak_keeps_its_place_among_thousands_of_sends() {
        let work = || [SEND, ACK].repeat(1000);
        let bursts = fold(
            8,
            [vec![REQ], work(), vec![ArrowKind::Rnr], work()].concat(),
        );
        let firsts: Vec<_> = bursts.iter().map(|it| (&*it[0].0, it[0].1)).collect();
        assert_eq!(
            firsts,
            [("REQ", 1), ("SEND", 1000), ("RNR NAK", 1), ("SEND", 1000)]
        );
    }

    #[test]
    fn every_frame_is_counted_however_many_kinds_there_are() {
        let arrows = fold(8, (0..5000).map(|code| ArrowKind::Rej(RejectReason(code)))).concat();
        assert_eq!(arrows.len(), 9);
        assert_eq!(arrows.iter().map(|it| it.1).sum::<u64>(), 5000);
    }
}
