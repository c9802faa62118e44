//! Everything that a report takes from a capture, gathered in one pass and in bounded memory.

mod density;
mod fold;
mod label;
mod lifelines;
mod load;

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use rockfall_fault::{Direction, Touch};
use rockfall_wire::Frame;
use rockfall_wire::mad::Mad;

pub(super) use density::{Bin, Density};
pub(super) use fold::{Arrow, Burst};
pub(super) use label::{ArrowKind, Label};
pub(super) use lifelines::{Lifeline, Route};
pub(super) use load::LoadSeries;

use super::events::{self, EventOrder, TimelineEvent, Tone};
use super::words::clipped;
use crate::record::Record;
use fold::FrameFolder;
use lifelines::RunHosts;
use load::LoadMeter;
use rockfall_inspect::capture::{self, Analysis, FrameOutcome, Summary, Unchecked};

/// The limit on arrows, which the intervals between a run's events share.
const ARROW_LIMIT: SharedLimit = SharedLimit {
    total: 120,
    min: 6,
    max: 48,
};
/// The limit on kinds of packet that get their own arrow at the coarsest folding, shared in the
/// same way.
const KIND_LIMIT: SharedLimit = SharedLimit {
    total: 2400,
    min: 8,
    max: 64,
};
const MAX_RULES: usize = 256;
const MAX_RULE_NAME_CHARS: usize = 80;
const CAPTURED_TWICE: FrameOutcome = FrameOutcome::Unchecked(Unchecked::CapturedTwice);

/// A capture's summary, and its frames folded into the arrows of a sequence diagram.
#[derive(Debug)]
pub struct Packets {
    /// The analysis of the capture, with its warnings.
    pub summary: Summary,
    /// The run's events, without the quotes. No burst spans one of these.
    pub(super) events: Vec<TimelineEvent>,
    /// The lines that the run's kernels and programs wrote. They are many, so they do not end a
    /// burst.
    pub(super) quotes: Vec<TimelineEvent>,
    /// The bursts before each event, and then those after the last.
    pub(super) intervals: Vec<Vec<Burst>>,
    pub(super) density: Density,
    /// The time of the first frame, from which the summary's times count. It is negative if a guest
    /// sent frames before the first step.
    pub(super) first_frame_at: f64,
    /// From left to right. There are at least two.
    pub(super) lifelines: Vec<Lifeline>,
    /// The names of the rules that labels refer to.
    pub(super) rules: Vec<String>,
    /// The load at the start of each of the run's traces.
    pub(super) loads: Vec<LoadSeries>,
}

impl Packets {
    /// Reads a capture that was made by any tool.
    pub fn of_capture(input: impl Read) -> Result<Self, capture::CaptureError> {
        let (mut reader, mut analysis) = (CaptureReader::new(None), Analysis::of_sniffer());
        let warnings = reader.read(input, &mut analysis)?;
        Ok(reader.finish(analysis.finish(warnings)))
    }

    /// Wraps a summary, with no arrows, for a caller that draws no diagram.
    pub fn of_summary(summary: Summary) -> Self {
        CaptureReader::new(None).finish(summary)
    }

    /// Reads a run's capture. If that cannot be done there are no packets, and a warning says why.
    pub fn of_run(record: &Record, capture: &Path) -> Self {
        let (mut reader, mut analysis) = (CaptureReader::new(Some(record)), Analysis::default());
        let read = File::open(capture).map_err(|cause| cause.to_string());
        let read = read.and_then(|file| {
            reader
                .read(file, &mut analysis)
                .map_err(|it| it.to_string())
        });
        let mut packets = reader.finish(analysis.finish(Vec::new()));
        // The analysis warns of frames that a sniffer may have missed, but a run's capture misses
        // none.
        packets.summary.warnings =
            read.unwrap_or_else(|cause| vec![format!("the run's capture cannot be read: {cause}")]);
        packets
    }
}

