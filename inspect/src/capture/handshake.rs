//! A connection's CM messages: which were sent, what they agreed, and whether they came in order.

use std::time::Duration;

use rockfall_clock::duration;
use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{self, Kind, RejectReason, mra, rej, rep, req, sidr_rep, sidr_req};
use rockfall_wire::{CommId, Mtu};

use super::packet::CheckedPacket;
use super::requester::RetryLimits;
use super::{CmMessageSummary, ConnectionEnd, ProtocolCheck, Violation};

/// Copies of a message that come closer together than this were not sent by its sender's timer.
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// The network may let a message be overtaken by one that is sent up to this much later.
const MAX_REORDERING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Handshake {
    sent: Vec<SentMessage>,
    pub(super) port: Option<u16>,
    /// The path MTU of the REQ.
    pub(super) mtu: Option<Mtu>,
    /// Each end's limits as a requester.
    pub(super) limits: [RetryLimits; 2],
    end_0_id: Option<CommId>,
    cm_retries: Option<u8>,
    reason: Option<RejectReason>,
}

/// One kind of message from one end.
pub(super) struct SentMessage {
    kind: Kind,
    pub(super) from: usize,
    pub(super) count: u64,
    /// How many of the copies were far enough apart to be retries.
    tries: u64,
    /// Whether the end itself sent one, and not only a rule on its behalf.
    pub(super) is_own: bool,
    /// The sender's id. A REQ that comes after its connection is forgotten is given a new one.
    id: CommId,
    /// A REJ of a stale REP refuses only that REP: Linux goes on repeating its REQ.
    is_stale_rej: bool,
    pub(super) first: Duration,
    pub(super) last: Duration,
    pub(super) detail: String,
}

impl Handshake {
    pub(super) fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    pub(super) fn has_repeats(&self) -> bool {
        self.sent.iter().any(|sent| sent.count > 1)
    }

    pub(super) fn find(&self, kind: Kind) -> Option<&SentMessage> {
        self.sent.iter().find(|sent| sent.kind == kind)
    }

    pub(super) fn has_sent(&self, from: usize, kind: Kind) -> bool {
        self.sent_by(from, kind).is_some_and(|sent| sent.is_own)
    }

    fn sent_by(&self, from: usize, kind: Kind) -> Option<&SentMessage> {
        self.sent
            .iter()
            .find(|sent| (sent.from, sent.kind) == (from, kind))
    }

    /// The index of the end that sent a message. Two ends on one host differ in their comm ids.
    pub(super) fn sender(
        &mut self,
        kind: Kind,
        mad: &Mad,
        seen: &CheckedPacket<'_>,
        ends: &[ConnectionEnd; 2],
    ) -> usize {
        if ends[0].ip != ends[1].ip {
            return usize::from(seen.packet.envelope.source != ends[0].ip);
        }
        let (local, remote) = (mad.get(cm::LOCAL_COMM_ID), mad.get(cm::REMOTE_COMM_ID));
        let first = *self
            .end_0_id
            .get_or_insert(if kind == Kind::Rep { remote } else { local });
        usize::from(kind == Kind::SidrRep || local != first)
    }

    pub(super) fn see(
        &mut self,
        from: usize,
        kind: Kind,
        mad: &Mad,
        seen: &CheckedPacket<'_>,
        end: &mut ConnectionEnd,
    ) -> Option<Violation> {
        let order_violation = self
            .order_violation(from, kind, mad.get(cm::LOCAL_COMM_ID), seen.time)
            .filter(|_| seen.was_sent());
        if self.sent_by(from, kind).is_none() {
            let detail = self.learn(kind, mad, end);

            self.sent.push(SentMessage {
                kind,
                from,
                count: 0,
                tries: 0,
                is_own: false,
                id: mad.get(cm::LOCAL_COMM_ID),
                is_stale_rej: kind == Kind::Rej
                    && mad.get(rej::REASON) == RejectReason::STALE_CONNECTION,
                first: seen.time,
                last: seen.time,
                detail,
            });
        }
        let sent = self
            .sent
            .iter_mut()
            .find(|sent| (sent.from, sent.kind) == (from, kind))?;
        // A message that a rule held and now releases was counted when it was sent.
        if sent.is_own && !seen.was_sent() {
            return None;
        }
        let is_try = sent.count == 0 || seen.time.saturating_sub(sent.last) >= MIN_RETRY_INTERVAL;
        sent.is_own |= seen.was_sent();
        sent.count += 1;
        sent.tries += u64::from(is_try && seen.was_sent());
        sent.last = seen.time;
        // The REQ's retry count limits only REQs and DREQs. A REP is also repeated for each
        // repeated REQ.
        let is_limited = matches!(kind, Kind::Req | Kind::Dreq);
        let excess = self
            .cm_retries
            .filter(|&retries| is_limited && is_try && sent.tries == u64::from(retries) + 2);
        let excess = excess.map(|retries| {
            let tries = sent.tries;
            let text = format!("is sent {tries} times, and the REQ allows {retries} retries");
            seen.violation(ProtocolCheck::RetryLimit, &text)
        });
        order_violation
            .map(|why| seen.violation(ProtocolCheck::CmOrder, &why))
            .or(excess)
    }

