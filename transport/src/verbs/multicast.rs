//! Verbs for UD multicast. A group is joined for as long as any QP is attached to it.

use std::net::IpAddr;

use rockfall_wire::Qpn;

use crate::error::{Result, check_room, require};
use crate::{QpType, Transport, VerbsError};

impl Transport {
    /// Gives a UD QP a copy of each datagram sent to `group`. Attaching twice changes nothing.
    pub fn attach_mcast(&mut self, qpn: Qpn, group: IpAddr) -> Result<()> {
        let limits = self.config().limits;
        let qp = self.qps.get_mut(qpn.get())?;
        if qp.init().qp_type != QpType::Ud {
            return Err(VerbsError::Unsupported {
                operation: "multicast",
                qp_type: qp.init().qp_type,
            });
        }
        require(
            group.is_multicast(),
            "a group's address must be in 224.0.0.0/4 or ff00::/8",
        )?;
        let members = self.groups.get(&group).map_or(&[][..], Vec::as_slice);
        if members.contains(&qpn) {
            return Ok(());
        }
        check_room(
            "max_mcast_qp_attach",
            members.len(),
            limits.max_mcast_qp_attach,
        )?;
        if members.is_empty() {
            check_room("max_mcast_grp", self.groups.len(), limits.max_mcast_grp)?;
        }
        self.groups.entry(group).or_default().push(qpn);
        qp.groups.add();
        Ok(())
    }

    /// Undoes [`Transport::attach_mcast`].
    pub fn detach_mcast(&mut self, qpn: Qpn, group: IpAddr) -> Result<()> {
        let qp = self.qps.get_mut(qpn.get())?;
        let members = self.groups.get_mut(&group);
        let members =
            members
                .filter(|members| members.contains(&qpn))
                .ok_or(VerbsError::Invalid(
                    "the queue pair is not attached to that group",
                ))?;
        members.retain(|member| *member != qpn);
        if members.is_empty() {
            self.groups.remove(&group);
        }
        qp.groups.remove();
        Ok(())
    }

    /// Whether any QP is attached to `group`.
    pub fn has_joined(&self, group: IpAddr) -> bool {
        self.groups.contains_key(&group)
    }
}
