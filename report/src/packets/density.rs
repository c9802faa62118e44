//! How many frames each host sent over time, in a fixed number of bins that widen as time goes on.

use std::collections::BTreeMap;

use super::label::Label;

const BINS: usize = 400;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bin {
    pub(crate) frames: u64,
    /// How many of the frames a rule acted on.
    pub(crate) touched: u64,
}

#[derive(Debug)]
pub(crate) struct Density {
    /// The width of a bin, in seconds.
    pub(crate) width: f64,
    /// The key is the sender's lifeline, or `None` if the sender has none.
    pub(crate) bins: BTreeMap<Option<usize>, Vec<Bin>>,
}

impl Density {
    /// The bins cover at least `span` seconds before they first widen.
    pub(super) fn new(span: f64) -> Self {
        Self {
            width: (span * 1.25 / BINS as f64).max(1e-6),
            bins: BTreeMap::new(),
        }
    }

    pub(super) fn push(&mut self, at: f64, label: &Label) {
        while (at / self.width) as usize >= BINS {
            self.widen();
        }
        let bins = self.bins.entry(label.route.lifelines()[0]);
        let bin =
            &mut bins.or_insert_with(|| vec![Bin::default(); BINS])[(at / self.width) as usize];
        bin.frames += 1;
        bin.touched += u64::from(label.rule.is_some());
    }

    fn widen(&mut self) {
        self.width *= 2.0;
        let join = |pair: &[Bin]| Bin {
            frames: pair[0].frames + pair[1].frames,
            touched: pair[0].touched + pair[1].touched,
        };
        for bins in self.bins.values_mut() {
            *bins = bins.chunks(2).map(join).collect();
            bins.resize(BINS, Bin::default());
        }
    }
}
