//! The benchmarks' results as a table.

use rockfall_bench::{BenchRow, BenchTarget, Series};

use super::BenchOutcome;
use crate::cli::text::columns;

const HEADINGS: [&str; 7] = [
    "measure",
    "median (range)",
    "baseline",
    "median (range)",
    "ratio",
    "target",
    "",
];

pub(super) fn render(outcomes: &[BenchOutcome], quick: bool) -> String {
    let mut lines = vec![HEADINGS.map(String::from).to_vec()];
    for outcome in outcomes {
        lines.extend(outcome.rows.iter().map(|row| cells(row, quick)));
        if outcome.error.is_some() {
            lines.push(vec![outcome.name.into(), "not measured".into()]);
        }
    }
    columns(&lines)
}

fn cells(row: &BenchRow, quick: bool) -> Vec<String> {
    let figures = |series: &Series| {
        let [median, min, max] = [series.median, series.min, series.max].map(rounded);
        format!("{median} {} ({min}..{max})", row.unit)
    };
    let baseline = row.baseline.as_ref();
    let comparison = match (row.target, baseline) {
        (BenchTarget::ExcessAtMost(_), Some(baseline)) => {
            format!("{:+.1}", row.measure.median - baseline.median)
        }
        _ => row.ratio.map_or(String::new(), |it| format!("{it:.2}x")),
    };
    let verdict = match (quick || matches!(row.target, BenchTarget::None), row.met) {
        (true, _) => "",
        (false, true) => "met",
        (false, false) => "MISSED",
    };
    vec![
        row.measure.label.clone(),
        figures(&row.measure),
        baseline.map_or(String::new(), |series| series.label.clone()),
        baseline.map_or(String::new(), figures),
        comparison,
        row.target.to_string(),
        verdict.into(),
    ]
}

/// Three significant digits, but every digit before the point, and at most three after it.
fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}
