//! The settings of a device.

use std::net::IpAddr;
use std::path::PathBuf;

use rockfall_device::{DeviceConfig, Profile};

use super::{Error, Result};

/// The settings of a [`Device`](crate::Device). Each acts as the command's flag of that name.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    /// An invalid address is reported when the device is opened.
    config: Result<DeviceConfig>,
    pub(super) mtu: Option<u32>,
    pub(super) pcap: Option<PathBuf>,
    pub(super) qmp: Option<PathBuf>,
}

impl Options {
    /// A device with this address and prefix length, such as `192.0.2.1/24`.
    pub fn new(ip: &str) -> Self {
        let invalid = |_| {
            Error::refused(format!(
                "{ip:?} is not an address and a prefix length, as 192.0.2.1/24 is"
            ))
        };
        Self {
            config: ip.parse().map(DeviceConfig::new).map_err(invalid),
            mtu: None,
            pcap: None,
            qmp: None,
        }
    }

    /// The router for addresses outside the subnet.
    pub fn gateway(self, gateway: IpAddr) -> Self {
        self.change(|config| config.gateway = Some(gateway))
    }

    /// The VLAN id of its frames.
    pub fn vlan(self, id: u16) -> Self {
        self.change(|config| config.vlan = Some(id))
    }

    /// The Ethernet MTU, from which the path MTU follows. By default the interface's, or 1500.
    pub fn mtu(mut self, bytes: u32) -> Self {
        self.mtu = Some(bytes);
        self.change(|config| config.mtu = bytes as usize)
    }

    /// The NIC whose wire behaviour the device imitates.
    pub fn profile(self, profile: Profile) -> Self {
        self.change(|config| config.profile = profile)
    }

    /// Decides the random choices of its rules, its first PSNs and its communication ids.
    pub fn seed(self, seed: u64) -> Self {
        self.change(|config| config.seed = seed)
    }

    /// How many requests from peers may be unfinished at once. Further ones are rejected.
    pub fn max_handshakes(self, count: usize) -> Self {
        self.change(|config| config.cm_limits.handshakes = count)
    }

    /// Writes its frames to a pcapng file. In a simulator, only the first device can.
    pub fn pcap(self, path: impl Into<PathBuf>) -> Self {
        Self {
            pcap: Some(path.into()),
            ..self
        }
    }

    /// The QEMU monitor through which a rule can take the guest's carrier away.
    pub fn qmp(self, path: impl Into<PathBuf>) -> Self {
        Self {
            qmp: Some(path.into()),
            ..self
        }
    }

    pub(super) fn config(&self) -> Result<DeviceConfig> {
        self.config.clone()
    }

    fn change(mut self, change: impl FnOnce(&mut DeviceConfig)) -> Self {
        if let Ok(config) = &mut self.config {
            change(config);
        }
        self
    }
}
