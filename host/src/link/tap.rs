//! The `tap:` link. Closing it removes the TAP only if rockfall created it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFlags;
use parking_lot::Mutex;

use super::{Deliver, FrameLink, LinkLosses};
use crate::error::{HostError, Result};
use crate::sys::datagrams::BATCH;
use crate::sys::interface::{Interface, InterfaceUp};
use crate::sys::options;

/// A TAP drops what does not fit in its queue, and a connect storm is thousands of frames.
const QUEUE_FRAMES: u32 = 10_000;
const MAX_FRAME_LEN: usize = 68 << 10;

pub(super) struct Tap {
    interface_up: InterfaceUp,
    file: File,
    buffer: Vec<u8>,
    drops: Arc<Mutex<TapDrops>>,
    losses: LinkLosses,
}

/// The carrier of a TAP, for another thread to set.
pub(crate) struct TapCarrier {
    tap: OwnedFd,
    drops: Arc<Mutex<TapDrops>>,
}

/// Splits the kernel's one count of dropped frames into drops with the carrier up and with it down.
#[derive(Default)]
struct TapDrops {
    /// The kernel's count when it was last read.
    last_total: u64,
    is_down: bool,
    overload: u64,
    no_peer: u64,
}

impl TapDrops {
    fn update(&mut self, interface: &Interface) {
        let total = interface
            .state()
            .map_or(self.last_total, |it| it.tx_dropped);
        let new = total.saturating_sub(std::mem::replace(&mut self.last_total, total));
        match self.is_down {
            true => self.no_peer += new,
            false => self.overload += new,
        }
    }
}

impl TapCarrier {
    pub(crate) fn set(&self, interface: &Interface, up: bool) -> Result<()> {
        let mut drops = self.drops.lock();
        drops.update(interface);
        options::set_tap_carrier(&self.tap, up).map_err(|cause| {
            HostError::cannot(format_args!("set the carrier of {}", interface.name), cause)
        })?;
        // Frames that were dropped during the change belong to the outage.
        drops.is_down = true;
        drops.update(interface);
        drops.is_down = !up;
        Ok(())
    }
}

impl Tap {
    /// Opens the TAP, or creates it. `mtu` is set only on a TAP that this creates.
    pub(super) fn open(name: &str, mtu: u32) -> Result<Self> {
        let existed = Interface::named(name)?.is_some();
        let tap = tun_tap::Iface::without_packet_info(name, tun_tap::Mode::Tap)
            .map_err(|cause| open_error(name, existed, cause))?;
        let file = File::from(options::own_tap(tap));
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .map_err(|cause| open_error(name, existed, cause.into()))?;
        // A TAP keeps the offloads of its last user, such as QEMU.
        options::clear_tap_offloads(&file).map_err(|cause| open_error(name, existed, cause))?;
        let interface = super::interface(name)?;
        if !existed {
            interface.set_mtu_and_queue(mtu, QUEUE_FRAMES)?;
        }
        let drops = TapDrops {
            last_total: interface.state()?.tx_dropped,
            ..TapDrops::default()
        };
        Ok(Self {
            drops: Arc::new(Mutex::new(drops)),
            interface_up: InterfaceUp::new(interface)?,
            file,
            buffer: vec![0; MAX_FRAME_LEN],
            losses: LinkLosses::default(),
        })
    }

    pub(super) fn carrier(&self) -> Result<TapCarrier> {
        let copy = self.file.as_fd().try_clone_to_owned();
        Ok(TapCarrier {
            tap: copy
                .map_err(|cause| HostError::cannot("duplicate the TAP's descriptor", cause))?,
            drops: self.drops.clone(),
        })
    }
}

fn open_error(name: &str, existed: bool, cause: io::Error) -> HostError {
    let user = nix::unistd::geteuid();
    let cause = match cause.raw_os_error() {
        Some(libc::EPERM) if existed => {
            "it belongs to another user; use a TAP of your own, or run with CAP_NET_ADMIN".into()
        }
        Some(libc::EPERM) => format!(
            "creating a TAP needs CAP_NET_ADMIN; run as root, or have root run \
             `ip tuntap add {name} mode tap user {user} && ip link set {name} up`"
        ),
        Some(libc::EACCES) => "/dev/net/tun is closed to you; its usual mode is 0666".into(),
        Some(libc::ENOENT | libc::ENODEV) => {
            "there is no /dev/net/tun; run `modprobe tun`, or give a container \
             `--device /dev/net/tun`"
                .into()
        }
        Some(libc::EBUSY) => format!(
            "another program has it open; if that is the guest's QEMU, use `--link raw:{name}`"
        ),
        Some(libc::EINVAL) if existed => {
            format!("{name} is not a single-queue TAP; use `--link raw:{name}`, or another name")
        }
        _ => cause.to_string(),
    };
    HostError::cannot(format_args!("open tap:{name}"), cause)
}

fn explain_fatal_error(cause: io::Error) -> io::Error {
    match cause.raw_os_error() {
        Some(libc::EBADFD | libc::EFAULT) => super::interface_gone(),
        _ => cause,
    }
}

impl FrameLink for Tap {
    fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        (self.file.as_fd(), PollFlags::POLLIN)
    }

    fn receive(&mut self, _: PollFlags, deliver: Deliver) -> io::Result<()> {
        for _ in 0..BATCH {
            match self.file.read(&mut self.buffer) {
                Ok(len) if deliver(&mut self.buffer[..len]).is_break() => break,
                Ok(_) => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break,
                Err(cause) => return Err(explain_fatal_error(cause)),
            }
        }
        Ok(())
    }

    fn send(&mut self, frames: &[&[u8]]) -> io::Result<usize> {
        for (sent, frame) in frames.iter().enumerate() {
            let Err(cause) = self.file.write(frame) else {
                continue;
            };
            match cause.raw_os_error() {
                Some(libc::EAGAIN) => return Ok(sent),
                Some(libc::EIO) => self.losses.no_peer += 1,
                Some(libc::EINVAL) => self.losses.malformed += 1,
                Some(libc::ENOMEM | libc::ENOBUFS) => self.losses.overload += 1,
                _ => return Err(explain_fatal_error(cause)),
            }
        }
        Ok(frames.len())
    }

    fn losses(&self) -> LinkLosses {
        let mut drops = self.drops.lock();
        drops.update(&self.interface_up.interface);
        LinkLosses {
            overload: self.losses.overload + drops.overload,
            no_peer: self.losses.no_peer + drops.no_peer,
            ..self.losses
        }
    }
}
