//! The `raw:` link: a packet socket on an Ethernet interface.
//!
//! Frames are delivered as they were, or would have been, on the cable: the VLAN tag that the
//! kernel took off is put back, and checksum and segmentation offloads are finished.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{getsockopt, sockopt::SocketError};

use super::offload::{self, Head, Offload, RunLimits};
use super::{Deliver, FrameLink, LinkLosses, MAX_FRAMES_PER_SEND};
use crate::error::{HostError, Result};
use crate::sys::datagrams::{self, BATCH, DatagramInfo, Inbox};
use crate::sys::interface::{Interface, InterfaceUp, InterfaceWatch};
use crate::sys::options;

const MAC_ADDRESSES_LEN: usize = 12;
const VLAN_TAG_LEN: usize = 4;
const NO_HEADROOM: usize = 0;

pub(super) struct RawLink {
    socket: OwnedFd,
    interface_up: InterfaceUp,
    /// The socket gets no error when an interface that is down is deleted. This watch detects that.
    watch: InterfaceWatch,
    is_down: bool,
    /// Whether the last read found no frame.
    is_drained: bool,
    inbox: Inbox,
    /// The headers of the run that is being cut.
    headers: Vec<u8>,
    limits: RunLimits,
    /// Whether a run may be sent only in part, as the kernel cuts it before the interface takes it.
    may_send_part: bool,
    merges: bool,
    receives_runs: bool,
    losses: LinkLosses,
}

impl RawLink {
    pub(super) fn open(name: &str) -> Result<Self> {
        let interface = super::interface(name)?;
        let state = interface.state()?;
        if !state.is_ethernet {
            return Err(HostError::Refused(format!(
                "{name} is not an Ethernet interface; use a NIC or a veth, or `--link udp`"
            )));
        }
        let socket = socket_on(&interface)?;
        // Linux gives a run's segments the IPv4 IDs that their ICRCs cover. A NIC may not.
        let limits = match &*state.kind {
            "veth" | "tun" => RunLimits::new(state.gso_max_segs, state.gso_max_size, state.mtu),
            _ => RunLimits::NONE,
        };
        Ok(Self {
            socket,
            interface_up: InterfaceUp::new(interface)?,
            watch: InterfaceWatch::watch()?,
            is_down: false,
            is_drained: true,
            inbox: Inbox::new(NO_HEADROOM),
            headers: Vec::new(),
            limits,
            may_send_part: state.kind == "tun",
            merges: true,
            receives_runs: false,
            losses: LinkLosses::default(),
        })
    }

    fn refresh_is_down(&mut self) -> io::Result<()> {
        self.watch.clear();
        let state = self.interface_up.interface.state();
        self.is_down = !state.map_err(|_| super::interface_gone())?.is_up;
        Ok(())
    }
}

pub(super) fn socket_on(interface: &Interface) -> Result<OwnedFd> {
    let failed = |cause| open_error(&interface.name, cause);
    let socket = options::packet_socket().map_err(failed)?;
    for option in [
        libc::PACKET_VNET_HDR,
        libc::PACKET_AUXDATA,
        libc::PACKET_IGNORE_OUTGOING,
    ] {
        options::set_int(&socket, libc::SOL_PACKET, option, 1).map_err(failed)?;
    }
    options::grow_buffers(&socket).map_err(failed)?;
    options::bind_promiscuous(&socket, interface.index).map_err(failed)?;
    // On an interface that is down, binding leaves an error that would fail the first send.
    let _ = getsockopt(&socket, SocketError);
    Ok(socket)
}

fn open_error(name: &str, cause: io::Error) -> HostError {
    let action = format!("open raw:{name}");
    match cause.kind() {
        io::ErrorKind::PermissionDenied => HostError::cannot(
            action,
            "a packet socket needs CAP_NET_RAW; run as root, or give the program \
             `setcap cap_net_raw,cap_net_admin+ep`, or use `--link udp`",
        ),
        _ => HostError::cannot(action, cause),
    }
}

/// The VLAN tag that the kernel moved into `tpacket_auxdata`.
fn stripped_tag(arrival: &DatagramInfo) -> Option<[u8; VLAN_TAG_LEN]> {
    let data = arrival
        .ancillary
        .find(libc::SOL_PACKET, libc::PACKET_AUXDATA)?;
    let status = u32::from_ne_bytes(*data.first_chunk()?);
    let u16_at =
        |offset| Some(u16::from_ne_bytes(*data.get(offset..)?.first_chunk()?).to_be_bytes());
    let [a, b] = u16_at(std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tpid))?;
    let [c, d] = u16_at(std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tci))?;
    (status & libc::TP_STATUS_VLAN_VALID != 0).then_some([a, b, c, d])
}

