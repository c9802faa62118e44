//! A run against a machine that rockfall did not boot. Its settings are restored afterwards.

use rockfall_fault::{Ability, HostEventKind, Side};
use rockfall_format::{BuiltIns, PeerNeeds, Scenario};
use rockfall_host::{Cable, LinkOptions};
use rockfall_lab::{RemoteMachine, RemoteOptions};

use super::evidence::Evidence;
use super::host::Participant;
use super::live::Live;
use super::prepare::check_release;
use super::session::RunSession;
use super::testbed::{FaultChange, Testbed, faults_for};
use super::{Abort, Machine, Progress};

impl RunSession<'_> {
    pub(super) fn on_machine(
        &mut self,
        machine: &Machine,
        scenario: &Scenario,
    ) -> Result<(), Abort> {
        let (needs, uses) = (&scenario.hosts[0], scenario.uses);
        if uses.shared {
            return Err(Abort::Unfit(
                "it uses ${shared}, and only a guest shares a folder with this machine".into(),
            ));
        }
        if uses.ipv6 && machine.peer_ip.is_ipv4() {
            return Err(Abort::Unfit(
                "it uses IPv6; give IPv6 addresses to --ip and --peer-ip".into(),
            ));
        }
        let rockfall = machine.rockfall_ip.addr();
        let options = LinkOptions {
            mtu: needs.mtu,
            addresses: vec![rockfall],
            carrier: machine.carrier.clone(),
        };
        let cable = Cable::open(&machine.link, &options).map_err(Abort::step)?;
        let why = "rockfall could not put a remote peer back after that; use a guest";
        let abilities = (HostEventKind::NAMED.iter()).fold(cable.abilities(), |all, &(_, kind)| {
            all.refuse(Ability::Raise(kind, Side::A), why)
        });
        // Refuse a fault that this link cannot do, before the machine is touched.
        faults_for(scenario, abilities.clone(), self.run.settings.control)?;
        let remote = self.connect(machine, needs)?;
        let device = remote.port().device.clone();
        let addresses = &BuiltIns {
            rockfall,
            peer: machine.peer_ip,
            device,
            ..BuiltIns::default()
        };
        let scenario = &self.rebind(addresses)?;
        let fixtures = self.fixtures(scenario, addresses)?;
        let mut testbed = Live::endpoint(fixtures, cable, abilities, vec![machine.rockfall_ip])?;
        let participant = Participant {
            peer: (*remote).clone(),
            neighbours: vec![rockfall],
            guest: None,
        };
        self.run(scenario, addresses, &mut testbed, vec![participant])?;
        // Heal first: the machine's processes can end cleanly only while rockfall answers them.
        let healed = testbed.change(FaultChange::Clear, &mut Evidence::default());
        let restored = remote.close();
        healed.and(testbed.finish())?;
        // A machine that crashed cannot be put back, and the crash is the verdict.
        if let Err(error) = restored {
            self.record.reason += &format!("; {error}");
        }
        Ok(())
    }

    fn connect(&mut self, machine: &Machine, needs: &PeerNeeds) -> Result<RemoteMachine, Abort> {
        let mut progress = |step: rockfall_lab::LabProgress| {
            (self.progress)(Progress::Preparing(&step.to_string()))
        };
        let mut options = RemoteOptions::new(&machine.shell, machine.peer_ip);
        options.device = machine.device.clone();
        let remote = RemoteMachine::connect(&options, &mut progress)?;
        self.note_kernel(remote.build());
        check_release(needs, &remote.build().release)?;
        needs
            .modules
            .iter()
            .try_for_each(|module| remote.load_module(module))?;
        (needs.detectors.iter()).try_for_each(|&it| remote.check_detector(it))?;
        if let Some(mtu) = needs.mtu {
            remote.set(
                &format!("/sys/class/net/{}/mtu", remote.port().interface),
                &mtu.to_string(),
            )?;
        }
        Ok(remote)
    }
}
