//! Performs the events of `raise` rules, and changes of carrier.
//!
//! The state of each NIC is computed from the list of events in force. So undoing one event does
//! not undo the others, and a job that starts later sees the effects of all of them.

use std::sync::Arc;

use rockfall_fault::HostEventKind::{self, *};
use rockfall_fault::{HostEvent, HostEventRequest, Owner, PortId, Ports, Side, Viewpoint};
use rockfall_wire::Mtu;

use super::Adapter;
use crate::claims::{StaleGidPackets, StoppedPackets};
use crate::crash;
use crate::job::{Health, JobTable};
use crate::nic::{JobNic, JobNicId, NicState};
use crate::port::MainGid;
use crate::uverbs::EventTarget;

#[derive(Clone, Copy)]
pub(super) struct EventInForce {
    event: HostEvent,
    /// The job whose programs the event is confined to.
    owner: Option<Owner>,
    /// The newest job that the event covers. An event of the RDMA device that names no host spares
    /// the jobs that start after it.
    last_job: Option<Owner>,
}

impl EventInForce {
    fn ports(&self) -> Ports {
        Ports::selected(self.event.side, self.event.nic)
    }

    fn covers(&self, jobs: &JobTable, job: Owner, port: PortId) -> bool {
        self.ports().contains(port)
            && self.last_job.is_none_or(|last| job <= last)
            && self.owner.is_none_or(|outer| jobs.is_within(job, outer))
    }

    fn nics<'a>(&self, jobs: &'a JobTable) -> impl Iterator<Item = (JobNicId, &'a JobNic)> {
        (jobs.all_nics()).filter(|(id, nic)| self.covers(jobs, id.owner, nic.id))
    }

    fn apply(&self, mut state: NicState) -> NicState {
        match self.event.kind {
            PortError => state.has_port_error = true,
            PortActive => state.has_port_error = false,
            DeviceFatal => state.health = state.health.max(Health::Fatal),
            DeviceRemoval => state.health = Health::Removed,
            InterfaceDown => state.is_down = true,
            MtuChange => state.mtu = self.event.mtu,
            AddressRemoval => state.main_gid = MainGid::Removed,
            GidChange => state.main_gid = state.main_gid.max(MainGid::Moved),
            Crash | Reboot => (state.health, state.has_crashed) = (Health::Removed, true),
            QpFatal | QpRequestError | QpAccessError | CqError | BondFailover => {}
        }
        state
    }
}

impl Adapter {
    /// Performs the events of `raise` rules, and returns whether there were any.
    pub(super) fn perform_host_events(&mut self, target: EventTarget) -> bool {
        let mut any = false;
        while let Some(request) = self.core.node.faults_mut().poll_host_event() {
            any = true;
            // After the event, a doorbell may have to fail.
            self.uverbs.end_streams(&mut self.core);
            let result = self.perform_host_event(request, target);
            if let Err(why) = &result {
                let jobs = self.core.jobs.0.iter_mut();
                for (_, job) in jobs.filter(|(it, _)| request.owner.is_none_or(|own| own == **it)) {
                    job.event_failure =
                        Some(format!("{} did not happen: {why}", request.event.kind));
                }
            }
            (self.core.node.faults_mut()).finish_host_event(self.core.now, request.id, result);
        }
        any
    }

    fn perform_host_event(
        &mut self,
        request: HostEventRequest,
        target: EventTarget,
    ) -> Result<(), String> {
        let (mut event, owner) = (request.event, request.owner);
        event.side = event.side.or(self.default_side.filter(|_| owner.is_none()));
        let is_for_running_jobs = event.side.is_none() && event.kind.is_of_rdma_device();
        let last_job = is_for_running_jobs.then_some(Owner(self.jobs_admitted));
        let new = EventInForce {
            event,
            owner,
            last_job,
        };
        let nics = Vec::from_iter(new.nics(&self.core.jobs).map(|(id, _)| id));
        if !request.undo {
            if owner.is_some() && event.side.is_some() && nics.is_empty() {
                return Err("none of the job's programs is on that side, and its rules cannot affect other jobs; give --private, or use `rockfall ctl`".into());
            }
            self.check_and_kill(event, &nics)?;
        }
        (self.in_force).retain(|old| (old.event, old.owner) != (event, owner));
        self.in_force.extend((!request.undo).then_some(new));
        self.update_nics();
        for id in nics {
            let Some(nic) = self.core.jobs.nic(id).ok().filter(|it| it.is_present()) else {
                continue;
            };
            match (event.kind, request.undo) {
                (PortError, true) if self.core.is_port_active(nic) => {
                    self.uverbs.report_port(id, true)
                }
                (PortError | PortActive, false) => {
                    self.uverbs.report_port(id, event.kind == PortActive)
                }
                (BondFailover, _) => self.ucma.report_address_change(id),
                (kind, false) => self.uverbs.fail_queues(&mut self.core, kind, id, target),
                _ => {}
            }
        }
        Ok(())
    }

    /// The steps of an event that can fail: checks a new MTU, and kills the programs of a crash.
    fn check_and_kill(&mut self, event: HostEvent, nics: &[JobNicId]) -> Result<(), String> {
        let device = self.core.node.device();
        if let Some(mtu) = event.mtu
            && Mtu::fitting(mtu as usize) > Some(device.mtu())
        {
            return Err(format!(
                "the device started with an MTU of {}, and its path MTU cannot grow; start it with an MTU of {mtu}",
                device.config().mtu
            ));
        }
        let crashes = |id: &&JobNicId| matches!(event.kind, Crash | Reboot) && id.nic.index() == 0;
        for owner in nics.iter().filter(crashes).map(|id| id.owner) {
            let job = &self.core.jobs.0[&owner];
            // A job with no node of its own may be the launcher of those on other nodes.
            let killed = match job.node {
                Some(_) => crash::kill_all(job.folder.path()),
                None => {
                    crash::kill_among(job.folder.path(), self.core.server.pids(owner)).map(drop)
                }
            };
            killed.map_err(|errno| {
                format!("cannot kill the programs ({errno}); that needs /proc, and pidfd_open of Linux 5.3")
            })?;
            self.ucma.forget_connections(&mut self.core, owner);
        }
        Ok(())
    }

