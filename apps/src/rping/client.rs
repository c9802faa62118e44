//! Pings `rping -s`, and compares each text that comes back.

use std::net::SocketAddr;
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::cm;
use rockfall_device::verbs::{self, Mr, WcOpcode};
use rockfall_device::{App, AppError, Device, DeviceEvent, Interest, WrongData};
use rockfall_wire::CommId;

use super::{Advert, MAX_SIZE, MessageQp, PORT, ping_text};
use crate::queues::{
    Queues, REBOOTED_MESSAGE, check_success, close_connection, closes_connection, closing_error,
    connect_qp,
};
use crate::{AppKind, AppOptions, AppRole, CAME_BACK_WRONG, ServiceError};

pub(crate) const KIND: AppKind = AppKind {
    name: "rping",
    role: AppRole::Client,
    default_port: PORT,
    options: &["count", "size", "interval"],
    counts: &["pings", "bytes"],
    build,
};

/// The smallest ping that stock `rping` takes.
const MIN_SIZE: u32 = 26;

fn build(peer: SocketAddr, options: &AppOptions<'_>) -> Result<Box<dyn App>, ServiceError> {
    Ok(Box::new(RpingClient {
        peer,
        count: options.number("count", 1..=u64::MAX)?.unwrap_or(10),
        size: options.number("size", MIN_SIZE..=MAX_SIZE)?.unwrap_or(64),
        interval: options.duration("interval")?.unwrap_or_default(),
        queues: None,
        connection: None,
        phase: PingPhase::Connecting,
        pings: 0,
    }))
}

struct RpingClient {
    peer: SocketAddr,
    count: u64,
    size: u32,
    interval: Duration,
    queues: Option<Queues>,
    connection: Option<RpingConnection>,
    phase: PingPhase,
    pings: u64,
}

#[derive(Clone, Copy)]
struct RpingConnection {
    id: CommId,
    channel: MessageQp,
    source: Mr,
    sink: Mr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PingPhase {
    Connecting,
    BeingRead,
    BeingWritten,
    PausedUntil(Instant),
    Disconnecting,
    Finished,
}

impl RpingClient {
    fn ping(&mut self, device: &mut Device, connection: RpingConnection) -> Result<(), AppError> {
        let verbs = device.verbs();
        verbs.write_mr(connection.source, 0, &ping_text(self.pings, self.size))?;
        self.phase = PingPhase::BeingRead;
        self.advertise(device, connection, connection.source)
    }

    fn advertise(
        &self,
        device: &mut Device,
        connection: RpingConnection,
        buffer: Mr,
    ) -> Result<(), AppError> {
        let advert = Advert {
            remote: buffer.remote(0),
            size: self.size,
        };
        Ok(connection.channel.send(device, advert.to_bytes())?)
    }

    fn handle_go_ahead(
        &mut self,
        now: Instant,
        device: &mut Device,
        connection: RpingConnection,
    ) -> Result<(), AppError> {
        match self.phase {
            PingPhase::BeingRead => {
                self.phase = PingPhase::BeingWritten;
                return self.advertise(device, connection, connection.sink);
            }
            PingPhase::BeingWritten => self.check_echo(device, connection)?,
            _ => return Err("the server sent a message out of turn".into()),
        }
        self.pings += 1;
        if self.pings == self.count {
            self.phase = PingPhase::Disconnecting;
            Ok(device.disconnect(now, connection.id)?)
        } else if self.interval.is_zero() {
            self.ping(device, connection)
        } else {
            self.phase = PingPhase::PausedUntil(now + self.interval);
            Ok(())
        }
    }

    fn check_echo(&self, device: &mut Device, connection: RpingConnection) -> Result<(), AppError> {
        let mut echo = vec![0; self.size as usize];
        device.verbs().read_mr(connection.sink, 0, &mut echo)?;
        let sent = ping_text(self.pings, self.size);
        match sent.iter().zip(&echo).position(|(sent, echo)| sent != echo) {
            Some(at) => {
                let text = format!("ping {} {CAME_BACK_WRONG} at byte {at}", self.pings);
                Err(WrongData(text).into())
            }
            None => Ok(()),
        }
    }

