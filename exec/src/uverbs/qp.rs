//! Creates, modifies, queries and destroys queue pairs.

use std::net::IpAddr;

use nix::errno::Errno;
use rockfall_abi::rxe::{rxe_create_qp_resp, rxe_send_wqe};
use rockfall_abi::uverbs::*;
use rockfall_device::verbs::{QpInit, QpState, ReceiveRing};
use rockfall_fault::{Owner, PortId};
use rockfall_wire::{Gid, Qpn};
use rustc_hash::FxHashSet;
use zerocopy::IntoBytes;

use super::command::Response;
use super::events::EventSubscription;
use super::receives::UverbsReceives;
use super::sends::UverbsSends;
use super::{Uverbs, UverbsHandler, attributes};
use crate::call::{Core, Result, VerbsCall};
use crate::claims::PacketClaim;
use crate::job::JobTable;
use crate::nic::{JobNic, JobNicId};
use crate::pipe::Inode;

pub(super) struct UverbsQp {
    pub(super) qpn: Qpn,
    pub(super) owner: Owner,
    pub(super) port: PortId,
    pub(super) context: Inode,
    pub(super) init: QpInit,
    /// The `sq_sig_all` that the program asked for. In the transport it is always set.
    pub(super) signals_all: bool,
    pub(super) events: EventSubscription,
    pub(super) sends: UverbsSends,
    /// The QP's receive ring. `None` if the QP uses an SRQ.
    receives: Option<UverbsReceives>,
    /// Whether a rule has failed one of its receives.
    pub(super) has_failed_receive: bool,
    peer: Option<PacketClaim>,
    /// The index and the address of the GID that it was connected with.
    source: Option<(usize, IpAddr)>,
    groups: Vec<IpAddr>,
}

impl UverbsQp {
    pub(super) fn nic(&self) -> JobNicId {
        let (owner, nic) = (self.owner, self.port.nic());
        JobNicId { owner, nic }
    }

    /// Whether its GID is no longer at the index that it was connected with.
    pub(super) fn has_stale_gid(&self, nic: &JobNic) -> bool {
        (self.source).is_some_and(|(index, ip)| nic.port.gid(index) != Some(ip))
    }

    /// Flushes the receives that have been posted since the QP entered the error state.
    pub(super) fn flush_receives(&self, core: &mut Core) {
        let Some(mut receives) = self.receives.clone() else {
            return;
        };
        for _ in 0..receives.posted() {
            if let Some(wr_id) = receives.take(&mut Vec::new()) {
                // In the error state, no receive is refused.
                let _ = core.verbs().post_recv(self.qpn, wr_id, &[]);
            }
        }
    }

    /// Destroys the QP when its context is closed. Its windows must be destroyed first.
    pub(super) fn abandon(&self, core: &mut Core) {
        for &group in &self.groups {
            let _ = core.verbs().detach_mcast(self.qpn, group);
            core.jobs.unclaim(self.owner, PacketClaim::Group(group));
        }
        let _ = self.destroy(core);
    }

    fn destroy(&self, core: &mut Core) -> Result {
        core.verbs().destroy_qp(self.qpn)?;
        for claim in self.peer.into_iter().chain([PacketClaim::Qp(self.qpn)]) {
            core.jobs.unclaim(self.owner, claim);
        }
        Ok(())
    }

    fn attach_receive_ring(&self, core: &mut Core) -> Result {
        match self.receives.clone() {
            Some(receives) => Ok(core.verbs().set_receive_ring(self.qpn, receives)?),
            None => Ok(()),
        }
    }

    fn reset(&mut self, core: &mut Core) -> Result {
        self.sends.discard();
        self.receives
            .as_ref()
            .inspect(|receives| receives.discard());
        self.has_failed_receive = false;
        self.attach_receive_ring(core)
    }

