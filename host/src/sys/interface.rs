//! Network interfaces: finding one, reading its state, and changing it over rtnetlink.
//!
//! An [`Interface`] stays in the network namespace in which it was found, whichever thread uses it.
//! `/sys/class/net` does not: it shows the namespace of whoever mounted it.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::socket::{self, MsgFlags};

use super::ethtool::NicDriver;
use super::netlink::{self, MESSAGE_HEADER_LEN, attributes, field};
use crate::error::{HostError, Result};

const LINK_HEADER_LEN: usize = 16;
const UP: u32 = libc::IFF_UP as u32;
/// The offset of `tx_dropped` in `rtnl_link_stats64`.
const TX_DROPPED_OFFSET: usize = 56;

pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) index: u32,
    /// The addresses that the interface had when it was found.
    pub(crate) addresses: Vec<IpAddr>,
    netlink: OwnedFd,
}

/// What the kernel says of an interface now.
#[derive(Debug, Default)]
pub(crate) struct InterfaceState {
    pub(crate) is_ethernet: bool,
    pub(crate) is_up: bool,
    pub(crate) mtu: u32,
    /// The interface is a port of a bridge, a bond or the like.
    pub(crate) has_master: bool,
    /// `veth`, `tun`, `bridge`; empty for hardware.
    pub(crate) kind: String,
    pub(crate) tx_dropped: u64,
    /// The most segments and bytes that it takes in an offloaded run.
    pub(crate) gso_max_segs: u32,
    pub(crate) gso_max_size: u32,
}

impl Interface {
    pub(crate) fn named(name: &str) -> Result<Option<Self>> {
        Self::find(|interface| interface.name == name)
    }

    pub(crate) fn holding(address: IpAddr) -> Result<Option<Self>> {
        Self::find(|interface| interface.ips.iter().any(|network| network.ip() == address))
    }

    pub(crate) fn names() -> Vec<String> {
        pnet_datalink::interfaces()
            .into_iter()
            .map(|interface| interface.name)
            .collect()
    }

    fn find(is_wanted: impl Fn(&pnet_datalink::NetworkInterface) -> bool) -> Result<Option<Self>> {
        let Some(found) = pnet_datalink::interfaces().into_iter().find(is_wanted) else {
            return Ok(None);
        };
        Ok(Some(Self {
            addresses: found.ips.iter().map(|network| network.ip()).collect(),
            name: found.name,
            index: found.index,
            netlink: netlink::open(netlink::NO_GROUPS)?,
        }))
    }

    pub(crate) fn state(&self) -> Result<InterfaceState> {
        self.exchange(libc::RTM_GETLINK, None, &[])
            .and_then(|reply| {
                InterfaceState::parse(&reply).ok_or(io::ErrorKind::InvalidData.into())
            })
            .map_err(|cause| {
                HostError::cannot(format_args!("read the state of {}", self.name), cause)
            })
    }

    /// `None` if the interface does not name its driver, as loopback does not.
    pub(crate) fn driver(&self) -> Option<NicDriver> {
        NicDriver::read(self.netlink.as_fd(), &self.name).ok()
    }

    /// Whether we have the right to change the interface, tested with an empty change.
    pub(crate) fn may_change(&self) -> bool {
        self.exchange(libc::RTM_SETLINK, None, &[]).is_ok()
    }

    pub(crate) fn set_up(&self, up: bool) -> Result<()> {
        let state = if up { "up" } else { "down" };
        self.change(&format!("set {} {state}", self.name), Some(up), &[])
    }

    pub(crate) fn set_mtu_and_queue(&self, mtu: u32, queue_frames: u32) -> Result<()> {
        let attributes = [(libc::IFLA_MTU, mtu), (libc::IFLA_TXQLEN, queue_frames)];
        self.change(
            &format!("give {} an MTU of {mtu}", self.name),
            None,
            &attributes,
        )
    }

