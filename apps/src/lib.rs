//! The services and clients that rockfall can run on a device, found by name.

#![forbid(unsafe_code)]

mod accept;
mod options;
mod queues;
mod rmpp_flood;
mod rping;
mod traffic;

use std::net::{IpAddr, SocketAddr};

use rockfall_device::App;
use rockfall_wire::keywords;

pub use accept::{offer, offered_region};
use options::AppOptions;
pub use options::ServiceError;

/// The words by which a scenario's `error` condition recognises wrong data in an echo.
pub const CAME_BACK_WRONG: &str = "came back wrong";

keywords! {
    /// Whether an app listens or connects.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum AppRole {
        /// Listens, and never ends by itself.
        Service = "service",
        /// Connects to a given peer, and ends.
        Client = "client",
    }
}

/// One kind of service or client.
#[derive(Clone, Copy, Debug)]
pub struct AppKind {
    /// The name that users write.
    pub name: &'static str,
    /// Whether the app is a service or a client.
    pub role: AppRole,
    /// The rdma_cm port if the user gives none. 0 for an app that uses no port.
    default_port: u16,
    /// The options that it takes.
    pub options: &'static [&'static str],
    /// The names of the app's counters.
    pub counts: &'static [&'static str],
    build: Build,
}

/// Makes the app. For a service, only the port of the address is used.
type Build = fn(SocketAddr, &AppOptions<'_>) -> Result<Box<dyn App>, ServiceError>;

/// Every service and client.
pub const CATALOGUE: &[AppKind] = &[
    rping::server::KIND,
    accept::KIND,
    rping::client::KIND,
    traffic::KIND,
    rmpp_flood::KIND,
];

/// Makes the named service. With no `port`, it listens on its default port.
pub fn service(
    name: &str,
    port: Option<u16>,
    options: &[(String, String)],
) -> Result<Box<dyn App>, ServiceError> {
    find(AppRole::Service, name)?.make(IpAddr::from([0; 4]), port, options)
}

/// Makes the named client. With no `port`, it connects to its default port on `peer`.
pub fn client(
    name: &str,
    port: Option<u16>,
    options: &[(String, String)],
    peer: IpAddr,
) -> Result<Box<dyn App>, ServiceError> {
    find(AppRole::Client, name)?.make(peer, port, options)
}

fn find(role: AppRole, name: &str) -> Result<&'static AppKind, ServiceError> {
    let kinds_of_role = || CATALOGUE.iter().filter(move |kind| kind.role == role);
    kinds_of_role()
        .find(|kind| kind.name == name)
        .ok_or_else(|| ServiceError::UnknownName {
            role,
            name: name.to_owned(),
            known: kinds_of_role().map(|kind| kind.name).collect(),
        })
}

impl AppKind {
    fn make(
        &self,
        ip: IpAddr,
        port: Option<u16>,
        options: &[(String, String)],
    ) -> Result<Box<dyn App>, ServiceError> {
        let address = SocketAddr::new(ip, port.unwrap_or(self.default_port));
        (self.build)(address, &AppOptions::check(self, options)?)
    }

    /// Names the counters. `values` must be in the order of `counts`.
    fn name_counts(&self, values: &[u64]) -> Vec<(&'static str, u64)> {
        self.counts
            .iter()
            .copied()
            .zip(values.iter().copied())
            .collect()
    }
}
