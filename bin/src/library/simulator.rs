//! Devices in virtual time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rockfall_clock::Instant;
use rockfall_device::Node;
use rockfall_host::Capture;
use rockfall_sim::{Sim, StepOutcome};

use super::backend::{Backend, lock};
use super::error::MapError;
use super::{Device, Error, ErrorKind, Options, Result};

/// Any number of devices on one switch. It needs no network, no root and no thread.
///
/// Time passes only while a call waits, and then jumps to whatever is due next. So one thread can
/// act for every end, a minute of retries takes no time, and the same calls give the same frames.
#[derive(Default)]
pub struct Simulator(Arc<Mutex<SimState>>);

#[derive(Default)]
pub(super) struct SimState {
    sim: Sim,
    capture: Option<Capture>,
}

impl Simulator {
    /// A switch with nothing plugged in.
    pub fn new() -> Self {
        Self::default()
    }

    /// Plugs a new device in.
    pub fn add_device(&self, options: &Options) -> Result<Device> {
        let builder = Node::builder(options.config()?).abilities(Sim::abilities());
        let (node, store) = Device::build_node(builder)?;
        let mut state = lock(&self.0);
        let mac = node.device().mac();
        if let Some(duplicate) = state.sim.nodes().find(|other| other.device().mac() == mac) {
            let ip = duplicate.device().address();
            return Err(Error::refused(format!(
                "the simulator has a device at {ip}; choose an address that ends differently"
            )));
        }
        if let Some(path) = &options.pcap {
            if state.sim.nodes().len() > 0 {
                return Err(Error::refused(
                    "only a simulator's first device can have a capture",
                ));
            }
            state.capture = Some(Capture::create(path).map_error()?);
        }
        let index = state.sim.add(node);
        let state = self.0.clone();
        Ok(Device::with_backend(
            Backend::Simulated { state, index },
            store,
        ))
    }

    /// The virtual time since it was made.
    pub fn elapsed(&self) -> Duration {
        lock(&self.0).sim.now().since_start()
    }

    /// Lets that much virtual time pass.
    pub fn advance(&self, time: Duration) {
        lock(&self.0).advance(time);
    }
}

impl SimState {
    pub(super) fn call<T>(
        &mut self,
        index: usize,
        work: impl FnOnce(&mut Node, Instant) -> T,
    ) -> T {
        let now = self.sim.now();
        work(self.sim.node_mut(index), now)
    }

    pub(super) fn advance(&mut self, time: Duration) {
        self.sim.run_until(self.sim.now() + time, &mut self.capture);
    }

    pub(super) fn wait<T>(
        &mut self,
        index: usize,
        timeout: Duration,
        mut probe: impl FnMut(&mut Node, Instant) -> Option<T>,
    ) -> Result<Option<T>> {
        let deadline = self.sim.now() + timeout;
        let mut last_step = StepOutcome::Busy;
        loop {
            let found = self.call(index, &mut probe);
            if found.is_some() || last_step == StepOutcome::Deadline {
                return Ok(found);
            }
            if last_step == StepOutcome::Idle {
                return self.idle_until(deadline).map(|()| None);
            }
            last_step = self.sim.step(deadline, &mut self.capture);
        }
    }

    fn idle_until(&mut self, deadline: Instant) -> Result<()> {
        if let Some(work) = self.sim.stuck_work() {
            let message = format!("nothing is pending, and yet: {}", work.join("; "));
            return Err(Error::new(ErrorKind::Stalled, message));
        }
        // An endless timeout must not advance the clock to its maximum.
        if deadline < Instant::ZERO + Duration::MAX {
            self.sim.run_until(deadline, &mut self.capture);
        }
        Ok(())
    }

    pub(super) fn close(&mut self, index: usize) -> Result<()> {
        self.advance(Duration::ZERO);
        let capture = self.capture.take_if(|_| index == 0);
        capture.map_or(Ok(()), Capture::finish).map_error()
    }
}
