//! A linear axis of a chart.

/// Maps the values from 0 to `end` onto the pixels from `from` to `to`, which may run backwards.
pub(super) struct Axis {
    end: f64,
    from: f64,
    to: f64,
}

impl Axis {
    pub(super) fn new(end: f64, from: f64, to: f64) -> Self {
        let end = if end > 0.0 { end } else { 1.0 };
        Self { end, from, to }
    }

    /// The value's position, rounded to a tenth of a pixel to keep the file small.
    pub(super) fn pixel_of(&self, value: f64) -> f64 {
        let share = (value / self.end).clamp(0.0, 1.0);
        to_tenths(self.from + share * (self.to - self.from))
    }

    /// Evenly spaced round values from 0, with at most `max_intervals` intervals.
    pub(super) fn ticks(&self, max_intervals: u32) -> impl Iterator<Item = f64> {
        let min_step = self.end / f64::from(max_intervals);
        let unit = 10f64.powf(min_step.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].map(|it| it * unit).into_iter();
        let step = steps.find(|step| *step >= min_step).unwrap_or(10.0 * unit);
        let ticks = (0..=max_intervals).map(move |index| f64::from(index) * step);
        ticks.take_while(|tick| *tick <= self.end)
    }
}

pub(super) fn to_tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}
