//! `sendmmsg` and `recvmmsg`, with an address and control messages for each datagram.
//!
//! `nix` shares one set of control messages among a batch, which rules out a traffic class or a
//! segment size for each datagram. Nothing here allocates after [`Inbox::new`].

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};

use arrayvec::ArrayVec;
use libc::{c_int, iovec, mmsghdr};
use nix::errno::Errno;
use nix::sys::socket::{SockaddrLike, SockaddrStorage};

/// The most datagrams in one system call.
pub(crate) const BATCH: usize = 32;

const WORD_BYTES: usize = size_of::<usize>();
const CMSG_HEADER_LEN: usize = size_of::<libc::cmsghdr>();

/// The control messages of one datagram, in the kernel's layout.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct Ancillary {
    bytes: [u8; 128],
    len: usize,
}

impl Ancillary {
    pub(crate) const EMPTY: Self = Self {
        bytes: [0; 128],
        len: 0,
    };

    pub(crate) fn with_int(mut self, level: c_int, kind: c_int, value: c_int) -> Self {
        let len = CMSG_HEADER_LEN + size_of::<c_int>();
        let message = &mut self.bytes[self.len..][..len];
        message[..WORD_BYTES].copy_from_slice(&len.to_ne_bytes());
        for (field, int) in message[WORD_BYTES..]
            .chunks_exact_mut(4)
            .zip([level, kind, value])
        {
            field.copy_from_slice(&int.to_ne_bytes());
        }
        self.len += len.next_multiple_of(WORD_BYTES);
        self
    }

    pub(crate) fn find(&self, level: c_int, kind: c_int) -> Option<&[u8]> {
        let mut rest = self.bytes.get(..self.len)?;
        loop {
            let message = rest.get(..usize::from_ne_bytes(*rest.first_chunk()?))?;
            let (header, data) = message.split_at_checked(CMSG_HEADER_LEN)?;
            if header[WORD_BYTES..][..4] == level.to_ne_bytes()
                && header[WORD_BYTES + 4..] == kind.to_ne_bytes()
            {
                return Some(data);
            }
            rest = rest.get(message.len().next_multiple_of(WORD_BYTES)..)?;
        }
    }
}

/// One datagram to send: `body` and `trailer`, joined by the kernel.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub(crate) body: &'a [u8],
    pub(crate) trailer: [u8; 4],
    pub(crate) to: SockaddrStorage,
    pub(crate) ancillary: Ancillary,
}

impl Outgoing<'_> {
    fn parts(&self) -> [iovec; 2] {
        [self.body, &self.trailer].map(|part| iovec {
            iov_base: part.as_ptr().cast_mut().cast(),
            iov_len: part.len(),
        })
    }
}

const EMPTY_IOVEC: iovec = iovec {
    iov_base: std::ptr::null_mut(),
    iov_len: 0,
};

fn blank_headers<const N: usize>() -> [mmsghdr; N] {
    // SAFETY: `mmsghdr` is integers and raw pointers, for which zero is valid.
    unsafe { std::mem::zeroed() }
}

/// Sends at most [`BATCH`] datagrams, and returns how many. An error concerns the first.
pub(crate) fn send(socket: impl AsFd, datagrams: &[Outgoing]) -> Result<usize, Errno> {
    let mut parts = [[EMPTY_IOVEC; 2]; BATCH];
    let mut headers = blank_headers::<BATCH>();
    for ((datagram, parts), header) in datagrams.iter().zip(&mut parts).zip(&mut headers) {
        *parts = datagram.parts();
        let header = &mut header.msg_hdr;
        header.msg_iov = parts.as_mut_ptr();
        header.msg_iovlen = parts.len() as _;
        header.msg_control = datagram.ancillary.bytes.as_ptr().cast_mut().cast();
        header.msg_controllen = datagram.ancillary.len as _;
        header.msg_name = datagram.to.as_ptr().cast_mut().cast();
        header.msg_namelen = datagram.to.len();
    }
    let (fd, count) = (socket.as_fd().as_raw_fd(), datagrams.len().min(BATCH) as _);
    // SAFETY: the first `count` headers point into `parts` and `datagrams`, which outlive the call.
    // The kernel writes only to `headers`.
    let sent = unsafe { libc::sendmmsg(fd, headers.as_mut_ptr(), count, libc::MSG_DONTWAIT as _) };
    Errno::result(sent).map(|sent| sent as usize)
}

/// Like [`send`], for datagrams of many parts, with no address and no control message.
pub(crate) fn send_gathered<'a>(
    socket: impl AsFd,
    datagrams: impl IntoIterator<Item = &'a [IoSlice<'a>]>,
) -> Result<usize, Errno> {
    let header = |parts: &[IoSlice]| {
        let [mut header] = blank_headers();
        header.msg_hdr.msg_iov = parts.as_ptr().cast_mut().cast();
        header.msg_hdr.msg_iovlen = parts.len() as _;
        header
    };
    let mut headers: ArrayVec<_, BATCH> = datagrams.into_iter().take(BATCH).map(header).collect();
    let (fd, count) = (socket.as_fd().as_raw_fd(), headers.len() as _);
    // SAFETY: each header points at `IoSlice`s, which are `iovec`s and outlive the call. The kernel
    // writes only to `headers`.
    let sent = unsafe { libc::sendmmsg(fd, headers.as_mut_ptr(), count, libc::MSG_DONTWAIT as _) };
    Errno::result(sent).map(|sent| sent as usize)
}

