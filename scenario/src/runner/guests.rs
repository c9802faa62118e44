//! A run against one or two guests, which are booted for it.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use rockfall_format::{BuiltIns, PeerNeeds, Scenario, lab_ipv4};
use rockfall_host::{Cable, CarrierSpec, LinkOptions, LinkSpec};
use rockfall_lab::{Guest, GuestOptions, Kernel, Link};

use super::live::{Live, TestbedEngine};
use super::place::lab_addresses;
use super::prepare::check_release;
use super::session::Session;
use super::{Abort, Guests, Progress};

impl Session<'_> {
    pub(super) fn on_guests(&mut self, guests: &Guests, needs: &PeerNeeds) -> Result<(), Abort> {
        let kernel = guests.kernel.clone().map_err(Abort::Unfit)?;
        self.note_kernel(kernel.build());
        check_release(needs, &kernel.build().release)?;
        self.with_shared(|session, shared| session.with_shared_folder(guests, kernel, shared))
    }

    fn with_shared_folder(
        &mut self,
        guests: &Guests,
        kernel: Kernel,
        shared: &Path,
    ) -> Result<(), Abort> {
        let scenario = &self.read(&BuiltIns {
            shared: shared.to_owned(),
            ..BuiltIns::default()
        })?;
        let sockets = rockfall_host::private_folder().map_err(|error| {
            Abort::step(format!(
                "cannot make a temporary folder: {error}; TMPDIR says where"
            ))
        })?;
        let (cable, link, qmp) = guest_cable(sockets.path(), "a", &scenario.needs)?;
        let mut first = guests.options(kernel, link, &scenario.needs);
        (first.qmp, first.shared) = (vec![qmp], Some(shared.to_owned()));
        let fixtures = self.fixtures(scenario, lab_ipv4(2))?;
        if scenario.peers == 1 {
            let testbed = Live::endpoint(fixtures, cable, lab_addresses(1))?;
            return self.boot_and_run(scenario, testbed, &[(first, lab_ipv4(1))]);
        }
        let (other_cable, link, qmp) = guest_cable(sockets.path(), "b", &scenario.needs)?;
        let mut second = first.clone();
        second.nics = vec![rockfall_lab::GuestNic::new(rockfall_fault::PortId::B, link)];
        second.qmp = vec![qmp];
        let testbed = Live::in_path(fixtures, [cable, other_cable])?;
        self.boot_and_run(
            scenario,
            testbed,
            &[(first, lab_ipv4(3)), (second, lab_ipv4(2))],
        )
    }

    /// Each guest is paired with the address that it will connect to.
    fn boot_and_run(
        &mut self,
        scenario: &Scenario,
        mut testbed: Live<impl TestbedEngine>,
        wanted: &[(GuestOptions, IpAddr)],
    ) -> Result<(), Abort> {
        let guests = wanted.iter().map(|(options, _)| self.boot(options));
        let guests: Vec<Guest> = guests.collect::<Result<_, _>>()?;
        let peers = guests
            .iter()
            .zip(wanted)
            .map(|(guest, &(_, other_end))| (&**guest, other_end));
        self.run(scenario, &mut testbed, peers.collect())?;
        drop(guests);
        testbed.finish()
    }

    fn boot(&mut self, options: &GuestOptions) -> Result<Guest, Abort> {
        let guest = Guest::boot_unless(self.run.interrupted, options, &mut |step| {
            (self.progress)(Progress::Preparing(&step.to_string()))
        })?;
        if let Some(address) = guest.gdb() {
            (self.progress)(Progress::Preparing(&format!(
                "to debug the kernel, tell gdb: target remote {}",
                address.display()
            )));
        }
        Ok(guest)
    }
}

/// Our end of a link to a guest, the guest's end, and the QMP socket that reaches its carrier.
fn guest_cable(
    sockets: &Path,
    side: &str,
    needs: &PeerNeeds,
) -> Result<(Cable, Link, PathBuf), Abort> {
    let (frames, qmp) = (
        sockets.join(format!("{side}.link")),
        sockets.join(format!("{side}.qmp")),
    );
    let options = LinkOptions {
        mtu: needs.mtu,
        addresses: Vec::new(),
        carrier: CarrierSpec::Qmp(qmp.clone()),
    };
    let cable = Cable::open(&LinkSpec::Qemu(frames.clone()), &options).map_err(Abort::step)?;
    Ok((cable, Link::Stream(frames), qmp))
}
