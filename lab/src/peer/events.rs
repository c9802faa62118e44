//! Host events in a guest. Each change is followed by a wait until sysfs shows its result.

use std::thread;
use std::time::{Duration, Instant};

use rockfall_fault::{Abilities, Ability, HostEvent, HostEventKind, Nic, Side};

use super::network::{BOND, GuestNetwork, GuestPort};
use super::port::{POLL_INTERVAL, RDMA_DEVICES_FOLDER};
use super::{Command, Output, Peer, printable};
use crate::{LabError, Result};

/// The guest's own busybox. It starts much sooner than a program from the host's files.
const BUSYBOX: &str = "/run/rockfall/busybox";
const INTERFACES_FOLDER: &str = "/sys/class/net";
const IFF_UP: u32 = 1;

/// Allows the events that the guest of `side` supports, and refuses the rest with a reason.
///
/// [`Peer::raise`] performs them, except for `crash` and `reboot`. For those, the caller drops the
/// guest and boots another.
pub fn event_abilities(abilities: Abilities, side: Side, has_bond: bool) -> Abilities {
    (HostEventKind::NAMED.iter()).fold(abilities, |all, &(_, kind)| {
        let ability = Ability::Raise(kind, side);
        match why_unsupported(kind, has_bond) {
            None => all.allow(ability),
            Some(reason) => all.refuse(ability, reason),
        }
    })
}

fn why_unsupported(kind: HostEventKind, has_bond: bool) -> Option<&'static str> {
    use HostEventKind as Kind;
    match kind {
        Kind::BondFailover if !has_bond => Some(
            "the guest has no bond; give the host `nics = 2` and `bond = true`, \
             or give `lab shell` --bond",
        ),
        Kind::PortError | Kind::PortActive => Some(
            "only `exec` can make that event; in a guest the port follows its link, \
             so use `link-down` or `event=interface-down`",
        ),
        Kind::QpFatal
        | Kind::QpRequestError
        | Kind::QpAccessError
        | Kind::CqError
        | Kind::DeviceFatal => Some(
            "a guest's rxe cannot be made to report that event; run the program under `exec`, \
             or use `event=device-removal`",
        ),
        Kind::DeviceRemoval
        | Kind::InterfaceDown
        | Kind::MtuChange
        | Kind::AddressRemoval
        | Kind::GidChange
        | Kind::BondFailover
        | Kind::Crash
        | Kind::Reboot => None,
    }
}

impl Peer {
    /// Makes an event happen in a guest, or undoes it, and waits until the guest shows the result.
    /// If the guest is already in that state, the call succeeds. The event's `side` is ignored.
    pub fn raise(&self, event: &HostEvent, undo: bool, timeout: Duration) -> Result<()> {
        let network = self.network.as_deref().ok_or_else(|| {
            LabError::BadInput("the lab raises host events only in its own guests".into())
        })?;
        if let Some(reason) = why_unsupported(event.kind, !network.slaves.is_empty()) {
            return Err(LabError::BadInput(reason.into()));
        }
        let change = NetworkChange {
            peer: self.with_timeout(timeout),
            network,
            start: Instant::now(),
            timeout,
        };
        change.apply(event, undo)
    }
}

/// One event that is being done or undone. All its steps share one timeout.
pub(super) struct NetworkChange<'a> {
    pub(super) peer: Peer,
    network: &'a GuestNetwork,
    start: Instant,
    timeout: Duration,
}

