//! The sequence diagram. It is rows of HTML and not a picture, so that its text wraps and can be
//! searched and copied.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use rockfall_fault::RuleEffect;

use super::overview::overview;
use crate::arrow_group::ArrowGroup;
use crate::events::{DiagramColumn, TimelineEvent};
use crate::packets::{Arrow, Burst, Lifeline};
use crate::timeline::{Timeline, TimelineRow};
use crate::words::clipped;

const MAX_TEXT_CHARS: usize = 400;

/// The overview, the sequence diagram, and a glossary of the kinds of packet in it.
pub(super) fn timeline(timeline: &Timeline) -> Markup {
    let is_peer_note = |row: &TimelineRow| match row {
        TimelineRow::Event(event) => matches!(event.place, DiagramColumn::Peer(_)),
        _ => false,
    };
    let has_notes = timeline.rows.iter().any(is_peer_note);
    let columns = match timeline.run.filter(|_| has_notes) {
        _ if timeline.is_fabric() => "fabric",
        Some(run) if run.peer_count() > 1 => "two-peers",
        Some(_) => "one-peer",
        None => "no-peer",
    };
    html! {
        @if !timeline.rows.is_empty() {
            .wide { (overview(timeline)) }
            p.hint {
                "Above, time is to scale, and taller bars are more frames. Below, it runs downward. "
                span.key.bad { "Red" } " is trouble that was seen. "
                @if timeline.run.is_some() || !timeline.packets.rules.is_empty() {
                    span.key.fault { "Orange" } " is a fault made on purpose."
                }
            }
            .wide {
                #sequence .(columns) style={ "--gaps:" (gap_count(timeline)) } {
                    (heading(timeline))
                    @for it in &timeline.rows {
                        @match it {
                            TimelineRow::Event(it) => (event_row(timeline, it)),
                            TimelineRow::Mixed(burst) => (mixed_burst_row(timeline, burst)),
                            TimelineRow::ArrowGroup(it) => (arrow_group_row(timeline, it)),
                        }
                    }
                }
            }
            (glossary(timeline))
        }
    }
}

/// The number of spaces between the lifelines.
fn gap_count(timeline: &Timeline) -> usize {
    timeline.packets.lifelines.len() - 1
}

/// The index of a peer's lifeline. `peer` counts from 1.
fn lifeline_of(timeline: &Timeline, peer: usize) -> usize {
    peer.saturating_sub(1).min(gap_count(timeline))
}

fn heading(timeline: &Timeline) -> Markup {
    let is_relayed = !timeline.is_fabric() && timeline.run.is_some_and(|run| run.peer_count() > 1);
    let name = |Lifeline { name, addresses }: &Lifeline| {
        html! { span { b { (name) } @for it in addresses.iter().flatten() { " " small { (it) } } } }
    };
    html! {
        .row.heading {
            time { "seconds" }
            .note.left { "on the peer" }
            .wire {
                @for (index, lifeline) in timeline.packets.lifelines.iter().enumerate() {
                    @if index > 0 && is_relayed { small { "through rockfall" } }
                    (name(lifeline))
                }
            }
            .note.right { "on peer2" }
        }
    }
}

/// A row with the lifelines, which show the state of the links, the hosts and their processes.
fn row(timeline: &Timeline, at: f64, class: &str, beside: &Markup, on_wire: &Markup) -> Markup {
    let covers = |from: f64, to: Option<f64>| from <= at && to.is_none_or(|to| at < to);
    let mut marks = BTreeSet::new();
    if let Some(run) = timeline.run {
        let outages = run.outages.iter().filter(|it| covers(it.at, it.ended_at));
        let events = run.host_events.iter().filter(|it| {
            (it.happened_at).is_some_and(|from| covers(from, it.undone_at))
                && it.has_lasting_effect()
        });
        let blocked = (run.processes.iter())
            .filter(|it| (it.hang.iter()).any(|hang| covers(hang.at, hang.recovered_at)));
        let mut mark = |class, peer| marks.insert((class, lifeline_of(timeline, peer)));
        outages.for_each(|it| _ = mark("cut", it.peer));
        events.for_each(|it| _ = mark("raised", it.peer));
        blocked.for_each(|it| _ = mark("stuck", it.peer));
    }
    // With only two lifelines, the whole space between them is the link.
    let cuts_wire = |&(class, _): &(&str, usize)| class == "cut" && !timeline.is_fabric();
    html! {
        .row.(class) {
            time { (timeline.time(at)) }
            (beside)
            .wire.out[marks.iter().any(cuts_wire)] {
                @for (class, lifeline) in marks.iter().filter(|it| !cuts_wire(it)) {
                    i.(class) style={ "--at:" (lifeline) } {}
                }
                (on_wire)
            }
        }
    }
}

