//! Setting a place up, playing there, and taking it down.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rockfall_host::{Cable, Capture, CarrierSpec, LinkOptions, LinkSpec};
use rockfall_inspect::record::{KernelBuild, Record};
use rockfall_lab::{Guest, GuestOptions, Kernel, Link, Peer, Remote, RemoteOptions};

use super::evidence::Evidence;
use super::folder::cannot_write;
use super::kernel_log::KernelLog;
use super::live::{Cast, Live, Props};
use super::peers::Peers;
use super::place::{Guests, Machine, Place};
use super::play::Player;
use super::prepare::{check_release, prepare};
use super::simulated::Simulated;
use super::stage::{Change, Stage};
use super::{Halt, Progress, Run, exec, verdict};
use crate::file::Scenario;
use crate::file::model::{Needs, Surroundings, lab_addresses, lab_ipv4};

/// How long a peer may take over one request. Steps have their own timeouts.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// A run in progress.
pub(super) struct Session<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) record: &'a mut Record,
    pub(super) progress: &'a mut dyn FnMut(Progress),
}

impl Session<'_> {
    /// Fills in the record. An error means that the story never began, or that its evidence is not whole.
    pub(super) fn hold(mut self, scenario: &Scenario) -> Result<(), Halt> {
        let unfit = |why: &str| Err(Halt::Unfit(why.into()));
        match (self.run.place, scenario.peers) {
            (Place::Simulator, 0) => self.in_simulator(scenario),
            (Place::Simulator, _) => {
                unfit("it runs commands on a real kernel, and the simulator imitates none")
            }
            (_, 0) => unfit("it has no `peer` command, so it runs only in the simulator"),
            (Place::Exec, _) => match exec::objection(scenario) {
                Some(why) => unfit(why),
                None => self.sharing(Self::on_exec),
            },
            (Place::Guests(guests), _) => self.on_guests(guests, &scenario.needs),
            (Place::Machine(machine), 1) => self.on_machine(machine, &scenario.needs),
            (Place::Machine(_), _) => unfit("it needs two guests"),
        }
    }

    fn in_simulator(&mut self, scenario: &Scenario) -> Result<(), Halt> {
        let mut stage = Simulated::new(scenario, self.run.settings.control, self.capture()?)?;
        self.play(scenario, &mut stage, Vec::new())?;
        stage.into_witness().finish().map_err(Halt::step)
    }

    fn on_guests(&mut self, guests: &Guests, needs: &Needs) -> Result<(), Halt> {
        let kernel = guests.kernel.clone().map_err(Halt::Unfit)?;
        self.note_kernel(kernel.build());
        check_release(needs, &kernel.build().release)?;
        self.sharing(|session, shared| session.with_shared_folder(guests, kernel, shared))
    }

    /// Plays with the folder that `${shared}` names.
    fn sharing(
        &mut self,
        play: impl FnOnce(&mut Self, &Path) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let shared = self.run.folder.path().join("shared");
        let made = fs::create_dir(&shared).and_then(|()| shared.canonicalize());
        let shared = made.map_err(|error| Halt::step(cannot_write(&shared, &error)))?;
        let played = play(self, &shared);
        // This fails if the peer left anything in it, which is then part of the evidence.
        let _ = fs::remove_dir(&shared);
        played
    }

    fn with_shared_folder(
        &mut self,
        guests: &Guests,
        kernel: Kernel,
        shared: &Path,
    ) -> Result<(), Halt> {
        let scenario = &self.read(&Surroundings {
            shared: shared.to_owned(),
            ..Surroundings::default()
        })?;
        let sockets = tempfile::Builder::new().prefix("rockfall-").tempdir();
        let sockets = sockets.map_err(|error| {
            Halt::step(format!(
                "cannot make a temporary folder: {error}; TMPDIR says where"
            ))
        })?;
        let (cable, link, qmp) = guest_cable(sockets.path(), "a", &scenario.needs)?;
        let mut first = guests.options(kernel, link, &scenario.needs);
        (first.qmp, first.shared) = (vec![qmp], Some(shared.to_owned()));
        let props = self.props(scenario, lab_ipv4(2))?;
        if scenario.peers == 1 {
            let stage = Live::endpoint(props, cable, lab_addresses(1))?;
            return self.boot_and_play(scenario, stage, &[(first, lab_ipv4(1))]);
        }
        let (other_cable, link, qmp) = guest_cable(sockets.path(), "b", &scenario.needs)?;
        let mut second = first.second(link);
        second.qmp = vec![qmp];
        let stage = Live::in_path(props, [cable, other_cable])?;
        self.boot_and_play(
            scenario,
            stage,
            &[(first, lab_ipv4(3)), (second, lab_ipv4(2))],
        )
    }

    /// Each guest comes with the address that it will talk to.
    fn boot_and_play(
        &mut self,
        scenario: &Scenario,
        mut stage: Live<impl Cast>,
        wanted: &[(GuestOptions, IpAddr)],
    ) -> Result<(), Halt> {
        let guests = wanted.iter().map(|(options, _)| self.boot(options));
        let guests: Vec<Guest> = guests.collect::<Result<_, _>>()?;
        let peers = guests
            .iter()
            .zip(wanted)
            .map(|(guest, &(_, other_end))| (&**guest, other_end));
        self.play(scenario, &mut stage, peers.collect())?;
        drop(guests);
        stage.finish()
    }

    fn boot(&mut self, options: &GuestOptions) -> Result<Guest, Halt> {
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

    fn on_machine(&mut self, machine: &Machine, needs: &Needs) -> Result<(), Halt> {
        let text = self.run.source.text();
        if text.contains("${shared}") {
            return Err(Halt::Unfit(
                "it uses ${shared}, and only a guest shares a folder with this machine".into(),
            ));
        }
        if text.contains(".ip6}") && machine.peer.is_ipv4() {
            return Err(Halt::Unfit(
                "it uses IPv6; give IPv6 addresses to --ip and --peer-ip".into(),
            ));
        }
        let rockfall = machine.address.addr();
        let options = LinkOptions {
            mtu: needs.mtu,
            address: Some(rockfall),
            carrier: machine.carrier.clone(),
        };
        let cable = Cable::open(&machine.link, &options).map_err(Halt::step)?;
        let remote = self.reach(machine, needs)?;
        let device = remote.port().device.clone();
        let scenario = &self.read(&Surroundings {
            rockfall,
            peer: machine.peer,
            device,
            ..Surroundings::default()
        })?;
        let mut stage = Live::endpoint(
            self.props(scenario, machine.peer)?,
            cable,
            vec![machine.address],
        )?;
        self.play(scenario, &mut stage, vec![(&remote, rockfall)])?;
        // The machine's processes can only end cleanly over a sound link to a device that answers.
        let healed = stage.change(Change::Clear, &mut Evidence::default());
        let restored = remote.close();
        healed.and(stage.finish())?;
        // A machine that crashed cannot be put back, and the crash is the verdict.
        if let Err(error) = restored {
            self.record.reason += &format!("; the peer was not put back as it was: {error}");
        }
        Ok(())
    }

    fn reach(&mut self, machine: &Machine, needs: &Needs) -> Result<Remote, Halt> {
        let mut progress =
            |step: rockfall_lab::Progress| (self.progress)(Progress::Preparing(&step.to_string()));
        let mut options = RemoteOptions::new(&machine.shell, machine.peer);
        options.device = machine.device.clone();
        let remote = Remote::connect(&options, &mut progress)?;
        self.note_kernel(remote.build());
        check_release(needs, &remote.build().release)?;
        needs
            .modules
            .iter()
            .try_for_each(|module| remote.load_module(module))?;
        if let Some(mtu) = needs.mtu {
            remote.set(
                &format!("/sys/class/net/{}/mtu", remote.port().interface),
                &mtu.to_string(),
            )?;
        }
        Ok(remote)
    }

    /// Each peer comes with the address that it will talk to.
    pub(super) fn play(
        &mut self,
        scenario: &Scenario,
        stage: &mut dyn Stage,
        peers: Vec<(&Peer, IpAddr)>,
    ) -> Result<(), Halt> {
        let mut machines = Vec::new();
        for (index, (peer, other_end)) in peers.into_iter().enumerate() {
            let log = KernelLog::create(self.run.folder.path(), index, peer.console())?;
            prepare(&scenario.needs, peer, other_end)?;
            machines.push((peer.with_timeout(ANSWER_TIMEOUT), log));
        }
        let mut evidence = Evidence::new(scenario.happenings.len());
        let player = Player {
            scenario,
            control: self.run.settings.control,
            stage,
            peers: &mut Peers::new(scenario, machines)?,
            evidence: &mut evidence,
            played: &mut self.record.steps,
            interrupted: self.run.interrupted,
            progress: self.progress,
        };
        let halt = player.play().err();
        verdict::conclude(self.record, scenario, &evidence, halt);
        Ok(())
    }

    pub(super) fn read(&self, around: &Surroundings) -> Result<Scenario, Halt> {
        Scenario::read_in(self.run.source, self.run.settings, around).map_err(Halt::step)
    }

    fn capture(&self) -> Result<Capture, Halt> {
        Capture::create(&self.run.folder.capture()).map_err(Halt::step)
    }

    pub(super) fn props<'s>(
        &self,
        scenario: &'s Scenario,
        peer: IpAddr,
    ) -> Result<Props<'s>, Halt> {
        Ok(Props {
            scenario,
            control: self.run.settings.control,
            capture: self.capture()?,
            peer,
        })
    }

    fn note_kernel(&mut self, build: &rockfall_lab::Build) {
        self.record.kernel = Some(KernelBuild {
            release: build.release.clone(),
            build: build.version.clone(),
        });
    }
}

/// Our end of a link to a guest, the guest's end, and the QMP socket that reaches its carrier.
fn guest_cable(sockets: &Path, side: &str, needs: &Needs) -> Result<(Cable, Link, PathBuf), Halt> {
    let (frames, qmp) = (
        sockets.join(format!("{side}.link")),
        sockets.join(format!("{side}.qmp")),
    );
    let options = LinkOptions {
        mtu: needs.mtu,
        address: None,
        carrier: CarrierSpec::Qmp(qmp.clone()),
    };
    let cable = Cable::open(&LinkSpec::Qemu(frames.clone()), &options).map_err(Halt::step)?;
    Ok((cable, Link::Stream(frames), qmp))
}