    fn claim_peer(&mut self, core: &mut Core) -> Result {
        let attr = core.verbs().query_qp(self.qpn)?.attr;
        let peer =
            (attr.path.zip(attr.dest_qpn)).map(|(path, qpn)| PacketClaim::Peer(path.remote, qpn));
        peer.inspect(|&new| core.jobs.claim(self.owner, new));
        std::mem::replace(&mut self.peer, peer).inspect(|&old| core.jobs.unclaim(self.owner, old));
        Ok(())
    }
}

impl UverbsHandler<'_> {
    pub(super) fn create_qp(&mut self, command: ib_uverbs_create_qp) -> Result {
        let (response, driver) = self.add_qp(&command)?;
        self.call.respond_with(command.response, &response, &driver)
    }

    pub(super) fn create_qp_ex(
        &mut self,
        address: Response,
        command: ib_uverbs_ex_create_qp,
    ) -> Result {
        if command.comp_mask != 0 || command.create_flags != 0 {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let (base, driver) = self.add_qp(&plain_form(&command))?;
        let response = ib_uverbs_ex_create_qp_resp {
            base,
            comp_mask: 0,
            response_length: size_of::<ib_uverbs_ex_create_qp_resp>() as u32,
        };
        self.call.respond_with(address, &response, &driver)
    }

    fn add_qp(
        &mut self,
        command: &ib_uverbs_create_qp,
    ) -> Result<(ib_uverbs_create_qp_resp, rxe_create_qp_resp)> {
        let context = self.uverbs.contexts.of(self.call)?;
        let mut init = attributes::qp_init(context, command)?;
        let (cap, arena) = (&mut init.cap, &context.arena);
        let sends = arena.ring(
            cap.max_send_wr,
            size_of::<rxe_send_wqe>() + cap.max_inline_data as usize,
        )?;
        let receives = (init.srq.is_none())
            .then(|| UverbsReceives::new(arena, cap.max_recv_wr, cap.max_recv_sge));
        let receives = receives.transpose()?;
        cap.max_send_wr = sends.capacity();
        cap.max_recv_wr = receives.as_ref().map_or(0, |it| it.ring.lock().capacity());
        let driver = rxe_create_qp_resp {
            rq_mi: receives
                .as_ref()
                .map(|it| it.ring.lock().place())
                .unwrap_or_default(),
            sq_mi: sends.place(),
        };
        let (qp_handle, qpn) = context.qps.add(|| Ok(self.core.verbs().create_qp(init)?))?;
        let qp = UverbsQp {
            qpn,
            owner: self.call.owner,
            port: context.port,
            context: self.call.file,
            init,
            signals_all: command.sq_sig_all != 0,
            events: EventSubscription::new(context.events, command.user_handle),
            sends: UverbsSends::new(sends),
            receives,
            has_failed_receive: false,
            peer: None,
            source: None,
            groups: Vec::new(),
        };
        self.core.jobs.claim(self.call.owner, PacketClaim::Qp(qpn));
        self.uverbs
            .qps
            .entry(qpn)
            .or_insert(qp)
            .attach_receive_ring(self.core)?;
        Ok((attributes::created(qp_handle, qpn, init.cap), driver))
    }

    pub(super) fn modify_qp(&mut self, command: ib_uverbs_modify_qp) -> Result {
        let qp = self.uverbs.qp(self.call, command.qp_handle)?;
        let (qpn, before) = (qp.qpn, self.core.verbs().query_qp(qp.qpn)?);
        let change = attributes::change(&command, &before, &self.core.jobs.nic(qp.nic())?.port)?;
        self.core.verbs().modify_qp(qpn, &change)?;
        if let Some(path) = change.path {
            qp.source = Some((command.dest.sgid_index.into(), path.local));
        }
        qp.claim_peer(self.core)?;
        if change.state == Some(QpState::Reset) {
            qp.reset(self.core)?;
            if let Some((path, peer)) = before.attr.path.zip(before.attr.dest_qpn) {
                self.core.node.faults_mut().end_flows(&path, qpn, peer);
            }
        }
        self.uverbs.note_state(self.core, qpn);
        Ok(())
    }

    pub(super) fn query_qp(&mut self, command: ib_uverbs_query_qp) -> Result {
        let qp = self.uverbs.qp(self.call, command.qp_handle)?;
        let status = self.core.verbs().query_qp(qp.qpn)?;
        let response = ib_uverbs_query_qp_resp {
            sq_sig_all: qp.signals_all.into(),
            ..attributes::describe(&status, &self.core.jobs.nic(qp.nic())?.port)
        };
        self.call.respond(command.response, &response)
    }

    pub(super) fn destroy_qp(&mut self, command: ib_uverbs_destroy_qp) -> Result {
        let context = self.uverbs.contexts.of(self.call)?;
        let qp = context.qps.remove(command.qp_handle, |qpn| {
            self.uverbs
                .qps
                .get(&qpn)
                .ok_or(Errno::EINVAL)?
                .destroy(self.core)?;
            Ok(self.uverbs.qps.remove(&qpn).ok_or(Errno::EINVAL)?)
        })?;
        self.uverbs.failed.remove(&qp.qpn);
        let events_reported = self.uverbs.pipes.cancel(&qp.events);
        let response = ib_uverbs_destroy_qp_resp { events_reported };
        self.call.respond(command.response, &response)
    }

    pub(super) fn attach_mcast(&mut self, command: ib_uverbs_attach_mcast) -> Result {
        let (qp, group) = (
            self.uverbs.qp(self.call, command.qp_handle)?,
            Gid(command.gid).into(),
        );
        self.core.verbs().attach_mcast(qp.qpn, group)?;
        if !qp.groups.contains(&group) {
            qp.groups.push(group);
            self.core.jobs.claim(qp.owner, PacketClaim::Group(group));
        }
        Ok(())
    }

    pub(super) fn detach_mcast(&mut self, command: ib_uverbs_attach_mcast) -> Result {
        let (qp, group) = (
            self.uverbs.qp(self.call, command.qp_handle)?,
            Gid(command.gid).into(),
        );
        self.core.verbs().detach_mcast(qp.qpn, group)?;
        qp.groups.retain(|&joined| joined != group);
        self.core.jobs.unclaim(qp.owner, PacketClaim::Group(group));
        Ok(())
    }
}

