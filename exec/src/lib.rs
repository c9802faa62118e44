//! Linux's uverbs and ucma interfaces on a rockfall device, so that stock programs can use it.
//!
//! This crate takes the place of the kernel, and leaves libibverbs, its rxe provider and librdmacm
//! unchanged. A preloaded shim passes their commands to an [`Adapter`], which a driver runs like
//! any other engine. Packets between two programs go through the same transport and rules as
//! packets from a link.
//!
//! A job is the programs of one `rockfall exec`. Each job has a folder with the shim, the shim's
//! socket and the files that replace sysfs. A program joins the job by having the [`environment`]
//! of that folder.
//!
//! Under `rockfall exec` the adapter is in a process of its own, the [daemon](run_daemon). The first
//! [`DaemonClient`] starts the daemon, and later clients join it. So the device outlives a program
//! that is killed, and still answers peers while a program is stopped in a debugger.
//!
//! A program is not trusted: everything that it writes is copied before it is checked, and the
//! device never waits for a program.

mod adapter;
mod call;
mod checks;
mod claims;
mod client;
mod crash;
mod daemon;
mod folder;
mod job;
mod launch;
mod messages;
mod netlink;
mod nic;
mod pipe;
mod port;
mod process;
mod protocol;
mod ring;
mod server;
mod signal_observer;
mod staging;
mod supervisor;
mod sysfs;
mod topology;
mod ucma;
mod uverbs;

pub use adapter::Adapter;
pub use checks::{check_program, check_provider};
pub use client::DaemonClient;
pub use daemon::{DAEMON_COMMAND, run_daemon};
pub use job::{AdmittedJob, JobOptions, JobOutcome, StaleRegion, StaleUses};
pub use launch::environment;
pub use messages::{DeviceSpec, JobReport, JobRequest, LostFrames, Sharing};
pub use port::AdapterPort;
pub use signal_observer::{OBSERVER_COMMAND, run_signal_observer};
pub use supervisor::ProgramEnd;
pub use topology::{node_address, service_address};

/// The name of a program's first device. rxe's provider accepts only names that begin with `rxe`.
pub const DEVICE_NAME: &str = "rxe0";
