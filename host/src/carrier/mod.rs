//! Taking a peer's carrier away, and giving it back.
//!
//! Losing the carrier is not the same as losing packets: it flushes the peer's neighbour entries
//! and takes its RDMA port down. So a method that the peer would not notice is refused.

mod command;
mod monitor;
mod qmp;
mod worker;

use std::net::IpAddr;
use std::path::PathBuf;

pub use monitor::Monitor;
use qmp::Qmp;
pub(crate) use worker::CarrierWorker;

use crate::error::{HostError, Result};
use crate::link::{LinkSpec, TapCarrier};
use crate::sys::interface::Interface;

const REMEDY: &str = "give --qmp for a guest, or --link-down-cmd and --link-up-cmd";

/// How to take the peer's carrier away and give it back.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum CarrierSpec {
    /// Through the link's interface, which only `tap:` and `raw:` links have.
    #[default]
    Own,
    /// Through the QMP socket of the peer's QEMU. It need not exist until it is first used.
    Qmp(#[serde(with = "crate::path_bytes")] PathBuf),
    /// By shell commands, each of which must exit 0 within a minute.
    Commands {
        /// Takes the carrier away.
        down: String,
        /// Gives the carrier back.
        up: String,
    },
}

pub(crate) enum Carrier {
    Tap(Interface, TapCarrier),
    Interface(Interface),
    Qmp(Qmp),
    Commands { down: String, up: String },
}

impl Carrier {
    /// The method that controls the carrier of `link`, or why there is none.
    pub(crate) fn choose(
        spec: &CarrierSpec,
        link: &LinkSpec,
        interface: Option<Interface>,
        tap: Option<TapCarrier>,
    ) -> Result<Self, String> {
        let carrier = match (spec.clone(), link, interface, tap) {
            (CarrierSpec::Qmp(path), ..) => Self::Qmp(Qmp {
                path,
                link: link.clone(),
            }),
            (CarrierSpec::Commands { down, up }, ..) => Self::Commands { down, up },
            (_, LinkSpec::Tap(_), Some(interface), Some(tap)) => Self::Tap(interface, tap),
            (_, LinkSpec::Raw(_), Some(interface), _) => Self::Interface(interface),
            _ => return Err(format!("{link} has no carrier of its own; {REMEDY}")),
        };
        carrier.why_unusable().map_or(Ok(carrier), Err)
    }

    /// Why the carrier cannot be taken away now, or why the peer would not notice.
    fn why_unusable(&self) -> Option<String> {
        let (Self::Tap(interface, _) | Self::Interface(interface)) = self else {
            return None;
        };
        let state = interface.state().ok()?;
        let has_routable_ip = interface.addresses.iter().any(|address| match address {
            IpAddr::V4(_) => true,
            IpAddr::V6(address) => !address.is_unicast_link_local(),
        });
        let why = match self {
            _ if state.has_master => {
                "is a port of a bridge or bond, so the peer would keep its carrier"
            }
            Self::Tap(..) => return None,
            _ if !["", "veth"].contains(&state.kind.as_str()) => {
                "is a virtual interface, so the peer would keep its carrier"
            }
            _ if has_routable_ip => "has IP addresses, whose routes would be lost if it went down",
            _ if !interface.may_change() => "cannot be taken down without CAP_NET_ADMIN",
            _ => return interface.driver()?.why_carrier_stays(&interface.name),
        };
        Some(format!("{} {why}; {REMEDY}", interface.name))
    }

    /// Gives the carrier back or takes it away, and blocks until the change is done.
    fn set(&self, up: bool) -> Result<()> {
        // A TAP is often put in its bridge only after we have made it.
        if let Some(why) = self.why_unusable().filter(|_| !up) {
            return Err(HostError::cannot("take the carrier away", why));
        }
        match self {
            Self::Tap(interface, tap) => tap.set(interface, up),
            Self::Interface(interface) => interface.set_up(up),
            Self::Qmp(qmp) => qmp.set_link(up),
            Self::Commands { up: script, .. } if up => command::run(script),
            Self::Commands { down, .. } => command::run(down),
        }
    }

    /// Gives the carrier back. A failure is ignored if the peer is a QEMU that has exited.
    fn restore(&self) -> Result<()> {
        self.set(true).or_else(|error| match self {
            Self::Qmp(qmp) if qmp.is_gone() => Ok(()),
            _ => Err(error),
        })
    }
}
