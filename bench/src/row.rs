//! One line of results: a measurement, its baseline, and the target that it must reach.

use std::fmt;

use serde::Serialize;

/// The samples of one figure.
#[derive(Clone, Debug, Serialize)]
pub struct Series {
    /// What was measured, in a few words.
    pub label: String,
    /// The middle sample, or the mean of the middle two.
    pub median: f64,
    /// The least sample.
    pub min: f64,
    /// The greatest sample.
    pub max: f64,
    /// All samples, in the order in which they were taken.
    pub samples: Vec<f64>,
}

impl Series {
    /// Summarises the samples. With none, the figures are NaN and meet no target.
    pub fn new(label: impl Into<String>, samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let at = |index: usize| sorted.get(index).copied().unwrap_or(f64::NAN);
        let last = sorted.len().saturating_sub(1);
        Self {
            label: label.into(),
            median: at(last / 2).midpoint(at(last.div_ceil(2))),
            min: at(0),
            max: at(last),
            samples: samples.to_vec(),
        }
    }
}

/// What a row must reach. A value equal to the limit meets the target.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BenchTarget {
    /// A lower limit on the measure divided by the baseline.
    RatioAtLeast(f64),
    /// An upper limit on the measure divided by the baseline.
    RatioAtMost(f64),
    /// An upper limit on the measure minus the baseline.
    ExcessAtMost(f64),
    /// A lower limit on the measure.
    AtLeast(f64),
    /// An upper limit on the measure.
    AtMost(f64),
    /// The row is only shown, and counts as met.
    None,
}

impl fmt::Display for BenchTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::RatioAtLeast(limit) => write!(f, ">= {limit:.2}x"),
            Self::RatioAtMost(limit) => write!(f, "<= {limit:.2}x"),
            Self::ExcessAtMost(limit) => write!(f, "<= +{limit}"),
            Self::AtLeast(limit) => write!(f, ">= {limit}"),
            Self::AtMost(limit) => write!(f, "<= {limit}"),
            Self::None => Ok(()),
        }
    }
}

/// A measure beside its baseline.
#[derive(Clone, Debug, Serialize)]
pub struct BenchRow {
    /// The unit of both the measure and the baseline, such as `Gb/s`.
    pub unit: &'static str,
    /// The measurement of rockfall.
    pub measure: Series,
    /// What the measure is compared with, unless its target is absolute.
    pub baseline: Option<Series>,
    /// The measure's median divided by the baseline's.
    pub ratio: Option<f64>,
    /// What the measure must reach.
    pub target: BenchTarget,
    /// Whether the target was reached.
    pub met: bool,
}

impl BenchRow {
    /// Judges the medians against `target`. An absolute target needs no `baseline`.
    pub(crate) fn new(
        unit: &'static str,
        measure: Series,
        baseline: Option<Series>,
        target: BenchTarget,
    ) -> Self {
        let (ours, theirs) = (measure.median, baseline.as_ref().map(|it| it.median));
        let ratio = theirs.map(|theirs| ours / theirs);
        let met = match target {
            BenchTarget::RatioAtLeast(limit) => ratio.is_some_and(|ratio| ratio >= limit),
            BenchTarget::RatioAtMost(limit) => ratio.is_some_and(|ratio| ratio <= limit),
            BenchTarget::ExcessAtMost(limit) => theirs.is_some_and(|theirs| ours - theirs <= limit),
            BenchTarget::AtLeast(limit) => ours >= limit,
            BenchTarget::AtMost(limit) => ours <= limit,
            BenchTarget::None => true,
        };
        Self {
            unit,
            measure,
            baseline,
            ratio,
            target,
            met,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_of_the_sorted_samples() {
        let odd = Series::new("", &[9.0, 1.0, 2.0]);
        assert_eq!((odd.min, odd.median, odd.max), (1.0, 2.0, 9.0));
        assert_eq!(Series::new("", &[9.0, 1.0, 2.0, 4.0]).median, 3.0);
    }

    #[test]
    fn a_target_is_met_at_its_limit_and_not_beyond() {
        let met = |ours: &[f64], target| {
            let baseline = Some(Series::new("", &[4.0]));
            BenchRow::new("", Series::new("", ours), baseline, target).met
        };
        for (target, within, beyond) in [
            (BenchTarget::RatioAtLeast(1.5), 6.0, 5.9),
            (BenchTarget::RatioAtMost(1.5), 6.0, 6.1),
            (BenchTarget::ExcessAtMost(3.0), 7.0, 7.1),
            (BenchTarget::AtLeast(3.0), 3.0, 2.9),
            (BenchTarget::AtMost(3.0), 3.0, 3.1),
        ] {
            assert!(met(&[within], target), "{target}");
            assert!(!met(&[beyond], target) && !met(&[], target), "{target}");
        }
    }
}
