//! Writes and reads the connection parameters in a REQ or a REP.

use std::net::IpAddr;

use rockfall_wire::mad::cm::{
    CmTimeout, Ece, Kind, LOCAL_COMM_ID, PathFields, RejectReason, TransportType, rep, req,
};
use rockfall_wire::mad::{Field, Mad};
use rockfall_wire::{Bth, CommId, Guid, Mtu, Path, Psn, Qpn};

use super::{Agreement, ConnParam, Connect, ConnectedQpType};
use crate::error::{Result, check_at_most};
use crate::port::GsiPort;
use crate::service::with_private_data;

/// The positions of the sender's GUID and [`ConnParam`], which differ between a REQ and a REP.
pub(super) struct EndFields {
    kind: Kind,
    pub(super) guid: Field<Guid>,
    pub(super) qpn: Field<Qpn>,
    starting_psn: Field<Psn>,
    responder_resources: Field<u8>,
    initiator_depth: Field<u8>,
    rnr_retry_count: Field<u8>,
    flow_control: Field<bool>,
    srq: Field<bool>,
}

macro_rules! end_fields {
    ($kind:ident, $layout:ident) => {
        EndFields {
            kind: Kind::$kind,
            guid: $layout::LOCAL_CA_GUID,
            qpn: $layout::LOCAL_QPN,
            starting_psn: $layout::STARTING_PSN,
            responder_resources: $layout::RESPONDER_RESOURCES,
            initiator_depth: $layout::INITIATOR_DEPTH,
            rnr_retry_count: $layout::RNR_RETRY_COUNT,
            flow_control: $layout::FLOW_CONTROL,
            srq: $layout::SRQ,
        }
    };
}

pub(super) const REQ_FIELDS: EndFields = end_fields!(Req, req);
pub(super) const REP_FIELDS: EndFields = end_fields!(Rep, rep);

impl EndFields {
    pub(super) fn read(&self, mad: &Mad) -> ConnParam {
        ConnParam {
            qpn: mad.get(self.qpn),
            starting_psn: Some(mad.get(self.starting_psn)),
            responder_resources: mad.get(self.responder_resources),
            initiator_depth: mad.get(self.initiator_depth),
            rnr_retry_count: mad.get(self.rnr_retry_count),
            flow_control: mad.get(self.flow_control),
            srq: mad.get(self.srq),
            ece: Ece::of(mad),
            private_data: mad.area(self.kind.private_data()).to_vec(),
        }
    }

    /// Writes our GUID and `param`, except for its private data.
    fn write(&self, port: &mut GsiPort, mad: Mad, param: &ConnParam) -> Result<Mad> {
        let mad = mad
            .with(self.guid, port.config.guid)
            .with(self.qpn, param.qpn)
            .with(
                self.starting_psn,
                param.starting_psn.unwrap_or_else(|| port.random_psn()),
            )
            .with(self.responder_resources, param.responder_resources)
            .with(self.initiator_depth, param.initiator_depth)
            .with(
                self.rnr_retry_count,
                check_at_most("the RNR retry count", param.rnr_retry_count, 7)?,
            )
            .with(self.flow_control, param.flow_control)
            .with(self.srq, param.srq);
        with_ece(mad, param.ece)
    }
}

pub(crate) fn with_ece(mut mad: Mad, ece: Ece) -> Result<Mad> {
    check_at_most("the ECE vendor id", ece.vendor_id, 0xff_ffff)?;
    ece.write(&mut mad);
    Ok(mad)
}

pub(super) fn build_req(port: &mut GsiPort, id: CommId, connect: &Connect) -> Result<Mad> {
    let &Connect { path, timing, .. } = connect;
    let mtu = connect.mtu.unwrap_or(port.config.mtu);
    check_at_most(
        "the path MTU",
        mtu.bytes() as u32,
        port.config.mtu.bytes() as u32,
    )?;
    let transport = match connect.qp_type {
        ConnectedQpType::Rc => TransportType::RC,
        ConnectedQpType::Uc => TransportType::UC,
    };
    let mad = Kind::Req
        .message(port.next_tid())
        .with(LOCAL_COMM_ID, id)
        .with(req::SERVICE_ID, connect.service)
        .with(req::TRANSPORT_TYPE, transport)
        .with(req::PKEY, Bth::DEFAULT_PKEY)
        .with(req::PATH_MTU, mtu.code())
        .with(
            req::RETRY_COUNT,
            check_at_most("the retry count", connect.retry_count, 7)?,
        )
        .with(req::REMOTE_CM_RESPONSE_TIMEOUT, timing.response_timeout)
        .with(req::LOCAL_CM_RESPONSE_TIMEOUT, timing.own_response_timeout)
        .with(req::MAX_CM_RETRIES, timing.retries)
        .with(req::PRIMARY.ack_timeout, connect.ack_timeout);
    let mad = REQ_FIELDS.write(port, with_path(mad, &req::PRIMARY, &path), &connect.param)?;
    with_private_data(mad, path, connect.source_port, &connect.param.private_data)
}

