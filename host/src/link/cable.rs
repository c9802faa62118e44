//! An open link, with its carrier control and a bounded queue for frames that it cannot take yet.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use nix::poll::PollFlags;
use rockfall_clock::Instant;
use rockfall_device::{DeviceConfig, Node, NodeBuilder};
use rockfall_fault::{Abilities, Ability, PortId, Ports};
use rockfall_wire::Batch;

use super::{
    Deliver, FrameLink, LinkSpec, MAX_FRAMES_PER_SEND, qemu::Qemu, raw::RawLink, tap::Tap, udp::Udp,
};
use crate::carrier::{Carrier, CarrierSpec};
use crate::error::{HostError, Result};
use crate::stats::LinkTraffic;
use crate::sys::interface::Interface;

const DEFAULT_MTU: u32 = 1500;
/// RoCE's largest packet fits in this, so loopback's 65,536 is of no use.
const MAX_DEFAULT_MTU: u32 = 9000;
/// The most bytes that wait for a full link. Further frames are lost as overload.
const BACKLOG_BYTES: usize = 16 << 20;
/// If a link takes no frame for this long, stop holding its sender back.
const LONGEST_BACKPRESSURE: Duration = Duration::from_secs(2);
/// The bytes of bookkeeping that each waiting frame adds to the backlog.
const FRAME_OVERHEAD: usize = 64;

/// How to open a link.
#[derive(Clone, Debug, Default)]
pub struct LinkOptions {
    /// The Ethernet MTU. By default the interface's, or else 1500.
    pub mtu: Option<u32>,
    /// The device's addresses. The `udp` link needs one.
    pub addresses: Vec<IpAddr>,
    /// How to take the peer's carrier away.
    pub carrier: CarrierSpec,
}

/// An open link. Dropping it leaves the machine's interfaces as they were.
pub struct Cable {
    spec: LinkSpec,
    link: Box<dyn FrameLink>,
    /// The carrier control, or why there is none.
    carrier: Result<Arc<Carrier>, String>,
    why_no_pause: Option<String>,
    mtu: u32,
    backlog: VecDeque<Vec<u8>>,
    backlog_bytes: usize,
    /// When the link last took a frame, or had none waiting.
    last_progress: Instant,
    traffic: LinkTraffic,
}

impl Cable {
    /// Opens the link. A `qemu:` link listens from now on, so QEMU may be started.
    pub fn open(spec: &LinkSpec, options: &LinkOptions) -> Result<Self> {
        if let LinkSpec::Tap(_) | LinkSpec::Raw(_) = spec {
            options
                .addresses
                .iter()
                .copied()
                .try_for_each(check_unused)?;
        }
        tracing::info!(?spec, ?options, "opening a link");
        let mut tap_carrier = None;
        let (link, interface): (Box<dyn FrameLink>, _) = match spec {
            LinkSpec::Qemu(path) => (Box::new(Qemu::listen(path)?), None),
            LinkSpec::Tap(name) => {
                let tap = Tap::open(name, options.mtu.unwrap_or(DEFAULT_MTU))?;
                tap_carrier = Some(tap.carrier()?);
                (Box::new(tap), Interface::named(name)?)
            }
            LinkSpec::Raw(name) => (Box::new(RawLink::open(name)?), Interface::named(name)?),
            LinkSpec::Udp => {
                let address = *options.addresses.first().ok_or_else(|| {
                    let why = "the udp link is an endpoint, and carries only RoCE";
                    HostError::Refused(format!("{why}; a proxy needs tap:, raw: or qemu: links"))
                })?;
                let interface = match address.is_loopback() {
                    true => Interface::named("lo")?,
                    false => Interface::holding(address)?,
                };
                (Box::new(Udp::bind(address)?), interface)
            }
        };
        Ok(Self {
            why_no_pause: why_no_pause(spec, interface.as_ref()),
            mtu: choose_mtu(options.mtu, interface.as_ref())?,
            carrier: Carrier::choose(&options.carrier, spec, interface, tap_carrier)
                .map(Into::into),
            spec: spec.clone(),
            link,
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            last_progress: Instant::ZERO,
            traffic: LinkTraffic::default(),
        })
    }

    /// Which link this is.
    pub fn spec(&self) -> &LinkSpec {
        &self.spec
    }

