//! The overview's lanes for the faults of each link, and for the events of each host.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rockfall_clock::duration::show_seconds;

use super::overview::{Chart, OverviewLane};
use crate::record::{Outage, Record, RecordedHostEvent};
use crate::words::clipped;

/// The limit for link lanes, and again for host event lanes. The sequence diagram shows the rest.
const MAX_LANES: usize = 32;

/// Joins the shapes that have one name into a lane. Keeps the first `MAX_LANES`, by name.
fn lanes(shapes: impl Iterator<Item = (String, Markup)>) -> Vec<OverviewLane> {
    let mut lanes = BTreeMap::<_, Markup>::new();
    for (name, shape) in shapes {
        lanes.entry(name).or_default().0 += &shape.0;
    }
    lanes.into_iter().take(MAX_LANES).collect()
}

impl Chart<'_> {
    pub(super) fn link_lanes(&self, run: &Record) -> Vec<OverviewLane> {
        lanes(run.outages.iter().map(|outage| {
            let name = match run.has_one_link() {
                true => "link".to_owned(),
                false => format!("{} link", run.nic_name(outage.peer, Some(outage.nic))),
            };
            (name, self.outage(outage))
        }))
    }

    fn outage(&self, outage: &Outage) -> Markup {
        let end = outage.ended_at.unwrap_or(self.end);
        let words = format!("{} for {}", outage.state, show_seconds(end - outage.at));
        self.bar("fault", outage.at, end, &words)
    }

    pub(super) fn host_event_lanes(&self, run: &Record) -> Vec<OverviewLane> {
        lanes(run.host_events.iter().map(|event| {
            let name = format!("{} {}", run.nic_name(event.peer, event.nic()), event.event);
            (clipped(&name, 28), self.host_event(event))
        }))
    }

    fn host_event(&self, event: &RecordedHostEvent) -> Markup {
        let RecordedHostEvent {
            at,
            happened_at,
            undone_at,
            failure,
            ..
        } = event;
        html! {
            @match (*happened_at, failure) {
                (None, None) => (self.bar("pending", *at, self.end, "never finished")),
                (None, Some(_)) => {}
                (Some(from), _) => {
                    @if from > *at { (self.bar("pending", *at, from, "pending")) }
                    @if event.has_lasting_effect() {
                        @let end = undone_at.unwrap_or(self.end);
                        (self.bar("fault", from, end, &format!("in force for {}", show_seconds(end - from))))
                    } @else {
                        (self.bar("fault", from, from, "happened"))
                    }
                }
            }
            @if let Some(at) = *undone_at { (self.bar("good", at, at, "undone")) }
            @if failure.is_some() {
                @let at = happened_at.unwrap_or(*at);
                g { title { (clipped(&event.outcome(), 400)) } (self.diamond(at)) }
                @if happened_at.is_none() { (self.label_beside(at, at, "failed")) }
            }
        }
    }
}
