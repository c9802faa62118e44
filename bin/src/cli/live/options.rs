//! The flags that `serve`, `connect`, `proxy` and `exec` share.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use rockfall_device::{Config, Device, IpNet, Profile};
use rockfall_fault::Rule;
use rockfall_host::{Cable, CarrierSpec, LinkOptions, LinkSpec};

use super::{Failure, host_failure};

/// The device, and its link.
#[derive(Args)]
#[command(next_help_heading = "Port")]
pub(in crate::cli) struct Port {
    /// tap:NAME, raw:IFACE, udp, or qemu:PATH to listen there for `-netdev stream`
    #[arg(long)]
    pub(in crate::cli) link: LinkSpec,
    /// The device's address; repeat it for more
    #[arg(long = "ip", value_name = "ADDR/LEN", required = true, value_parser = address)]
    pub(in crate::cli) addresses: Vec<IpNet>,
    /// The router for other subnets
    #[arg(long, value_name = "ADDR")]
    pub(in crate::cli) gateway: Option<IpAddr>,
    /// Tag frames with this VLAN id
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u16).range(1..=4094))]
    pub(in crate::cli) vlan: Option<u16>,
    /// The Ethernet MTU [default: the interface's, or 1500]
    #[arg(long, value_name = "BYTES")]
    pub(in crate::cli) mtu: Option<u16>,
    /// Whose habits to imitate
    #[arg(long, value_enum, default_value_t = ProfileName::Rxe)]
    pub(in crate::cli) profile: ProfileName,
    /// Reject connection requests while this many are unfinished [default: 32768]
    #[arg(long, value_name = "N")]
    pub(in crate::cli) max_handshakes: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(in crate::cli) enum ProfileName {
    Rxe,
    Mlx5,
}

impl From<ProfileName> for Profile {
    fn from(name: ProfileName) -> Self {
        match name {
            ProfileName::Rxe => Self::Rxe,
            ProfileName::Mlx5 => Self::Mlx5,
        }
    }
}

pub(in crate::cli) fn address(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .map_err(|_| "expected an address with its prefix length, such as 192.0.2.1/24")
}

impl Port {
    /// Opens the link, once the flags are known to make a device.
    pub(in crate::cli) fn open(
        &self,
        carrier: CarrierSpec,
        seed: u64,
    ) -> Result<(Device, Cable), Failure> {
        self.check_udp()?;
        let mut config = self.config(seed);
        Device::new(config.clone()).map_err(Failure::bad_input)?;
        let options = LinkOptions {
            mtu: self.mtu.map(u32::from),
            address: Some(self.addresses[0].addr()),
            carrier,
        };
        let cable = Cable::open(&self.link, &options).map_err(host_failure)?;
        config.mtu = cable.mtu() as usize;
        config.resolve_neighbours = cable.resolves_neighbours();
        Ok((Device::new(config).map_err(Failure::cannot_run)?, cable))
    }

    /// Where the device is, in words.
    pub(in crate::cli) fn place(&self) -> String {
        let addresses = Vec::from_iter(self.addresses.iter().map(|net| net.addr().to_string()));
        format!("{} on {}", addresses.join(" and "), self.link)
    }

    fn config(&self, seed: u64) -> Config {
        let mut config = Config::new(self.addresses[0]);
        config.addresses.clone_from(&self.addresses);
        config.gateway = self.gateway;
        config.vlan = self.vlan;
        config.mtu = self.mtu.map_or(config.mtu, usize::from);
        config.seed = seed;
        let handshakes = &mut config.cm_limits.handshakes;
        *handshakes = self.max_handshakes.unwrap_or(*handshakes);
        config.profile = self.profile.into();
        config
    }

    fn check_udp(&self) -> Result<(), Failure> {
        let why = match self {
            _ if self.link != LinkSpec::Udp => return Ok(()),
            Self { vlan: Some(_), .. } => {
                "cannot tag frames; give --ip the address of a VLAN interface"
            }
            Self {
                gateway: Some(_), ..
            } => "follows this machine's routes; leave --gateway out",
            _ if self.addresses.len() > 1 => "has one address; give --ip once",
            _ => return Ok(()),
        };
        Err(Failure::bad_input(format!(
            "the udp link {why}, or use a tap: or raw: link"
        )))
    }
}

/// The rules, and all that goes with them.
#[derive(Args)]
#[command(next_help_heading = "Faults")]
pub(in crate::cli) struct FaultOptions {
    /// A rule, such as 'drop cm.rep count=2'; repeat it for more
    #[arg(long = "fault", value_name = "RULE")]
    pub(in crate::cli) rules: Vec<String>,
    /// Exit 1 if a rule never fired
    #[arg(long)]
    pub(in crate::cli) require_hits: bool,
    /// The seed of every random choice [default: a new one, which is reported]
    #[arg(long, value_name = "N")]
    pub(in crate::cli) seed: Option<u64>,
    /// Capture every frame to this pcapng file
    #[arg(long, value_name = "FILE")]
    pub(in crate::cli) pcap: Option<PathBuf>,
    /// Listen for `rockfall ctl` here [default: in your runtime folder]
    #[arg(long, value_name = "PATH")]
    pub(in crate::cli) socket: Option<PathBuf>,
    /// Reach the peer's carrier through this QMP socket; in a proxy, side a's and then side b's
    #[arg(long, value_name = "PATH", conflicts_with_all = ["link_down_cmd", "link_up_cmd"])]
    qmp: Vec<PathBuf>,
    /// Take the peer's carrier away with this shell command; likewise once for each side
    #[arg(long, value_name = "CMD", requires = "link_up_cmd")]
    link_down_cmd: Vec<String>,
    /// Give the carrier back with this shell command
    #[arg(long, value_name = "CMD", requires = "link_down_cmd")]
    link_up_cmd: Vec<String>,
    /// Report in JSON
    #[arg(long, help_heading = None)]
    pub(in crate::cli) json: bool,
}

impl FaultOptions {
    /// A peer takes a restart with the same PSNs and ids for a duplicate of the last run.
    pub(in crate::cli) fn seed_or_new(&self) -> u64 {
        (self.seed).unwrap_or_else(|| u64::from(RandomState::new().hash_one(()) as u32))
    }

    /// The way to the carrier of each of `N` links.
    pub(in crate::cli) fn carriers<const N: usize>(&self) -> Result<[CarrierSpec; N], Failure> {
        if self.link_down_cmd.len() != self.link_up_cmd.len() {
            return Err(Failure::bad_input(
                "give a --link-up-cmd for each --link-down-cmd",
            ));
        }
        let commands = self
            .link_down_cmd
            .iter()
            .cloned()
            .zip(self.link_up_cmd.iter().cloned());
        let commands = commands.map(|(down, up)| CarrierSpec::Commands { down, up });
        let mut given = self
            .qmp
            .iter()
            .cloned()
            .map(CarrierSpec::Qmp)
            .chain(commands);
        let carriers = std::array::from_fn(|_| given.next().unwrap_or_default());
        match given.next() {
            None => Ok(carriers),
            Some(_) => Err(Failure::bad_input(
                "give --qmp, or the link commands, at most once for each --link",
            )),
        }
    }
}

/// Reads a rule. The failure points at the mistake.
pub(in crate::cli) fn parse_rule(line: &str) -> Result<Rule, Failure> {
    rockfall_scenario::file::parse_rule(line).map_err(Failure::bad_input)
}