    /// The Ethernet MTU for a device on this link.
    pub fn mtu(&self) -> u32 {
        self.mtu
    }

    /// Sets a device's MTU to this link's. Turns ARP and NDP off on `udp`, where the kernel does both.
    pub fn configure(&self, config: &mut DeviceConfig) {
        config.mtu = self.mtu as usize;
        config.resolve_neighbours = self.spec != LinkSpec::Udp;
    }

    /// A builder for a node [configured](Self::configure) for this link, with its abilities.
    pub fn node(&self, mut config: DeviceConfig) -> NodeBuilder {
        self.configure(&mut config);
        Node::builder(config).abilities(self.abilities())
    }

    /// What the rules of a device on this link can do, and why they cannot do the rest.
    pub fn abilities(&self) -> Abilities {
        self.add_abilities(PortId::A, Abilities::default().allow(Ability::Reboot))
    }

    /// What the rules of a proxy between these links can do, and why they cannot do the rest.
    pub fn proxy_abilities(cables: &[Self]) -> Abilities {
        let why = "a proxy has no device of its own; reboot a peer, or use `serve`";
        let ports = Ports::of_hosts(cables.iter().map(|_| 1));
        Self::fabric_abilities(cables, ports).refuse(Ability::Reboot, why)
    }

    /// What the rules of a fabric can do, with one of these links on each of its ports.
    pub fn fabric_abilities(cables: &[Self], ports: Ports) -> Abilities {
        let abilities = Abilities::default()
            .with_ports(ports)
            .allow(Ability::Reboot);
        let links = cables.iter().zip(ports.iter());
        links.fold(abilities, |all, (cable, port)| {
            cable.add_abilities(port, all)
        })
    }

    /// Adds to `abilities` what this link can do on `port`, and why it cannot do the rest.
    fn add_abilities(&self, port: PortId, abilities: Abilities) -> Abilities {
        let spec = &self.spec;
        let stall = match self.can_stall() {
            true => Ok(()),
            false => Err(format!(
                "not reading from {spec} would only drop packets, and hold none in the peer; \
                 use a qemu: link, or `pause` for a real NIC"
            )),
        };
        let pause = self.why_no_pause.clone().map_or(Ok(()), Err);
        let carrier = self.carrier.as_ref().map(drop).map_err(String::clone);
        [
            (Ability::Carrier(port), carrier),
            (Ability::Stall(port), stall),
            (Ability::Pause(port), pause),
        ]
        .into_iter()
        .fold(abilities, |abilities, (ability, can)| match can {
            Ok(()) => abilities.allow(ability),
            Err(why) => abilities.refuse(ability, why),
        })
    }

    pub(crate) fn carrier(&self) -> Option<Arc<Carrier>> {
        self.carrier.clone().ok()
    }

    pub(crate) fn carrier_is_qemus(&self) -> bool {
        matches!(self.carrier.as_deref(), Ok(Carrier::Qmp(_)))
    }

