//! The `udp` link: the machine's own stack carries the packets, on UDP port 4791.

mod framing;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, c_int};
use nix::poll::PollFlags;
use rockfall_wire::ROCE_PORT;

use framing::{HEADROOM, path_and_port, reframe, unframe};

use super::{Deliver, FrameLink, LinkLosses};
use crate::error::{HostError, Result};
use crate::sys::address::AddressWatch;
use crate::sys::datagrams::{self, BATCH, Inbox};
use crate::sys::options;

const V4_OPTIONS: &[(c_int, c_int, c_int)] = &[
    (IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO),
    (IPPROTO_IP, libc::IP_RECVTOS, 1),
    (IPPROTO_IP, libc::IP_RECVTTL, 1),
    (libc::SOL_SOCKET, libc::SO_NO_CHECK, 1),
];
const V6_OPTIONS: &[(c_int, c_int, c_int)] = &[
    (
        IPPROTO_IPV6,
        libc::IPV6_MTU_DISCOVER,
        libc::IPV6_PMTUDISC_DO,
    ),
    (IPPROTO_IPV6, libc::IPV6_RECVTCLASS, 1),
    (IPPROTO_IPV6, libc::IPV6_RECVHOPLIMIT, 1),
    // RoCE leaves the checksum zero, which IPv6 otherwise forbids.
    (libc::IPPROTO_UDP, libc::UDP_NO_CHECK6_RX, 1),
];

pub(super) struct Udp {
    socket: UdpSocket,
    address: IpAddr,
    /// `None` on loopback, whose addresses are never removed.
    watch: Option<AddressWatch>,
    /// Whether the last `send` found no room. Then the socket is polled directly, since the watch
    /// reports only input.
    is_full: bool,
    inbox: Inbox,
    losses: LinkLosses,
}

impl Udp {
    pub(super) fn bind(address: IpAddr) -> Result<Self> {
        let failed = |cause| bind_error(address, cause);
        let socket = UdpSocket::bind((address, ROCE_PORT)).map_err(failed)?;
        for &(level, name, value) in if address.is_ipv4() {
            V4_OPTIONS
        } else {
            V6_OPTIONS
        } {
            options::set_int(&socket, level, name, value).map_err(failed)?;
        }
        options::grow_buffers(&socket).map_err(failed)?;
        let watch = (!address.is_loopback()).then(|| AddressWatch::new(address, &socket));
        Ok(Self {
            watch: watch.transpose()?,
            socket,
            address,
            is_full: false,
            inbox: Inbox::new(HEADROOM),
            losses: LinkLosses::default(),
        })
    }
}

fn bind_error(address: IpAddr, cause: io::Error) -> HostError {
    let cause = match cause.kind() {
        ErrorKind::AddrNotAvailable => "this machine has no such address; with `--link udp`, \
             give --ip one that `ip address` shows, or one in 127.0.0.0/8"
            .into(),
        ErrorKind::AddrInUse => "another rockfall has it, or rdma_rxe, which holds that port on \
             every address; use another address or network namespace, or a raw: link"
            .into(),
        _ => cause.to_string(),
    };
    HostError::cannot(
        format_args!("bind UDP {}", SocketAddr::new(address, ROCE_PORT)),
        cause,
    )
}

impl FrameLink for Udp {
    fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        match &self.watch {
            Some(watch) if !self.is_full => (watch.as_fd(), PollFlags::POLLIN),
            _ => (self.socket.as_fd(), PollFlags::POLLIN),
        }
    }

    fn receive(&mut self, _: PollFlags, deliver: Deliver) -> io::Result<()> {
        let mut is_idle = true;
        for (buffer, arrival) in self.inbox.receive(&self.socket)? {
            is_idle = false;
            let origin = path_and_port(arrival, self.address);
            match origin.and_then(|(path, port)| reframe(buffer, &path, port)) {
                Some(frame) => _ = deliver(frame),
                None => self.losses.malformed += 1,
            }
        }
        // Datagrams arrive only while the address exists, so check it only when none came.
        match &self.watch {
            Some(watch) if is_idle => watch.check(),
            _ => Ok(()),
        }
    }

    fn send(&mut self, frames: &[&[u8]]) -> io::Result<usize> {
        self.is_full = false;
        let mut batch = arrayvec::ArrayVec::<_, BATCH>::new();
        batch.extend(frames.iter().take(BATCH).map_while(|frame| unframe(frame)));
        if batch.is_empty() {
            self.losses.malformed += 1;
            return Ok(1);
        }
        let sent = datagrams::send(&self.socket, &batch);
        let taken = self.losses.count_send_result(sent)?;
        self.is_full = taken == 0;
        Ok(taken)
    }

    fn losses(&self) -> LinkLosses {
        self.losses.with_overflows_of(&self.socket)
    }
}
