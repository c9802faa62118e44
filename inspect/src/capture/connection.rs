//! One connection's story as it unfolds: its handshake and its two lanes of requests.

use std::time::Duration;

use rockfall_fault::Touch;
use rockfall_wire::mad::cm::Kind;
use rockfall_wire::{Qpn, Service};

use super::analysis::Handle;
use super::handshake::Handshake;
use super::lane::Lane;
use super::seen::Seen;
use super::{Check, Connection, End, Violation, ending};

/// Of one connection's violations of one check, this many are listed.
const MAX_ALIKE: usize = 5;

pub(super) struct Story {
    /// The number of the frame that it began with.
    pub(super) key: u64,
    pub(super) handles: Vec<Handle>,
    pub(super) violations: Vec<Violation>,
    pub(super) violations_omitted: u64,
    pub(super) ends: [End; 2],
    pub(super) handshake: Handshake,
    /// By the end that sends the requests.
    pub(super) lanes: [Option<Box<Lane>>; 2],
    service: Option<&'static str>,
    first: (u64, Duration),
    last: (u64, Duration),
    heard: [bool; 2],
    /// The rule that last changed or wrote one of its frames.
    meddler: Option<String>,
    /// Wrong ICRCs that no rule made, and the last frame that had one.
    strange_icrcs: (u64, u64),
}

impl Story {
    pub(super) fn new(seen: &Seen<'_>) -> Self {
        let envelope = &seen.packet.envelope;
        let mut ends = [envelope.source, envelope.destination].map(|ip| End { ip, qpn: None });
        let kind = seen.mad.as_ref().and_then(Kind::of);
        let opcode = seen.packet.headers.bth.opcode;
        if !opcode.is_request() || matches!(kind, Some(Kind::Rep | Kind::SidrRep)) {
            ends.reverse();
        }
        Self {
            key: seen.frame,
            handles: Vec::new(),
            violations: Vec::new(),
            violations_omitted: 0,
            ends,
            handshake: Handshake::default(),
            lanes: [None, None],
            service: None,
            first: (seen.frame, seen.time),
            last: (seen.frame, seen.time),
            heard: [false; 2],
            meddler: None,
            strange_icrcs: (0, 0),
        }
    }

    pub(super) fn see(&mut self, seen: &Seen<'_>) {
        self.last = (seen.frame, seen.time);
        if let Some((rule, Touch::Altered | Touch::Injected)) = seen.rule
            && self.meddler.as_deref() != Some(rule)
        {
            self.meddler = Some(rule.to_owned());
        }
        let cm = seen
            .mad
            .as_ref()
            .and_then(|mad| Some((Kind::of(mad)?, mad)));
        let violation = match cm {
            Some((kind, mad)) => {
                let from = self.handshake.sender(kind, mad, seen, &self.ends);
                self.heard[from] = true;
                self.handshake
                    .see(from, kind, mad, seen, &mut self.ends[from])
            }
            None => self.see_transport(seen),
        };
        if seen.bad_icrc {
            if seen.rule.is_none() {
                self.strange_icrcs = (self.strange_icrcs.0 + 1, seen.frame);
            }
            let text = format!("{} has a wrong ICRC", seen.label());
            self.record(
                seen.violation(Check::Icrc, text),
                seen.rule.map(|(rule, _)| rule.to_owned()),
            );
        } else if let Some(violation) = violation {
            self.record(violation, self.meddler.clone());
        }
    }

    fn see_transport(&mut self, seen: &Seen<'_>) -> Option<Violation> {
        let bth = &seen.packet.headers.bth;
        let from = self.sender(seen);
        self.heard[from] = true;
        self.ends[from].qpn = self.ends[from].qpn.or(seen.sender.map(Qpn::get));
        self.ends[1 - from].qpn.get_or_insert(bth.dest_qp.get());
        if self.service.is_none_or(|service| service == "CNP") {
            self.service = Some(match bth.opcode.service() {
                _ if seen.packet.is_mad() => "MAD",
                Service::Rc => "RC",
                Service::Uc => "UC",
                Service::Ud => "UD",
                Service::Cnp => "CNP",
            });
        }
        let requester = if bth.opcode.is_request() {
            from
        } else {
            1 - from
        };
        let terms = self.handshake.terms[requester];
        self.lanes[requester]
            .get_or_insert_default()
            .see(seen, terms)
    }

