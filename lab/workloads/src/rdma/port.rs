//! A RoCE port as sysfs shows it: its addresses, its counters and its umad device.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{CallError, Result};

const DEVICES_FOLDER: &str = "/sys/class/infiniband";
const UMAD_DEVICES_FOLDER: &str = "/sys/class/infiniband_mad";

/// The wait before counters are read. The kernel caches them for 10 ms, rounded up to jiffies.
const COUNTER_CACHE_TIME: Duration = Duration::from_millis(25);
const ROCE_PORT: u16 = 4791;

/// One port of one device.
pub(crate) struct SysfsPort {
    pub(super) device: String,
    pub(super) number: u8,
}

impl SysfsPort {
    /// The first port of the named device, or of the first device.
    pub(crate) fn named(device: Option<&str>) -> Result<Self> {
        let has_name = |port: &Self| device.is_none_or(|name| name == port.device);
        Self::all().find(has_name).ok_or_else(|| {
            let name = device.map(|name| format!(" {name}")).unwrap_or_default();
            CallError::other(format!("there is no RDMA device{name}; see `rdma link`"))
        })
    }

    /// The port that routing picks for `address`, which may be one of this machine's own.
    pub(crate) fn towards(address: IpAddr) -> Result<Self> {
        let source = source_towards(address)?;
        Self::with_address(source).ok_or_else(|| {
            CallError::other(format!(
                "{address} is reached from {source}, which no RoCEv2 port has; see `rdma link`"
            ))
        })
    }

    /// The port that has a GID for one of this machine's addresses.
    pub(crate) fn with_address(address: IpAddr) -> Option<Self> {
        Self::all().find(|port| port.index_of(address).is_ok())
    }

    /// Whether a port is bound to that interface. A port keeps its first GID while it is down.
    pub(crate) fn is_any_on(interface: &str) -> bool {
        Self::all()
            .any(|port| read(port.path("gid_attrs/ndevs/0")).is_some_and(|it| it == interface))
    }

    pub(crate) fn is_active(&self) -> bool {
        read(self.path("state")).is_some_and(|state| state.ends_with(": ACTIVE"))
    }

    fn all() -> impl Iterator<Item = Self> {
        names_in(Path::new(DEVICES_FOLDER))
            .into_iter()
            .flat_map(|device| {
                let numbers = names_in(&Path::new(DEVICES_FOLDER).join(&device).join("ports"));
                numbers.into_iter().filter_map(move |number| {
                    Some(Self {
                        device: device.clone(),
                        number: number.parse().ok()?,
                    })
                })
            })
    }

    fn path(&self, file: &str) -> PathBuf {
        format!(
            "{DEVICES_FOLDER}/{}/ports/{}/{file}",
            self.device, self.number
        )
        .into()
    }

    pub(super) fn is_rxe(&self) -> bool {
        read(format!("{DEVICES_FOLDER}/{}/node_desc", self.device))
            .is_some_and(|text| text == "rxe")
    }

    /// The RoCEv2 entries among the first 256 of the GID table, each with its index.
    fn addresses(&self) -> impl Iterator<Item = (u8, IpAddr)> {
        (0..=u8::MAX).filter_map(|index| {
            let kind = read(self.path(&format!("gid_attrs/types/{index}")))?;
            Some((index, self.address(index).filter(|_| kind == "RoCE v2")?))
        })
    }

    pub(super) fn address(&self, gid_index: u8) -> Option<IpAddr> {
        let gid = read(self.path(&format!("gids/{gid_index}")))?;
        Some(gid.parse::<Ipv6Addr>().ok()?.to_canonical())
    }

    /// The GID index of one of the port's addresses.
    pub(super) fn index_of(&self, source: IpAddr) -> Result<u8> {
        let entry = self.addresses().find(|&(_, address)| address == source);
        let (index, _) = entry.ok_or_else(|| self.lacks_error(&format!("the address {source}")))?;
        Ok(index)
    }

    /// The source GID index for `dest`: routing's choice, or else the first of the same scope,
    /// since groups and link-local addresses often have no route.
    pub(super) fn index_towards(&self, dest: IpAddr) -> Result<u8> {
        if let Ok(index) = source_towards(dest).and_then(|source| self.index_of(source)) {
            return Ok(index);
        }
        let scope = |address| match address {
            IpAddr::V4(_) => None,
            IpAddr::V6(address) => Some(address.is_unicast_link_local()),
        };
        let entry = self
            .addresses()
            .find(|&(_, local)| scope(local) == scope(dest));
        let (index, _) =
            entry.ok_or_else(|| self.lacks_error(&format!("an address to reach {dest}")))?;
        Ok(index)
    }

    /// Makes the IP stack accept `group` on this port for as long as the socket is open.
    pub(super) fn join(&self, group: IpAddr) -> Result<UdpSocket> {
        let index = self.index_towards(group)?;
        let socket = socket_for(group)?;
        let joined = match (group, self.address(index)) {
            (IpAddr::V4(group), Some(IpAddr::V4(local))) => {
                socket.join_multicast_v4(&group, &local)
            }
            (IpAddr::V6(group), _) => {
                let name = read(self.path(&format!("gid_attrs/ndevs/{index}"))).unwrap_or_default();
                let interface = nix::net::if_::if_nametoindex(name.as_str())
                    .map_err(|errno| CallError::call("if_nametoindex", errno))?;
                socket.join_multicast_v6(&group, interface)
            }
            _ => return Err(self.lacks_error("an IPv4 address")),
        };
        joined.map_err(|error| CallError::io("join the IP group", error))?;
        Ok(socket)
    }

    pub(super) fn counters(&self) -> BTreeMap<String, u64> {
        std::thread::sleep(COUNTER_CACHE_TIME);
        let folder = self.path("hw_counters");
        let names = names_in(&folder).into_iter();
        names
            .filter(|name| name != "lifespan")
            .filter_map(|name| Some((name.clone(), read(folder.join(name))?.parse().ok()?)))
            .collect()
    }

    pub(super) fn umad_device(&self) -> Result<PathBuf> {
        let is_ours = |name: &String| {
            let field = |file| read(format!("{UMAD_DEVICES_FOLDER}/{name}/{file}"));
            name.starts_with("umad")
                && field("ibdev").as_ref() == Some(&self.device)
                && field("port") == Some(self.number.to_string())
        };
        let name = names_in(Path::new(UMAD_DEVICES_FOLDER))
            .into_iter()
            .find(is_ours);
        let name = name.ok_or_else(|| self.lacks_error("a umad device; load ib_umad"))?;
        Ok(Path::new("/dev/infiniband").join(name))
    }

    fn lacks_error(&self, what: &str) -> CallError {
        CallError::other(format!("{} port {} lacks {what}", self.device, self.number))
    }
}

/// The local address that routing picks for `dest`. Nothing is sent.
pub(crate) fn source_towards(dest: IpAddr) -> Result<IpAddr> {
    let socket = socket_for(dest)?;
    let local = socket
        .connect((dest, ROCE_PORT))
        .and_then(|()| socket.local_addr());
    let local = local.map_err(|error| CallError::io(&format!("find a route to {dest}"), error))?;
    Ok(local.ip())
}

fn socket_for(address: IpAddr) -> Result<UdpSocket> {
    let any = match address {
        IpAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        IpAddr::V6(_) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
    };
    UdpSocket::bind((any, 0)).map_err(|error| CallError::io("socket", error))
}

pub(super) fn gid_of(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

pub(super) fn address_of(gid: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end().to_owned())
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .flat_map(|entry| entry.file_name().into_string())
        .collect();
    names.sort();
    names
}
