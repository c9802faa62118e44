//! A summary for a person to read. Similar connections are shown once, with a count.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use rockfall_clock::duration;

use super::{
    CmMessageSummary, ConnectionEnd, ConnectionSummary, Marking, Summary, TrafficSummary,
    Unchecked, Violation,
};
use crate::distinct;

/// How many kinds of connection, and how many violations, are shown. JSON has the rest.
const MAX_SHOWN: usize = 20;
/// With up to this many connections, each is shown, however similar they are.
const MAX_UNFOLDED: usize = 6;
/// A shorter wait, in seconds, is not mentioned.
const MIN_WAIT_SHOWN: f64 = 0.05;

/// `1 packet`, `2 packets`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// An end's address. If both ends have that address, the end's QP or role is added.
pub(super) fn end_name(ends: &[ConnectionEnd; 2], index: usize) -> String {
    let (end, other) = (ends[index], ends[1 - index]);
    match end.qpn {
        _ if end.ip != other.ip => end.ip.to_string(),
        Some(_) if end.qpn != other.qpn => end.to_string(),
        _ => format!("{} ({})", end.ip, ["active", "passive"][index]),
    }
}

/// `Not RoCE: 2 ARP, 9 TCP`, or nothing if there are no counts.
fn counts_line<'a>(
    heading: &str,
    counts: impl Iterator<Item = (&'a str, &'a u64)>,
) -> Option<String> {
    let counts = Vec::from_iter(counts.map(|(name, count)| format!("{count} {name}")));
    (!counts.is_empty()).then(|| format!("{heading}: {}", counts.join(", ")))
}

impl Summary {
    /// The frames that were not checked, by reason: a line for RoCE, and a line for the rest.
    pub fn left_out(&self) -> impl Iterator<Item = String> {
        let unchecked = self.unchecked.iter().map(|(it, count)| (it.name(), count));
        let other = self
            .other_frames
            .iter()
            .map(|(it, count)| (it.name(), count));
        let lines = [
            counts_line("RoCE that was not checked", unchecked),
            counts_line("Not RoCE", other),
        ];
        lines.into_iter().flatten()
    }

    /// What the checks found, and how much of the capture they covered.
    pub fn conclusion(&self) -> String {
        let is_partial = self
            .unchecked
            .keys()
            .any(|&it| it != Unchecked::CapturedTwice)
            || self.other_frames.keys().any(|it| it.may_hide_roce());
        match self.violations.len() as u64 + self.violations_omitted {
            0 if self.checked_packets == 0 => "Nothing was checked against the protocol".to_owned(),
            0 if is_partial => format!(
                "No protocol violation in the {} that could be checked",
                counted(self.checked_packets, "packet")
            ),
            0 => "No protocol violation".to_owned(),
            count => counted(count, "protocol violation"),
        }
    }

    /// The first connection of each kind, with how many there are of it.
    fn grouped_connections(&self) -> Vec<(&ConnectionSummary, u64)> {
        match self.connections.len() > MAX_UNFOLDED {
            true => distinct(&self.connections, ConnectionSummary::kind),
            false => self.connections.iter().map(|it| (it, 1)).collect(),
        }
    }
}

impl ConnectionSummary {
    /// The properties that must be equal for two connections to be shown as one.
    fn kind(&self) -> impl Ord {
        let messages = self.handshake.iter();
        let messages = Vec::from_iter(messages.map(|it| (&it.message, it.from, it.count > 1)));
        let shape = |it: &TrafficSummary| {
            let anomalies =
                [it.retransmissions, it.naks, it.rnr_naks, it.cnps].map(|count| count > 0);
            (
                it.from,
                Vec::from_iter(it.operations.keys().copied()),
                anomalies,
            )
        };
        let traffic: Vec<_> = self.traffic.iter().map(shape).collect();
        let ending: String = self
            .ending
            .split(' ')
            .filter(|word| !word.contains(|it: char| it.is_ascii_digit()))
            .collect();
        let mut markings = self.markings.clone();
        markings.sort();
        (
            self.service,
            self.ends.map(|end| end.ip),
            self.port,
            messages,
            traffic,
            ending,
            (markings, self.oversized.len()),
        )
    }

    /// An end's markings in words. Where it has several, each says which packets have it.
    fn markings_of(&self, from: usize) -> String {
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for marking in self.markings.iter().filter(|it| it.from == from) {
            classes
                .entry(marking.to_string())
                .or_default()
                .push(marking.class.name());
        }
        let words = classes.iter().map(|(marking, names)| match classes.len() {
            1 => marking.clone(),
            _ => format!("{marking} ({})", names.join(", ")),
        });
        Vec::from_iter(words).join("; ")
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let connections = self.connections.len() as u64 + self.connections_omitted;
        let frames = counted(self.frames, "frame");
        let time = duration::show_seconds(self.seconds);
        let (roce, bad) = (counted(self.roce_packets, "RoCE packet"), self.bad_icrc);
        writeln!(
            f,
            "{frames} in {time}: {roce}, {bad} with a wrong ICRC, {}",
            counted(connections, "connection")
        )?;
        self.left_out().try_for_each(|line| writeln!(f, "{line}"))?;
        let mut listed = 0;
        for (connection, count) in self.grouped_connections().into_iter().take(MAX_SHOWN) {
            write!(f, "\n{connection}")?;
            if count > 1 {
                writeln!(f, "  ({} more like it)", count - 1)?;
            }
            listed += count;
        }
        if listed < connections {
            writeln!(f, "\n{} more are not shown", connections - listed)?;
        }
        let violations = self.violations.len() as u64 + self.violations_omitted;
        let punctuation = if violations == 0 { '.' } else { ':' };
        writeln!(f, "\n{}{punctuation}", self.conclusion())?;
        let shown = &self.violations[..self.violations.len().min(MAX_SHOWN)];
        shown
            .iter()
            .try_for_each(|violation| writeln!(f, "  {violation}"))?;
        match violations - shown.len() as u64 {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more"),
        }
    }
}