fn with_path(mad: Mad, fields: &PathFields, path: &Path) -> Mad {
    const PERMISSIVE_LID: u16 = 0xffff;
    mad.with(fields.local_lid, PERMISSIVE_LID)
        .with(fields.remote_lid, PERMISSIVE_LID)
        .with(fields.local_gid, path.local.into())
        .with(fields.remote_gid, path.remote.into())
        .with(fields.flow_label, path.flow_label)
        .with(fields.traffic_class, path.traffic_class)
        .with(fields.hop_limit, path.hop_limit)
}

/// Checks that this port supports what a REQ asks for. `arrival` is the path back to its sender.
pub(super) fn check_req(
    req: &Mad,
    arrival: Path,
    port_mtu: Mtu,
) -> Result<(ConnectedQpType, Path), RejectReason> {
    let qp_type = match (
        req.get(req::TRANSPORT_TYPE),
        req.get(req::EXTENDED_TRANSPORT_TYPE),
    ) {
        (TransportType::RC, 0) => ConnectedQpType::Rc,
        (TransportType::UC, 0) => ConnectedQpType::Uc,
        _ => return Err(RejectReason::INVALID_TRANSPORT_TYPE),
    };
    let [sender, receiver] =
        [req::PRIMARY.local_gid, req::PRIMARY.remote_gid].map(|gid| IpAddr::from(req.get(gid)));
    if (sender, receiver) != (arrival.remote, arrival.local) {
        return Err(RejectReason::INVALID_GID);
    }
    if Mtu::from_code(req.get(req::PATH_MTU)).is_none_or(|mtu| mtu > port_mtu) {
        return Err(RejectReason::INVALID_MTU);
    }
    let path = Path {
        traffic_class: req.get(req::PRIMARY.traffic_class),
        flow_label: req.get(req::PRIMARY.flow_label),
        ..arrival
    };
    Ok((qp_type, path))
}

/// Builds a REP, with its read depths limited to those in the REQ.
pub(super) fn build_rep(
    port: &mut GsiPort,
    id: CommId,
    req: &Mad,
    param: &ConnParam,
) -> Result<Mad> {
    /// 134 ms, as on rxe. The peer adds this delay to its ACK timeout.
    const ACK_DELAY: CmTimeout = CmTimeout::from_code(15);
    const FAILOVER_UNSUPPORTED: u8 = 1;
    let has_alternate = req.get(req::ALTERNATE.local_gid) != Default::default();
    let mad = Kind::Rep
        .reply_to(req)
        .with(LOCAL_COMM_ID, id)
        .with(rep::TARGET_ACK_DELAY, ACK_DELAY)
        .with(
            rep::FAILOVER,
            if has_alternate {
                FAILOVER_UNSUPPORTED
            } else {
                0
            },
        );
    Ok(REP_FIELDS
        .write(port, mad, param)?
        .with(
            rep::RESPONDER_RESOURCES,
            param.responder_resources.min(req.get(req::INITIATOR_DEPTH)),
        )
        .with(
            rep::INITIATOR_DEPTH,
            param.initiator_depth.min(req.get(req::RESPONDER_RESOURCES)),
        )
        .with_area(rep::PRIVATE_DATA, &param.private_data)?)
}

impl Agreement {
    pub(super) fn of_active(path: Path, req: &Mad, rep: &Mad) -> Self {
        Self::new(path, req, (&REQ_FIELDS, req), (&REP_FIELDS, rep))
    }

    pub(super) fn of_passive(path: Path, req: &Mad, rep: &Mad) -> Self {
        Self::new(path, req, (&REP_FIELDS, rep), (&REQ_FIELDS, req))
    }

    fn new(
        path: Path,
        req: &Mad,
        (our_fields, our_mad): (&EndFields, &Mad),
        (their_fields, their_mad): (&EndFields, &Mad),
    ) -> Self {
        Self {
            qpn: our_mad.get(our_fields.qpn),
            path,
            path_mtu: Mtu::from_code(req.get(req::PATH_MTU)).unwrap_or_default(),
            dest_qpn: their_mad.get(their_fields.qpn),
            rq_psn: our_mad.get(our_fields.starting_psn),
            sq_psn: their_mad.get(their_fields.starting_psn),
            max_dest_rd_atomic: our_mad.get(our_fields.responder_resources),
            max_rd_atomic: our_mad
                .get(our_fields.initiator_depth)
                .min(their_mad.get(their_fields.responder_resources)),
            timeout: req.get(req::PRIMARY.ack_timeout),
            retry_cnt: req.get(req::RETRY_COUNT),
            rnr_retry: their_mad.get(their_fields.rnr_retry_count),
        }
    }
}
