//! An overview of the whole run, to scale: a lane each for the steps, the packets, the links, the
//! host events, the processes and the kernels.

use std::fmt::Write;

use maud::{Markup, html};

use rockfall_clock::duration;

use super::axis::{Axis, to_tenths};
use crate::events::{DiagramColumn, ending};
use crate::packets::Bin;
use crate::record::{Record, RecordedProcess, peer_name};
use crate::timeline::Timeline;
use crate::words::{clipped, counted, number};

const WIDTH: f64 = 1040.0;
/// The width for the lanes' names, in pixels. Host events have longer names.
const LEFT: f64 = 150.0;
const LEFT_WITH_HOST_EVENTS: f64 = 210.0;
const RIGHT: f64 = WIDTH - 24.0;
const LANE_HEIGHT: f64 = 24.0;
/// The height of what is drawn in a lane.
const BAR_HEIGHT: f64 = 18.0;
/// The approximate width of a character.
const CHARACTER_WIDTH: f64 = 6.6;
const MAX_PROCESSES: usize = 10;

/// A lane's name, and its SVG shapes, which lie between y = 0 and y = [`BAR_HEIGHT`].
pub(super) type OverviewLane = (String, Markup);

pub(super) fn overview(timeline: &Timeline) -> Markup {
    let end = end_time(timeline);
    let left = match timeline.run {
        Some(run) if !run.host_events.is_empty() => LEFT_WITH_HOST_EVENTS,
        _ => LEFT,
    };
    let chart = Chart {
        timeline,
        axis: Axis::new(end, left, RIGHT),
        left,
        end,
    };
    let lanes = chart.lanes();
    let bottom = lanes.len() as f64 * LANE_HEIGHT;
    html! {
        svg #overview viewBox={ "0 0 " (WIDTH) " " (bottom + 20.0) } role="img" aria-label="What happened when, to scale" {
            @for tick in chart.axis.ticks(10) {
                @let x = chart.axis.pixel_of(tick);
                line.grid x1=(x) x2=(x) y1="0" y2=(bottom) {}
                text.tick x=(x) y=(bottom + 14.0) text-anchor="middle" { (duration::show_seconds(tick)) }
            }
            @for (index, (name, shapes)) in lanes.iter().enumerate() {
                g transform={ "translate(0 " (index as f64 * LANE_HEIGHT + 3.0) ")" } {
                    text x=(left - 10.0) y="13" text-anchor="end" { (name) }
                    (shapes)
                }
            }
        }
    }
}

fn end_time(timeline: &Timeline) -> f64 {
    let packets = timeline.packets;
    let bursts = packets.intervals.iter().flatten().map(|it| it.last_at);
    let events = packets.events.iter().map(|it| it.at);
    bursts.chain(events).fold(0.0, f64::max)
}

pub(super) struct Chart<'a> {
    timeline: &'a Timeline<'a>,
    axis: Axis,
    left: f64,
    pub(super) end: f64,
}

