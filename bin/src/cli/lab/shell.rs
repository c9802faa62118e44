//! `lab shell`: connects our standard streams to a program in a guest.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use rockfall_fault::Nic;
use rockfall_host::NodeEngine;
use rockfall_inspect::kernel_log::FindingKind;
use rockfall_lab::{Command, Console, Exit, Guest, LabError, Peer, Process, Signal};

use super::device::{self, BuildEngine, ShellDevice};
use super::terminal::RawTerminal;
use super::{Failure, LabArgs, Status, note};
use crate::cli::signals::Interrupts;

/// Ctrl-] quits, as in telnet. Ctrl-C cannot: it goes to the guest, which may be hung.
const ESCAPE_KEY: u8 = 0x1d;
/// How often the kernel's log is checked for new lines.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const INTERACTIVE_SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

#[derive(clap::Args)]
pub(in crate::cli) struct ShellArguments {
    /// Let the guest write to this folder, which has the same path there
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,
    /// The guest's NICs, each with its own rxe device and subnet [default: 1, or 2 with --bond]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=Nic::COUNT as i64))]
    nics: Option<u8>,
    /// Join the NICs in the active-backup bond0, under rxe0
    #[arg(long)]
    bond: bool,
    #[command(flatten)]
    lab: LabArgs,
    /// What to run in place of a shell
    #[arg(last = true)]
    command: Vec<String>,
}

impl ShellArguments {
    pub(in crate::cli) fn run(self) -> Result<Status, Failure> {
        match self.nics.map_or(1 + usize::from(self.bond), usize::from) {
            1 if self.bond => Err(Failure::bad_input(
                "a bond needs two NICs or more; leave --nics out, or give 2 to 4",
            )),
            1 => self.run_with(device::node, 1),
            nics => self.run_with(device::fabric, nics),
        }
    }

    fn run_with(self, build: BuildEngine<impl NodeEngine>, nics: usize) -> Result<Status, Failure> {
        let [spec] = &self.lab.kernel_specs()[..] else {
            return Err(Failure::bad_input(
                "a shell has one guest; give --kernel once",
            ));
        };
        let kernel = self.lab.obtain(spec, &mut note)?;
        let quit = Interrupts::flag()?;
        let device = ShellDevice::start(build, nics, self.bond)?;
        let mut options = device.guest_options(kernel);
        self.lab.apply(&mut options);
        options.shared = self.share.clone();
        let guest = Guest::boot_unless(&quit, &options, &mut note)?;
        device.raise_events_in(Peer::clone(&guest));
        note(&device);
        if let Some(socket) = guest.gdb() {
            note(format_args!(
                "to debug the kernel, tell gdb: target remote {}",
                socket.display()
            ));
        }
        let exit = self.attach(&guest, &quit)?;
        drop(guest);
        device.stop()?;
        Ok(Status::Other(exit.shell_status() as u8))
    }

    fn attach(&self, guest: &Guest, quit: &Arc<AtomicBool>) -> Result<Exit, Failure> {
        let mut command = match self.command.is_empty() {
            true => Command::new(["sh", "-c", INTERACTIVE_SHELL]),
            false => Command::new(&self.command),
        };
        let terminal = RawTerminal::enable();
        if let Some(terminal) = &terminal {
            note("Ctrl-] stops the guest\r");
            let (rows, columns) = terminal.size();
            let kind = env::var("TERM").unwrap_or_else(|_| "dumb".into());
            command = command.terminal(rows, columns).env("TERM", &kind);
        }
        let mut log = KernelLogPrinter::from_now(guest.console(), terminal.is_some());
        let process = Arc::new(guest.spawn(command)?.without_timeout());
        let (input, escape) = (
            Arc::clone(&process),
            terminal.as_ref().map(|_| Arc::clone(quit)),
        );
        thread::spawn(move || send_input(&input, escape.as_deref()));
        show_output(&process, &mut log, quit)
    }
}

/// Copies standard input. A second thread writes, so the escape key works with a hung guest.
fn send_input(process: &Process, escape: Option<&AtomicBool>) {
    let (sender, chunks) = crossbeam::channel::bounded::<Vec<u8>>(64);
    thread::scope(|scope| {
        scope.spawn(|| {
            // A program need not read all that it is given.
            let _ = chunks.iter().try_for_each(|chunk| process.write(chunk));
            let _ = process.close_input();
        });
        let (sender, mut chunk) = (sender, vec![0; 64 << 10]);
        while let Ok(len @ 1..) = io::stdin().read(&mut chunk) {
            let chunk = chunk[..len].to_vec();
            match escape {
                Some(quit) if chunk.contains(&ESCAPE_KEY) => {
                    return quit.store(true, Ordering::Relaxed);
                }
                // Drop keys rather than block, or the escape key would not be read.
                Some(_) => drop(sender.try_send(chunk)),
                None => drop(sender.send(chunk)),
            }
        }
    });
}

fn show_output(
    process: &Process,
    log: &mut KernelLogPrinter,
    quit: &AtomicBool,
) -> Result<Exit, Failure> {
    loop {
        let taken = process.take_output(POLL_INTERVAL);
        log.show();
        match taken {
            Ok((out, err)) if out.is_empty() && err.is_empty() => {
                return Ok(process.wait(POLL_INTERVAL)?);
            }
            Ok((out, err)) => {
                let _ = io::stderr().write_all(&err);
                let mut stdout = io::stdout();
                if stdout
                    .write_all(&out)
                    .and_then(|()| stdout.flush())
                    .is_err()
                {
                    return Ok(Exit::Signal(Signal::SIGPIPE as i32));
                }
            }
            Err(LabError::Timeout { .. }) => {}
            Err(_) => return Err(log.guest_failure()),
        }
        if quit.load(Ordering::Relaxed) {
            return Err(LabError::Interrupted.into());
        }
    }
}

/// Shows the kernel's messages on standard error as they come.
struct KernelLogPrinter<'a> {
    console: &'a Console,
    bytes_shown: usize,
    line_end: &'static str,
}

impl<'a> KernelLogPrinter<'a> {
    fn from_now(console: &'a Console, is_raw: bool) -> Self {
        let line_end = if is_raw { "\r\n" } else { "\n" };
        Self {
            console,
            bytes_shown: console.text_from(0).len(),
            line_end,
        }
    }

    fn show(&mut self) {
        let text = self.console.text_from(self.bytes_shown);
        self.bytes_shown += text.len();
        let _ = io::stderr().write_all(text.replace('\n', self.line_end).as_bytes());
    }

    fn guest_failure(&self) -> Failure {
        let findings = self.console.findings();
        Failure::cannot_run(
            match findings.iter().find(|it| it.kind == FindingKind::Panic) {
                Some(panic) => format!("the guest stopped: {}", panic.title),
                None => "the guest stopped".to_owned(),
            },
        )
    }
}
