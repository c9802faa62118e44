//! The port's Ethernet and IP: which frames are ours, ARP, NDP and ping, and where a packet goes.

mod egress;
mod neighbours;

use std::collections::VecDeque;
use std::net::IpAddr;

use rockfall_clock::Instant;
use rockfall_wire::{
    Batch, Echo, Envelope, Ethernet, Frame, Mac, Malformed, PacketView, Resolution, ResolutionKind,
    Vlan,
};

use crate::DeviceConfig;
use crate::config::is_unicast;
use crate::drops::PortDrop;
use neighbours::Neighbours;

/// An answer to ARP, NDP or ping is dropped if this many frames already wait for the link.
const MAX_READY_FRAMES: usize = 1024;

pub(crate) struct Network {
    pub(crate) config: DeviceConfig,
    pub(crate) mac: Mac,
    neighbours: Neighbours,
    /// Complete frames, which leave before any new packet: ARP, NDP and ping answers, and packets
    /// whose next hop has just been resolved.
    ready_frames: VecDeque<Vec<u8>>,
    answers_lost: u64,
    ip_id: u16,
}

impl Network {
    pub(crate) fn new(config: DeviceConfig, mac: Mac) -> Self {
        Self {
            config,
            mac,
            neighbours: Neighbours::default(),
            ready_frames: VecDeque::new(),
            answers_lost: 0,
            ip_id: 0,
        }
    }

    /// Handles ARP, NDP and ping. Returns a RoCE packet, which the caller passes to
    /// [`admit`](Self::admit).
    #[inline(always)]
    pub(crate) fn receive<'a>(
        &mut self,
        now: Instant,
        frame: &'a [u8],
    ) -> Result<Option<PacketView<'a>>, PortDrop> {
        let ethernet = Ethernet::parse(frame)?;
        let is_for_us = ethernet.destination == self.mac || ethernet.destination.is_multicast();
        if !is_for_us || ethernet.source.is_multicast() {
            return Err(PortDrop::WrongAddress);
        }
        if ethernet.vlan.map_or(0, Vlan::id) != self.config.vlan.unwrap_or(0) {
            return Err(PortDrop::WrongVlan);
        }
        if let Some(view) = PacketView::of(frame)? {
            return Ok(Some(view));
        }
        match Frame::parse(frame)? {
            Frame::Arp(message) | Frame::Ndp(message) => self.handle_resolution(now, message),
            Frame::Echo(echo) => self.answer_ping(ethernet.source, &echo),
            Frame::Roce(_) | Frame::Other(_) => return Err(Malformed::NotRoce.into()),
        }
        Ok(None)
    }

    /// Checks that a packet has a good ICRC, and is for one of our addresses or for a multicast
    /// group. Learns the sender's MAC if the sender is a neighbour.
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        view: &PacketView<'_>,
        envelope: &Envelope,
    ) -> Result<(), PortDrop> {
        let is_for_us =
            self.config.has_address(envelope.destination) || envelope.destination.is_multicast();
        if !is_for_us || !is_unicast(envelope.source) {
            return Err(PortDrop::WrongAddress);
        }
        if !view.has_good_icrc() {
            return Err(PortDrop::BadIcrc);
        }
        // A routed packet's source MAC is some router's, which need not be our gateway.
        if self.config.next_hop(envelope.source) == envelope.source {
            self.learn(now, envelope.source, envelope.ethernet.source);
        }
        Ok(())
    }

    fn handle_resolution(&mut self, now: Instant, message: Resolution) {
        let is_for_us = self.config.has_address(message.target);
        if is_for_us || self.neighbours.has_entry(message.sender) {
            self.learn(now, message.sender, message.sender_mac);
        }
        if is_for_us && message.kind == ResolutionKind::Request {
            let reply = Resolution {
                kind: ResolutionKind::Reply,
                sender: message.target,
                sender_mac: self.mac,
                target: message.sender,
            };
            self.queue_answer(reply.frame(Some(message.sender_mac), self.vlan()));
        }
    }

    fn answer_ping(&mut self, from: Mac, echo: &Echo<'_>) {
        if self.config.has_address(echo.destination) {
            self.queue_answer(echo.reply(self.ethernet_to(from)));
        }
    }

    fn queue_answer(&mut self, frame: Option<Vec<u8>>) {
        if self.ready_frames.len() < MAX_READY_FRAMES {
            self.ready_frames.extend(frame);
        } else {
            self.answers_lost += 1;
        }
    }

    fn learn(&mut self, now: Instant, ip: IpAddr, mac: Mac) {
        if is_unicast(ip) && !mac.is_multicast() && !self.config.has_address(ip) {
            self.ready_frames
                .extend(self.neighbours.learn(now, ip, mac));
        }
    }

    fn vlan(&self) -> Option<Vlan> {
        self.config.vlan.map(Vlan)
    }

    fn ethernet_to(&self, destination: Mac) -> Ethernet {
        Ethernet {
            source: self.mac,
            destination,
            vlan: self.vlan(),
        }
    }

    /// Sends the port's own frames: ARP and NDP requests, answers, and packets whose next hop is
    /// now known.
    pub(crate) fn poll_transmit(&mut self, batch: &mut Batch) {
        while batch.has_room()
            && let Some(frame) = self
                .ready_frames
                .pop_front()
                .or_else(|| self.next_request())
        {
            batch.push(&frame);
        }
    }

    fn next_request(&mut self) -> Option<Vec<u8>> {
        let target = self.neighbours.poll_request()?;
        let request = Resolution {
            kind: ResolutionKind::Request,
            sender: self.config.source_for(target)?,
            sender_mac: self.mac,
            target,
        };
        request.frame(None, self.vlan())
    }

    pub(crate) fn wants_transmit(&self) -> bool {
        !self.ready_frames.is_empty() || self.neighbours.has_requests()
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.neighbours.handle_timeout(now);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.neighbours.next_deadline()
    }

    /// Forgets the neighbours, and every frame that had not left.
    pub(crate) fn reboot(&mut self) {
        self.answers_lost = self.send_errors();
        self.neighbours = Neighbours::default();
        self.ready_frames.clear();
    }

    /// How many frames were lost to a full queue or an unresolved next hop.
    pub(crate) fn send_errors(&self) -> u64 {
        self.neighbours.lost + self.answers_lost
    }
}
