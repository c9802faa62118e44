//! The public library. Its types are its own, so that the crates beneath it are free to change.

mod completion;
mod connection;
mod device;
mod error;
mod mailbox;
mod memory;
mod options;
mod place;
mod queue_pair;
mod simulator;
mod work;

pub use completion::{Completion, CompletionQueue};
pub use connection::{ConnectOptions, ConnectRequest, Connection, Listener};
pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use memory::{MemoryRegion, RemoteAddr, Slice};
pub use options::Options;
pub use queue_pair::{Endpoint, QueuePair};
pub use simulator::Simulator;
pub use work::Work;