    /// Whether a crash or reboot in force covers a new job on `side` that starts inside `within`.
    pub(super) fn has_crashed(&self, side: Side, within: Option<Owner>) -> bool {
        let is_within = |outer| within.is_some_and(|job| self.core.jobs.is_within(job, outer));
        self.in_force.iter().any(|it| {
            matches!(it.event.kind, Crash | Reboot)
                && it.event.side.is_none_or(|named| named == side)
                && it.owner.is_none_or(is_within)
        })
    }

    /// Gives every NIC the state that follows from the events in force.
    pub(super) fn update_nics(&mut self) {
        let jobs = &self.core.jobs;
        let has_programs = |it: &EventInForce| {
            (it.owner).is_none_or(|outer| jobs.0.keys().any(|&job| jobs.is_within(job, outer)))
        };
        self.in_force.retain(has_programs);
        let changes = jobs.all_nics().filter_map(|(id, nic)| {
            let events = (self.in_force.iter()).filter(|it| it.covers(jobs, id.owner, nic.id));
            let state = events.fold(NicState::default(), |state, event| event.apply(state));
            (state != nic.state).then_some((id, state))
        });
        for (id, state) in Vec::from_iter(changes) {
            self.change_nic(id, state);
        }
        self.stop_packets();
    }

    /// The contexts and ids that have failed stay failed, even when the device works again.
    fn change_nic(&mut self, id: JobNicId, new: NicState) {
        let Some(job) = self.core.jobs.0.get_mut(&id.owner) else {
            return;
        };
        let nic = &mut job.nics[id.nic.index()];
        let (was_present, old) = (nic.is_present(), std::mem::replace(&mut nic.state, new));
        let gids = nic.port.place_main(new.main_gid);
        // If the disk is full, the verbs and netlink still give the right state.
        let _ = match (was_present, nic.is_present()) {
            (true, true) => (gids.iter()).try_for_each(|&index| job.folder.write_gid(nic, index)),
            (true, false) => job.folder.remove_device(nic),
            (false, true) => {
                job.written_counters = None;
                job.folder.add_device(nic)
            }
            (false, false) => Ok(()),
        };
        self.write_port_state(id);
        if new.health > old.health {
            if new.health == Health::Removed {
                self.ucma.remove_device(&mut self.core, id);
            }
            self.uverbs.fail_device(&mut self.core, id, new.health);
        }
        let is_active = (self.core.jobs.nic(id)).is_ok_and(|it| self.core.is_port_active(it));
        if new.is_down != old.is_down && (new.is_down || is_active) {
            self.uverbs.report_port(id, is_active);
        }
        gids.iter().for_each(|_| self.uverbs.report_gid_change(id));
    }

    /// Tells the rules which packets the events in force have stopped.
    pub(super) fn stop_packets(&mut self) {
        let (jobs, topology) = (&self.core.jobs, &self.core.topology);
        let mut stops: Vec<(HostEventKind, Arc<dyn Viewpoint>)> = Vec::new();
        for it in &self.in_force {
            let nics = || it.nics(jobs).map(|(_, nic)| nic);
            let ports = match it.event.side {
                Some(_) => it.ports(),
                None => nics().map(|nic| nic.id).collect(),
            };
            let addresses = match it.event.kind {
                InterfaceDown | MtuChange | Crash | Reboot => {
                    let all = topology.ports.iter();
                    all.filter_map(|(&ip, &port)| ports.contains(port).then_some(ip))
                        .collect()
                }
                AddressRemoval => nics().map(|nic| nic.port.main_address()).collect(),
                _ => continue,
            };
            let claims = it.owner.map(|owner| jobs.0.get(&owner)?.claims.clone());
            // A job that has ended has no claims, and so no packets.
            if !matches!(claims, Some(None)) {
                let stopped = StoppedPackets {
                    addresses,
                    claims: claims.flatten(),
                    mtu: it.event.mtu,
                };
                stops.push((it.event.kind, Arc::new(stopped)));
            }
        }
        let stale = self.uverbs.peers_of_stale_qps(jobs);
        self.has_stale_qps = !stale.is_empty();
        if self.has_stale_qps {
            stops.push((GidChange, Arc::new(StaleGidPackets(stale))));
        }
        self.core.node.faults_mut().stop_packets(stops);
    }

    pub(super) fn report_carrier(&mut self, port: PortId, is_up: bool) {
        self.core.topology.counts[port.index()].link_downed += u64::from(!is_up);
        let nics = self.core.jobs.all_nics();
        let nics = nics.filter(|(_, nic)| nic.id == port && !nic.state.is_down);
        for id in Vec::from_iter(nics.map(|(id, _)| id)) {
            self.write_port_state(id);
            self.uverbs.report_port(id, is_up);
        }
    }

    pub(super) fn write_port_state(&self, id: JobNicId) {
        if let Some(job) = self.core.jobs.0.get(&id.owner)
            && let Some(nic) = job.nics.get(id.nic.index()).filter(|it| it.is_present())
        {
            // If the disk is full, `ibv_query_port` still gives the right state.
            let _ = (job.folder).write_port_state(nic, self.core.is_port_active(nic));
        }
    }
}
