//! The host events that change a port's addresses, and so its GID table.
//!
//! The kernel updates the table a moment after each change. It gives a new GID the lowest free
//! index, and the index of a removed GID is not free while a QP, an AH or a CM id still uses it.

use std::net::{IpAddr, Ipv4Addr};
use std::thread;
use std::time::Duration;

use super::events::NetworkChange;
use super::network::GuestPort;
use super::port::{RDMA_DEVICES_FOLDER, gid};
use crate::{InterfaceAddress, LabError, Result};

/// The GID index of a guest's IPv4 address after boot.
const IPV4_GID_INDEX: usize = 1;
/// An address that occupies a GID index for a moment. RFC 7600 reserves it as a dummy address.
const PLACEHOLDER: InterfaceAddress = (IpAddr::V4(Ipv4Addr::new(192, 0, 0, 8)), 32);
/// rxe's table has 1,024 entries. A search ends after this many empty ones in a row.
const MAX_EMPTY_GIDS: usize = 8;
/// How many times, and how far apart, to test whether `IPV4_GID_INDEX` has been released.
const RELEASE_CHECKS: usize = 5;
const RELEASE_INTERVAL: Duration = Duration::from_secs(1);

impl NetworkChange<'_> {
    pub(super) fn remove_ipv4(&self, port: &GuestPort) -> Result<()> {
        self.remove_address(port, ipv4(port)?)
    }

    /// Adds the IPv4 address again. It gets its original GID index if that is free.
    pub(super) fn restore_ipv4(&self, port: &GuestPort) -> Result<()> {
        let address = ipv4(port)?;
        let displaced = match self.has_address(port, address)? {
            true => None,
            false => self.vacate_ipv4_index(port)?,
        };
        self.add_address(port, address)?;
        displaced.map_or(Ok(()), |it| self.add_address(port, it))
    }

    pub(super) fn move_gid(&self, port: &GuestPort) -> Result<()> {
        let (address, device) = (ipv4(port)?, &port.device);
        if !self.has_device(port)? {
            return Err(LabError::Failed(format!(
                "{device} is removed, and so has no GID to change"
            )));
        }
        let has_moved = || {
            Ok(self
                .index_of(port, address)?
                .is_some_and(|it| it != IPV4_GID_INDEX))
        };
        if !has_moved()? {
            self.remove_address(port, address)?;
            self.add_address(port, PLACEHOLDER)?;
            self.add_address(port, address)?;
            self.remove_address(port, PLACEHOLDER)?;
        }
        self.wait(
            &format!("{} to have another index in {device}", address.0),
            has_moved,
        )
    }

    pub(super) fn move_gid_back(&self, port: &GuestPort) -> Result<()> {
        let (address, device) = (ipv4(port)?, &port.device);
        if !self.has_device(port)? {
            // A new device numbers its GIDs afresh.
            return self.add_address(port, address);
        }
        let is_back = || Ok(self.index_of(port, address)? == Some(IPV4_GID_INDEX));
        if is_back()? {
            return Ok(());
        }
        let displaced = self.vacate_ipv4_index(port)?;
        let moved = self.wait_for_ipv4_index(port).and_then(|()| {
            self.remove_address(port, address)?;
            self.add_address(port, address)
        });
        displaced.map_or(Ok(()), |it| self.add_address(port, it))?;
        moved?;
        self.wait(
            &format!("{} to have index {IPV4_GID_INDEX} in {device}", address.0),
            is_back,
        )
    }

    /// Does nothing in a kernel that has no IPv6.
    pub(super) fn restore_ipv6(&self, port: &GuestPort) -> Result<()> {
        let settings = format!("/proc/sys/net/ipv6/conf/{}", port.interface);
        if !self.exists(&format!("{settings}/mtu"))? {
            return Ok(());
        }
        // `init.sh` set this for the interface alone, so it was lost with the addresses.
        (self.peer).write(&format!("{settings}/keep_addr_on_down"), "1")?;
        let mut addresses = port.addresses.iter().filter(|it| it.0.is_ipv6());
        addresses.try_for_each(|&it| self.add_address(port, it))
    }

    /// Waits until the GID table has each of the port's boot-time addresses that its interface
    /// still has. Returns at once if the device is removed.
    pub(super) fn wait_for_gids(&self, port: &GuestPort) -> Result<()> {
        if !self.has_device(port)? {
            return Ok(());
        }
        let listing = self.list_addresses(port)?;
        let mut present = port.addresses.iter().filter(|&&it| is_listed(&listing, it));
        present.try_for_each(|&it| self.wait_for_gid(port, it, true))
    }

    /// Removes and returns the port's IPv6 address if it has taken `IPV4_GID_INDEX`. That happens
    /// when the interface or the device returns while the index is free.
    fn vacate_ipv4_index(&self, port: &GuestPort) -> Result<Option<InterfaceAddress>> {
        for &address in port.addresses.iter().filter(|it| it.0.is_ipv6()) {
            if self.has_device(port)? && self.index_of(port, address)? == Some(IPV4_GID_INDEX) {
                self.remove_address(port, address)?;
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    /// sysfs shows an index that is still in use as empty. Only a new GID tells whether it is free.
    fn wait_for_ipv4_index(&self, port: &GuestPort) -> Result<()> {
        for _ in 0..RELEASE_CHECKS {
            self.add_address(port, PLACEHOLDER)?;
            let index = self.index_of(port, PLACEHOLDER)?;
            self.remove_address(port, PLACEHOLDER)?;
            if index == Some(IPV4_GID_INDEX) {
                return Ok(());
            }
            thread::sleep(RELEASE_INTERVAL);
        }
        Err(LabError::Failed(format!(
            "GID index {IPV4_GID_INDEX} of {} is not free: another address has it, or a QP, an \
             AH or a CM id still uses the old GID; close those before the event is undone",
            port.device
        )))
    }

    fn add_address(&self, port: &GuestPort, address: InterfaceAddress) -> Result<()> {
        self.set_address_present(port, address, true)
    }

    fn remove_address(&self, port: &GuestPort, address: InterfaceAddress) -> Result<()> {
        self.set_address_present(port, address, false)
    }

    /// Adds or removes an address, and waits for the GID table to follow.
    fn set_address_present(
        &self,
        port: &GuestPort,
        address: InterfaceAddress,
        present: bool,
    ) -> Result<()> {
        let verb = if present { "add" } else { "del" };
        let changed = self.ip(&[
            "address",
            verb,
            &with_prefix(address),
            "dev",
            &port.interface,
        ]);
        match changed {
            Err(LabError::Failed(_)) if self.has_address(port, address)? == present => {}
            changed => drop(changed?),
        }
        match self.has_device(port)? {
            true => self.wait_for_gid(port, address, present),
            false => Ok(()),
        }
    }

    fn wait_for_gid(
        &self,
        port: &GuestPort,
        address: InterfaceAddress,
        present: bool,
    ) -> Result<()> {
        let change = if present { "enter" } else { "leave" };
        let what = format!("{} to {change} the GID table of {}", address.0, port.device);
        self.wait(&what, || {
            Ok(self.index_of(port, address)?.is_some() == present)
        })
    }

    fn index_of(&self, port: &GuestPort, address: InterfaceAddress) -> Result<Option<usize>> {
        let (text, mut index, mut last_used) = (gid(address.0), 0, 0);
        while index < last_used + MAX_EMPTY_GIDS {
            index += 1;
            let entry = (self.peer).read(&format!(
                "{RDMA_DEVICES_FOLDER}/{}/ports/1/gids/{index}",
                port.device
            ))?;
            if entry.trim() == text {
                return Ok(Some(index));
            } else if !entry.trim().trim_matches(['0', ':']).is_empty() {
                last_used = index;
            }
        }
        Ok(None)
    }

    fn has_address(&self, port: &GuestPort, address: InterfaceAddress) -> Result<bool> {
        Ok(is_listed(&self.list_addresses(port)?, address))
    }

    fn list_addresses(&self, port: &GuestPort) -> Result<String> {
        Ok(self
            .ip(&["address", "show", "dev", &port.interface])?
            .stdout)
    }
}

fn ipv4(port: &GuestPort) -> Result<InterfaceAddress> {
    let first = port.addresses.first().filter(|it| it.0.is_ipv4());
    (first.copied())
        .ok_or_else(|| LabError::BadInput(format!("{} was given no IPv4 address", port.interface)))
}

fn is_listed(listing: &str, address: InterfaceAddress) -> bool {
    let text = with_prefix(address);
    listing.split_whitespace().any(|word| word == text)
}

fn with_prefix((address, length): InterfaceAddress) -> String {
    format!("{address}/{length}")
}