impl NetworkChange<'_> {
    fn apply(&self, event: &HostEvent, undo: bool) -> Result<()> {
        use HostEventKind as Kind;
        let GuestNetwork { ports, slaves, mtu } = self.network;
        let ports = match event.nic {
            Some(nic) if nic.index() >= ports.len().max(slaves.len()) => {
                return Err(LabError::BadInput(format!("the guest has no NIC {nic}")));
            }
            Some(nic) if slaves.is_empty() => &ports[nic.index()..=nic.index()],
            _ => ports,
        };
        let slave = event.nic.and_then(|nic| slaves.get(nic.index()));
        ports.iter().try_for_each(|port| match (event.kind, undo) {
            (Kind::DeviceRemoval, false) => self.remove_device(port),
            (Kind::DeviceRemoval, true) => self.add_device(port),
            (Kind::InterfaceDown, up) => match slave {
                Some(slave) => self.set_slave(slave, up),
                None => self.set_interface(port, up),
            },
            (Kind::MtuChange, false) => self.set_mtu(port, event.mtu.unwrap_or(*mtu)),
            (Kind::MtuChange, true) => self.restore_mtu(port, *mtu),
            (Kind::AddressRemoval, false) => self.remove_ipv4(port),
            (Kind::AddressRemoval, true) => self.restore_ipv4(port),
            (Kind::GidChange, false) => self.move_gid(port),
            (Kind::GidChange, true) => self.move_gid_back(port),
            (Kind::BondFailover, false) => self.activate_slave(port, self.next_slave()?),
            (Kind::BondFailover, true) => self.activate_slave(port, &slaves[Nic::FIRST.index()]),
            (kind, _) => Err(LabError::BadInput(format!(
                "`{kind}` cannot be done from inside a guest; drop the guest, and boot another"
            ))),
        })
    }

    fn remove_device(&self, port: &GuestPort) -> Result<()> {
        let device = &port.device;
        if self.has_device(port)? {
            match self.run(["rdma", "link", "delete", device]) {
                Err(LabError::Timeout { .. }) => {
                    return Err(self.timeout_error(&format!(
                        "`rdma link delete {device}` to end (the kernel waits until every program \
                         and module has released the device)"
                    )));
                }
                result => drop(result?),
            }
        }
        self.wait(&format!("{device} to go"), || Ok(!self.has_device(port)?))
    }

    fn add_device(&self, port: &GuestPort) -> Result<()> {
        let GuestPort {
            device, interface, ..
        } = port;
        if !self.has_device(port)? {
            self.run([
                "rdma", "link", "add", device, "type", "rxe", "netdev", interface,
            ])?;
        }
        self.wait(&format!("{device} to appear"), || self.has_device(port))?;
        self.wait_for_gids(port)
    }

    fn set_interface(&self, port: &GuestPort, up: bool) -> Result<()> {
        let GuestPort {
            device, interface, ..
        } = port;
        self.set_up_flag(interface, up)?;
        if !self.has_device(port)? {
            return Ok(());
        }
        self.wait(
            &format!("the port of {device} to follow {interface}"),
            || Ok(self.peer.port_is_active(&port.into())? == (up && self.has_carrier(interface)?)),
        )?;
        if up { self.wait_for_gids(port) } else { Ok(()) }
    }

    fn set_slave(&self, slave: &str, up: bool) -> Result<()> {
        self.set_up_flag(slave, up)?;
        self.wait(&format!("{BOND} to notice the state of {slave}"), || {
            Ok(self.is_mii_up(slave)? == (up && self.has_carrier(slave)?))
        })
    }

    fn set_up_flag(&self, interface: &str, up: bool) -> Result<()> {
        let state = if up { "up" } else { "down" };
        self.ip(&["link", "set", interface, state])?;
        self.wait(&format!("{interface} to be {state}"), || {
            Ok(self.is_up(interface)? == up)
        })
    }

    fn set_mtu(&self, port: &GuestPort, mtu: u32) -> Result<()> {
        /// Below this, the kernel removes IPv6 from the interface, with its addresses and settings.
        const MIN_IPV6_MTU: u32 = 1280;
        let (interface, text) = (&port.interface, mtu.to_string());
        let before = self.attribute(interface, "mtu")?;
        self.ip(&["link", "set", interface, "mtu", &text])?;
        self.wait(&format!("{interface} to have the MTU {mtu}"), || {
            Ok(self.attribute(interface, "mtu")? == text)
        })?;
        match mtu >= MIN_IPV6_MTU && before.parse().is_ok_and(|it: u32| it < MIN_IPV6_MTU) {
            true => self.restore_ipv6(port),
            false => Ok(()),
        }
    }

    /// After a packet was too large for an MTU below 552, Linux keeps that path MTU for ten minutes,
    /// even if the interface's MTU grows again.
    fn restore_mtu(&self, port: &GuestPort, mtu: u32) -> Result<()> {
        self.set_mtu(port, mtu)?;
        self.ip(&["route", "flush", "cache"]).map(drop)
    }

    /// The first slave after the active one, wrapping around, whose link the bond sees as up.
    fn next_slave(&self) -> Result<&str> {
        let (slaves, active) = (&self.network.slaves, self.active_slave()?);
        let after = slaves
            .iter()
            .position(|it| *it == active)
            .map_or(0, |it| it + 1);
        for slave in slaves[after..].iter().chain(&slaves[..after]) {
            if *slave != active && self.is_mii_up(slave)? {
                return Ok(slave);
            }
        }
        Err(LabError::Failed(format!(
            "{BOND} has no other NIC whose link is up; bring one up first"
        )))
    }

    fn activate_slave(&self, port: &GuestPort, slave: &str) -> Result<()> {
        // The bond looks at its links only every 100 ms, and refuses a slave that it thinks is down.
        self.wait(&format!("{BOND} to notice the state of {slave}"), || {
            Ok(self.is_mii_up(slave)? == (self.is_up(slave)? && self.has_carrier(slave)?))
        })?;
        if !self.is_mii_up(slave)? {
            return Err(LabError::Failed(format!(
                "{slave} cannot become active in {BOND}, as its link is down; bring it up first"
            )));
        }
        (self.peer).write(
            &format!("{INTERFACES_FOLDER}/{BOND}/bonding/active_slave"),
            slave,
        )?;
        self.wait(&format!("{slave} to be active in {BOND}"), || {
            Ok(self.active_slave()? == slave)
        })?;
        // At a failover, the kernel removes every GID of the bond and adds it again.
        self.wait_for_gids(port)
    }

    fn active_slave(&self) -> Result<String> {
        self.attribute(BOND, "bonding/active_slave")
    }

    fn is_mii_up(&self, slave: &str) -> Result<bool> {
        Ok(self.attribute(slave, "bonding_slave/mii_status")? == "up")
    }

    fn is_up(&self, interface: &str) -> Result<bool> {
        let flags = self.attribute(interface, "flags")?;
        match u32::from_str_radix(flags.trim_start_matches("0x"), 16) {
            Ok(flags) => Ok(flags & IFF_UP != 0),
            Err(_) => Err(LabError::Failed(format!(
                "{interface} has the flags `{flags}`"
            ))),
        }
    }

    /// An error if the interface is set down, since sysfs then refuses to show its carrier.
    fn has_carrier(&self, interface: &str) -> Result<bool> {
        Ok(self.attribute(interface, "carrier")? == "1")
    }

    fn attribute(&self, interface: &str, name: &str) -> Result<String> {
        let text = self
            .peer
            .read(&format!("{INTERFACES_FOLDER}/{interface}/{name}"))?;
        Ok(printable(text.trim()))
    }

    pub(super) fn has_device(&self, port: &GuestPort) -> Result<bool> {
        self.exists(&format!("{RDMA_DEVICES_FOLDER}/{}/node_type", port.device))
    }

    pub(super) fn exists(&self, file: &str) -> Result<bool> {
        match self.peer.read(file) {
            Err(LabError::Failed(_)) => Ok(false),
            read => read.map(|_| true),
        }
    }

    pub(super) fn ip(&self, arguments: &[&str]) -> Result<Output> {
        self.run(Command::new([BUSYBOX, "ip"].iter().chain(arguments)))
    }

    fn run(&self, command: impl Into<Command>) -> Result<Output> {
        (self.peer).run(command, self.timeout.saturating_sub(self.start.elapsed()))
    }

    pub(super) fn wait(&self, what: &str, is_done: impl Fn() -> Result<bool>) -> Result<()> {
        while !is_done()? {
            if self.start.elapsed() > self.timeout {
                return Err(self.timeout_error(what));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn timeout_error(&self, what: &str) -> LabError {
        self.peer.console().timeout_error(what, self.timeout)
    }
}
