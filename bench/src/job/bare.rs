//! The highest possible rate of a `raw:` link: its sockets with segmentation offload, and no
//! protocol at all.
//!
//! The sender gives the kernel the same 60 KiB again and again. The receiver takes each run whole,
//! and looks at nothing but its length.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use rockfall_host::BareSocket;
use rockfall_wire::ROCE_PORT;

use super::{JobDuration, TIMEOUT, gigabits_a_second};
use crate::Result;

const SEGMENT_BYTES: u16 = 4096;
const RUN_BYTES: usize = 15 * SEGMENT_BYTES as usize;

pub(super) fn send(interface: &str) -> Result<()> {
    let [from, to] = [1, 2].map(|host| Ipv4Addr::new(198, 51, 100, host).octets());
    let builder = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2])
        .ipv4(from, to, 64)
        .udp(ROCE_PORT, ROCE_PORT);
    let mut run = Vec::new();
    builder.write(&mut run, &[0x5a; RUN_BYTES])?;
    let (socket, start) = (BareSocket::open(interface)?, Instant::now());
    while start.elapsed() < TIMEOUT {
        socket.send_run(&run, SEGMENT_BYTES)?;
    }
    Ok(())
}

pub(super) fn receive(interface: &str, duration: JobDuration, ready: impl FnOnce()) -> Result<f64> {
    let (socket, mut buffer) = (BareSocket::open(interface)?, vec![0; 2 * RUN_BYTES]);
    ready();
    let mut measure_gbps = |duration: Duration| -> Result<f64> {
        let (start, mut bytes) = (Instant::now(), 0);
        while bytes == 0 || start.elapsed() < duration {
            if socket.receive(&mut buffer, TIMEOUT)? > RUN_BYTES {
                bytes += RUN_BYTES as u64;
            }
        }
        Ok(gigabits_a_second(bytes, start.elapsed()))
    };
    measure_gbps(Duration::ZERO)?; // Waits for the first run.
    measure_gbps(duration.warm_up())?;
    measure_gbps(duration.measured())
}