struct CaptureReader {
    packets: Packets,
    /// `None` for a capture without a run. Only a run's diagram shows ARP and NDP frames.
    hosts: Option<RunHosts>,
    /// Without a run: the hosts on the left and on the right.
    end_ips: Option<[IpAddr; 2]>,
    /// The time that counts as zero.
    origin: Option<Duration>,
    folding: FrameFolder,
    load: LoadMeter,
}

impl CaptureReader {
    fn new(run: Option<&Record>) -> Self {
        let events = run.map(events::run_events).unwrap_or_default().into_iter();
        let (quotes, events): (_, Vec<_>) = events.partition(|it| it.tone == Tone::Quote);
        let origin = run.and_then(|it| Duration::try_from_secs_f64(it.capture_origin).ok());
        Self {
            hosts: run.map(RunHosts::new),
            end_ips: None,
            // A run that never reached its first step has no origin.
            origin: origin.filter(|_| !events.is_empty()),
            folding: new_frame_folder(&events),
            load: LoadMeter::new(run.map_or(&[], |run| &run.traces)),
            packets: Packets {
                summary: Summary::default(),
                intervals: Vec::new(),
                density: Density::new(events.last().map_or(0.0, |event| event.at)),
                events,
                quotes,
                first_frame_at: 0.0,
                lifelines: Vec::new(),
                rules: Vec::new(),
                loads: Vec::new(),
            },
        }
    }

    /// Returns the warnings about the file.
    fn read(
        &mut self,
        input: impl Read,
        analysis: &mut Analysis,
    ) -> Result<Vec<String>, capture::CaptureError> {
        let mut observer = |record: &capture::CapturedFrame<'_>, outcome| self.see(record, outcome);
        let warnings = capture::read_frames(input, |it| analysis.see_with(it, &mut observer));
        analysis.resolve_suspect(false, &mut observer);
        warnings
    }

    fn see(&mut self, captured: &capture::CapturedFrame<'_>, outcome: FrameOutcome) {
        let origin = *self.origin.get_or_insert(captured.time);
        if captured.number == 1 {
            self.packets.first_frame_at = captured.time.as_secs_f64() - origin.as_secs_f64();
        }
        let frame = Frame::parse(captured.frame).unwrap_or(Frame::Other(None));
        let is_run = self.hosts.is_some();
        let packet = match &frame {
            Frame::Roce(packet) if matches!(outcome, FrameOutcome::Checked { .. }) => Some(packet),
            // A run captures at one point, so a second copy of a frame is a real duplicate.
            Frame::Roce(packet) if is_run && outcome == CAPTURED_TWICE => Some(packet),
            Frame::Roce(_) => return,
            _ if captured.time < origin => return,
            Frame::Arp(_) | Frame::Ndp(_) if is_run => None,
            _ if captured.rule.is_some() => None,
            _ => return,
        };
        let time = captured.time.saturating_sub(origin);
        let at = time.as_secs_f64();
        let mad = packet.filter(|packet| packet.is_mad());
        let mad = mad.and_then(|packet| Mad::parse(packet.payload).ok());
        if let Some(packet) = packet {
            let has_arrived = !matches!(captured.rule, Some((_, Touch::Taken)));
            self.load
                .see(at, &packet.envelope, mad.as_ref(), has_arrived);
        }
        let label = self.label(
            captured,
            &frame,
            ArrowKind::of(&frame, mad.as_ref()),
            outcome,
        );
        self.close_intervals_before((time.as_micros() as u64, captured.number));
        self.packets.density.push(at, &label);
        self.folding.push(&Arrow {
            label,
            count: 1,
            at,
            last_at: at,
            frame: captured.number,
            psn: (packet.filter(|_| mad.is_none())).map(|it| it.headers.bth.psn.get()),
        });
    }

