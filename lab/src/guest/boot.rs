//! One attempt at a boot: from starting QEMU to the agent's greeting, or to why there was none.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::machine::Machine;
use super::relay::Relay;
use super::scratch::{self, Scratch};
use super::{Accel, Guest, GuestOptions, Link, needs, qemu};
use crate::error::Context;
use crate::peer::{Connection, LogSource};
use crate::{Error, Peer, Port, Result};

/// How often a boot is checked for a KVM that is getting nowhere.
const GLANCE: Duration = Duration::from_millis(100);
/// Under a working KVM a kernel speaks within a second.
const KVM_PATIENCE: Duration = Duration::from_secs(15);
const INIT_PREFIX: &str = "rockfall-init: ";

pub(super) struct Boot<'a> {
    pub(super) options: &'a GuestOptions,
    pub(super) rockfall: &'a Path,
    pub(super) interrupted: &'a AtomicBool,
    pub(super) initramfs: &'a [u8],
}

impl Boot<'_> {
    pub(super) fn attempt(&self, accel: Accel) -> Result<Guest> {
        let (options, timeout) = (self.options, self.options.boot_timeout);
        let scratch = Scratch::new()?;
        fs::write(scratch.initramfs(), self.initramfs).context("write in", scratch.path())?;
        let (agent, relay) = (
            scratch::listen(&scratch.agent())?,
            scratch::listen(&scratch.relay())?,
        );
        let netns = match &options.link {
            Link::Tap { netns, .. } => netns.as_deref(),
            Link::Stream(_) | Link::Relayed(_) => None,
        };
        let arguments = qemu::arguments(options, accel, &scratch);
        let machine = Machine::start(self.rockfall, netns, arguments, accel, scratch)?;

        let channel = machine.accept(&agent, timeout)?;
        let relay = match &options.link {
            Link::Relayed(path) => {
                Some(Relay::start(machine.accept(&relay, timeout)?, path.clone()))
            }
            Link::Stream(_) | Link::Tap { .. } => None,
        };
        let input = channel
            .try_clone()
            .context("use", machine.scratch.agent())?;
        let connection =
            Connection::open(input, channel, LogSource::Serial(machine.console.clone()));
        self.wait_for_agent(&connection, &machine, accel)?;
        Ok(Guest {
            peer: Peer::new(connection, options.kernel.build().clone(), self.port()),
            accel,
            qmp: machine.scratch.qmp(),
            gdb: options.gdb.then(|| machine.scratch.gdb()),
            _machine: machine,
            _relay: relay,
        })
    }

    fn wait_for_agent(
        &self,
        connection: &Connection,
        machine: &Machine,
        accel: Accel,
    ) -> Result<()> {
        let (start, timeout) = (Instant::now(), self.options.boot_timeout);
        loop {
            match connection.wait_for_greeting(GLANCE) {
                Err(Error::Timeout { .. }) => {}
                Err(_) => return Err(self.why_it_stopped(machine)),
                Ok(()) => return Ok(()),
            }
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            if let Some(sign) = kvm_trouble(machine, start).filter(|_| accel == Accel::Kvm) {
                return Err(Error::Kvm(sign));
            }
            if start.elapsed() > timeout {
                return Err(machine.console.timeout("the guest to boot", timeout));
            }
        }
    }

    fn why_it_stopped(&self, machine: &Machine) -> Error {
        let console = machine.console.text();
        let last_word = console
            .lines()
            .find_map(|line| line.split_once(INIT_PREFIX));
        let kernel = &self.options.kernel;
        // If the kernel has the module, then its use failed for a reason that the console shows.
        let is_absent = |module| kernel.modules().is_none_or(|it| it.files(module).is_none());
        match last_word.and_then(|(_, word)| word.strip_prefix("lacks ")) {
            Some(module) if is_absent(module) => needs::lacks(kernel, module),
            _ => machine.ended(),
        }
    }

    fn port(&self) -> Port {
        let mut addresses: Vec<_> = self.options.addresses.iter().map(|it| it.0).collect();
        addresses.sort_by_key(|address| address.is_ipv6());
        Port {
            device: "rxe0".into(),
            number: 1,
            interface: "eth0".into(),
            addresses,
        }
    }
}

/// Nested in some hypervisors KVM opens, and then QEMU prints the registers and waits for ever.
fn kvm_trouble(machine: &Machine, start: Instant) -> Option<String> {
    let said = machine.complaints.text();
    let is_failure =
        |it: &&str| it.contains("KVM internal error") || it.contains("KVM: entry failed");
    let is_silent = machine.console.is_empty() && start.elapsed() > KVM_PATIENCE;
    match said.lines().find(is_failure) {
        Some(line) => Some(format!("QEMU said: {line}")),
        None => is_silent.then(|| format!("the guest said nothing for {KVM_PATIENCE:?}")),
    }
}