fn event_row(timeline: &Timeline, event: &TimelineEvent) -> Markup {
    let tone = event.tone.name();
    let words = html! {
        b { (event.subject) } " " span { (clipped(&event.text, MAX_TEXT_CHARS)) }
        @if !event.aside.is_empty() { " " small { (clipped(&event.aside, MAX_TEXT_CHARS)) } }
    };
    let across = |id: Option<String>| {
        html! { .row.across.(tone) id=[id] { time { (timeline.time(event.at)) } div { (words) } } }
    };
    match event.place {
        DiagramColumn::Step(number) => across(Some(format!("step-{number}"))),
        DiagramColumn::Across => across(None),
        DiagramColumn::Wire(Some(peer)) | DiagramColumn::Peer(peer) if timeline.is_fabric() => {
            // The note goes on the side of its lifeline that has more room.
            let (lifeline, gaps) = (lifeline_of(timeline, peer), gap_count(timeline));
            let side = if 2 * lifeline > gaps {
                "before"
            } else {
                "after"
            };
            let note = html! { .note.(side).(tone) style={ "--at:" (lifeline) } { (words) } };
            row(timeline, event.at, "", &html! {}, &note)
        }
        DiagramColumn::Wire(_) => {
            let sign = html! { .sign.(tone) { (words) } };
            row(timeline, event.at, "", &html! {}, &sign)
        }
        DiagramColumn::Peer(peer) => {
            let side = if peer > 1 { "right" } else { "left" };
            let note = html! { .note.(side).(tone) { (words) } };
            row(timeline, event.at, "", &note, &html! {})
        }
    }
}

fn mixed_burst_row(timeline: &Timeline, burst: &Burst) -> Markup {
    let caption = html! { small { (burst.in_words()) ", grouped by kind:" } };
    row(timeline, burst.at, "mixed caption", &html! {}, &caption)
}

fn arrow_group_row(timeline: &Timeline, group: &ArrowGroup) -> Markup {
    let class = match group
        .single_arrow()
        .and_then(|arrow| timeline.effect(arrow))
    {
        None => "",
        Some((RuleEffect::Dropped | RuleEffect::Lost, _)) => "touched taken lost",
        Some((RuleEffect::Answered | RuleEffect::Held | RuleEffect::Taken, _)) => "touched taken",
        Some(_) => "touched",
    };
    let Arrow {
        label, at, frame, ..
    } = group.first();
    let (tail, head) = label.route.tail_and_head();
    let span = timeline
        .is_fabric()
        .then(|| format!("--from:{};--to:{}", tail.min(head), tail.max(head)));
    let [has_tail, has_head] = label.route.lifelines().map(|it| it.is_some());
    let arrow = html! {
        .arrow.(class).leftward[head < tail].many[group.count() > 1]
            .no-tail[!has_tail].no-head[!has_head].right-half[tail + head > gap_count(timeline)]
            style=[span] title={ "frame " (frame) } {
            span {
                b { (group.title()) } " " small { (group.aside()) }
                @for (words, rule) in group.effects(|arrow| timeline.effect(arrow)) {
                    " " em { (words) " " code { (rule) } }
                }
            }
        }
    };
    let class = if group.is_mixed { "mixed" } else { "" };
    row(timeline, *at, class, &html! {}, &arrow)
}

fn glossary(timeline: &Timeline) -> Markup {
    let bursts = timeline.packets.intervals.iter().flatten();
    let kinds = bursts.flat_map(|it| &it.arrows).map(|it| it.label.kind);
    let terms: BTreeMap<_, _> = kinds.map(|kind| (kind.name(), kind.meaning())).collect();
    html! {
        ul.glossary { @for (name, meaning) in terms { li { b { (name) } " " (meaning) } } }
    }
}
