//! Multicast joins. On RoCE a join only computes an address; librdmacm then attaches the QP.

use nix::errno::Errno;
use rockfall_abi::ucma::*;
use rockfall_abi::uverbs::cm_event;
use rockfall_device::cm::{Answer, Ece};
use rockfall_wire::{Path, Qpn};

use super::UcmaHandler;
use super::address::UcmaAddress;
use super::channel::UcmaEvent;
use super::id::{IdState, UcmaHandle};
use crate::call::{Result, require};

pub(crate) struct JoinCommand {
    pub(super) response: u64,
    pub(super) uid: u64,
    pub(super) id: UcmaHandle,
    pub(super) group: UcmaAddress,
}

pub(super) struct Membership {
    pub(super) id: UcmaHandle,
    pub(super) events_read: u32,
}

impl UcmaHandler<'_> {
    pub(super) fn join(&mut self, command: JoinCommand) -> Result {
        let group = command.group.ip()?.ip();
        let id = self.ucma.ids.of(self.call, command.id)?.clone();
        let port = &id.device(&self.core.jobs)?.port;
        let source = id.source.ok_or(Errno::EINVAL)?.ip();
        require(
            matches!(id.state, IdState::Bound | IdState::AddressResolved) && id.qp_type.is_none(),
        )?;
        require(group.is_multicast() && group.is_ipv4() == source.is_ipv4())?;
        let handle = self.ucma.ids.allocate(id.owner)?;
        let membership = Membership {
            id: id.handle,
            events_read: 0,
        };
        self.ucma.memberships.insert(handle, membership);
        let response = rdma_ucm_create_id_resp { id: handle };
        self.call.respond(command.response, &response)?;
        let param = rdma_ucm_ud_param {
            qp_num: Qpn::MULTICAST.get(),
            qkey: Answer::RDMA_UDP_QKEY.0,
            ah_attr: port.vector(&Path::new(source, group)),
            ..Default::default()
        };
        let mut event =
            UcmaEvent::new(&id, cm_event::MULTICAST_JOIN, 0).with(&param, Ece::default());
        (event.membership, event.response.id, event.response.uid) =
            (Some(handle), handle, command.uid);
        self.ucma.channels.send_event(&id, event);
        Ok(())
    }

    pub(super) fn leave_mcast(&mut self, command: rdma_ucm_destroy_id) -> Result {
        let &Membership { id, events_read } = self
            .ucma
            .memberships
            .get(&command.id)
            .ok_or(Errno::ENOENT)?;
        self.ucma.ids.find(self.call.file, id)?;
        self.ucma.memberships.remove(&command.id);
        self.ucma.ids.give_back(self.call.owner, command.id);
        (self.ucma.channels).withdraw(self.call.file, |event| event.membership == Some(command.id));
        let events_reported = events_read;
        let response = rdma_ucm_destroy_id_resp { events_reported };
        self.call.respond(command.response, &response)
    }
}
