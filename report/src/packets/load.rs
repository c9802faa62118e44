//! Measures the load at the start of each timed trace, from the run's capture.
//!
//! The result is a list of [`LoadSeries`]. The report shows any series in the same way, so a new
//! measure of load needs a change only here.

use std::net::IpAddr;

use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{self, mra, req};
use rockfall_wire::{CommId, Envelope};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::record::RecordedTrace;

/// The limit for pending connects, and again for connections: four times the ports of one address.
const MAX_TRACKED_CONNECTIONS: usize = 1 << 18;

/// A count that has one value for each of the run's traces.
#[derive(Debug)]
pub(crate) struct LoadSeries {
    /// The series' heading, such as "Connections".
    pub(crate) name: &'static str,
    pub(crate) values: Vec<u64>,
    /// Whether the values are rates, such as packets per second, and not counts at one moment.
    pub(crate) is_rate: bool,
    pub(crate) subset: Option<LoadSubset>,
}

/// A part of a series' count that may change the cost of a call.
#[derive(Debug)]
pub(crate) struct LoadSubset {
    pub(crate) name: &'static str,
    pub(crate) values: Vec<u64>,
    /// The legend for the traces in which the subset is not empty.
    pub(crate) if_any: &'static str,
    /// The legend for the other traces.
    pub(crate) if_none: &'static str,
}

/// A connection, named by the sender of its REQ and that sender's communication id.
type RequesterId = (IpAddr, CommId);

#[derive(Default)]
pub(super) struct LoadMeter {
    /// A connect is here from its REQ until its REP or REJ, or until its sender gives up.
    connects: FxHashMap<RequesterId, PendingConnect>,
    /// A connection is here from its REP until a DREQ or a REJ.
    connections: FxHashSet<RequesterId>,
    /// The start time and the index of each trace that has not begun. The earliest is last.
    upcoming: Vec<(f64, usize)>,
    samples: Vec<LoadSample>,
}

struct PendingConnect {
    /// An estimate of when its sender gives up. No packet shows that.
    deadline: f64,
    /// Whether an MRA has told its sender to wait longer.
    is_deferred: bool,
}

/// The load at the start of one trace.
#[derive(Clone, Copy, Default)]
struct LoadSample {
    pending: u64,
    deferred: u64,
    connections: u64,
    /// The packets in the second before the trace.
    packets: u64,
}

impl LoadMeter {
    pub(super) fn new(traces: &[RecordedTrace]) -> Self {
        let timed = (traces.iter().enumerate()).filter(|(_, it)| it.median.is_some());
        Self {
            upcoming: timed.map(|(index, it)| (it.at, index)).rev().collect(),
            samples: vec![LoadSample::default(); traces.len()],
            ..Self::default()
        }
    }

    /// Takes a packet, its MAD if it has one, and whether the packet reached its destination.
    pub(super) fn see(
        &mut self,
        at: f64,
        envelope: &Envelope,
        mad: Option<&Mad>,
        has_arrived: bool,
    ) {
        self.sample_until(at);
        let upcoming = self.upcoming.iter().rev();
        for &(_, index) in upcoming.take_while(|(start, _)| start - at <= 1.0) {
            self.samples[index].packets += 1;
        }
        if let Some(mad) = mad.filter(|_| !self.upcoming.is_empty()) {
            self.see_mad(at, envelope, mad, has_arrived);
        }
    }

    /// Returns each series that is above zero for at least one trace.
    pub(super) fn finish(mut self) -> Vec<LoadSeries> {
        self.sample_until(f64::INFINITY);
        let values = |count: fn(&LoadSample) -> u64| self.samples.iter().map(count).collect();
        let series = |name, count| LoadSeries {
            name,
            values: values(count),
            is_rate: false,
            subset: None,
        };
        let mut all = vec![
            LoadSeries {
                subset: Some(LoadSubset {
                    name: "Deferred",
                    values: values(|it| it.deferred),
                    if_any: "some are deferred: an MRA has told them to wait longer",
                    if_none: "no connect is deferred",
                }),
                ..series("Pending connects", |it| it.pending)
            },
            series("Connections", |it| it.connections),
            LoadSeries {
                is_rate: true,
                ..series("Packets per second", |it| it.packets)
            },
        ];
        all.retain(|series| series.values.iter().any(|&value| value > 0));
        all
    }

    fn see_mad(&mut self, at: f64, envelope: &Envelope, mad: &Mad, has_arrived: bool) {
        let sender = (envelope.source, mad.get(cm::LOCAL_COMM_ID));
        let receiver = (envelope.destination, mad.get(cm::REMOTE_COMM_ID));
        match cm::Kind::of(mad) {
            Some(cm::Kind::Req) => self.see_request(at, sender, mad),
            Some(cm::Kind::Mra) if has_arrived => {
                self.connects.entry(receiver).and_modify(|connect| {
                    connect.deadline += mad.get(mra::SERVICE_TIMEOUT).duration().as_secs_f64();
                    connect.is_deferred = true;
                });
            }
            Some(cm::Kind::Rep) if has_arrived => {
                self.connects.remove(&receiver);
                if self.connections.len() < MAX_TRACKED_CONNECTIONS {
                    self.connections.insert(receiver);
                }
            }
            Some(cm::Kind::Rej | cm::Kind::Dreq | cm::Kind::Drep) => {
                for end in [Some(sender), has_arrived.then_some(receiver)]
                    .iter()
                    .flatten()
                {
                    self.connects.remove(end);
                    self.connections.remove(end);
                }
            }
            _ => {}
        }
    }

    fn see_request(&mut self, at: f64, sender: RequesterId, mad: &Mad) {
        let timeout = mad.get(req::REMOTE_CM_RESPONSE_TIMEOUT).duration();
        let (timeout, tries) = (timeout.as_secs_f64(), mad.get(req::MAX_CM_RETRIES) + 1);
        if let Some(connect) = self.connects.get_mut(&sender) {
            // A sender adds the packet lifetime to its timeout, so its retries may outlast the estimate.
            connect.deadline = connect.deadline.max(at + 2.0 * timeout);
        } else if self.connects.len() < MAX_TRACKED_CONNECTIONS {
            let connect = PendingConnect {
                deadline: at + timeout * f64::from(tries),
                is_deferred: false,
            };
            self.connects.insert(sender, connect);
        }
    }

    fn sample_until(&mut self, now: f64) {
        while let Some((at, index)) = self.upcoming.pop_if(|(at, _)| *at <= now) {
            self.connects.retain(|_, connect| connect.deadline > at);
            let sample = &mut self.samples[index];
            sample.pending = self.connects.len() as u64;
            sample.deferred = self.connects.values().filter(|it| it.is_deferred).count() as u64;
            sample.connections = self.connections.len() as u64;
        }
    }
}
