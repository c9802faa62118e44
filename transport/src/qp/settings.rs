//! A QP's identity, state and attributes, which its requester and responder only read.

use std::time::Duration;

use rockfall_wire::{Bth, Ecn, Mtu, Opcode, Path, Qpn, Service};

use super::seq::Seq;
use crate::memory::keys::Accessor;
use crate::{Access, Config, Profile, QpAttr, QpInit, QpState, QpType};

/// One jiffy, the shortest timeout that rxe has. A software peer seldom answers sooner.
const SHORTEST_ACK_TIMEOUT: Duration = Duration::from_millis(4);

pub(super) struct QpSettings {
    pub(super) qpn: Qpn,
    pub(super) init: QpInit,
    pub(super) state: QpState,
    /// The attributes set since RESET. Each transition checks that the required ones are set.
    pub(super) attr: QpAttr,
    port_mtu: Mtu,
    profile: Profile,
}

impl QpSettings {
    pub(super) fn new(qpn: Qpn, init: QpInit, config: &Config) -> Self {
        Self {
            qpn,
            init,
            state: QpState::Reset,
            attr: QpAttr::default(),
            port_mtu: config.mtu,
            profile: config.profile,
        }
    }

    pub(super) fn service(&self) -> Service {
        match self.init.qp_type {
            QpType::Rc => Service::Rc,
            QpType::Uc => Service::Uc,
            QpType::Ud => Service::Ud,
        }
    }

    pub(super) fn is_reliable(&self) -> bool {
        self.init.qp_type == QpType::Rc
    }

    pub(super) fn imitates_mlx5(&self) -> bool {
        self.profile == Profile::Mlx5
    }

    pub(super) fn accessor(&self) -> Accessor {
        Accessor {
            qpn: self.qpn,
            pd: self.init.pd,
        }
    }

    pub(super) fn mtu(&self) -> Mtu {
        self.attr.path_mtu.unwrap_or(self.port_mtu)
    }

    pub(super) fn allows(&self, access: Access) -> bool {
        self.attr.access.unwrap_or_default().contains(access)
    }

    pub(super) fn read_depth(&self) -> u8 {
        self.attr.max_rd_atomic.unwrap_or(0)
    }

    /// The ACK timeout. `None` waits for ever.
    pub(super) fn ack_timeout(&self) -> Option<Duration> {
        Some(self.attr.timeout?.duration()?.max(SHORTEST_ACK_TIMEOUT))
    }

    /// The other end of a connected QP.
    pub(super) fn peer(&self) -> Option<PacketTarget> {
        Some(self.peer_at(self.attr.path?, self.attr.dest_qpn?))
    }

    pub(super) fn peer_at(&self, mut path: Path, qpn: Qpn) -> PacketTarget {
        if self.imitates_mlx5() {
            path.traffic_class = Ecn::Ect0.within(path.traffic_class);
        }
        PacketTarget {
            path,
            qpn,
            source_port: rockfall_wire::source_port(self.qpn),
            mig_req: self.imitates_mlx5(),
        }
    }
}

/// Where a packet goes, with the profile's settings applied.
#[derive(Clone, Copy)]
pub(super) struct PacketTarget {
    pub(super) path: Path,
    pub(super) qpn: Qpn,
    pub(super) source_port: u16,
    mig_req: bool,
}

impl PacketTarget {
    pub(super) fn bth(&self, opcode: Opcode, seq: Seq) -> Bth {
        Bth {
            mig_req: self.mig_req,
            ..Bth::new(opcode, self.qpn, seq.psn())
        }
    }
}