impl Uverbs {
    /// The peers of the connected QPs whose GID is no longer at the index that they were given.
    pub(crate) fn peers_of_stale_qps(&self, jobs: &JobTable) -> FxHashSet<PacketClaim> {
        let is_stale = |qp: &&UverbsQp| jobs.nic(qp.nic()).is_ok_and(|nic| qp.has_stale_gid(nic));
        let stale = self.qps.values().filter(is_stale);
        stale.filter_map(|qp| qp.peer).collect()
    }

    /// Moves a QP to the error state. Returns false if it was there already, or stays in RESET.
    pub(super) fn fail_qp(&mut self, core: &mut Core, qpn: Qpn) -> bool {
        let was_working = !is_failed(core, qpn);
        let has_failed = was_working && core.verbs().modify_qp(qpn, &QpState::Error.into()).is_ok();
        self.note_state(core, qpn);
        has_failed
    }

    pub(super) fn note_state(&mut self, core: &mut Core, qpn: Qpn) {
        match is_failed(core, qpn) {
            true => self.failed.insert(qpn),
            false => self.failed.remove(&qpn),
        };
    }

    pub(super) fn qp(&mut self, call: &VerbsCall, handle: u32) -> Result<&mut UverbsQp> {
        let qpn = self.contexts.of(call)?.qps.get(handle)?;
        Ok(self.qps.get_mut(&qpn).ok_or(Errno::EINVAL)?)
    }
}

pub(super) fn plain_form(command: &ib_uverbs_ex_create_qp) -> ib_uverbs_create_qp {
    let mut plain = ib_uverbs_create_qp::default();
    plain.as_mut_bytes()[size_of::<Response>()..].copy_from_slice(command.plain.as_bytes());
    plain
}

fn is_failed(core: &mut Core, qpn: Qpn) -> bool {
    (core.verbs().query_qp(qpn)).is_ok_and(|status| status.state == QpState::Error)
}
