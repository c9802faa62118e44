//! Serves `rping -c`, up to `MAX_SESSIONS` clients at once.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rockfall_clock::Instant;
use rockfall_device::cm::{self, ConnParam};
use rockfall_device::verbs::{self, Cq, Mr, SendWr, Wc, WcOpcode, WrOperation};
use rockfall_device::{App, AppError, Device, DeviceEvent, Interest};
use rockfall_wire::CommId;

use super::{MAX_SIZE, MESSAGE_LEN, MessageQp, PORT};
use crate::queues::{Queues, check_success, close_connection, closes_connection, send_rej};
use crate::{AppKind, AppOptions, AppRole, ServiceError};

pub(crate) const KIND: AppKind = AppKind {
    name: "rping",
    role: AppRole::Service,
    default_port: PORT,
    options: &[],
    counts: &["connections", "pings", "errors", "refused"],
    build,
};

/// Each session has a buffer of 64 KiB. Further requests are rejected.
const MAX_SESSIONS: usize = 4096;

fn build(address: SocketAddr, _: &AppOptions<'_>) -> Result<Box<dyn App>, ServiceError> {
    let port = address.port();
    Ok(Box::new(RpingServer {
        port,
        ..RpingServer::default()
    }))
}

#[derive(Default)]
struct RpingServer {
    port: u16,
    sessions: BTreeMap<Cq, RpingSession>,
    cqs: BTreeMap<CommId, Cq>,
    connections: u64,
    pings: u64,
    errors: u64,
    refused: u64,
}

struct RpingSession {
    id: CommId,
    queues: Queues,
    channel: MessageQp,
    buffer: Mr,
    /// The length of the text that was read and is not yet written back.
    read_len: Option<u32>,
}

impl RpingSession {
    fn accept(now: Instant, device: &mut Device, id: CommId) -> Result<Self, AppError> {
        let mut queues = Queues::new(device)?;
        let parts = (queues.register(device, MAX_SIZE as usize))
            .and_then(|buffer| Ok((buffer, MessageQp::new(device, &mut queues)?)));
        let (buffer, channel) = match parts {
            Ok(parts) => parts,
            Err(error) => {
                queues.destroy(device);
                return Err(error.into());
            }
        };
        let session = Self {
            id,
            queues,
            channel,
            buffer,
            read_len: None,
        };
        match device.accept(now, id, &ConnParam::new(channel.qpn)) {
            Ok(()) => Ok(session),
            Err(error) => {
                session.close(now, device);
                Err(error.into())
            }
        }
    }

    /// Answers an advert with a READ or a WRITE, and the completion of that with a go-ahead.
    fn advance(&mut self, device: &mut Device, completion: &Wc) -> Result<(), AppError> {
        check_success(completion)?;
        match completion.opcode {
            WcOpcode::Recv => self.read_or_write(device, completion),
            WcOpcode::Send => Ok(()),
            _ => Ok(self.channel.send(device, [0; MESSAGE_LEN])?),
        }
    }

    fn read_or_write(&mut self, device: &mut Device, completion: &Wc) -> Result<(), AppError> {
        let advert = self.channel.receive(device, completion)?;
        let advert = advert
            .filter(|it| it.size <= MAX_SIZE)
            .ok_or("not an rping message")?;
        let (operation, size) = match self.read_len.take() {
            Some(size) => (WrOperation::Write(advert.remote), size.min(advert.size)),
            None => (
                WrOperation::Read(advert.remote),
                *self.read_len.insert(advert.size),
            ),
        };
        let buffer = [self.buffer.sge(0, size)];
        let request = SendWr::new(0, operation, &buffer);
        Ok(device.verbs().post_send(self.channel.qpn, &request)?)
    }

    fn close(self, now: Instant, device: &mut Device) {
        close_connection(now, device, self.id, self.channel.qpn);
        self.queues.destroy(device);
    }
}

impl RpingServer {
    fn open(&mut self, now: Instant, device: &mut Device, id: CommId) {
        let has_room = self.sessions.len() < MAX_SESSIONS;
        let Some(Ok(session)) = has_room.then(|| RpingSession::accept(now, device, id)) else {
            self.refused += 1;
            return send_rej(now, device, id);
        };
        self.cqs.insert(id, session.queues.cq);
        self.sessions.insert(session.queues.cq, session);
    }

    fn close(&mut self, now: Instant, device: &mut Device, cq: Cq) {
        if let Some(session) = self.sessions.remove(&cq) {
            self.cqs.remove(&session.id);
            session.close(now, device);
        }
    }

    fn serve(&mut self, device: &mut Device, cq: Cq) -> Result<(), AppError> {
        while let Some(session) = self.sessions.get_mut(&cq)
            && let Some(completion) = session.queues.poll(device)?
        {
            session.advance(device, &completion)?;
            self.pings += u64::from(completion.opcode == WcOpcode::RdmaWrite);
        }
        Ok(())
    }

    fn handle_cm(&mut self, now: Instant, device: &mut Device, event: &cm::GsiEvent) -> Interest {
        let known = event.id().and_then(|id| self.cqs.get(&id));
        match (event, known) {
            (cm::GsiEvent::Request(request), _) if request.service.port() == Some(self.port) => {
                self.open(now, device, request.id);
            }
            (_, None) => return Interest::NotMine,
            (cm::GsiEvent::Established { .. }, _) => self.connections += 1,
            (_, Some(&cq)) if closes_connection(event) => self.close(now, device, cq),
            _ => {}
        }
        Interest::Mine
    }
}

impl App for RpingServer {
    fn start(&mut self, _: Instant, device: &mut Device) -> Result<(), AppError> {
        Ok(device.listen(self.port)?)
    }

    fn handle_event(
        &mut self,
        now: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> Result<Interest, AppError> {
        match *event {
            DeviceEvent::Cm(ref event) => return Ok(self.handle_cm(now, device, event)),
            DeviceEvent::Verbs(verbs::Event::Completion(cq)) if self.sessions.contains_key(&cq) => {
                if self.serve(device, cq).is_err() {
                    self.errors += 1;
                    self.close(now, device, cq);
                }
            }
            DeviceEvent::Rebooted => {
                self.sessions.clear();
                self.cqs.clear();
                self.start(now, device)?;
            }
            _ => return Ok(Interest::NotMine),
        }
        Ok(Interest::Mine)
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        KIND.name_counts(&[self.connections, self.pings, self.errors, self.refused])
    }
}