    fn label(
        &mut self,
        captured: &capture::CapturedFrame<'_>,
        frame: &Frame<'_>,
        kind: ArrowKind,
        outcome: FrameOutcome,
    ) -> Label {
        let (from, is_repeat) = match outcome {
            FrameOutcome::Checked { from, is_repeat } => (from, is_repeat),
            _ => (0, outcome == CAPTURED_TWICE),
        };
        let (route, hosts) = match (&mut self.hosts, frame.addresses()) {
            (Some(run), addresses) => {
                let route = run.route(captured, frame);
                let has_both_ends = route.from.and(route.to).is_some();
                (route, addresses.filter(|_| !has_both_ends))
            }
            (None, Some(hosts)) => {
                let (is_leftward, hosts) = self.direction_by_address(hosts, kind, from);
                (Route::of_pair(is_leftward), hosts)
            }
            (None, None) => (
                Route::of_pair(captured.direction == Some(Direction::Out)),
                None,
            ),
        };
        Label {
            kind,
            route,
            is_retransmission: is_repeat && !kind.is_answer(),
            rule: captured
                .rule
                .map(|(name, touch)| (self.rule_index(name), touch)),
            hosts,
        }
    }

    /// Whether a frame goes leftward, and its hosts unless they are the diagram's ends. The ends
    /// are the hosts of the first packet. If both ends have one address, `sender` decides: it is
    /// the index of the connection's end that sent the frame.
    fn direction_by_address(
        &mut self,
        (from, to): (IpAddr, IpAddr),
        kind: ArrowKind,
        sender: usize,
    ) -> (bool, Option<(IpAddr, IpAddr)>) {
        let [left, right] = *self.end_ips.get_or_insert([from, to]);
        match (from == left || to == right, from == right || to == left) {
            _ if (from, to) == (left, right) => (left == right && sender == 1, None),
            _ if (from, to) == (right, left) => (true, None),
            (false, false) => (kind.is_answer(), Some((from, to))),
            (is_rightward, _) => (!is_rightward, Some((from, to))),
        }
    }

    /// The index of a rule's name. All names beyond the limit share one index.
    fn rule_index(&mut self, name: &str) -> usize {
        let (rules, name) = (&mut self.packets.rules, clipped(name, MAX_RULE_NAME_CHARS));
        rules.iter().position(|it| *it == name).unwrap_or_else(|| {
            match rules.len() {
                ..MAX_RULES => rules.push(name),
                MAX_RULES => rules.push("another rule".to_owned()),
                _ => {}
            }
            rules.len() - 1
        })
    }

    fn close_intervals_before(&mut self, moment: EventOrder) {
        let Packets {
            events, intervals, ..
        } = &mut self.packets;
        while (events.get(intervals.len())).is_some_and(|event| event.sort_key() < moment) {
            intervals.push(std::mem::replace(&mut self.folding, new_frame_folder(events)).finish());
        }
    }

    fn finish(self, summary: Summary) -> Packets {
        let mut packets = self.packets;
        packets.intervals.push(self.folding.finish());
        (packets.intervals).resize_with(packets.events.len() + 1, Vec::new);
        let end_ips = self.end_ips.map(|end_ips| end_ips.map(|it| it.to_string()));
        packets.lifelines = match self.hosts {
            Some(hosts) => hosts.finish(),
            None => end_ips.unwrap_or_default().map(Lifeline::named).into(),
        };
        packets.summary = summary;
        packets.loads = self.load.finish();
        packets
    }
}

/// A total that is divided among the intervals. Each interval gets from `min` to `max`.
struct SharedLimit {
    total: usize,
    min: usize,
    max: usize,
}

fn new_frame_folder(events: &[TimelineEvent]) -> FrameFolder {
    let share_of = |it: SharedLimit| (it.total / (events.len() + 1)).clamp(it.min, it.max);
    FrameFolder::new(share_of(ARROW_LIMIT), share_of(KIND_LIMIT))
}
