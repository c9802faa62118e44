//! One attempt to boot a guest, from starting QEMU to the agent's greeting.
//!
//! A boot has two stages. The first does not depend on the run, and ends when the guest's init asks
//! for its settings. The guest is saved at that point, and a later guest with the same kernel and
//! hardware resumes from there.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};

use rockfall_agent::protocol::{AgentRequest, GREETING};
use rockfall_fault::Nic;

use super::machine::QemuProcess;
use super::qemu::StartMode;
use super::relay::Relay;
use super::saved::{BootSlot, PendingSave, SavedBoot};
use super::scratch::{self, Scratch};
use super::vmcore::VmcoreWriter;
use super::{Accel, Guest, GuestOptions, Link, initramfs, migration, needs, qemu};
use crate::error::IoContext;
use crate::peer::{AgentConnection, GuestNetwork, LogSource};
use crate::{LabError, Peer, Result};

/// How often a wait for the guest checks for Ctrl-C and for a KVM failure.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long the console may stay empty under KVM. A working KVM prints a line within a second.
const KVM_TIMEOUT: Duration = Duration::from_secs(15);
const INIT_PREFIX: &str = "rockfall-init: ";
/// The line that `init.sh` writes to the agent's channel at the end of the first stage.
const ASKS_FOR_SETTINGS: &str = "settings?";
/// On a busy host, a kernel may fail to calibrate its clocks and log one of these. Its timing is
/// then unreliable, so that boot must not be saved for later runs.
const CLOCK_FAILURES: [&str; 4] = [
    "PIT calibration deviates",
    "Marking TSC unstable",
    "APIC timer disabled",
    "APIC frequency too slow",
];
const RESUMED_NOTE: &str = "rockfall: resumed from a saved boot, whose lines are those above\n";

pub(super) struct Boot<'a> {
    pub(super) options: &'a GuestOptions,
    pub(super) rockfall: &'a Path,
    pub(super) interrupted: &'a AtomicBool,
    pub(super) settings: &'a [u8],
    pub(super) accel: Accel,
}

/// A QEMU that has connected to the lab's sockets.
struct StartedQemu {
    connection: AgentConnection,
    machine: QemuProcess,
    relays: Vec<Relay>,
    vmcore: Option<VmcoreWriter>,
    mode: StartMode,
    connected_at: Instant,
}

