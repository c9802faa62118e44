//! The `raw:` link: a packet socket on an Ethernet interface.
//!
//! Frames are delivered as they were, or would have been, on the cable: the VLAN tag that the
//! kernel took off is put back, and checksum and segmentation offloads are finished.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::poll::PollFlags;

use super::offload::{self, Offload};
use super::{Deliver, Link, Losses};
use crate::error::{Error, Result};
use crate::sys::datagrams::{self, Arrival, BATCH, Inbox, Outgoing};
use crate::sys::interface::Raised;
use crate::sys::options;

const ADDRESSES: usize = 12;
const TAG: usize = 4;

pub(super) struct Raw {
    socket: OwnedFd,
    raised: Raised,
    inbox: Inbox,
    segment: Vec<u8>,
    losses: Losses,
}

impl Raw {
    pub(super) fn open(name: &str) -> Result<Self> {
        let interface = super::interface(name)?;
        if !interface.state()?.is_ethernet {
            return Err(Error::Refused(format!(
                "{name} is not an Ethernet interface; use a NIC or a veth, or `--link udp`"
            )));
        }
        let failed = |cause| open_error(name, cause);
        let socket = options::packet_socket().map_err(failed)?;
        let raised = Raised::new(interface)?;
        for option in [
            libc::PACKET_VNET_HDR,
            libc::PACKET_AUXDATA,
            libc::PACKET_IGNORE_OUTGOING,
        ] {
            options::set_int(&socket, libc::SOL_PACKET, option, 1).map_err(failed)?;
        }
        options::grow_buffers(&socket).map_err(failed)?;
        options::bind_promiscuous(&socket, raised.interface.index).map_err(failed)?;
        Ok(Self {
            socket,
            raised,
            inbox: Inbox::new(0),
            segment: Vec::new(),
            losses: Losses::default(),
        })
    }
}

fn open_error(name: &str, cause: io::Error) -> Error {
    let action = format!("open raw:{name}");
    match cause.kind() {
        io::ErrorKind::PermissionDenied => Error::cannot(
            action,
            "a packet socket needs CAP_NET_RAW; run as root, or give the program \
             `setcap cap_net_raw,cap_net_admin+ep`, or use `--link udp`",
        ),
        _ => Error::cannot(action, cause),
    }
}

/// The VLAN tag that the kernel moved into `tpacket_auxdata`.
fn stripped_tag(arrival: &Arrival) -> Option<[u8; TAG]> {
    let data = arrival
        .ancillary
        .find(libc::SOL_PACKET, libc::PACKET_AUXDATA)?;
    let status = u32::from_ne_bytes(*data.first_chunk()?);
    let half = |offset| Some(u16::from_ne_bytes(*data.get(offset..)?.first_chunk()?).to_be_bytes());
    let [a, b] = half(std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tpid))?;
    let [c, d] = half(std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tci))?;
    (status & libc::TP_STATUS_VLAN_VALID != 0).then_some([a, b, c, d])
}

/// Parts what the socket gave into offload header and frame. The tag takes the header's place.
fn unwrap<'a>(buffer: &'a mut [u8], arrival: &Arrival) -> Option<(Offload, &'a mut [u8])> {
    if arrival.truncated || buffer.len() < offload::HEADER + ADDRESSES {
        return None;
    }
    let offload = Offload::parse(buffer.first_chunk()?);
    let Some(tag) = stripped_tag(arrival) else {
        return Some((offload, &mut buffer[offload::HEADER..]));
    };
    let frame = &mut buffer[offload::HEADER - TAG..];
    frame.copy_within(TAG..TAG + ADDRESSES, 0);
    frame[ADDRESSES..][..TAG].copy_from_slice(&tag);
    Some((offload.moved_by(TAG), frame))
}

impl Link for Raw {
    fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        (self.socket.as_fd(), PollFlags::POLLIN)
    }

    fn receive(&mut self, _: PollFlags, deliver: Deliver) -> io::Result<()> {
        let arrivals = match self.inbox.receive(&self.socket) {
            Ok(arrivals) => arrivals,
            // Reported once; the socket works again when the interface comes back up.
            Err(cause) if cause.raw_os_error() == Some(libc::ENETDOWN) => {
                let state = self.raised.interface.state();
                return state.map(drop).map_err(|_| super::interface_gone());
            }
            // The kernel dropped a frame whose offload it has no header for.
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
                self.losses.malformed += 1;
                return Ok(());
            }
            Err(cause) => return Err(cause),
        };
        for (buffer, arrival) in arrivals {
            let finished = unwrap(buffer, arrival).and_then(|(offload, frame)| {
                offload.finish(frame, &mut self.segment, &mut |frame| _ = deliver(frame))
            });
            self.losses.malformed += u64::from(finished.is_none());
        }
        Ok(())
    }

    fn send(&mut self, frames: &[&[u8]]) -> io::Result<usize> {
        let mut batch = [Outgoing::EMPTY; BATCH];
        for (datagram, frame) in batch.iter_mut().zip(frames) {
            (datagram.head, datagram.body) = (&offload::NONE, frame);
        }
        let sent = datagrams::send(&self.socket, &batch[..frames.len().min(BATCH)]);
        self.losses.account(sent)
    }

    fn losses(&self) -> Losses {
        self.losses.with_overflows_of(&self.socket)
    }
}
