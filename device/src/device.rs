//! The port. It passes received frames to the transport or to QP 1, and frames their packets.

use std::collections::VecDeque;
use std::net::IpAddr;

use rockfall_clock::{Instant, earliest};
use rockfall_cm::Gsi;
use rockfall_transport::{Numbering, Transport};
use rockfall_wire::{Batch, Ethernet, Mac, Mtu, Packet, Path};

use crate::connections::QpBindings;
use crate::drops::{PortDrop, PortDrops};
use crate::network::Network;
use crate::{ConfigError, DeviceConfig, DeviceError, DeviceEvent};

/// Where a frame that the device made has to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Link,
    Loopback,
    /// To a multicast group that a QP here is attached to.
    Both,
}

/// A RoCEv2 port that always follows the protocol. A [`Node`](crate::Node) drives it.
pub struct Device {
    pub(crate) verbs: Transport,
    pub(crate) gsi: Gsi,
    pub(crate) bindings: QpBindings,
    network: Network,
    drops: PortDrops,
    port_events: VecDeque<DeviceEvent>,
    link_downed: u64,
}

impl Device {
    /// A device with no objects, whose port is up.
    pub(crate) fn new(config: DeviceConfig) -> Result<Self, ConfigError> {
        let (mac, mtu) = config.check()?;
        let verbs = Transport::new(rockfall_transport::Config {
            profile: config.profile,
            mtu,
            limits: config.verbs_limits,
            ..Default::default()
        });
        let gsi = Gsi::new(rockfall_cm::GsiConfig {
            guid: mac.into(),
            mtu,
            seed: config.seed,
            limits: config.cm_limits,
        });
        Ok(Self {
            verbs,
            gsi,
            bindings: QpBindings::default(),
            network: Network::new(config, mac),
            drops: PortDrops::default(),
            port_events: VecDeque::new(),
            link_downed: 0,
        })
    }

    /// The settings that the device was built with.
    pub fn config(&self) -> &DeviceConfig {
        &self.network.config
    }

    /// The device's first IP address.
    pub fn address(&self) -> IpAddr {
        self.config().addresses[0].addr()
    }

    /// The device's Ethernet address.
    pub fn mac(&self) -> Mac {
        self.network.mac
    }

    /// The largest path MTU.
    pub fn mtu(&self) -> Mtu {
        self.verbs.config().mtu
    }

    /// The device's QPs, CQs and memory.
    pub fn verbs(&mut self) -> &mut Transport {
        &mut self.verbs
    }

    /// The device's QP 1. A connection made here does not change its QP's state. For that, use
    /// [`Device::connect`] or [`Device::accept`].
    pub fn gsi(&mut self) -> &mut Gsi {
        &mut self.gsi
    }

    /// The path to a peer or to a multicast group.
    pub fn path_to(&self, remote: IpAddr) -> Result<Path, DeviceError> {
        let local = self.config().source_for(remote);
        Ok(Path::new(
            local.ok_or(DeviceError::NoRoute(remote))?,
            remote,
        ))
    }

    /// Every counter, by name.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let link_counters = [
            ("send_err", self.network.send_errors()),
            ("link_downed", self.link_downed),
        ];
        let verbs = self.verbs.counters().iter();
        let port = self.drops.iter().chain(link_counters);
        verbs.chain(port).chain(self.gsi.counters()).collect()
    }

    /// How many objects and timers exist. Zero once every object is destroyed and timewait is over.
    pub fn live_objects(&self) -> usize {
        self.verbs.live_objects() + self.gsi.objects() + self.gsi.timers() + self.bindings.len()
    }

    pub(crate) fn outstanding(&self) -> Vec<String> {
        [self.gsi.outstanding(), self.verbs.outstanding()].concat()
    }

    pub(crate) fn handle_frame(&mut self, now: Instant, frame: &[u8]) {
        if let Err(reason) = self.receive(now, frame) {
            self.drops.count(reason);
        }
    }

    fn receive(&mut self, now: Instant, frame: &[u8]) -> Result<(), PortDrop> {
        if let Some(view) = self.network.receive(now, frame)? {
            let packet = view.packet();
            self.network.admit(now, &view, &packet.envelope)?;
            self.handle_packet(now, &packet);
        }
        Ok(())
    }

    fn handle_packet(&mut self, now: Instant, packet: &Packet<'_>) {
        let destination = packet.envelope.destination;
        if packet.is_mad() && destination.is_multicast() {
            self.drops.count(PortDrop::WrongAddress);
        } else if packet.is_mad() {
            self.gsi.handle_packet(now, packet);
        } else {
            let received_before = self.verbs.counters().rcvd_pkts;
            self.verbs.handle_packet(now, packet);
            if self.verbs.counters().rcvd_pkts > received_before {
                self.data_arrived(packet.headers.bth.dest_qp);
            }
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.network.handle_timeout(now);
        self.gsi.handle_timeout(now);
        self.verbs.handle_timeout(now);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.network.next_deadline(),
            self.gsi.next_deadline(),
            self.verbs.next_deadline(),
        ])
    }

    /// The order matters: a pending ACK leaves before the DREQ, and an RTU before the first
    /// request.
    pub(crate) fn poll_transmit(&mut self, now: Instant, batch: &mut Batch) {
        self.network.poll_transmit(batch);
        let mut egress = self.network.egress(now, batch);
        self.verbs.poll_owed(&mut egress);
        self.gsi.poll_transmit(now, &mut egress);
        self.verbs.poll_transmit(now, &mut egress);
    }

    pub(crate) fn wants_transmit(&self) -> bool {
        self.network.wants_transmit() || self.gsi.wants_transmit() || self.verbs.wants_transmit()
    }

    pub(crate) fn route(&self, frame: &[u8]) -> Route {
        let joined = |packet: Packet<'_>| self.verbs.has_joined(packet.envelope.destination);
        match Ethernet::parse(frame).map(|ethernet| ethernet.destination) {
            Ok(mac) if mac == self.mac() => Route::Loopback,
            Ok(mac) if mac.is_multicast() && Packet::parse(frame).is_ok_and(joined) => Route::Both,
            _ => Route::Link,
        }
    }

    /// The CM's events come before the verbs', so a connection is established before its data.
    pub(crate) fn poll_event(&mut self, now: Instant) -> Option<DeviceEvent> {
        if let Some(event) = self.port_events.pop_front() {
            return Some(event);
        }
        match self.poll_cm_event(now) {
            Some(event) => Some(DeviceEvent::Cm(event)),
            None => self.verbs.poll_event().map(DeviceEvent::Verbs),
        }
    }

    pub(crate) fn set_carrier(&mut self, up: bool) {
        self.link_downed += u64::from(!up);
        let event = if up {
            DeviceEvent::PortUp
        } else {
            DeviceEvent::PortDown
        };
        self.port_events.push_back(event);
    }

    pub(crate) fn reboot(&mut self, same_qpns: bool) {
        self.verbs.reboot(match same_qpns {
            true => Numbering::Restart,
            false => Numbering::Continue,
        });
        self.gsi.reboot();
        self.network.reboot();
        self.bindings = QpBindings::default();
        self.port_events.push_back(DeviceEvent::Rebooted);
    }
}