    /// Why the sender's role or state forbids this message, even if the capture has missed frames.
    fn order_violation(
        &self,
        from: usize,
        kind: Kind,
        id: CommId,
        now: Duration,
    ) -> Option<String> {
        let own = |kind| self.sent_by(from, kind).filter(|sent| sent.is_own);
        let (wrong_role, too_late): (&[Kind], &[Kind]) = match kind {
            Kind::Req => (
                &[Kind::Rep],
                &[Kind::Rtu, Kind::Rej, Kind::Dreq, Kind::Drep],
            ),
            Kind::Rep => (&[Kind::Req, Kind::Rtu], &[Kind::Dreq, Kind::Drep]),
            Kind::Rtu => (&[Kind::Rep], &[Kind::Dreq, Kind::Drep]),
            _ => return None,
        };
        let name = |sent: &SentMessage| sent.kind.name().to_uppercase();
        if let Some(sent) = wrong_role.iter().find_map(|&kind| own(kind)) {
            return Some(format!("comes from the end that sent the {}", name(sent)));
        }
        let mut earlier = (too_late.iter().filter_map(|&kind| own(kind)))
            .filter(|sent| sent.id == id && !sent.is_stale_rej);
        let sent = earlier.find(|sent| now.saturating_sub(sent.first) > MAX_REORDERING)?;
        Some(format!(
            "comes {} after the same end's {}",
            duration::show(now - sent.first),
            name(sent)
        ))
    }

    /// Records the fields of a message that is seen for the first time, and returns them in words.
    fn learn(&mut self, kind: Kind, mad: &Mad, end: &mut ConnectionEnd) -> String {
        match kind {
            Kind::Req => return self.learn_request(mad, end),
            Kind::Rep => {
                end.qpn = Some(mad.get(rep::LOCAL_QPN).get());
                self.limits[0].rnr_retries = Some(mad.get(rep::RNR_RETRY_COUNT));
                return format!("RNR retries {}", mad.get(rep::RNR_RETRY_COUNT));
            }
            Kind::Mra => {
                let timeout = mad.get(mra::SERVICE_TIMEOUT).duration();
                return format!("asks for {}", duration::show(timeout));
            }
            Kind::Rej => return self.reason.insert(mad.get(rej::REASON)).to_string(),
            Kind::SidrReq => self.port = mad.get(sidr_req::SERVICE_ID).port(),
            Kind::SidrRep => match mad.get(sidr_rep::STATUS).0 {
                0 => end.qpn = Some(mad.get(sidr_rep::QPN).get()),
                status => return format!("status {status}"),
            },
            _ => {}
        }
        String::new()
    }

    fn learn_request(&mut self, mad: &Mad, end: &mut ConnectionEnd) -> String {
        end.qpn = Some(mad.get(req::LOCAL_QPN).get());
        self.port = mad.get(req::SERVICE_ID).port();
        self.cm_retries = Some(mad.get(req::MAX_CM_RETRIES));
        let (retries, rnr_retries) = (mad.get(req::RETRY_COUNT), mad.get(req::RNR_RETRY_COUNT));
        let timeout = mad.get(req::PRIMARY.ack_timeout).duration();
        for limits in &mut self.limits {
            (limits.retries, limits.timeout) = (Some(retries), timeout);
        }
        self.limits[1].rnr_retries = Some(rnr_retries);
        self.mtu = Mtu::from_code(mad.get(req::PATH_MTU));
        let mtu = self.mtu.map_or(0, Mtu::bytes);
        let timeout = timeout.map_or("none".to_owned(), duration::show);
        format!("MTU {mtu}, ACK timeout {timeout}, retries {retries}, RNR retries {rnr_retries}")
    }

    pub(super) fn service(&self) -> &'static str {
        match self.find(Kind::SidrReq).or(self.find(Kind::SidrRep)) {
            Some(_) => "SIDR",
            None => "CM",
        }
    }

    pub(super) fn messages(&self) -> Vec<CmMessageSummary> {
        let message = |sent: &SentMessage| CmMessageSummary {
            message: sent.kind.name().to_uppercase(),
            from: sent.from,
            count: sent.count,
            start: sent.first.as_secs_f64(),
            end: sent.last.as_secs_f64(),
            detail: sent.detail.clone(),
        };
        self.sent.iter().map(message).collect()
    }

    /// Rules that would give this handshake its repeats and its refusals.
    pub(super) fn rules(&self) -> Vec<String> {
        let mut rules = Vec::new();
        if let (Some(_), Some(reason), None) = (
            self.sent_by(1, Kind::Rej),
            self.reason,
            self.find(Kind::Rep),
        ) {
            return vec![format!("reject cm.req reason={}", reason.0)];
        }
        if self.sent_by(1, Kind::Mra).is_some() && self.find(Kind::Rep).is_none() {
            return vec!["mra cm.req".to_owned()];
        }
        let is_req_repeated = self.find(Kind::Req).is_some_and(|it| it.count > 1);
        for (request, answer) in [
            (Kind::Req, Kind::Rep),
            (Kind::Rep, Kind::Rtu),
            (Kind::Dreq, Kind::Drep),
        ] {
            let Some(repeated) = self.find(request).filter(|repeated| repeated.count > 1) else {
                continue;
            };
            let (request, lost) = (request.name(), repeated.count - 1);
            rules.push(match self.find(answer) {
                None if answer == Kind::Rtu => "drop cm.rtu".to_owned(),
                None => format!("drop cm.{request}"),
                // Each repeated REQ causes another REP, so those REPs show no loss.
                Some(rtu) if answer == Kind::Rtu && rtu.count == 1 && is_req_repeated => continue,
                Some(answered) if answered.count == 1 => {
                    format!("drop cm.{request} round=1..{lost}")
                }
                Some(answered) => {
                    format!("drop cm.{} round=1..{}", answer.name(), answered.count - 1)
                }
            });
        }
        rules
    }
}
