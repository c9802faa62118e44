//! The sequence diagram. It is rows of HTML and not a picture, so that its text wraps and can be
//! searched and copied.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rockfall_fault::Touch;

use super::overview::overview;
use crate::report::events::{Event, Place, Tone};
use crate::report::packets::{Arrow, Burst};
use crate::report::timeline::{Row, Timeline};
use crate::report::words::{clipped, counted, span};

const LONGEST_TEXT: usize = 400;

/// The overview, the diagram, and what its packets mean.
pub(super) fn timeline(timeline: &Timeline) -> Markup {
    let is_of_peer = |event: &Event| matches!(event.place, Place::Peer(_));
    let columns = match timeline
        .run
        .filter(|_| timeline.packets.events.iter().any(is_of_peer))
    {
        Some(run) if run.peers == 2 => "two-peers",
        Some(_) => "one-peer",
        None => "no-peer",
    };
    html! {
        @if !timeline.rows.is_empty() {
            .wide { (overview(timeline)) }
            p.hint {
                "Above, time runs to the right, to scale; taller bars are more frames. Below, it runs down, a row at a time. "
                @if timeline.run.is_some() || !timeline.packets.rules.is_empty() {
                    span.key.fault { "Orange" } " is what rockfall did wrong on purpose, and "
                }
                span.key.bad { "red" } " is trouble that was seen."
            }
            .wide {
                #sequence .(columns) {
                    (heading(timeline))
                    @for row in &timeline.rows {
                        @match row {
                            Row::Event(it) => (event(timeline, it)),
                            Row::Burst(it) => (burst(timeline, it)),
                        }
                    }
                }
            }
            (glossary(timeline))
        }
    }
}

fn heading(timeline: &Timeline) -> Markup {
    let has_two = timeline.run.is_some_and(|run| run.peers == 2);
    let addresses = timeline.run.and(timeline.packets.ends);
    let [left, right] = timeline.names();
    let end = |index: usize, name: &str| {
        html! { span { b { (name) } @if let Some(all) = addresses { " " small { (all[index]) } } } }
    };
    html! {
        .row.heading {
            time { "seconds" }
            .note.left { "on the peer" }
            .wire {
                (end(0, &left))
                @if has_two { small { "through rockfall" } }
                (end(1, &right))
            }
            .note.right { "on peer2" }
        }
    }
}

/// A row with the two lifelines, which show the state of the link and of the peers' processes.
fn row(timeline: &Timeline, at: f64, on_wire: Option<Markup>, beside: Option<Markup>) -> Markup {
    let covers = |from: f64, to: Option<f64>| from <= at && to.is_none_or(|to| at < to);
    let mut outages = timeline.run.iter().flat_map(|run| &run.outages);
    let is_out = outages.any(|outage| covers(outage.at, outage.ended_at));
    let is_blocked = |peer: usize| {
        let processes = timeline.run.iter().flat_map(|run| &run.processes);
        let mut hangs = processes
            .filter(|it| it.peer == peer)
            .flat_map(|it| &it.hang);
        hangs.any(|hang| covers(hang.at, hang.recovered_at))
    };
    html! {
        .row {
            time { (timeline.time(at)) }
            @if let Some(beside) = beside { (beside) }
            .wire.out[is_out].left-blocked[is_blocked(1)].right-blocked[is_blocked(2)] {
                @if let Some(on_wire) = on_wire { (on_wire) }
            }
        }
    }
}

fn event(timeline: &Timeline, event: &Event) -> Markup {
    let tone = match event.tone {
        Tone::Plain => "plain",
        Tone::Quote => "quote",
        Tone::Fault => "fault",
        Tone::Bad => "bad",
        Tone::Good => "good",
    };
    let words = html! {
        b { (event.subject) } " " span { (clipped(&event.text, LONGEST_TEXT)) }
        @if !event.aside.is_empty() { " " small { (clipped(&event.aside, LONGEST_TEXT)) } }
    };
    let across = |id: Option<String>| {
        html! { .row.across.(tone) id=[id] { time { (timeline.time(event.at)) } div { (words) } } }
    };
    match event.place {
        Place::Step(number) => across(Some(format!("step-{number}"))),
        Place::Across => across(None),
        Place::Link => {
            let sign = html! { .sign.(tone) { (words) } };
            row(timeline, event.at, Some(sign), None)
        }
        Place::Peer(peer) => {
            let side = if peer == 2 { "right" } else { "left" };
            let note = html! { .note.(side).(tone) { (words) } };
            row(timeline, event.at, None, Some(note))
        }
    }
}

fn burst(timeline: &Timeline, burst: &Burst) -> Markup {
    let rows = html! {
        @for it in &burst.arrows { (row(timeline, it.at, Some(arrow(timeline, it)), None)) }
    };
    if !burst.is_mixed() {
        return rows;
    }
    let frames = counted(burst.arrows.iter().map(|it| it.count).sum(), "frame");
    let caption =
        html! { small { (frames) " in " (span(burst.last_at - burst.at)) ", sorted by kind" } };
    html! { .mixed { (row(timeline, burst.at, Some(caption), None)) (rows) } }
}

fn arrow(timeline: &Timeline, arrow: &Arrow) -> Markup {
    let touch = arrow.label.rule.map(|(_, touch)| touch);
    html! {
        .arrow
            .leftward[arrow.label.is_leftward]
            .many[arrow.count > 1]
            .taken[touch == Some(Touch::Taken)]
            .touched[touch.is_some()]
            title={ "frame " (arrow.frame) }
        {
            b { (arrow.title()) } " " small { (arrow.aside()) }
            @if let Some((verb, rule)) = timeline.fate(arrow) { " " em { (verb) " " code { (rule) } } }
        }
    }
}

fn glossary(timeline: &Timeline) -> Markup {
    let bursts = timeline.packets.stretches.iter().flatten();
    let kinds = bursts.flat_map(|it| &it.arrows).map(|it| it.label.kind);
    let terms: BTreeMap<_, _> = kinds.map(|kind| (kind.name(), kind.meaning())).collect();
    html! {
        ul.glossary { @for (name, meaning) in terms { li { b { (name) } " " (meaning) } } }
    }
}
