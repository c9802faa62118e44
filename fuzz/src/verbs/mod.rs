//! A program's commands to `uverbs0` and `rdma_cm`, and what it writes in its rings.
//!
//! The device must answer each command without a panic, and free everything when the program exits.

pub mod netlink;
mod program;
// A symbolic link to the device's source file. Only a part of that file is used here.
#[allow(dead_code)]
mod protocol;
mod seeds;

use std::sync::LazyLock;

use rockfall_device::DeviceConfig;
use rockfall_exec::{Adapter, AdapterPort};
use rockfall_fault::Abilities;

use crate::{FuzzTarget, script};
use program::Program;

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "verbs",
    body,
    seeds: seeds::all,
    dictionary_files: &[],
};

static PORT: LazyLock<AdapterPort> =
    LazyLock::new(|| AdapterPort::on_link(&["192.0.2.1/24".parse().unwrap()]));

/// A device with no link, so that nothing leaves it.
pub(crate) fn adapter(abilities: Abilities) -> Adapter {
    let config = DeviceConfig::new(PORT.addresses()[0]);
    Adapter::new(config, PORT.clone(), abilities).unwrap()
}

fn body(input: &[u8]) {
    let mut program = Program::start();
    for mut step in script::steps(input) {
        program.run(&mut step);
    }
    program.assert_nothing_outlives_it();
}
