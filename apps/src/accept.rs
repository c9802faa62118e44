//! Accepts any RC or UC connection on its port, and receives messages of up to `size` bytes.
//!
//! All connections share one region. SENDs land in it, the peer may read and write it, and each
//! REP's private data opens with its address and key.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rockfall_clock::Instant;
use rockfall_device::cm::{self, ConnParam, Request};
use rockfall_device::verbs::{self, Mr, QpType, Remote, Srq, WcStatus};
use rockfall_device::{App, AppError, Device, DeviceEvent, Interest};
use rockfall_wire::{CommId, Qpn, Rkey};

use super::queues::{Queues, check_allocatable, close_connection, closes_connection, send_rej};
use super::{AppKind, AppOptions, AppRole, ServiceError};

pub(super) const KIND: AppKind = AppKind {
    name: "accept",
    role: AppRole::Service,
    default_port: PORT,
    options: &["size"],
    counts: &[
        "requests",
        "connections",
        "disconnects",
        "messages",
        "bytes",
        "errors",
        "refused",
    ],
    build,
};

/// The port of stock `ucmatose`.
pub(super) const PORT: u16 = 7471;
pub(super) const MAX_SIZE: u32 = 1 << 30;
/// How many connections can be in the middle of a SEND at once, before another gets an RNR NAK.
const POSTED_RECEIVES: u32 = 1024;

fn build(address: SocketAddr, options: &AppOptions<'_>) -> Result<Box<dyn App>, ServiceError> {
    Ok(Box::new(Accept {
        port: address.port(),
        size: options.number("size", 1..=MAX_SIZE)?.unwrap_or(1 << 20),
        ..Accept::default()
    }))
}

/// The region that the private data of a REP offers.
pub fn offered_region(private_data: &[u8]) -> Option<Remote> {
    let (addr, rest) = private_data.split_first_chunk()?;
    Some(Remote {
        addr: u64::from_be_bytes(*addr),
        rkey: Rkey(u32::from_be_bytes(*rest.first_chunk()?)),
    })
}

/// The private data of a REP that offers `region`: its address, and then its key.
pub fn offer(region: Mr) -> Vec<u8> {
    [
        &region.addr().to_be_bytes()[..],
        &region.rkey().0.to_be_bytes(),
    ]
    .concat()
}

#[derive(Default)]
struct Accept {
    port: u16,
    size: u32,
    shared: Option<SharedQueues>,
    qps: BTreeMap<CommId, Qpn>,
    counts: AcceptCounts,
}

struct SharedQueues {
    queues: Queues,
    region: Mr,
    srq: Srq,
}

#[derive(Default)]
struct AcceptCounts {
    requests: u64,
    connections: u64,
    disconnects: u64,
    messages: u64,
    bytes: u64,
    errors: u64,
    refused: u64,
}

impl SharedQueues {
    fn post_receive(&self, device: &mut Device) -> Result<(), verbs::VerbsError> {
        let buffer = self.region.sge(0, self.region.length() as u32);
        device.verbs().post_srq_recv(self.srq, 0, &[buffer])
    }

    fn accept(&self, now: Instant, device: &mut Device, request: &Request) -> Option<Qpn> {
        let qp_type = match request.qp_type {
            cm::ConnectedQpType::Rc => QpType::Rc,
            cm::ConnectedQpType::Uc => QpType::Uc,
        };
        let qpn = self.queues.create_qp(device, qp_type, 0).ok()?;
        let param = ConnParam {
            srq: true,
            private_data: offer(self.region),
            ..ConnParam::new(qpn)
        };
        let accepted = device.accept(now, request.id, &param);
        let accepted = accepted.inspect_err(|_| _ = device.verbs().destroy_qp(qpn));
        accepted.is_ok().then_some(qpn)
    }

    fn drain_completions(
        &self,
        device: &mut Device,
        counts: &mut AcceptCounts,
    ) -> Result<(), verbs::VerbsError> {
        while let Some(completion) = self.queues.poll(device)? {
            match completion.status {
                WcStatus::Success => counts.messages += 1,
                WcStatus::Flushed => {}
                _ => counts.errors += 1,
            }
            counts.bytes += u64::from(completion.byte_len);
            self.post_receive(device)?;
        }
        Ok(())
    }
}

impl Accept {
    fn handle_request(&mut self, now: Instant, device: &mut Device, request: &Request) {
        self.counts.requests += 1;
        let qpn = self
            .shared
            .as_ref()
            .and_then(|it| it.accept(now, device, request));
        if let Some(qpn) = qpn {
            self.qps.insert(request.id, qpn);
        } else {
            self.counts.refused += 1;
            send_rej(now, device, request.id);
        }
    }

    fn handle_cm(&mut self, now: Instant, device: &mut Device, event: &cm::GsiEvent) -> Interest {
        let connection = event.id().and_then(|id| Some((id, *self.qps.get(&id)?)));
        match (event, connection) {
            (cm::GsiEvent::Request(request), _) if request.service.port() == Some(self.port) => {
                self.handle_request(now, device, request);
            }
            (_, None) => return Interest::NotMine,
            (cm::GsiEvent::Established { .. }, _) => self.counts.connections += 1,
            (_, Some((id, qpn))) if closes_connection(event) => {
                self.counts.disconnects += u64::from(!event.ends());
                self.qps.remove(&id);
                close_connection(now, device, id, qpn);
            }
            _ => {}
        }
        Interest::Mine
    }
}

impl App for Accept {
    fn start(&mut self, _: Instant, device: &mut Device) -> Result<(), AppError> {
        let size = check_allocatable(self.size)?;
        device.listen(self.port)?;
        let mut queues = Queues::new(device)?;
        let region = queues.register(device, size)?;
        let srq = queues.create_srq(device, POSTED_RECEIVES)?;
        let shared = self.shared.insert(SharedQueues {
            queues,
            region,
            srq,
        });
        Ok((0..POSTED_RECEIVES).try_for_each(|_| shared.post_receive(device))?)
    }

    fn handle_event(
        &mut self,
        now: Instant,
        device: &mut Device,
        event: &DeviceEvent,
    ) -> Result<Interest, AppError> {
        match (event, &self.shared) {
            (DeviceEvent::Cm(event), _) => return Ok(self.handle_cm(now, device, event)),
            (DeviceEvent::Verbs(verbs::Event::Completion(cq)), Some(shared))
                if *cq == shared.queues.cq =>
            {
                shared.drain_completions(device, &mut self.counts)?;
            }
            (DeviceEvent::Rebooted, _) => {
                self.qps.clear();
                self.start(now, device)?;
            }
            _ => return Ok(Interest::NotMine),
        }
        Ok(Interest::Mine)
    }

    fn counts(&self) -> Vec<(&'static str, u64)> {
        let it = &self.counts;
        KIND.name_counts(&[
            it.requests,
            it.connections,
            it.disconnects,
            it.messages,
            it.bytes,
            it.errors,
            it.refused,
        ])
    }
}
