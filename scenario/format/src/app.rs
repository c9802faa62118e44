//! The services and clients that a scenario starts on rockfall's own devices.

use std::fmt::{self, Display};

use rockfall_fault::{Nic, Side};
use rockfall_wire::keywords;
use serde::{Deserialize, Serialize};

/// A service or client that a scenario can name.
#[derive(Clone, Copy, Debug)]
pub struct AppDescription {
    /// The name that users write.
    pub name: &'static str,
    /// Whether it is a client, and not a service.
    pub is_client: bool,
    /// The options that it takes.
    pub options: &'static [&'static str],
    /// The names of its counters.
    pub counts: &'static [&'static str],
}

/// A service or a client, and how to set it up.
#[derive(Debug)]
pub struct AppSpec {
    /// The name by which conditions refer to it.
    pub name: String,
    /// The simulated peer that it runs on. `None` is rockfall's own device.
    pub at: Option<Side>,
    /// The peer that a client connects to. `None` is rockfall's own device. A service has `None`.
    pub to: Option<Side>,
    /// The NIC to use on the peers `at` and `to`.
    pub nic: Nic,
    /// Which service or client it is.
    pub kind: AppDescription,
    /// Its rdma_cm port, if not the default of its kind.
    pub port: Option<u16>,
    /// Its options, with their values.
    pub options: Vec<(String, String)>,
}

pub(crate) fn role(is_client: bool) -> &'static str {
    if is_client { "client" } else { "service" }
}

impl Display for AppSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = match self.at {
            None => "rockfall's".into(),
            Some(Side::A) => "the peer's".into(),
            Some(side) => side.peer_name() + "'s",
        };
        write!(
            f,
            "{owner} {} {}",
            self.kind.name,
            role(self.kind.is_client)
        )?;
        if let Some(to) = self.to.filter(|&to| to != Side::A || self.at.is_some()) {
            write!(f, " to {}", to.peer_name())?;
        }
        if self.nic != Nic::FIRST {
            write!(f, " on NIC {}", self.nic)?;
        }
        self.port
            .iter()
            .try_for_each(|port| write!(f, " on port {port}"))?;
        self.options
            .iter()
            .try_for_each(|(key, value)| write!(f, " {key}={value}"))
    }
}

keywords! {
    /// Whether a service or client has ended, and how.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum AppState {
        /// The app has not ended. A service never ends by itself.
        #[default]
        Running = "running",
        /// The app has finished its work.
        Ok = "ok",
        /// The app has ended with an error.
        Failed = "failed",
    }
}
