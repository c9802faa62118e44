//! One RoCEv2 port with its transport, CM and faults, free of I/O.
//!
//! A [`Device`] follows the protocol. A [`Node`] puts it behind rules that make it misbehave, and
//! runs [`App`]s on it. The simulator and every real link drive a node in the same way.
//! A [`Proxy`] applies the same rules between two links, with no device, and a [`Switch`] between many.

#![forbid(unsafe_code)]

mod app;
mod apps;
mod config;
mod connections;
mod device;
mod drops;
mod event;
mod fabric;
mod network;
mod node;
mod observer;
mod proxy;
mod switch;

pub use app::{App, AppError, AppId, AppOutcome, AppStatus, Interest, WrongData};
pub use config::{ConfigError, DeviceConfig};
pub use connections::DeviceError;
pub use device::Device;
pub use event::DeviceEvent;
pub use fabric::Fabric;
pub use ipnet::IpNet;
pub use node::{Node, NodeBuilder, NodeEvent};
pub use observer::{ObservedFrame, Observer};
pub use proxy::Proxy;
pub use rockfall_cm as cm;
pub use rockfall_transport as verbs;
pub use rockfall_transport::Profile;
pub use switch::Switch;
