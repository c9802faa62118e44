//! Two whole devices, back to back in virtual time, that connect RC QPs through their CMs.

use std::collections::HashMap;
use std::net::SocketAddr;

use rockfall_clock::{Instant, earliest};
use rockfall_device::cm::{self, CommId, ConnParam};
use rockfall_device::verbs::{Access, Mr, QpInit, QpType};
use rockfall_device::{DeviceEvent, Node};
use rockfall_sim::Sim;
use rockfall_wire::{Batch, Qpn};

use super::ensure;
use crate::Result;

const PORT: u16 = 7471;
/// The most frames that one device sends before the other has its turn.
const FRAMES_PER_TURN: usize = 64;
pub(super) const REGION_LEN: usize = 4096;

pub(super) struct DeviceEnd {
    pub(super) node: Node,
    pub(super) init: QpInit,
    pub(super) region: Mr,
    qps: HashMap<CommId, Qpn>,
    established: usize,
    ended: usize,
}

pub(super) struct DevicePair {
    pub(super) client: DeviceEnd,
    pub(super) server: DeviceEnd,
    now: Instant,
    batch: Batch,
}

impl DevicePair {
    pub(super) fn new() -> Result<Self> {
        let (client, mut server) = (DeviceEnd::new(0)?, DeviceEnd::new(1)?);
        server.node.device_mut().listen(PORT)?;
        Ok(Self {
            client,
            server,
            now: Instant::ZERO,
            batch: Batch::new(FRAMES_PER_TURN),
        })
    }

    /// Makes that many connections at once, and gives the client's ids and QPs.
    pub(super) fn connect(&mut self, count: usize) -> Result<Vec<(CommId, Qpn)>> {
        let expected_total = self.client.established + count;
        let server = SocketAddr::new(self.server.node.device().address(), PORT);
        let mut connections_made = Vec::with_capacity(count);
        for _ in 0..count {
            let device = self.client.node.device_mut();
            let qpn = device.verbs().create_qp(self.client.init)?;
            let id = device.connect(self.now, &device.request_to(server, qpn)?)?;
            self.client.qps.insert(id, qpn);
            connections_made.push((id, qpn));
        }
        self.exchange()?;
        let established = [self.client.established, self.server.established];
        ensure(
            established == [expected_total; 2],
            "a connection was not made",
        )?;
        Ok(connections_made)
    }

    /// Ends connections, destroys their QPs, and lets their timewait pass.
    pub(super) fn disconnect(&mut self, connections: &[(CommId, Qpn)]) -> Result<()> {
        let expected_total = self.client.ended + connections.len();
        for &(id, _) in connections {
            self.client.node.device_mut().disconnect(self.now, id)?;
        }
        self.exchange()?;
        while let Some(due) =
            earliest([&self.client, &self.server].map(|it| it.node.next_deadline()))
        {
            self.now = self.now.max(due);
            self.exchange()?;
        }
        let ended = [self.client.ended, self.server.ended];
        ensure(ended == [expected_total; 2], "a connection did not end")
    }

    /// Empties the benchmark's own list of connections, to free its memory. They stay open.
    pub(super) fn forget_open(&mut self) {
        (self.client.qps, self.server.qps) = Default::default();
    }

    /// Moves frames both ways until there are no more.
    pub(super) fn exchange(&mut self) -> Result<()> {
        let (mut from, mut to) = (&mut self.client, &mut self.server);
        let mut silent_turns = 0;
        while silent_turns < 2 {
            self.batch.clear();
            from.node.handle_timeout(self.now);
            from.handle_events(self.now)?;
            from.node.poll_transmit(self.now, &mut self.batch, &mut ());
            for index in 0..self.batch.len() {
                let frame = self.batch.get_mut(index).unwrap_or_default();
                to.node.handle_frame(self.now, frame, &mut ());
            }
            let is_silent = self.batch.is_empty() && !from.node.wants_transmit();
            silent_turns = if is_silent { silent_turns + 1 } else { 0 };
            std::mem::swap(&mut from, &mut to);
        }
        Ok(())
    }
}

impl DeviceEnd {
    fn new(index: usize) -> Result<Self> {
        let mut node = Node::builder(Sim::config(index, 1)).build()?;
        let verbs = node.device_mut().verbs();
        let pd = verbs.alloc_pd()?;
        let init = QpInit::new(QpType::Rc, pd, verbs.create_cq(1024)?);
        let region = verbs.reg_mr(pd, vec![0; REGION_LEN], Access::READ_WRITE)?;
        node.keep_unclaimed();
        Ok(Self {
            node,
            init,
            region,
            qps: HashMap::new(),
            established: 0,
            ended: 0,
        })
    }

    fn handle_events(&mut self, now: Instant) -> Result<()> {
        while self.node.poll_event().is_some() {}
        while let Some(event) = self.node.poll_unclaimed() {
            let device = self.node.device_mut();
            match event {
                DeviceEvent::Cm(cm::GsiEvent::Request(request)) => {
                    let qpn = device.verbs().create_qp(self.init)?;
                    device.accept(now, request.id, &ConnParam::new(qpn))?;
                    self.qps.insert(request.id, qpn);
                }
                DeviceEvent::Cm(cm::GsiEvent::Reply(_)) => {}
                DeviceEvent::Cm(cm::GsiEvent::Established { .. }) => self.established += 1,
                DeviceEvent::Cm(cm::GsiEvent::Disconnected { id, .. }) => {
                    let qpn = self.qps.remove(&id).ok_or("an unknown connection ended")?;
                    device.verbs().destroy_qp(qpn)?;
                }
                DeviceEvent::Cm(cm::GsiEvent::TimewaitExit { .. }) => self.ended += 1,
                event => return Err(format!("unexpectedly, {event}").into()),
            }
        }
        Ok(())
    }
}
