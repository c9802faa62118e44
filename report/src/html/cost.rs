//! What the traces measured: a table, and for each function a plot of the time of a call against
//! the load.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};
use rockfall_clock::duration;

use super::axis::{Axis, to_tenths};
use crate::packets::LoadSeries;
use crate::record::RecordedTrace;
use crate::words::number;

const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 330.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 48.0;
const BOTTOM: f64 = HEIGHT - 46.0;
/// Each axis is this many times as long as its largest value.
const AXIS_HEADROOM: f64 = 1.08;

/// The median and the 90th percentile of the calls in one trace, in seconds.
struct TimedTrace {
    /// The trace's index in the run's traces, and so in each series of loads.
    index: usize,
    median: f64,
    p90: f64,
}

pub(super) fn traces(traces: &[RecordedTrace], loads: &[LoadSeries]) -> Markup {
    let mut by_function: BTreeMap<&str, Vec<TimedTrace>> = BTreeMap::new();
    for (index, trace) in traces.iter().enumerate() {
        if let Some((median, p90)) = trace.median.zip(trace.p90) {
            let timed_traces = by_function.entry(&trace.function).or_default();
            timed_traces.push(TimedTrace { index, median, p90 });
        }
    }
    html! {
        @for (function, timed_traces) in &by_function {
            @if let Some(load) = most_varied_series(loads, timed_traces) { (figure(function, load, timed_traces)) }
        }
        (table(traces, loads))
        @for trace in traces.iter().filter(|trace| trace.median.is_none()) {
            p {
                "Calls of " code { (trace.function) } ": " b { (number(trace.calls)) }
                @for (caller, calls) in &trace.under { "; under " code { (caller) } ": " b { (number(*calls)) } }
            }
        }
    }
}

/// The series that differs most between these traces. A rate is taken only if no other series
/// differs, because a rate also varies by chance.
fn most_varied_series<'a>(
    loads: &'a [LoadSeries],
    timed_traces: &[TimedTrace],
) -> Option<&'a LoadSeries> {
    let spread = |load: &LoadSeries| {
        let values = || timed_traces.iter().map(|it| load.values[it.index]);
        values().max().unwrap_or(0) - values().min().unwrap_or(0)
    };
    let varied = loads.iter().filter(|load| spread(load) > 0);
    varied.min_by_key(|load| (load.is_rate, Reverse(spread(load))))
}

fn table(traces: &[RecordedTrace], loads: &[LoadSeries]) -> Markup {
    let rows = (traces.iter().enumerate()).filter(|(_, it)| it.median.is_some());
    let columns = Vec::from_iter(loads.iter().flat_map(|load| {
        let subset = load.subset.iter().map(|it| (it.name, &it.values));
        [(load.name, &load.values)].into_iter().chain(subset)
    }));
    html! {
        @if rows.clone().next().is_some() {
            .wide { table {
                tr {
                    th { "Trace" } th { "Function" }
                    @for (name, _) in &columns { th.number { (name) } }
                    @for name in ["Calls", "Median", "90th percentile", "Longest"] { th.number { (name) } }
                }
                @for (index, trace) in rows {
                    tr {
                        td { (trace.name) }
                        td { code { (trace.function) } }
                        @for (_, values) in &columns { td.number { (number(values[index])) } }
                        td.number { (number(trace.calls)) }
                        @for time in [trace.median, trace.p90, trace.max] { td.number { (time.map(duration::show_seconds).unwrap_or_default()) } }
                    }
                }
            } }
        }
    }
}

fn figure(function: &str, load: &LoadSeries, timed_traces: &[TimedTrace]) -> Markup {
    let mut points = Vec::from_iter(timed_traces.iter().map(|it| (load.values[it.index], it)));
    points.sort_by_key(|&(load, _)| load);
    let max_load = points.last().map_or(0, |&(load, _)| load);
    let max_time = timed_traces.iter().map(|it| it.p90).fold(0.0, f64::max);
    let x = Axis::new(max_load as f64 * AXIS_HEADROOM, LEFT, RIGHT);
    let y = Axis::new(max_time * AXIS_HEADROOM, BOTTOM, TOP);
    let subset = load.subset.as_ref();
    let (with_subset, without_subset): (Vec<_>, _) = (points.into_iter())
        .partition(|(_, it)| subset.is_some_and(|subset| subset.values[it.index] > 0));
    let curves = [
        ("marked", subset.map(|it| it.if_any), with_subset),
        ("plain", subset.map(|it| it.if_none), without_subset),
    ];
    let curves = curves.iter().filter(|(.., points)| !points.is_empty());
    let load_name = load.name.to_lowercase();
    html! {
        figure.wide {
            svg.plot viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label={ "The time of a call against the " (load_name) } {
                (grid(&x, &y, &load_name))
                @for (row, (class, legend, points)) in (1..).zip(curves) {
                    @let height = 17.0 * f64::from(row);
                    g class=(class) {
                        @if let Some(legend) = legend {
                            circle cx=(LEFT + 18.0) cy=(height - 4.0) r="4" {}
                            text x=(LEFT + 28.0) y=(height) { (legend) }
                        }
                        (curve(points, &x, &y))
                    }
                }
            }
            figcaption.hint {
                "What one call of " code { (function) } " costs the kernel. A dot is a trace's median, "
                "and its whisker reaches the 90th percentile. " (load.name) " are counted from the capture."
            }
        }
    }
}

fn grid(x: &Axis, y: &Axis, load_name: &str) -> Markup {
    html! {
        @for tick in y.ticks(6) {
            line.grid x1=(LEFT) x2=(RIGHT) y1=(y.pixel_of(tick)) y2=(y.pixel_of(tick)) {}
            text.tick x=(LEFT - 8.0) y=(to_tenths(y.pixel_of(tick) + 4.0)) text-anchor="end" { (duration::show_seconds(tick)) }
        }
        @for tick in x.ticks(8).filter(|tick| tick.fract() == 0.0) {
            text.tick x=(x.pixel_of(tick)) y=(BOTTOM + 18.0) text-anchor="middle" { (number(tick as u64)) }
        }
        path.base d={ "M" (LEFT) " " (TOP) "V" (BOTTOM) "H" (RIGHT) } {}
        text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 6.0) text-anchor="middle" { (load_name) }
        text transform={ "translate(14 " ((TOP + BOTTOM) / 2.0) ") rotate(-90)" } text-anchor="middle" { "time of one call" }
    }
}

/// Each point is a load, and the trace that ran under it.
fn curve(points: &[(u64, &TimedTrace)], x: &Axis, y: &Axis) -> Markup {
    let pixel_of =
        |&(load, trace): &(u64, &TimedTrace)| (x.pixel_of(load as f64), y.pixel_of(trace.median));
    html! {
        polyline points={ @for (x, y) in points.iter().map(pixel_of) { (x) "," (y) " " } } {}
        @for point @ (_, trace) in points {
            @let ((x, median), p90) = (pixel_of(point), y.pixel_of(trace.p90));
            path d={ "M" (x) " " (median) "V" (p90) "m-4 0h8" } {}
            circle cx=(x) cy=(median) r="4" {}
            text.value x=(to_tenths(x - 7.0)) y=(to_tenths(median - 7.0)) text-anchor="end" { (duration::show_seconds(trace.median)) }
        }
    }
}
