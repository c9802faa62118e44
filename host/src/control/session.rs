//! One client's conversation: a greeting, then a reply to each request.

use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rockfall_fault::Faults;
use serde::Serialize;

use super::instance::{Instance, RECHECK_INTERVAL};
use super::protocol::{
    ControlRefusal, ControlReply, ControlRequest, RefusalKind, read_line, write_line,
};
use crate::engine::Engine;

const MAX_LINE_BYTES: usize = 64 << 10;

/// Serves a client until it disconnects. An error means only that the connection is over.
pub fn converse<E: Engine>(instance: &Instance<E>, stream: &UnixStream) -> io::Result<()> {
    write_line(stream, &instance.greeting())?;
    let mut requests = BufReader::new(stream);
    loop {
        let line = match read_line(&mut requests, MAX_LINE_BYTES) {
            Ok(None) => return Ok(()),
            Ok(Some(line)) if line.trim_ascii().is_empty() => continue,
            Ok(Some(line)) => line,
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                let why = format!("a request is one line of at most {MAX_LINE_BYTES} bytes");
                return refuse(stream, RefusalKind::BadRequest.because(why));
            }
            Err(cause) => return Err(cause),
        };
        match serde_json::from_slice(&line) {
            Ok(request) => answer(instance, stream, request)?,
            Err(cause) => {
                let why = format!(r#"{cause}; a request looks like {{"command": "list"}}"#);
                refuse(stream, RefusalKind::BadRequest.because(why))?;
            }
        }
    }
}

fn answer<E: Engine>(
    instance: &Instance<E>,
    stream: &UnixStream,
    request: ControlRequest,
) -> io::Result<()> {
    match request {
        ControlRequest::Add { rule } => reply(stream, instance.add(&rule)),
        ControlRequest::Remove { name } => reply(stream, instance.end_rule(&name, Faults::remove)),
        ControlRequest::Release { name } => {
            reply(stream, instance.end_rule(&name, Faults::release))
        }
        ControlRequest::List {} => reply(stream, Ok(instance.list())),
        ControlRequest::Clear {} => reply(stream, instance.clear()),
        ControlRequest::Stats {} => reply(stream, Ok(instance.stats())),
        ControlRequest::Events {} => stream_events(instance, stream),
        ControlRequest::Link {
            action,
            side,
            nic,
            length,
        } => reply(stream, instance.link(action, (side, nic), length)),
        ControlRequest::Wait {
            name,
            hits,
            timeout,
        } => {
            let (hits, timeout) = (hits.unwrap_or(1), timeout.unwrap_or(Duration::MAX));
            reply(
                stream,
                instance.wait(&name, hits, timeout, || is_connected(stream)),
            )
        }
    }
}

fn reply(stream: &UnixStream, result: Result<impl Serialize, ControlRefusal>) -> io::Result<()> {
    match result {
        Ok(body) => write_line(stream, &ControlReply { ok: true, body }),
        Err(refusal) => refuse(stream, refusal),
    }
}

pub(super) fn refuse(stream: &UnixStream, body: ControlRefusal) -> io::Result<()> {
    write_line(stream, &ControlReply { ok: false, body })
}

fn stream_events<E: Engine>(instance: &Instance<E>, stream: &UnixStream) -> io::Result<()> {
    let subscription = instance.handle.subscribe(|_| true);
    reply(stream, Ok(()))?;
    while let Ok(notice) = subscription.next(RECHECK_INTERVAL) {
        match notice {
            Some(notice) => write_line(stream, &notice)?,
            None if is_connected(stream) => {}
            None => break,
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// A client that has shut only its writing side, as `socat` does, counts as connected.
fn is_connected(stream: &UnixStream) -> bool {
    let mut hang_up = [PollFd::new(stream.as_fd(), PollFlags::empty())];
    poll(&mut hang_up, PollTimeout::ZERO) != Ok(1)
}
