//! How the user names a link.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::error::HostError;

/// `tap:NAME`, `raw:IFACE`, `udp` or `qemu:PATH`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum LinkSpec {
    /// A TAP interface, created if there is none of that name.
    Tap(String),
    /// An Ethernet interface, through a packet socket.
    Raw(String),
    /// UDP port 4791 of an address that this machine has.
    Udp,
    /// A Unix socket on which rockfall listens for QEMU's `-netdev stream`.
    Qemu(#[serde(with = "crate::path_bytes")] PathBuf),
}

impl FromStr for LinkSpec {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        match text.split_once(':') {
            None if text == "udp" => Ok(Self::Udp),
            Some(("tap", name)) => interface_name(name).map(Self::Tap),
            Some(("raw", name)) => interface_name(name).map(Self::Raw),
            Some(("qemu", path)) if !path.is_empty() => Ok(Self::Qemu(path.into())),
            _ => Err(HostError::Refused(format!(
                "{text:?} is not a link; write tap:NAME, raw:IFACE, udp or qemu:PATH"
            ))),
        }
    }
}

/// Checks a name, since the kernel would silently truncate a long one and replace a `%d`.
fn interface_name(name: &str) -> Result<String, HostError> {
    let allowed = |c: char| c.is_ascii_graphic() && !"/:%".contains(c);
    if (1..libc::IFNAMSIZ).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(name.to_owned());
    }
    Err(HostError::Refused(format!(
        "{name:?} is not an interface name; use 1 to 15 characters, and no space, '/', ':' or '%'"
    )))
}

impl fmt::Display for LinkSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tap(name) => write!(f, "tap:{name}"),
            Self::Raw(name) => write!(f, "raw:{name}"),
            Self::Udp => f.write_str("udp"),
            Self::Qemu(path) => write!(f, "qemu:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_prints_as_it_was_written() {
        for text in ["tap:rock0", "raw:eth1.5", "udp", "qemu:/run/a:b"] {
            assert_eq!(text.parse::<LinkSpec>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_malformed_link_is_refused() {
        for text in [
            "",
            "eth0",
            "udp:1",
            "qemu:",
            "tap:",
            "tap:t%d",
            "raw:sixteen-letters-",
        ] {
            assert!(text.parse::<LinkSpec>().is_err(), "{text}");
        }
    }
}