impl Chart<'_> {
    fn lanes(&self) -> Vec<OverviewLane> {
        let run = self.timeline.run;
        let mut lanes = Vec::from_iter(run.map(|run| self.steps_lane(run)));
        let packets = self.timeline.packets;
        let others = packets.density.bins.contains_key(&None).then_some(None);
        let senders = (0..packets.lifelines.len()).map(Some).chain(others);
        lanes.extend(senders.map(|sender| self.frames_lane(sender)));
        if let Some(run) = run {
            lanes.extend(self.link_lanes(run));
            lanes.extend(self.host_event_lanes(run));
            let mut processes: Vec<_> = run.processes.iter().collect();
            processes.sort_by_key(|process| process.hang.is_none());
            processes.truncate(MAX_PROCESSES);
            processes.sort_by(|a, b| a.started_at.total_cmp(&b.started_at));
            lanes.extend(processes.into_iter().map(|it| self.process_lane(it)));
            lanes.extend((1..=run.peer_count()).map(|peer| self.kernel_lane(run, peer)));
        }
        lanes.retain(|(_, shapes)| !shapes.0.is_empty());
        lanes
    }

    /// A bar shows as much of its text as fits, and all of the text as a tooltip.
    pub(super) fn bar(&self, class: &str, from: f64, to: f64, words: &str) -> Markup {
        let x = self.axis.pixel_of(from);
        let width = to_tenths((self.axis.pixel_of(to) - x).max(2.0));
        let shown = match ((width - 6.0) / CHARACTER_WIDTH) as usize {
            ..6 => String::new(),
            room => clipped(words, room - 1),
        };
        html! {
            g class=(class) {
                title { (words) }
                rect x=(x) width=(width) height=(BAR_HEIGHT) rx="2" {}
                @if !shown.is_empty() { text x=(to_tenths(x + 5.0)) y="13" { (shown) } }
            }
        }
    }

    fn steps_lane(&self, run: &Record) -> OverviewLane {
        let events = self.timeline.packets.events.iter();
        let steps = events.filter_map(|event| match event.place {
            DiagramColumn::Step(number) => Some((number, run.steps.get(number - 1)?)),
            _ => None,
        });
        let shapes = html! {
            @for (number, step) in steps {
                @let class = if step.ok { "step" } else { "bad" };
                a href={ "#step-" (number) } {
                    (self.bar(class, step.at, step.at + step.seconds, &format!("{number}: {}", step.text)))
                }
            }
        };
        ("steps".to_owned(), shapes)
    }

    /// A bar's height is the square root of its count, so that small counts are visible beside
    /// large ones.
    fn frames_lane(&self, sender: Option<usize>) -> OverviewLane {
        let density = &self.timeline.packets.density;
        let peak = density.bins.values().flatten().map(|it| it.frames).max();
        let bins = density.bins.get(&sender).map_or(&[][..], Vec::as_slice);
        let path = |count: fn(&Bin) -> u64| {
            let mut path = String::new();
            for (index, bin) in (0..).zip(bins).filter(|(_, bin)| count(bin) > 0) {
                let x = self.axis.pixel_of(f64::from(index) * density.width);
                let next = self.axis.pixel_of(f64::from(index + 1) * density.width);
                let share = count(bin) as f64 / peak.unwrap_or(1) as f64;
                let (width, height) = ((next - x).max(2.0), (share.sqrt() * BAR_HEIGHT).max(2.0));
                let _ = write!(
                    path,
                    "M{x} {BAR_HEIGHT}v-{height:.1}h{width:.1}V{BAR_HEIGHT}z"
                );
            }
            path
        };
        let total = |count: fn(&Bin) -> u64| bins.iter().map(count).sum::<u64>();
        let shapes = html! {
            g {
                title { (counted(total(|it| it.frames), "frame")) "; rules touched " (number(total(|it| it.touched))) }
                line.base x1=(self.left) x2=(RIGHT) y1=(BAR_HEIGHT) y2=(BAR_HEIGHT) {}
                path.frames d=(path(|it| it.frames)) {}
                path.touched d=(path(|it| it.touched)) {}
            }
        };
        let sender = self.timeline.lifeline_name(sender);
        (format!("from {}", clipped(sender, 15)), shapes)
    }

    fn process_lane(&self, process: &RecordedProcess) -> OverviewLane {
        let (hang, end) = (process.hang.as_ref(), process.ended_at.unwrap_or(self.end));
        let shapes = html! {
            g.running {
                title { (process.name) " " (ending(process)) }
                (self.bar("", process.started_at, hang.map_or(end, |it| it.at), "running"))
                @if let Some(at) = hang.and_then(|it| it.recovered_at) { (self.bar("", at, end, "running")) }
            }
            @if let Some(hang) = hang {
                @let place = hang.functions.first().map_or("the kernel", String::as_str);
                @let words = format!("blocked in {place} for {}", duration::show_seconds(hang.seconds));
                a href="#stacks" { (self.bar("bad", hang.at, hang.recovered_at.unwrap_or(end), &words)) }
            }
        };
        (format!("process {}", clipped(&process.name, 12)), shapes)
    }

    /// A diamond for each report of the peer's kernel, at most one a pixel. The first is labelled.
    fn kernel_lane(&self, run: &Record, peer: usize) -> OverviewLane {
        let mut findings = Vec::from_iter(run.findings.iter().filter(|it| it.peer.max(1) == peer));
        findings.dedup_by_key(|finding| self.axis.pixel_of(finding.at) as u32);
        let shapes = html! {
            @for finding in &findings {
                a href="#stacks" { title { (finding.title) } (self.diamond(finding.at)) }
            }
            @if let Some((first, last)) = findings.first().zip(findings.last()) {
                (self.label_beside(first.at, last.at, &first.kind))
            }
        };
        match run.peer_count() {
            1 => ("kernel reports".to_owned(), shapes),
            _ => (format!("{} kernel", peer_name(peer)), shapes),
        }
    }

    /// A diamond that marks a failure at time `at`.
    pub(super) fn diamond(&self, at: f64) -> Markup {
        html! { path.report d={ "M" (self.axis.pixel_of(at)) " 2l7 7-7 7-7-7z" } {} }
    }

    /// Names the diamonds from `first` to `last`, on the side that has more room.
    pub(super) fn label_beside(&self, first: f64, last: f64, words: &str) -> Markup {
        let (before, after) = (self.axis.pixel_of(first), self.axis.pixel_of(last));
        let (x, anchor) = match before - self.left > RIGHT - after {
            true => (before - 12.0, "end"),
            false => (after + 12.0, "start"),
        };
        html! { text.report x=(to_tenths(x)) y="13" text-anchor=(anchor) { (words) } }
    }
}