impl Display for ConnectionSummary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> {}", self.service, self.ends[0], self.ends[1])?;
        if let Some(port) = self.port {
            write!(f, ", port {port}")?;
        }
        let length = duration::show_seconds(self.end - self.start);
        writeln!(
            f,
            ", from frame {} at {:.6} s, for {length}",
            self.first_frame, self.start
        )?;
        let names = [0, 1].map(|index| end_name(&self.ends, index));
        for message in &self.handshake {
            writeln!(
                f,
                "  {:>11.6} s  {} {message}",
                message.start, names[message.from]
            )?;
        }
        for traffic in &self.traffic {
            writeln!(f, "  {}: {traffic}", names[traffic.from])?;
        }
        let markings = [0, 1].map(|from| self.markings_of(from));
        if markings[0] == markings[1] && !markings[0].is_empty() {
            writeln!(f, "  Both ends send with {}", markings[0])?;
        } else {
            for (name, markings) in names.iter().zip(&markings).filter(|it| !it.1.is_empty()) {
                writeln!(f, "  {name} sends with {markings}")?;
            }
        }
        for it in &self.oversized {
            let (name, packets) = (&names[it.from], counted(it.packets, "packet"));
            writeln!(
                f,
                "  {name} sent {packets} larger than the MTU of {}, with up to {} bytes",
                it.mtu, it.largest
            )?;
        }
        match self.service {
            "UD" | "MAD" | "CNP" => Ok(()),
            _ => writeln!(f, "  End: {}.", self.ending),
        }
    }
}

impl Display for ConnectionEnd {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.ip)?;
        self.qpn.map_or(Ok(()), |qpn| write!(f, " QP {qpn:#x}"))
    }
}

impl Display for Marking {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "DSCP {}, ", self.dscp)?;
        match self.vlan.zip(self.priority) {
            Some((vlan, priority)) => write!(f, "VLAN {vlan} priority {priority}"),
            None => f.write_str("no VLAN tag"),
        }
    }
}

impl Display for CmMessageSummary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if self.count > 1 {
            write!(
                f,
                ", {} times in {}",
                self.count,
                duration::show_seconds(self.end - self.start)
            )?;
        }
        match self.detail.as_str() {
            "" => Ok(()),
            detail => write!(f, ": {detail}"),
        }
    }
}

impl Display for TrafficSummary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let operations = self.operations.iter().map(|(name, it)| match it.bytes {
            0 => counted(it.count, name),
            bytes => format!("{} ({})", counted(it.count, name), counted(bytes, "byte")),
        });
        let operations = Vec::from_iter(operations).join(", ");
        let mut parts = match (self.packets, self.responses) {
            (0, 0) => Vec::new(),
            (0, responses) => vec![format!(
                "no request, but {}",
                counted(responses, "response")
            )],
            (packets, _) => vec![format!("{operations} in {}", counted(packets, "packet"))],
        };
        let rnr_wait = format!(
            ", with {} spent waiting",
            duration::show_seconds(self.rnr_wait)
        );
        let anomalies = [
            (self.retransmissions, "retransmission", ""),
            (
                self.injected,
                "packet",
                " copied, written or let go by a rule",
            ),
            (
                self.adaptive_retries,
                "timeout",
                " past the retry count, by adaptive retransmission",
            ),
            (self.naks, "NAK", ""),
            (self.rnr_naks, "RNR NAK", &rnr_wait),
            (self.ecn_marks, "ECN mark", ""),
            (self.cnps, "CNP", ""),
            (self.gaps, "gap", " in its PSNs"),
            (self.missed_by_capture, "packet", " missed by the capture"),
        ];
        let anomalies = anomalies.into_iter().filter(|&(count, ..)| count > 0);
        parts.extend(anomalies.map(|(count, noun, rest)| counted(count, noun) + rest));
        if self.longest_wait >= MIN_WAIT_SHOWN {
            parts.push(format!(
                "up to {} without progress",
                duration::show_seconds(self.longest_wait)
            ));
        }
        f.write_str(&parts.join("; "))
    }
}

impl Display for Violation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            frame, from, check, ..
        } = self;
        write!(f, "frame {frame} from {from}, {check}: {}", self.text)?;
        let rule = self.rule.as_ref();
        rule.map_or(Ok(()), |rule| write!(f, " (caused by the rule {rule:?})"))
    }
}