    fn drain_completions(
        &mut self,
        now: Instant,
        device: &mut Device,
        connection: RpingConnection,
    ) -> Result<(), AppError> {
        while self.phase != PingPhase::Disconnecting
            && let Some(queues) = &self.queues
            && let Some(completion) = queues.poll(device)?
        {
            check_success(&completion)?;
            if completion.opcode == WcOpcode::Recv {
                let message = connection.channel.receive(device, &completion)?;
                message.ok_or("the server's message is not rping's")?;
                self.handle_go_ahead(now, device, connection)?;
            }
        }
        Ok(())
    }

    fn handle_cm_event(
        &mut self,
        device: &mut Device,
        connection: RpingConnection,
        event: &cm::GsiEvent,
    ) -> Result<(), AppError> {
        if let cm::GsiEvent::Established { .. } = event {
            return self.ping(device, connection);
        }
        if self.phase == PingPhase::Disconnecting && closes_connection(event) {
            self.phase = PingPhase::Finished;
            return Ok(());
        }
        closing_error(event).map_or(Ok(()), Err)
    }
}

impl App for RpingClient {
    fn start(&mut self, now: Instant, device: &mut Device) -> Result<(), AppError> {
        device.path_to(self.peer.ip())?;
        let queues = self.queues.insert(Queues::new(device)?);
        let source = queues.register(device, self.size as usize)?;
        let sink = queues.register(device, self.size as usize)?;
        let channel = MessageQp::new(device, queues)?;
        let id = connect_qp(now, device, self.peer, channel.qpn)?;
        self.connection = Some(RpingConnection {
            id,
            channel,
            source,
            sink,
        });
        Ok(())
    }

    fn handle_event(
        &mut self,
        now: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> Result<Interest, AppError> {
        let (Some(connection), Some(queues)) = (self.connection, &self.queues) else {
            return Ok(Interest::NotMine);
        };
        match event {
            DeviceEvent::Cm(event) if event.id() == Some(connection.id) => {
                self.handle_cm_event(device, connection, event)?
            }
            DeviceEvent::Verbs(verbs::Event::Completion(cq)) if *cq == queues.cq => {
                self.drain_completions(now, device, connection)?;
            }
            DeviceEvent::Rebooted => {
                (self.connection, self.queues) = (None, None);
                return Err(REBOOTED_MESSAGE.into());
            }
            _ => return Ok(Interest::NotMine),
        }
        Ok(Interest::Mine)
    }

    fn next_deadline(&self) -> Option<Instant> {
        match self.phase {
            PingPhase::PausedUntil(until) => Some(until),
            _ => None,
        }
    }

    fn handle_timeout(&mut self, _: Instant, device: &mut Device) -> Result<(), AppError> {
        self.connection
            .map_or(Ok(()), |connection| self.ping(device, connection))
    }

    fn is_finished(&self) -> bool {
        self.phase == PingPhase::Finished
    }

    fn stop(&mut self, now: Instant, device: &mut Device) {
        if let Some(connection) = self.connection.take() {
            close_connection(now, device, connection.id, connection.channel.qpn);
        }
        if let Some(queues) = self.queues.take() {
            queues.destroy(device);
        }
        self.phase = PingPhase::Finished;
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        KIND.name_counts(&[self.pings, self.pings.saturating_mul(self.size.into())])
    }

    fn waiting_for(&self) -> Option<String> {
        let transfer = match self.phase {
            PingPhase::BeingRead => "read",
            PingPhase::BeingWritten => "written back",
            _ => return None,
        };
        Some(format!(
            "rping waits to hear that ping {} was {transfer}",
            self.pings
        ))
    }
}