    fn change(&self, action: &str, up: Option<bool>, attributes: &[(u16, u32)]) -> Result<()> {
        match self.exchange(libc::RTM_SETLINK, up, attributes) {
            Ok(_) => Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                Err(HostError::cannot(
                    action,
                    "that needs CAP_NET_ADMIN; run as root, or have root do it with `ip link set`",
                ))
            }
            Err(cause) => Err(HostError::cannot(action, cause)),
        }
    }

    /// Sends one request about this interface, and returns the body of the one reply.
    fn exchange(
        &self,
        kind: u16,
        up: Option<bool>,
        attributes: &[(u16, u32)],
    ) -> io::Result<Vec<u8>> {
        let request = self.request(kind, up, attributes);
        socket::send(self.netlink.as_raw_fd(), &request, MsgFlags::empty())?;
        // The kernel has answered by the time `send` returns.
        let mut reply = vec![0; 32 << 10];
        let len = socket::recv(self.netlink.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT)?;
        let body = reply
            .get(MESSAGE_HEADER_LEN..len)
            .ok_or(io::ErrorKind::InvalidData)?;
        let is_status = netlink::message_type(&reply) == Some(libc::NLMSG_ERROR as u16);
        match field(body, 0).map(i32::from_ne_bytes) {
            Some(status) if is_status && status != 0 => Err(io::Error::from_raw_os_error(-status)),
            _ => Ok(body.to_vec()),
        }
    }

    fn request(&self, kind: u16, up: Option<bool>, attributes: &[(u16, u32)]) -> Vec<u8> {
        let len = (MESSAGE_HEADER_LEN + LINK_HEADER_LEN + 8 * attributes.len()) as u32;
        let ack = if kind == libc::RTM_SETLINK {
            libc::NLM_F_ACK
        } else {
            0
        };
        let (flags, changed) = up.map_or((0, 0), |up| (if up { UP } else { 0 }, UP));
        let mut request = len.to_ne_bytes().to_vec();
        request.extend(
            [kind, (libc::NLM_F_REQUEST | ack) as u16]
                .map(u16::to_ne_bytes)
                .concat(),
        );
        // The zeros are the sequence number, the port ID, and the family with the device type.
        request.extend(
            [0, 0, 0, self.index, flags, changed]
                .map(u32::to_ne_bytes)
                .concat(),
        );
        for &(kind, value) in attributes {
            request.extend([8, kind].map(u16::to_ne_bytes).concat());
            request.extend(value.to_ne_bytes());
        }
        request
    }
}

/// A descriptor that is readable once any interface has changed.
pub(crate) struct InterfaceWatch(OwnedFd);

impl InterfaceWatch {
    pub(crate) fn watch() -> Result<Self> {
        netlink::open(libc::RTMGRP_LINK as u32).map(Self)
    }

    /// Discards the pending notifications. `ENOBUFS` only means that the kernel dropped some.
    pub(crate) fn clear(&self) {
        let next = || socket::recv(self.0.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT);
        while matches!(next(), Ok(_) | Err(nix::errno::Errno::ENOBUFS)) {}
    }
}

impl AsFd for InterfaceWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl InterfaceState {
    fn parse(body: &[u8]) -> Option<Self> {
        let mut state = Self {
            is_ethernet: u16::from_ne_bytes(field(body, 2)?) == libc::ARPHRD_ETHER,
            is_up: u32::from_ne_bytes(field(body, 8)?) & UP != 0,
            ..Self::default()
        };
        for (kind, value) in attributes(body.get(LINK_HEADER_LEN..)?) {
            match kind {
                libc::IFLA_MTU => state.mtu = u32::from_ne_bytes(field(value, 0)?),
                libc::IFLA_GSO_MAX_SEGS => {
                    state.gso_max_segs = u32::from_ne_bytes(field(value, 0)?)
                }
                libc::IFLA_GSO_MAX_SIZE => {
                    state.gso_max_size = u32::from_ne_bytes(field(value, 0)?)
                }
                libc::IFLA_MASTER => state.has_master = true,
                libc::IFLA_STATS64 => {
                    state.tx_dropped = u64::from_ne_bytes(field(value, TX_DROPPED_OFFSET)?);
                }
                libc::IFLA_LINKINFO => {
                    let kind = attributes(value).find(|&(kind, _)| kind == libc::IFLA_INFO_KIND);
                    let name = String::from_utf8_lossy(kind.map_or(&[], |(_, name)| name));
                    state.kind = name.trim_end_matches('\0').to_owned();
                }
                _ => {}
            }
        }
        Some(state)
    }
}

/// Sets an interface up. Dropping this sets it down again, if it was down before.
pub(crate) struct InterfaceUp {
    pub(crate) interface: Interface,
    was_down: bool,
}

impl InterfaceUp {
    pub(crate) fn new(interface: Interface) -> Result<Self> {
        let was_down = !interface.state()?.is_up;
        if was_down {
            interface.set_up(true)?;
        }
        Ok(Self {
            interface,
            was_down,
        })
    }
}

impl Drop for InterfaceUp {
    fn drop(&mut self) {
        if self.was_down {
            // This fails only if the interface has gone, and then there is nothing to restore.
            let _ = self.interface.set_up(false);
        }
    }
}
