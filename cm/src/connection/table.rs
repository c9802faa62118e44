//! The connections, and the ways to find one.
//!
//! A peer's id stays in the index until timewait ends, so that a late REQ starts nothing. A
//! peer's QP is free for another connection as soon as either side disconnects.

use rockfall_wire::mad::Mad;
use rockfall_wire::mad::cm::{LOCAL_COMM_ID, REMOTE_COMM_ID};
use rockfall_wire::{CommId, Guid, IdMap, Qpn};

use super::state::{CmState, ConnectionRecord, RemoteEnd};
use crate::error::Result;
use crate::{Address, GsiError};

#[derive(Debug, Default)]
pub(crate) struct Connections {
    by_id: IdMap<CommId, ConnectionRecord>,
    by_remote_id: IdMap<(Guid, CommId), CommId>,
    by_remote_qp: IdMap<(Guid, Qpn), CommId>,
    handshakes: usize,
}

impl Connections {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn handshakes(&self) -> usize {
        self.handshakes
    }

    pub(crate) fn contains(&self, id: CommId) -> bool {
        self.by_id.contains_key(&id)
    }

    pub(crate) fn outstanding(&self) -> impl Iterator<Item = String> {
        let awaits_no_answer =
            |state: &CmState| matches!(state, CmState::Established | CmState::TimeWait);
        self.by_id
            .values()
            .filter(move |connection| !awaits_no_answer(&connection.state))
            .map(
                |ConnectionRecord {
                     id, path, state, ..
                 }| {
                    format!(
                        "connection {:#010x} with {} {}",
                        id.0,
                        path.remote,
                        state.describe()
                    )
                },
            )
    }

    pub(super) fn get(&self, id: CommId) -> Option<&ConnectionRecord> {
        self.by_id.get(&id)
    }

    /// Do not change the state through this reference: use [`Self::enter`].
    pub(super) fn get_mut(&mut self, id: CommId) -> Option<&mut ConnectionRecord> {
        self.by_id.get_mut(&id)
    }

    /// The connection with this id, unless it has ended for the application.
    pub(super) fn live_mut(&mut self, id: CommId) -> Result<&mut ConnectionRecord> {
        self.get_mut(id)
            .filter(|connection| !connection.abandoned)
            .ok_or(GsiError::UnknownId(id))
    }

    /// The connection that a message is for. In `ReqSent` the sender's id is not checked.
    pub(super) fn addressee_of(
        &mut self,
        from: Address,
        mad: &Mad,
    ) -> Option<&mut ConnectionRecord> {
        self.get_mut(mad.get(REMOTE_COMM_ID)).filter(|connection| {
            let unpaired = matches!(connection.state, CmState::ReqSent { .. });
            connection.path.remote == from.path.remote
                && (unpaired || connection.remote.id == mad.get(LOCAL_COMM_ID))
        })
    }

    pub(super) fn find_by_remote_id(&self, guid: Guid, id: CommId) -> Option<&ConnectionRecord> {
        self.get(*self.by_remote_id.get(&(guid, id))?)
    }

    pub(super) fn id_by_remote_qp(&self, remote: RemoteEnd) -> Option<CommId> {
        self.by_remote_qp.get(&(remote.guid, remote.qpn)).copied()
    }

    pub(super) fn insert(&mut self, connection: ConnectionRecord) {
        self.handshakes += usize::from(connection.state.is_passive_handshake());
        self.by_id.insert(connection.id, connection);
    }

    /// Records and indexes the other end. No other connection may have its id or its QP.
    pub(super) fn set_remote(&mut self, id: CommId, remote: RemoteEnd) {
        if let Some(connection) = self.by_id.get_mut(&id) {
            connection.remote = remote;
            self.by_remote_id.insert((remote.guid, remote.id), id);
            self.by_remote_qp.insert((remote.guid, remote.qpn), id);
        }
    }

    pub(super) fn enter(&mut self, id: CommId, state: CmState) {
        let Some(connection) = self.by_id.get_mut(&id) else {
            return;
        };
        if matches!(
            state,
            CmState::DreqSent { .. } | CmState::DreqReceived { .. } | CmState::TimeWait
        ) {
            let RemoteEnd { guid, qpn, .. } = connection.remote;
            unlink(&mut self.by_remote_qp, (guid, qpn), id);
        }
        self.handshakes += usize::from(state.is_passive_handshake());
        self.handshakes -= usize::from(connection.state.is_passive_handshake());
        connection.state = state;
    }

    pub(super) fn remove(&mut self, id: CommId) {
        self.enter(id, CmState::TimeWait);
        if let Some(ConnectionRecord { remote, .. }) = self.by_id.remove(&id) {
            unlink(&mut self.by_remote_id, (remote.guid, remote.id), id);
        }
    }
}

/// Removes `key` from an index, unless it now maps to another connection than `id`.
fn unlink<K: Eq + std::hash::Hash>(index: &mut IdMap<K, CommId>, key: K, id: CommId) {
    if index.get(&key) == Some(&id) {
        index.remove(&key);
    }
}
