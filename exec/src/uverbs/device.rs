//! Answers queries for the attributes of the device and its port.

use rockfall_abi::uverbs::capability::*;
use rockfall_abi::uverbs::{
    ib_uverbs_ex_query_device_resp, ib_uverbs_query_device_resp, ib_uverbs_query_port,
    ib_uverbs_query_port_resp, port, port_capability,
};
use rockfall_device::verbs::{MAX_MESSAGE_LEN, MAX_RD_ATOMIC};

use super::command::Response;
use super::{MAX_CQE, MAX_OBJECTS, MAX_SGE, MAX_WR, UverbsHandler};
use crate::call::{Core, Result, require};
use crate::nic::JobNicId;

/// rxe's vendor ID, which is assigned to no manufacturer.
const VENDOR: u32 = 0xff_ffff;
/// `IBV_ATOMIC_HCA`: atomics exclude each other, but not the processor's accesses.
const ATOMIC_HCA: u32 = 1;
const PHYSICALLY_DISABLED: u8 = 3;
const PHYSICALLY_UP: u8 = 5;
const WIDTH_4X: u8 = 2;
const SPEED_SDR: u8 = 1;

impl UverbsHandler<'_> {
    pub(super) fn query_device(&mut self, response: Response) -> Result {
        let nic = self.uverbs.contexts.of(self.call)?.nic();
        self.call.respond(response, &attributes(self.core, nic)?)
    }

    pub(super) fn query_device_ex(&mut self, response: Response) -> Result {
        let nic = self.uverbs.contexts.of(self.call)?.nic();
        let (address, base) = (response, attributes(self.core, nic)?);
        let response = ib_uverbs_ex_query_device_resp {
            base,
            response_length: size_of::<ib_uverbs_ex_query_device_resp>().min(self.call.room) as u32,
            device_cap_flags_ex: base.device_cap_flags.into(),
            ..Default::default()
        };
        self.call.respond(address, &response)
    }

    pub(super) fn query_port(&mut self, command: ib_uverbs_query_port) -> Result {
        let nic = (self.core.jobs).nic(self.uverbs.contexts.of(self.call)?.nic())?;
        require(command.port_num == crate::port::NUMBER)?;
        let (state, phys_state) = port_states(self.core.is_port_active(nic));
        let counter = |name| {
            let mut counters = self.core.node.device().counters().into_iter();
            counters
                .find(|counter| counter.0 == name)
                .map_or(0, |(_, count)| count as u32)
        };
        let response = ib_uverbs_query_port_resp {
            port_cap_flags: port_capability::CM_SUP,
            max_msg_sz: MAX_MESSAGE_LEN,
            bad_pkey_cntr: counter("drop_bad_pkey"),
            qkey_viol_cntr: counter("drop_bad_qkey"),
            gid_tbl_len: nic.port.table_len() as u32,
            pkey_tbl_len: 1,
            state,
            phys_state,
            max_mtu: port::MTU_4096,
            active_mtu: self.core.active_mtu(nic).code(),
            max_vl_num: 1,
            active_width: WIDTH_4X,
            active_speed: SPEED_SDR,
            link_layer: port::LINK_LAYER_ETHERNET,
            flags: port::QPF_GRH_REQUIRED,
            ..Default::default()
        };
        self.call.respond(command.response, &response)
    }
}

/// The port's logical state and its physical state, as `ibv_query_port` numbers them.
pub(crate) fn port_states(is_active: bool) -> (u8, u8) {
    match is_active {
        true => (port::PORT_ACTIVE, PHYSICALLY_UP),
        false => (port::PORT_DOWN, PHYSICALLY_DISABLED),
    }
}

pub(crate) fn capabilities() -> u32 {
    let counters = BAD_PKEY_CNTR | BAD_QKEY_CNTR;
    let queues = CURR_QP_STATE_MOD | RC_RNR_NAK_GEN | SRQ_RESIZE;
    counters | queues | PORT_ACTIVE_EVENT | SYS_IMAGE_GUID | MEM_WINDOW | MEM_WINDOW_TYPE_2B
}

fn attributes(core: &mut Core, nic: JobNicId) -> Result<ib_uverbs_query_device_resp> {
    let (guid, limits) = (
        core.jobs.nic(nic)?.guid.0.to_be(),
        core.verbs().config().limits,
    );
    Ok(ib_uverbs_query_device_resp {
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: u64::MAX,
        page_size_cap: 0xffff_f000,
        vendor_id: VENDOR,
        device_cap_flags: capabilities(),
        max_qp: MAX_OBJECTS,
        max_qp_wr: MAX_WR,
        max_sge: MAX_SGE,
        max_sge_rd: MAX_SGE,
        max_cq: MAX_OBJECTS,
        max_cqe: MAX_CQE,
        max_mr: MAX_OBJECTS,
        max_pd: MAX_OBJECTS,
        max_qp_rd_atom: MAX_RD_ATOMIC.into(),
        max_res_rd_atom: MAX_OBJECTS * u32::from(MAX_RD_ATOMIC),
        max_qp_init_rd_atom: MAX_RD_ATOMIC.into(),
        atomic_cap: ATOMIC_HCA,
        max_mw: MAX_OBJECTS,
        max_mcast_grp: limits.max_mcast_grp,
        max_mcast_qp_attach: limits.max_mcast_qp_attach,
        max_total_mcast_qp_attach: limits.max_mcast_grp * limits.max_mcast_qp_attach,
        max_ah: MAX_OBJECTS,
        max_srq: MAX_OBJECTS,
        max_srq_wr: MAX_WR,
        max_srq_sge: MAX_SGE,
        max_pkeys: 1,
        local_ca_ack_delay: 15,
        phys_port_cnt: 1,
        ..Default::default()
    })
}
