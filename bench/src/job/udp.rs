//! The baseline of latency: 64 bytes to and fro between two blocking UDP sockets.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use super::{JobDuration, JobLoad, TIMEOUT, one_way_micros, pattern};
use crate::Result;

/// Echoes to the first sender until an empty datagram comes. Fails after [`TIMEOUT`] of silence.
pub(super) fn echo(address: SocketAddr, ready: impl FnOnce()) -> Result<()> {
    let socket = UdpSocket::bind(address)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    ready();
    let mut buffer = [0; 2048];
    socket.connect(socket.peek_from(&mut buffer)?.1)?;
    while let len @ 1.. = socket.recv(&mut buffer)? {
        socket.send(&buffer[..len])?;
    }
    Ok(())
}

pub(super) fn ping(peer: SocketAddr, duration: JobDuration) -> Result<f64> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(peer)?;
    ping_for(&socket, duration.warm_up())?;
    let figure = ping_for(&socket, duration.measured())?;
    socket.send(&[])?;
    Ok(figure)
}

fn ping_for(socket: &UdpSocket, duration: Duration) -> Result<f64> {
    let len = JobLoad::Ping.message_len();
    let (pattern, mut answer) = (pattern::bytes(len), [0; 2048]);
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < duration {
        let message = &pattern[pattern::offset_of(count) as usize..][..len as usize];
        socket.send(message)?;
        let len = socket.recv(&mut answer)?;
        if answer[..len] != *message {
            return Err("the echo is not what was sent".into());
        }
        count += 1;
    }
    Ok(one_way_micros(count, start.elapsed()))
}