/// Splits a received buffer into offload header and frame. A restored VLAN tag overwrites the
/// header's end.
fn split_offload_header<'a>(
    buffer: &'a mut [u8],
    arrival: &DatagramInfo,
) -> Option<(Offload, &'a mut [u8])> {
    if arrival.truncated || buffer.len() < offload::VNET_HEADER_LEN + MAC_ADDRESSES_LEN {
        return None;
    }
    let offload = Offload::parse(buffer.first_chunk()?);
    let Some(tag) = stripped_tag(arrival) else {
        return Some((offload, &mut buffer[offload::VNET_HEADER_LEN..]));
    };
    let frame = &mut buffer[offload::VNET_HEADER_LEN - VLAN_TAG_LEN..];
    frame.copy_within(VLAN_TAG_LEN..VLAN_TAG_LEN + MAC_ADDRESSES_LEN, 0);
    frame[MAC_ADDRESSES_LEN..][..VLAN_TAG_LEN].copy_from_slice(&tag);
    Some((offload.moved_by(VLAN_TAG_LEN), frame))
}

impl FrameLink for RawLink {
    fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        match self.is_down {
            true => (self.watch.as_fd(), PollFlags::POLLIN),
            false => (self.socket.as_fd(), PollFlags::POLLIN),
        }
    }

    fn has_buffered_frames(&self) -> bool {
        self.is_down && !self.is_drained
    }

    fn receive(&mut self, _: PollFlags, deliver: Deliver) -> io::Result<()> {
        if self.is_down {
            self.refresh_is_down()?;
        }
        self.is_drained = false;
        let arrivals = match self.inbox.receive(&self.socket) {
            Ok(arrivals) => arrivals,
            // The kernel reports this once. The socket works again when the interface is up.
            Err(cause) if cause.raw_os_error() == Some(libc::ENETDOWN) => {
                self.is_down = true;
                return Ok(());
            }
            // The kernel dropped a frame whose offload a `virtio_net_hdr` cannot describe.
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {
                self.losses.malformed += 1;
                return Ok(());
            }
            Err(cause) => return Err(cause),
        };
        self.is_drained = true;
        for (buffer, arrival) in arrivals {
            self.is_drained = false;
            let finished = split_offload_header(buffer, arrival).and_then(|(offload, frame)| {
                self.receives_runs = self.receives_runs || offload.is_roce_run(frame);
                offload.finish(frame, &mut self.headers, &mut |frame| _ = deliver(frame))
            });
            self.losses.malformed += u64::from(finished.is_none());
        }
        Ok(())
    }

    fn send(&mut self, frames: &[&[u8]]) -> io::Result<usize> {
        let limits = if self.merges {
            self.limits
        } else {
            RunLimits::NONE
        };
        let (mut datagrams, mut rest) = (ArrayVec::<_, BATCH>::new(), frames);
        while !rest.is_empty() && !datagrams.is_full() {
            let single = || (Head::of_single(rest[0]), 1);
            let (head, count) = limits.leading_run(rest).unwrap_or_else(single);
            // `sendmmsg` reports an error only for its first datagram, and we would send a later
            // one again. So a run that may be sent in part goes first in its call.
            if self.may_send_part && count > 1 && !datagrams.is_empty() {
                break;
            }
            let (segments, later) = rest.split_at(count);
            datagrams.push((head, segments));
            rest = later;
        }
        let mut parts = ArrayVec::<_, { BATCH + MAX_FRAMES_PER_SEND }>::new();
        for (head, segments) in &datagrams {
            parts.push(IoSlice::new(head.bytes()));
            parts.extend(
                segments
                    .iter()
                    .map(|frame| IoSlice::new(head.payload_of(frame))),
            );
        }
        let mut remaining_parts = &parts[..];
        let lengths = datagrams.iter().map(|(_, segments)| segments.len());
        let gathered = (lengths.clone()).filter_map(|count| remaining_parts.split_off(..=count));
        match datagrams::send_gathered(&self.socket, gathered) {
            Ok(sent) => Ok(lengths.take(sent).sum()),
            // Before Linux 6.2, a packet socket takes no run of UDP.
            Err(Errno::EINVAL) if datagrams[0].1.len() > 1 => {
                self.limits = RunLimits::NONE;
                self.send(frames)
            }
            // We cannot know which segments were sent, and none may be sent twice.
            Err(Errno::ENOBUFS) => {
                self.losses.overload += datagrams[0].1.len() as u64;
                Ok(datagrams[0].1.len())
            }
            failed => self.losses.count_send_result(failed),
        }
    }

    fn losses(&self) -> LinkLosses {
        self.losses.with_overflows_of(&self.socket)
    }

    fn receives_runs(&self) -> bool {
        self.receives_runs
    }

    fn set_merging(&mut self, merges: bool) {
        self.merges = merges;
    }
}