    /// Which end sent a packet. Both may be on one host.
    fn sender(&self, seen: &Seen<'_>) -> usize {
        let ([first, second], bth) = (self.ends, &seen.packet.headers.bth);
        if first.ip != second.ip {
            return usize::from(seen.packet.envelope.source != first.ip);
        }
        let to = Some(bth.dest_qp.get());
        usize::from(first.qpn == to || second.qpn != to && !bth.opcode.is_request())
    }

    fn record(&mut self, violation: Violation, rule: Option<String>) {
        let is_alike =
            |it: &&Violation| (it.check, it.rule.is_some()) == (violation.check, rule.is_some());
        match self.violations.iter().filter(is_alike).count() < MAX_ALIKE {
            true => self.violations.push(Violation { rule, ..violation }),
            false => self.violations_omitted += 1,
        }
    }

    /// Whether it is one direction of an RC connection whose other direction may yet turn up.
    pub(super) fn is_unpaired(&self) -> bool {
        self.service == Some("RC") && self.handshake.is_empty() && self.heard != [true; 2]
    }

    /// Takes in what the second end sent before the two were known to be a pair.
    pub(super) fn absorb(&mut self, mut half: Self) {
        self.first = self.first.min(half.first);
        if half.heard[0] && self.lanes[1].is_none() {
            self.lanes[1] = half.lanes[0].take();
        }
        self.violations_omitted += half.violations_omitted;
        for violation in half.violations {
            let rule = violation.rule.clone();
            self.record(violation, rule);
        }
    }

    pub(super) fn is_one_sided(&self) -> bool {
        self.heard != [true; 2] && matches!(self.service, None | Some("RC"))
    }

    pub(super) fn check_at_the_end(&mut self) {
        for from in 0..2 {
            if let Some(violation) = self.lanes[from].as_ref().and_then(|it| it.last_violation()) {
                self.record(violation, self.meddler.clone());
            }
        }
    }

    /// A receiver drops a packet with a wrong ICRC, and it has to be sent again. If the ends went on
    /// and nothing was, the damage is the sniffer's. Gives the number of such packets.
    pub(super) fn excuse_icrcs(&mut self) -> u64 {
        let (count, last) = self.strange_icrcs;
        let mut lanes = self.lanes.iter().flatten();
        let went_on = last < self.last.0 || count > 1;
        let is_smooth = !self.handshake.has_repeats() && lanes.all(|lane| lane.is_smooth());
        if count == 0 || self.heard != [true; 2] || !went_on || !is_smooth {
            return 0;
        }
        let listed = self.violations.len();
        self.violations
            .retain(|it| it.check != Check::Icrc || it.rule.is_some());
        let unlisted = count.saturating_sub((listed - self.violations.len()) as u64);
        self.violations_omitted = self.violations_omitted.saturating_sub(unlisted);
        count
    }

    pub(super) fn summarise(&self) -> Connection {
        let lanes = || (0..2).filter_map(|from| Some((from, self.lanes[from].as_deref()?)));
        let mut rules = self.handshake.rules();
        rules.extend(lanes().flat_map(|(from, lane)| lane.rules(from)));
        Connection {
            service: self.service.unwrap_or(self.handshake.service()),
            ends: self.ends,
            port: self.handshake.port,
            first_frame: self.first.0,
            start: self.first.1.as_secs_f64(),
            end: self.last.1.as_secs_f64(),
            handshake: self.handshake.messages(),
            traffic: lanes().map(|(from, lane)| lane.summarise(from)).collect(),
            ending: ending::describe(self, self.service),
            rules,
        }
    }
}
