//! Saves and loads a guest's state, as a QEMU migration over a Unix socket.

use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use rockfall_fault::Nic;
use rockfall_host::Monitor;
use serde_json::json;

use super::machine::QemuProcess;
use super::qemu;
use super::saved::{self, PendingSave};

/// The timeout of each wait for QEMU.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How often QEMU is asked whether it has finished.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// In bytes per second. QEMU's default limit is meant for a network.
const UNTHROTTLED_BANDWIDTH: u64 = 1 << 40;

/// Saves the guest's state. The guest is left stopped, even on failure.
pub(super) fn save(machine: &QemuProcess, pending: &mut PendingSave) -> io::Result<()> {
    let listener = UnixListener::bind(machine.scratch.migration())?;
    let mut monitor = monitor(machine)?;
    monitor.execute("stop", json!({}))?;
    let limit = json!({"max-bandwidth": UNTHROTTLED_BANDWIDTH});
    monitor.execute("migrate-set-parameters", limit)?;
    monitor.execute("migrate", json!({"uri": uri(machine)?}))?;
    let filled = (machine.accept(&listener, TIMEOUT))
        .map_err(io::Error::other)
        .and_then(|stream| {
            stream.set_read_timeout(Some(TIMEOUT))?;
            pending.fill(stream, || machine.console.text())
        });
    // Reconnect, since the deadline of the first monitor session may have passed.
    drop((listener, monitor));
    let mut monitor = self::monitor(machine)?;
    let has_ended = |status: &str| ["completed", "failed", "cancelled"].contains(&status);
    let outcome = wait_for_status(&mut monitor, "query-migrate", has_ended)?;
    wait_for_status(&mut monitor, "query-status", |it| it != "finish-migrate")?;
    match outcome.as_str() {
        "completed" => filled,
        _ => Err(io::Error::other(outcome)),
    }
}

/// Loads the state into a QEMU that was started with `-incoming`. The guest is left stopped.
pub(super) fn load(machine: &QemuProcess, state: impl Read, nics: usize) -> io::Result<()> {
    let mut monitor = monitor(machine)?;
    // After a migration QEMU sends RARP frames by default, and fault rules would count them.
    monitor.execute("migrate-set-parameters", json!({"announce-rounds": 0}))?;
    monitor.execute("migrate-incoming", json!({"uri": uri(machine)?}))?;
    let mut stream = UnixStream::connect(machine.scratch.migration())?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    saved::copy(state, &mut stream)?;
    wait_for_status(&mut monitor, "query-status", |it| it != "inmigrate")?;
    // A link may have been down when the guest was saved.
    for nic in Nic::all().take(nics) {
        monitor.execute("set_link", json!({"name": qemu::nic_id(nic), "up": true}))?;
    }
    Ok(())
}

pub(super) fn continue_guest(machine: &QemuProcess) -> io::Result<()> {
    monitor(machine)?.execute("cont", json!({})).map(drop)
}

fn monitor(machine: &QemuProcess) -> io::Result<Monitor> {
    Monitor::open(&machine.scratch.qmp())
}

fn uri(machine: &QemuProcess) -> io::Result<String> {
    let path = machine.scratch.migration();
    let path = path.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
    Ok(format!("unix:{path}"))
}

/// Polls until `is_final` accepts the status, or until the monitor's deadline passes.
fn wait_for_status(
    monitor: &mut Monitor,
    query: &str,
    is_final: impl Fn(&str) -> bool,
) -> io::Result<String> {
    loop {
        let answer = monitor.execute(query, json!({}))?;
        match answer["status"].as_str() {
            Some(status) if is_final(status) => return Ok(status.to_owned()),
            _ => thread::sleep(POLL_INTERVAL),
        }
    }
}