/// What the kernel says about one received datagram.
#[derive(Clone, Copy)]
pub(crate) struct DatagramInfo {
    pub(crate) len: usize,
    pub(crate) truncated: bool,
    pub(crate) ancillary: Ancillary,
    sender: libc::sockaddr_storage,
    sender_len: libc::socklen_t,
}

impl DatagramInfo {
    pub(crate) fn sender(&self) -> Option<SocketAddr> {
        let pointer = (&raw const self.sender).cast();
        // SAFETY: `sender` is initialised, and `from_raw` checks the length against its size.
        let address = unsafe { SockaddrStorage::from_raw(pointer, Some(self.sender_len)) }?;
        let v4 = address.as_sockaddr_in().map(|&v4| v4.into());
        v4.or_else(|| address.as_sockaddr_in6().map(|&v6| v6.into()))
    }
}

/// Buffers for one batch, each with room in front for headers that the kernel took off.
pub(crate) struct Inbox {
    buffers: Vec<u8>,
    headroom: usize,
    arrivals: Vec<DatagramInfo>,
}

impl Inbox {
    /// Enough for a whole offloaded run of segments. Pages that stay untouched cost nothing.
    const SLOT_BYTES: usize = 68 << 10;

    pub(crate) fn new(headroom: usize) -> Self {
        let arrival = DatagramInfo {
            len: 0,
            truncated: false,
            ancillary: Ancillary::EMPTY,
            // SAFETY: `sockaddr_storage` is integers, for which zero is valid.
            sender: unsafe { std::mem::zeroed() },
            sender_len: 0,
        };
        Self {
            buffers: vec![0; BATCH * Self::SLOT_BYTES],
            headroom,
            arrivals: vec![arrival; BATCH],
        }
    }

    /// Takes up to [`BATCH`] datagrams without blocking. Each buffer is headroom, then a datagram.
    pub(crate) fn receive(
        &mut self,
        socket: impl AsFd,
    ) -> io::Result<impl Iterator<Item = (&mut [u8], &DatagramInfo)>> {
        let count = match self.fill(socket) {
            Err(Errno::EAGAIN | Errno::EINTR) => 0,
            result => result?,
        };
        let headroom = self.headroom;
        let slots = self
            .buffers
            .chunks_exact_mut(Self::SLOT_BYTES)
            .zip(&self.arrivals[..count]);
        Ok(slots.map(move |(slot, arrival)| (&mut slot[..headroom + arrival.len], arrival)))
    }

    fn fill(&mut self, socket: impl AsFd) -> Result<usize, Errno> {
        let mut parts = [EMPTY_IOVEC; BATCH];
        let mut headers = blank_headers::<BATCH>();
        let slots = self
            .buffers
            .chunks_exact_mut(Self::SLOT_BYTES)
            .zip(&mut self.arrivals);
        for (((slot, arrival), part), header) in slots.zip(&mut parts).zip(&mut headers) {
            let room = &mut slot[self.headroom..];
            *part = iovec {
                iov_len: room.len(),
                iov_base: room.as_mut_ptr().cast(),
            };
            let header = &mut header.msg_hdr;
            header.msg_iov = part;
            header.msg_iovlen = 1;
            header.msg_name = (&raw mut arrival.sender).cast();
            header.msg_namelen = size_of::<libc::sockaddr_storage>() as _;
            header.msg_controllen = arrival.ancillary.bytes.len() as _;
            header.msg_control = arrival.ancillary.bytes.as_mut_ptr().cast();
        }
        let (fd, flags) = (socket.as_fd().as_raw_fd(), libc::MSG_DONTWAIT as _);
        // SAFETY: every header points at memory of the stated size in `self` or `parts`, which
        // nothing else uses during the call.
        let count = unsafe {
            libc::recvmmsg(
                fd,
                headers.as_mut_ptr(),
                BATCH as _,
                flags,
                std::ptr::null_mut(),
            )
        };
        let count = Errno::result(count)? as usize;
        for (arrival, header) in self.arrivals.iter_mut().zip(&headers[..count]) {
            arrival.len = header.msg_len as usize;
            arrival.truncated = header.msg_hdr.msg_flags & libc::MSG_TRUNC != 0;
            arrival.sender_len = header.msg_hdr.msg_namelen;
            arrival.ancillary.len = header.msg_hdr.msg_controllen as _;
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;
    use crate::sys::options;

    #[test]
    fn each_datagram_of_a_batch_has_its_own_hop_limit() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        options::set_int(&socket, libc::IPPROTO_IP, libc::IP_RECVTTL, 1).unwrap();
        let datagrams = [7, 9].map(|ttl| Outgoing {
            body: b"abc",
            trailer: *b"defg",
            to: address.into(),
            ancillary: Ancillary::EMPTY
                .with_int(libc::IPPROTO_IP, libc::IP_TOS, 2)
                .with_int(libc::IPPROTO_IP, libc::IP_TTL, ttl),
        });
        assert_eq!(send(&socket, &datagrams), Ok(2));

        let mut inbox = Inbox::new(3);
        let mut hop_limits = Vec::new();
        while hop_limits.len() < 2 {
            socket.peek(&mut []).unwrap();
            for (buffer, arrival) in inbox.receive(&socket).unwrap() {
                assert_eq!(&buffer[3..], b"abcdefg");
                assert_eq!(arrival.sender(), Some(address));
                let ttl = arrival
                    .ancillary
                    .find(libc::IPPROTO_IP, libc::IP_TTL)
                    .unwrap();
                hop_limits.push(c_int::from_ne_bytes(ttl.try_into().unwrap()));
            }
        }
        assert_eq!(hop_limits, [7, 9]);
    }
}