impl Boot<'_> {
    pub(super) fn attempt(&self) -> Result<Guest> {
        let Some(slot) = BootSlot::of(self.options, self.accel) else {
            return self.second_stage(self.first_stage()?);
        };
        match slot.open().ok().and_then(|saved| self.resume(saved)) {
            // The guest is already running. Do not retry: a second boot would hide its failure.
            Some(started) => self.second_stage(started).inspect_err(|error| {
                if !matches!(error, LabError::Interrupted) {
                    slot.clear();
                }
            }),
            None => self.boot_and_save(&slot),
        }
    }

    /// A failure to save is not an error: the next run boots from the start.
    fn boot_and_save(&self, slot: &BootSlot) -> Result<Guest> {
        let started = self.first_stage()?;
        let pending = save(&started.machine, slot)?;
        let guest = self.second_stage(started)?;
        // The kernel may have been rebuilt while QEMU was starting.
        if BootSlot::of(self.options, self.accel).as_ref() == Some(slot) {
            let _ = pending.map(PendingSave::commit);
        }
        Ok(guest)
    }

    fn first_stage(&self) -> Result<StartedQemu> {
        let started = self.start(StartMode::Cold)?;
        self.wait_for(ASKS_FOR_SETTINGS, &started)?;
        Ok(started)
    }

    /// Discards any error: the caller then does a cold boot, which reports a lasting problem.
    fn resume(&self, saved: SavedBoot) -> Option<StartedQemu> {
        let started = self.start(StartMode::Resume).ok()?;
        migration::load(&started.machine, saved.stream, self.options.nics.len()).ok()?;
        started.machine.console.push(&saved.console);
        started.machine.console.push(RESUMED_NOTE.as_bytes());
        migration::continue_guest(&started.machine).ok()?;
        Some(started)
    }

    fn second_stage(&self, started: StartedQemu) -> Result<Guest> {
        started.connection.send_raw(self.settings.to_vec());
        self.wait_for(GREETING, &started)?;
        let is_resumed = matches!(started.mode, StartMode::Resume);
        if is_resumed {
            refresh(&started.connection)?;
        }
        let (build, scratch) = (self.options.kernel.build(), &started.machine.scratch);
        Ok(Guest {
            peer: Peer::of_guest(
                started.connection,
                build.clone(),
                GuestNetwork::of(self.options),
                (!self.options.gdb).then(|| scratch.qmp()),
            ),
            accel: self.accel,
            is_resumed,
            qmp: scratch.qmp(),
            gdb: self.options.gdb.then(|| scratch.gdb()),
            vmcore: started.vmcore,
            _machine: started.machine,
            _relays: started.relays,
        })
    }

    fn start(&self, mode: StartMode) -> Result<StartedQemu> {
        let (options, timeout) = (self.options, self.options.boot_timeout);
        let scratch = Scratch::new()?;
        if let StartMode::Cold = mode {
            fs::write(scratch.initramfs(), initramfs::build(options)?)
                .context("write in", scratch.path())?;
        }
        let agent = scratch::listen(&scratch.agent())?;
        let mut relayed = Vec::new();
        for (id, nic) in Nic::all().zip(&options.nics) {
            if let Link::Relayed(path) = &nic.link {
                relayed.push((scratch::listen(&scratch.relay(id))?, path.clone()));
            }
        }
        let arguments = qemu::arguments(options, self.accel, mode, &scratch);
        let machine = QemuProcess::start(
            self.rockfall,
            options.netns(),
            arguments,
            self.accel,
            scratch,
        )?;

        let channel = machine.accept(&agent, timeout)?;
        let relays = (relayed.into_iter())
            .map(|(listener, path)| Ok(Relay::start(machine.accept(&listener, timeout)?, path)))
            .collect::<Result<_>>()?;
        let input = channel
            .try_clone()
            .context("use", machine.scratch.agent())?;
        let log = LogSource::Serial(machine.console.clone());
        Ok(StartedQemu {
            connection: AgentConnection::open(input, channel, log),
            vmcore: (options.vmcore.as_deref()).map(|file| VmcoreWriter::start(&machine, file)),
            machine,
            relays,
            mode,
            connected_at: Instant::now(),
        })
    }

    /// Waits for a line on the agent's channel. All waits of one boot share `boot_timeout`.
    fn wait_for(&self, line: &str, started: &StartedQemu) -> Result<()> {
        let (machine, timeout) = (&started.machine, self.options.boot_timeout);
        loop {
            let waited = started.connection.wait_for_line(line, POLL_INTERVAL);
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(LabError::Interrupted);
            }
            match waited {
                Err(LabError::Timeout { .. }) => {}
                Err(_) => return Err(self.boot_failure(machine)),
                Ok(()) => return Ok(()),
            }
            let failure = kvm_failure(machine, started.connected_at);
            if let Some(reason) = failure.filter(|_| self.accel == Accel::Kvm) {
                return Err(LabError::Kvm(reason));
            }
            if started.connected_at.elapsed() > timeout {
                return Err(machine.console.timeout_error("the guest to boot", timeout));
            }
        }
    }

    fn boot_failure(&self, machine: &QemuProcess) -> LabError {
        let console = machine.console.text();
        let init_error = console
            .lines()
            .find_map(|line| line.split_once(INIT_PREFIX));
        let kernel = &self.options.kernel;
        // If the kernel has the module, init failed for another reason, which the console shows.
        let is_absent = |module| kernel.modules().is_none_or(|it| it.files(module).is_none());
        match init_error.and_then(|(_, message)| message.strip_prefix("lacks ")) {
            Some(module) if is_absent(module) => needs::lacks_error(kernel, module),
            _ => machine.early_exit_error(),
        }
    }
}

/// Saves a guest that is waiting for its settings, unless its log shows a problem or the cache
/// cannot take it. The guest runs again afterwards.
fn save<'a>(machine: &QemuProcess, slot: &'a BootSlot) -> Result<Option<PendingSave<'a>>> {
    let console = machine.console.text();
    if CLOCK_FAILURES.iter().any(|it| console.contains(it))
        || !machine.console.findings().is_empty()
    {
        return Ok(None);
    }
    let Ok(mut pending) = slot.begin_save() else {
        return Ok(None);
    };
    let saved = migration::save(machine, &mut pending);
    migration::continue_guest(machine).map_err(|error| {
        LabError::Start(format!(
            "QEMU did not resume after saving the boot: {error}; ROCKFALL_COLD_BOOT=1 disables saving"
        ))
    })?;
    Ok(saved.ok().map(|()| pending))
}

/// Sets a resumed guest's date, and gives it a new random seed.
fn refresh(connection: &AgentConnection) -> Result<()> {
    const RANDOM: &str = "/dev/urandom";
    let mut seed = [0; 32];
    (File::open(RANDOM).and_then(|mut it| it.read_exact(&mut seed))).context("read", RANDOM)?;
    let date = UNIX_EPOCH.elapsed().unwrap_or_default();
    let what = "setting the date and reseeding";
    (connection.call(AgentRequest::Refresh(date), &seed, what)).map(drop)
}

/// Describes a KVM failure, if there is one. Nested in some hypervisors, `/dev/kvm` opens, but QEMU
/// then prints the registers and hangs.
fn kvm_failure(machine: &QemuProcess, start: Instant) -> Option<String> {
    let stderr = machine.stderr.text();
    let is_failure =
        |it: &&str| it.contains("KVM internal error") || it.contains("KVM: entry failed");
    let is_silent = machine.console.is_empty() && start.elapsed() > KVM_TIMEOUT;
    match stderr.lines().find(is_failure) {
        Some(line) => Some(format!("QEMU said: {line}")),
        None => is_silent.then(|| format!("the guest printed nothing for {KVM_TIMEOUT:?}")),
    }
}
