//! Why a connection ended, or where it stopped, in words.

use rockfall_clock::duration;
use rockfall_wire::NakCode;
use rockfall_wire::mad::cm::Kind;

use super::connection::OpenConnection;
use super::handshake::SentMessage;
use super::text::{counted, end_name};

pub(super) fn describe(connection: &OpenConnection, service: Option<&str>) -> String {
    let flows = (0..2).filter_map(|from| describe_flow(connection, from));
    let mut parts: Vec<_> = flows.filter(|_| service == Some("RC")).collect();
    parts.extend(describe_cm(connection));
    if connection.ended_with_reset {
        parts.push("the QPs were reset, and began a new flow".to_owned());
    }
    match (parts.is_empty(), service) {
        (false, _) => parts.join("; "),
        (_, Some("UD" | "MAD" | "CNP")) => "datagrams have no ending".to_owned(),
        _ if connection.handshake.is_empty() => "none is seen, as no CM message is".to_owned(),
        _ => "still connected when the capture ends".to_owned(),
    }
}

/// Why the requests of one end stopped, if any of them was not acknowledged.
fn describe_flow(connection: &OpenConnection, from: usize) -> Option<String> {
    let flow = connection.flows[from].as_deref()?;
    let has = |kind| connection.handshake.find(kind).is_some();
    let is_closed = connection.ended_with_reset || has(Kind::Dreq) || has(Kind::Rej);
    let sender_name = end_name(&connection.ends, from);
    let peer = end_name(&connection.ends, 1 - from);
    if let Some((code, psn)) = flow.fatal_nak {
        let why = match code {
            NakCode::RemoteAccess => "a remote access error (status 10)",
            NakCode::RemoteOperational => "a remote operation error (status 11)",
            _ => "an invalid request (status 9)",
        };
        return Some(format!("{peer} refused PSN {} as {why}", psn.get()));
    }
    if let Some(stuck) = &flow.stuck {
        let outcome = match stuck.rnr_naks {
            0 => "never acknowledged".to_owned(),
            _ => format!("{peer} had no receive posted"),
        };
        let (what, tries, time) = (&stuck.label, stuck.tries, duration::show(stuck.span));
        return Some(format!(
            "{sender_name} stopped at its {what}: sent {tries} times in {time}, and {outcome}"
        ));
    }
    let unacked = Some(flow.unacknowledged())
        .filter(|&unacked| unacked > 0 && !is_closed && flow.has_requests())?;
    Some(format!(
        "{sender_name} has {} unacknowledged when the capture ends",
        counted(unacked, "packet")
    ))
}

fn describe_cm(connection: &OpenConnection) -> Option<String> {
    let find = |kind| connection.handshake.find(kind);
    if let Some(dreq) = find(Kind::Dreq) {
        return Some(match find(Kind::Drep) {
            Some(_) => format!("{} disconnected", sender_name(connection, dreq)),
            None => unanswered(connection, "DREQ", dreq, "DREP"),
        });
    }
    if let Some(drep) = find(Kind::Drep) {
        return Some(format!(
            "{} confirmed a disconnect",
            sender_name(connection, drep)
        ));
    }
    let is_final = |rej: &&SentMessage| find(Kind::Rtu).is_none_or(|rtu| rtu.first <= rej.last);
    let Some(rej) = find(Kind::Rej).filter(is_final) else {
        return describe_no_rtu(connection).or_else(|| describe_sidr(connection));
    };
    let (rejecter, reason) = (sender_name(connection, rej), &rej.detail);
    let waiting_end = find(Kind::Rep).or(find(Kind::Req)).map(|sent| sent.from);
    Some(
        match describe_no_rtu(connection).filter(|_| waiting_end == Some(rej.from)) {
            Some(waiting) => format!("{waiting}; it gave up, with a REJ for {reason}"),
            None => format!("{rejecter} rejected it with {reason}"),
        },
    )
}

fn describe_no_rtu(connection: &OpenConnection) -> Option<String> {
    let find = |kind| connection.handshake.find(kind);
    let has_data = connection.flows.iter().any(Option::is_some);
    match (find(Kind::Req), find(Kind::Rep), find(Kind::Rtu)) {
        (_, _, Some(_)) | (None, None, None) => None,
        (_, Some(rep), _) if has_data && rep.count == 1 => None,
        (_, Some(rep), _) => Some(unanswered(connection, "REP", rep, "RTU")),
        (Some(req), ..) => Some(match find(Kind::Mra) {
            Some(mra) => {
                describe_sent(connection, "REQ", req) + ", and the only answer " + &mra.detail
            }
            None => unanswered(connection, "REQ", req, "answer"),
        }),
    }
}

fn describe_sidr(connection: &OpenConnection) -> Option<String> {
    let Some(rep) = connection.handshake.find(Kind::SidrRep) else {
        let req = connection.handshake.find(Kind::SidrReq)?;
        return Some(unanswered(connection, "SIDR REQ", req, "answer"));
    };
    Some(match rep.detail.as_str() {
        "" => format!("{} named its QP", sender_name(connection, rep)),
        status => format!("{} refused with {status}", sender_name(connection, rep)),
    })
}

fn sender_name(connection: &OpenConnection, sent: &SentMessage) -> String {
    let name = end_name(&connection.ends, sent.from);
    match sent.is_own {
        true => name,
        false => format!("a rule, in the name of {name},"),
    }
}

fn unanswered(connection: &OpenConnection, name: &str, sent: &SentMessage, answer: &str) -> String {
    describe_sent(connection, name, sent) + &format!(", and no {answer} is seen")
}

fn describe_sent(connection: &OpenConnection, name: &str, sent: &SentMessage) -> String {
    let sender_name = sender_name(connection, sent);
    let time = duration::show(sent.last.saturating_sub(sent.first));
    match sent.count {
        1 => format!("{sender_name} sent a {name}"),
        count => format!("{sender_name} sent its {name} {count} times in {time}"),
    }
}
