//! A device's port as the user describes it, and the opening of its link.

use std::net::IpAddr;

use rockfall_device::{DeviceConfig, IpNet, Profile};
use rockfall_wire::keywords;
use serde::{Deserialize, Serialize};

use crate::error::{HostError, Result};
use crate::{Cable, CarrierSpec, LinkOptions, LinkSpec};

/// The options of a port. `None` asks for the default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortSpec {
    /// The device's addresses on the link.
    pub addresses: Vec<IpNet>,
    /// The router for other subnets.
    pub gateway: Option<IpAddr>,
    /// The VLAN id with which frames are tagged.
    pub vlan: Option<u16>,
    /// The Ethernet MTU.
    pub mtu: Option<u16>,
    /// The implementation that the device imitates.
    pub profile: Option<ProfileName>,
    /// How many connection requests may be unfinished before more are rejected.
    pub max_handshakes: Option<usize>,
}

keywords! {
    /// A [`Profile`] that the user can name.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub enum ProfileName {
        /// Linux's Soft-RoCE.
        #[default]
        Rxe = "rxe",
        /// Mellanox hardware.
        Mlx5 = "mlx5",
    }
}

impl PortSpec {
    /// Opens the link, and returns the configuration of a device on it. Options are checked before
    /// the link is touched, except against the link's own MTU.
    pub fn open(
        &self,
        link: &LinkSpec,
        carrier: CarrierSpec,
        seed: u64,
    ) -> Result<(DeviceConfig, Cable)> {
        if *link == LinkSpec::Udp {
            self.check_udp()?;
        }
        let mut config = self.config(seed)?;
        config
            .check()
            .map_err(|cause| HostError::Refused(cause.to_string()))?;
        let options = LinkOptions {
            mtu: self.mtu.map(u32::from),
            addresses: self.addresses.iter().map(IpNet::addr).collect(),
            carrier,
        };
        let cable = Cable::open(link, &options)?;
        cable.configure(&mut config);
        (config.check()).map_err(|cause| HostError::System(cause.to_string()))?;
        Ok((config, cable))
    }

    /// The device's configuration, apart from what a link decides.
    pub fn config(&self, seed: u64) -> Result<DeviceConfig> {
        let no_address = || HostError::Refused("a device needs an address; give --ip".into());
        let mut config = DeviceConfig::new(*self.addresses.first().ok_or_else(no_address)?);
        config.addresses.clone_from(&self.addresses);
        config.gateway = self.gateway;
        config.vlan = self.vlan;
        config.mtu = self.mtu.map_or(config.mtu, usize::from);
        config.seed = seed;
        let handshakes = &mut config.cm_limits.handshakes;
        *handshakes = self.max_handshakes.unwrap_or(*handshakes);
        config.profile = match self.profile.unwrap_or_default() {
            ProfileName::Rxe => Profile::Rxe,
            ProfileName::Mlx5 => Profile::Mlx5,
        };
        Ok(config)
    }

    fn check_udp(&self) -> Result<()> {
        let why = if self.vlan.is_some() {
            "cannot tag frames; give --ip the address of a VLAN interface"
        } else if self.gateway.is_some() {
            "follows this machine's routes; leave --gateway out"
        } else if self.addresses.len() > 1 {
            "has one address; give --ip once"
        } else {
            return Ok(());
        };
        Err(HostError::Refused(format!(
            "the udp link {why}, or use a tap: or raw: link"
        )))
    }
}