    pub(crate) fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        let (fd, events) = self.link.interest();
        match self.has_backlog() {
            true => (fd, events | PollFlags::POLLOUT),
            false => (fd, events),
        }
    }

    pub(crate) fn has_buffered_frames(&self) -> bool {
        self.link.has_buffered_frames()
    }

    /// While this is true, a sender that is able to wait should wait.
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Until when a sender should wait, if the backlog is over half full and the link takes frames.
    pub(crate) fn backpressure_until(&self, now: Instant) -> Option<Instant> {
        let until = self.last_progress + LONGEST_BACKPRESSURE;
        (self.backlog_bytes > BACKLOG_BYTES / 2 && now < until).then_some(until)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.link.is_connected()
    }

    pub(crate) fn can_stall(&self) -> bool {
        matches!(self.spec, LinkSpec::Qemu(_))
    }

    pub(crate) fn set_stalled(&mut self, stalled: bool) {
        self.link.set_stalled(stalled);
    }

    /// For a proxy: this link sends offloaded runs only if `inbound_link` receives them.
    pub(crate) fn match_offload(&mut self, inbound_link: &Self) {
        self.link.set_merging(inbound_link.link.receives_runs());
    }

    pub(crate) fn receive(&mut self, ready: PollFlags, deliver: Deliver) -> Result<()> {
        let mut count_and_deliver = |frame: &mut [u8]| {
            self.traffic.frames_in += 1;
            self.traffic.bytes_in += frame.len() as u64;
            deliver(frame)
        };
        self.link
            .receive(ready, &mut count_and_deliver)
            .map_err(|cause| self.failure(cause))
    }

    /// Sends the backlog and then `batch`. Frames that the link cannot take yet join the backlog.
    pub(crate) fn send(&mut self, now: Instant, batch: &Batch) -> Result<()> {
        let waiting = self.backlog.iter().map(Vec::as_slice);
        let taken = send_until_full(&mut *self.link, waiting.chain(batch.iter()));
        let taken = taken.map_err(|cause| self.failure(cause))?;
        if taken > 0 || self.backlog.is_empty() {
            self.last_progress = now;
        }
        let from_backlog = taken.min(self.backlog.len());
        for frame in self.backlog.drain(..from_backlog) {
            self.backlog_bytes -= frame.len() + FRAME_OVERHEAD;
        }
        for (index, frame) in batch.iter().enumerate() {
            self.traffic.frames_out += 1;
            self.traffic.bytes_out += frame.len() as u64;
            if from_backlog + index >= taken {
                self.add_to_backlog(frame);
            }
        }
        Ok(())
    }

    fn add_to_backlog(&mut self, frame: &[u8]) {
        let bytes = self.backlog_bytes + frame.len() + FRAME_OVERHEAD;
        if bytes > BACKLOG_BYTES {
            self.traffic.lost.overload += 1;
        } else {
            self.backlog_bytes = bytes;
            self.backlog.push_back(frame.to_vec());
        }
    }

    pub(crate) fn traffic(&self) -> LinkTraffic {
        let mut lost = self.link.losses();
        lost.overload += self.traffic.lost.overload;
        LinkTraffic {
            lost,
            ..self.traffic
        }
    }

    fn failure(&self, cause: std::io::Error) -> HostError {
        HostError::System(format!("the link {} failed: {cause}", self.spec))
    }
}

/// Gives `link` frames until it is full, and says how many it took.
fn send_until_full<'a>(
    link: &mut dyn FrameLink,
    mut frames: impl Iterator<Item = &'a [u8]>,
) -> std::io::Result<usize> {
    let mut total = 0;
    loop {
        let chunk: ArrayVec<_, MAX_FRAMES_PER_SEND> =
            frames.by_ref().take(MAX_FRAMES_PER_SEND).collect();
        let mut rest = &chunk[..];
        if rest.is_empty() {
            return link.flush().map(|()| total);
        }
        while !rest.is_empty() {
            let taken = link.send(rest)?;
            if taken == 0 {
                return Ok(total);
            }
            total += taken;
            rest = &rest[taken..];
        }
    }
}

/// Refuses an address of this machine, whose kernel would answer each packet with an ICMP error.
fn check_unused(address: IpAddr) -> Result<()> {
    Interface::holding(address)?.map_or(Ok(()), |Interface { name, .. }| {
        Err(HostError::Refused(format!(
            "{address} is this machine's own address on {name}, and rockfall is a host of its \
             own on the link; give --ip an unused address, or use `--link udp`"
        )))
    })
}

fn why_no_pause(spec: &LinkSpec, interface: Option<&Interface>) -> Option<String> {
    match spec {
        LinkSpec::Udp => Some("the udp link cannot send Ethernet frames; use raw:".to_owned()),
        LinkSpec::Raw(name) => interface?.driver()?.why_no_pause(name),
        LinkSpec::Qemu(_) | LinkSpec::Tap(_) => None,
    }
}

fn choose_mtu(requested_mtu: Option<u32>, interface: Option<&Interface>) -> Result<u32> {
    let Some(interface) = interface else {
        return Ok(requested_mtu.unwrap_or(DEFAULT_MTU));
    };
    let (name, limit) = (&interface.name, interface.state()?.mtu);
    match requested_mtu {
        Some(mtu) if mtu > limit => Err(HostError::System(format!(
            "{name} has an MTU of {limit}, less than the {mtu} asked for; \
             lower --mtu, or run `ip link set {name} mtu {mtu}`"
        ))),
        _ => Ok(requested_mtu.unwrap_or(limit.min(MAX_DEFAULT_MTU))),
    }
}
