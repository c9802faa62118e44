//! What every benchmark is given, and how it takes its samples.

use std::path::PathBuf;

use rockfall_lab::{Accel, KernelSpec};

use crate::{BenchRow, BenchTarget, Result, Series};

/// How to measure.
#[derive(Clone, Debug)]
pub struct Setup {
    /// How many samples each figure is the median of.
    pub rounds: usize,
    /// Uses loads too small for meaningful figures, only to show that the benchmarks run.
    pub quick: bool,
    /// The `rockfall` command, for the processes that a benchmark starts.
    pub program: PathBuf,
    /// What the guests boot.
    pub kernel: KernelSpec,
    /// How the guests' CPUs run.
    pub accel: Accel,
}

impl Setup {
    /// The size of a load: the real one, or the one for a quick run.
    pub fn full_or_quick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// One row, from rounds that each give the measure and then its baseline.
    pub(crate) fn compare(
        &self,
        unit: &'static str,
        [measure, baseline]: [&str; 2],
        target: BenchTarget,
        round: impl FnMut() -> Result<[f64; 2]>,
    ) -> Result<Vec<BenchRow>> {
        let [ours, theirs] = self.sample(round)?;
        let (ours, theirs) = (Series::new(measure, &ours), Series::new(baseline, &theirs));
        Ok(vec![BenchRow::new(unit, ours, Some(theirs), target)])
    }

    /// One row with an absolute target, from rounds that each give the measure.
    pub(crate) fn measure(
        &self,
        unit: &'static str,
        label: &str,
        target: BenchTarget,
        mut round: impl FnMut() -> Result<f64>,
    ) -> Result<Vec<BenchRow>> {
        let [samples] = self.sample(|| Ok([round()?]))?;
        let measure = Series::new(label, &samples);
        Ok(vec![BenchRow::new(unit, measure, None, target)])
    }

    /// Samples all `N` figures in each round, so that the machine's load affects them equally.
    pub fn sample<const N: usize>(
        &self,
        mut round: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<[Vec<f64>; N]> {
        let mut series = [const { Vec::new() }; N];
        for _ in 0..self.rounds {
            for (samples, sample) in series.iter_mut().zip(round()?) {
                samples.push(sample);
            }
        }
        Ok(series)
    }
}
