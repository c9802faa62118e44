//! Where rockfall meets the operating system: links, the driver thread, captures and control.
//!
//! Open a [`Cable`], build a [`Node`](rockfall_device::Node) for it with [`Cable::node`], and
//! give both to a [`Driver`]. Two cables make a [`Proxy`](rockfall_device::Proxy). Other threads reach either through a
//! [`DriverHandle`], and other processes through the [`control`] socket.

mod capture;
mod carrier;
pub mod control;
mod driver;
mod engine;
mod error;
mod event;
mod link;
mod path_bytes;
mod port;
mod stats;
mod sys;

pub use capture::Capture;
pub use carrier::{CarrierSpec, Monitor};
pub use driver::{Driver, DriverHandle, DriverOptions, Standby};
pub use engine::{Engine, NodeEngine};
pub use error::HostError;
pub use event::{DriverEvent, LinkChange, Subscription, TimedEvent};
pub use link::{BareSocket, Cable, LinkOptions, LinkSpec};
pub use port::{PortSpec, ProfileName};
pub use stats::{LinkLosses, LinkStatus, LinkTraffic};
pub use sys::temporary::{private_folder, private_folder_in};
