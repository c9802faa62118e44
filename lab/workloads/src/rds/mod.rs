//! `guest rds`: exchanges numbered messages in both directions. Both machines run it.
//!
//! RDS hides its reconnects from a socket. A reconnect is counted when the kernel has reset the
//! connection, and a message that was sent after the reset has been answered.

mod messages;
mod socket;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use rockfall_clock::duration;

use super::rdma::{CallError, Result, source_towards};
use super::report;
use super::signals::ScenarioSignals;
use messages::{ArrivalCounts, HEADER_SIZE, RdsMessage};
use socket::RdsSocket;

const MAX_SIZE: u32 = 65_536;

/// The arguments of `guest rds`.
#[derive(clap::Args)]
pub struct RdsArguments {
    /// The other machine's address
    address: IpAddr,
    /// The RDS port of both
    #[arg(long, default_value_t = 4000)]
    port: u16,
    /// The size of each message
    #[arg(long, default_value_t = 1024, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(HEADER_SIZE as i64..=MAX_SIZE.into()))]
    size: u32,
    /// The time from one message to the next
    #[arg(long, default_value = "20ms", value_name = "DURATION", value_parser = duration::parse)]
    interval: Duration,
}

/// The time from the start, or from a reset, until a later message has made a round trip.
struct RdsOutage {
    since: Instant,
    /// The number of the last message sent before the latest reset. A higher echo ends the outage.
    sent_before: u64,
}

struct RdsExchange {
    socket: RdsSocket,
    size: usize,
    sent: u64,
    arrivals: ArrivalCounts,
    has_received: bool,
    sent_last: bool,
    received_last: bool,
    resets: u64,
    outage: Option<RdsOutage>,
    /// How many times the connection has come up. Zero until the first round trip.
    connections: u64,
}

impl RdsArguments {
    pub(super) fn run(self) -> Result<()> {
        let mut signals = ScenarioSignals::listen()?;
        let local = (source_towards(self.address)?, self.port).into();
        let socket = RdsSocket::bind(local, (self.address, self.port).into())?;
        let mut exchange = RdsExchange::new(socket, self.size as usize)?;
        let mut buffer = vec![0; MAX_SIZE as usize];
        report::line(format_args!("bound address={local}"));
        while !exchange.is_over(signals.was_told_to_end()) {
            let start = Instant::now();
            exchange.look_for_reset()?;
            exchange.send(signals.was_told_to_end())?;
            let time_left = || self.interval.saturating_sub(start.elapsed());
            while let Some(length) = exchange.socket.receive(&mut buffer, time_left())? {
                // Each failed attempt to connect is a reset too. One that is noticed only after the
                // message has ended the outage would count as another reconnect.
                exchange.look_for_reset()?;
                exchange.handle_message(&buffer[..length]);
            }
        }
        exchange.report_result()
    }
}

impl RdsExchange {
    fn new(socket: RdsSocket, size: usize) -> Result<Self> {
        Ok(Self {
            resets: socket.resets()?,
            socket,
            size,
            sent: 0,
            arrivals: ArrivalCounts::default(),
            has_received: false,
            sent_last: false,
            received_last: false,
            outage: Some(RdsOutage {
                since: Instant::now(),
                sent_before: 0,
            }),
            connections: 0,
        })
    }

    /// Whether the socket may be closed, which drops its undelivered messages. So even the side
    /// that has answered the peer's last message waits for its own signal to end.
    fn is_over(&self, was_told_to_end: bool) -> bool {
        was_told_to_end && (!self.has_received || (self.sent_last && self.received_last))
    }

    fn look_for_reset(&mut self) -> Result<()> {
        let resets = self.socket.resets()?;
        if resets != self.resets {
            let since = self.outage.as_ref().map(|outage| outage.since);
            self.resets = resets;
            self.outage = Some(RdsOutage {
                since: since.unwrap_or_else(Instant::now),
                sent_before: self.sent,
            });
        }
        Ok(())
    }

    fn send(&mut self, was_told_to_end: bool) -> Result<()> {
        let message = RdsMessage {
            number: if self.has_received { self.sent + 1 } else { 0 },
            echo: self.arrivals.highest,
            is_last: self.has_received && (was_told_to_end || self.received_last),
        };
        if !self.sent_last && self.socket.send(&message.to_bytes(self.size))? {
            (self.sent, self.sent_last) = (message.number, message.is_last);
        }
        Ok(())
    }

    fn handle_message(&mut self, bytes: &[u8]) {
        let Some(message) = self.arrivals.count(bytes) else {
            return;
        };
        self.has_received = true;
        self.received_last |= message.is_last;
        if let Some(outage) = self
            .outage
            .take_if(|outage| message.echo > outage.sent_before)
        {
            let ms = outage.since.elapsed().as_millis();
            match self.connections {
                0 => report::line(format_args!("connected ms={ms}")),
                count => report::line(format_args!("reconnected count={count} ms={ms}")),
            }
            self.connections += 1;
        }
    }

    fn report_result(self) -> Result<()> {
        let reconnects = self.connections.saturating_sub(1);
        report::line(format_args!(
            "done sent={} {} reconnects={reconnects}",
            self.sent, self.arrivals
        ));
        match (self.has_received, self.arrivals.is_clean()) {
            (true, true) => Ok(()),
            (true, false) => Err(CallError::other(
                "not every message came once, intact and in order",
            )),
            (false, _) => Err(CallError::other("nothing came from the other machine")),
        }
    }
}
