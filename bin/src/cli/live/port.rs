//! The flags that describe a device, which `serve`, `connect` and `exec` share.

use std::net::IpAddr;

use clap::{Args, value_parser};
use rockfall_device::{DeviceConfig, IpNet};
use rockfall_host::{Cable, CarrierSpec, LinkSpec, PortSpec, ProfileName};

use super::Failure;
use super::options::one_of;

/// A device that must have a link.
#[derive(Args)]
#[command(next_help_heading = "Port")]
pub(in crate::cli) struct PortOptions {
    /// tap:NAME, raw:IFACE, udp, or qemu:PATH to listen there for `-netdev stream`
    #[arg(long, requires = "addresses")]
    pub(in crate::cli) link: LinkSpec,
    #[command(flatten)]
    pub(in crate::cli) flags: PortFlags,
    /// Reject connection requests while this many are unfinished [default: 32768]
    #[arg(long, value_name = "N")]
    pub(in crate::cli) max_handshakes: Option<usize>,
}

/// The device's own flags. The command that includes them has a `--link` that requires `--ip`.
#[derive(Args)]
pub(in crate::cli) struct PortFlags {
    /// The device's address on the link; repeat it for more
    #[arg(long = "ip", value_name = "ADDR/LEN", requires = "link", value_parser = address)]
    pub(in crate::cli) addresses: Vec<IpNet>,
    /// The router for other subnets
    #[arg(long, value_name = "ADDR", requires = "link")]
    pub(in crate::cli) gateway: Option<IpAddr>,
    /// Tag frames with this VLAN id
    #[arg(long, value_name = "ID", requires = "link", value_parser = value_parser!(u16).range(1..=4094))]
    pub(in crate::cli) vlan: Option<u16>,
    /// The Ethernet MTU [default on a link: the interface's, or 1500]
    #[arg(long, value_name = "BYTES")]
    pub(in crate::cli) mtu: Option<u16>,
    /// The NIC to imitate on the wire [default: rxe]
    #[arg(long, value_parser = one_of(ProfileName::NAMED))]
    pub(in crate::cli) profile: Option<ProfileName>,
}

impl PortFlags {
    pub(in crate::cli) fn spec(&self) -> PortSpec {
        PortSpec {
            addresses: self.addresses.clone(),
            gateway: self.gateway,
            vlan: self.vlan,
            mtu: self.mtu,
            profile: self.profile,
            max_handshakes: None,
        }
    }
}

pub(in crate::cli) fn address(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .map_err(|_| "expected an address with its prefix length, such as 192.0.2.1/24")
}

impl PortOptions {
    /// Checks the flags, opens the link, and returns the settings for a device on that link.
    pub(in crate::cli) fn open(
        &self,
        carrier: CarrierSpec,
        seed: u64,
    ) -> Result<(DeviceConfig, Cable), Failure> {
        let mut spec = self.flags.spec();
        spec.max_handshakes = self.max_handshakes;
        Ok(spec.open(&self.link, carrier, seed)?)
    }

    /// The device's addresses and link, such as `192.0.2.1 on tap:rock0`.
    pub(super) fn location(&self) -> String {
        let addresses = Vec::from_iter(self.flags.addresses.iter().map(|it| it.addr().to_string()));
        format!("{} on {}", addresses.join(" and "), self.link)
    }
}
