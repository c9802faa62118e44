//! The commands of uverbs, and how `write` encodes them. Nothing else here knows an encoding.
//!
//! Two extended commands are supported. libibverbs needs the others only for features that rxe
//! lacks too.

use nix::errno::Errno;
use rockfall_abi::rxe::rxe_modify_srq_cmd;
use rockfall_abi::uverbs::{command::*, *};
use rockfall_fault::Verb;
use zerocopy::FromBytes;

use super::{Uverbs, UverbsHandler};
use crate::call::{Core, Result, VerbsCall, read};

/// The address, in the program, of its buffer for the response.
pub(super) type Response = u64;

pub(crate) enum UverbsCommand {
    GetContext(Response),
    QueryDevice(Response),
    QueryDeviceEx(Response),
    QueryPort(ib_uverbs_query_port),
    AllocPd(Response),
    DeallocPd(ib_uverbs_dealloc_pd),
    RegMr(ib_uverbs_reg_mr),
    DeregMr(ib_uverbs_dereg_mr),
    AllocMw(ib_uverbs_alloc_mw),
    DeallocMw(ib_uverbs_dealloc_mw),
    CreateAh(ib_uverbs_create_ah),
    DestroyAh(ib_uverbs_destroy_ah),
    CreateCompChannel(Response),
    CreateCq(ib_uverbs_create_cq),
    ResizeCq(ib_uverbs_resize_cq),
    ReqNotifyCq(ib_uverbs_req_notify_cq),
    DestroyCq(ib_uverbs_destroy_cq),
    CreateQp(ib_uverbs_create_qp),
    CreateQpEx(Response, ib_uverbs_ex_create_qp),
    QueryQp(ib_uverbs_query_qp),
    ModifyQp(ib_uverbs_modify_qp),
    DestroyQp(ib_uverbs_destroy_qp),
    PostSend(ib_uverbs_post_send),
    AttachMcast(ib_uverbs_attach_mcast),
    DetachMcast(ib_uverbs_attach_mcast),
    CreateSrq(ib_uverbs_create_srq),
    CreateXsrq(ib_uverbs_create_xsrq),
    ModifySrq(ib_uverbs_modify_srq, Option<rxe_modify_srq_cmd>),
    QuerySrq(ib_uverbs_query_srq),
    DestroySrq(ib_uverbs_destroy_srq),
}

const QUERY_DEVICE_EX: u32 = FLAG_EXTENDED | QUERY_DEVICE;
const CREATE_QP_EX: u32 = FLAG_EXTENDED | CREATE_QP;

impl UverbsCommand {
    /// Reads what a program wrote. Also gives the verb by which rules match the command, and the
    /// length of the program's buffer for the response.
    pub(crate) fn decode(bytes: &[u8]) -> Result<(Self, Verb, usize)> {
        let (header, mut body) =
            ib_uverbs_cmd_hdr::read_from_prefix(bytes).or(Err(Errno::EINVAL))?;
        let (mut room, mut response) = (4 * usize::from(header.out_words), 0);
        if let QUERY_DEVICE_EX | CREATE_QP_EX = header.command {
            let extension: ib_uverbs_ex_cmd_hdr = read(body)?;
            (body, response) = (&body[size_of_val(&extension)..], extension.response);
            // An extended command counts 8-byte words, and counts the provider's separately.
            room = 2 * room + 8 * usize::from(extension.provider_out_words);
        }
        let (verb, command) = match header.command {
            GET_CONTEXT => (Verb::OpenDevice, Self::GetContext(read(body)?)),
            QUERY_DEVICE => (Verb::QueryDevice, Self::QueryDevice(read(body)?)),
            QUERY_PORT => (Verb::QueryPort, Self::QueryPort(read(body)?)),
            ALLOC_PD => (Verb::AllocPd, Self::AllocPd(read(body)?)),
            DEALLOC_PD => (Verb::DeallocPd, Self::DeallocPd(read(body)?)),
            REG_MR => (Verb::RegMr, Self::RegMr(read(body)?)),
            DEREG_MR => (Verb::DeregMr, Self::DeregMr(read(body)?)),
            ALLOC_MW => (Verb::AllocMw, Self::AllocMw(read(body)?)),
            DEALLOC_MW => (Verb::DeallocMw, Self::DeallocMw(read(body)?)),
            CREATE_AH => (Verb::CreateAh, Self::CreateAh(read(body)?)),
            DESTROY_AH => (Verb::DestroyAh, Self::DestroyAh(read(body)?)),
            CREATE_COMP_CHANNEL => (
                Verb::CreateCompChannel,
                Self::CreateCompChannel(read(body)?),
            ),
            CREATE_CQ => (Verb::CreateCq, Self::CreateCq(read(body)?)),
            RESIZE_CQ => (Verb::ResizeCq, Self::ResizeCq(read(body)?)),
            REQ_NOTIFY_CQ => (Verb::ReqNotifyCq, Self::ReqNotifyCq(read(body)?)),
            DESTROY_CQ => (Verb::DestroyCq, Self::DestroyCq(read(body)?)),
            CREATE_QP => (Verb::CreateQp, Self::CreateQp(read(body)?)),
            QUERY_QP => (Verb::QueryQp, Self::QueryQp(read(body)?)),
            MODIFY_QP => (Verb::ModifyQp, Self::ModifyQp(read(body)?)),
            DESTROY_QP => (Verb::DestroyQp, Self::DestroyQp(read(body)?)),
            POST_SEND => (Verb::PostSend, Self::PostSend(read(body)?)),
            ATTACH_MCAST => (Verb::AttachMcast, Self::AttachMcast(read(body)?)),
            DETACH_MCAST => (Verb::DetachMcast, Self::DetachMcast(read(body)?)),
            CREATE_SRQ => (Verb::CreateSrq, Self::CreateSrq(read(body)?)),
            CREATE_XSRQ => (Verb::CreateSrq, Self::CreateXsrq(read(body)?)),
            QUERY_SRQ => (Verb::QuerySrq, Self::QuerySrq(read(body)?)),
            DESTROY_SRQ => (Verb::DestroySrq, Self::DestroySrq(read(body)?)),
            QUERY_DEVICE_EX => (Verb::QueryDevice, Self::QueryDeviceEx(response)),
            CREATE_QP_EX => (Verb::CreateQp, Self::CreateQpEx(response, read(body)?)),
            MODIFY_SRQ => {
                let command = read(body)?;
                let driver = read(&body[size_of_val(&command)..]).ok();
                (Verb::ModifySrq, Self::ModifySrq(command, driver))
            }
            _ => return Err(Errno::EOPNOTSUPP.into()),
        };
        Ok((command, verb, room))
    }

    /// The QP that this command names.
    pub(super) fn qp_handle(&self) -> Option<u32> {
        match self {
            Self::PostSend(it) => Some(it.qp_handle),
            Self::ModifyQp(it) => Some(it.qp_handle),
            Self::QueryQp(it) => Some(it.qp_handle),
            Self::DestroyQp(it) => Some(it.qp_handle),
            Self::AttachMcast(it) | Self::DetachMcast(it) => Some(it.qp_handle),
            _ => None,
        }
    }

    pub(crate) fn changes_qp(&self) -> bool {
        matches!(self, Self::ModifyQp(_) | Self::DestroyQp(_))
    }

    /// The program's descriptor that this command needs. `own` is the one that it was written to.
    pub(crate) fn named_descriptor(&self, own: i32) -> Option<i32> {
        match self {
            Self::GetContext(_) => Some(own),
            Self::CreateCq(command) => Some(command.comp_channel).filter(|&fd| fd >= 0),
            _ => None,
        }
    }
}

impl Uverbs {
    pub(crate) fn handle(
        &mut self,
        core: &mut Core,
        call: &mut VerbsCall,
        command: UverbsCommand,
    ) -> Result {
        let mut handler = UverbsHandler {
            uverbs: self,
            core,
            call,
        };
        match command {
            UverbsCommand::GetContext(it) => handler.get_context(it),
            UverbsCommand::QueryDevice(it) => handler.query_device(it),
            UverbsCommand::QueryDeviceEx(it) => handler.query_device_ex(it),
            UverbsCommand::QueryPort(it) => handler.query_port(it),
            UverbsCommand::AllocPd(it) => handler.alloc_pd(it),
            UverbsCommand::DeallocPd(it) => handler.dealloc_pd(it),
            UverbsCommand::RegMr(it) => handler.reg_mr(it),
            UverbsCommand::DeregMr(it) => handler.dereg_mr(it),
            UverbsCommand::AllocMw(it) => handler.alloc_mw(it),
            UverbsCommand::DeallocMw(it) => handler.dealloc_mw(it),
            UverbsCommand::CreateAh(it) => handler.create_ah(it),
            UverbsCommand::DestroyAh(it) => handler.destroy_ah(it),
            UverbsCommand::CreateCompChannel(it) => handler.create_comp_channel(it),
            UverbsCommand::CreateCq(it) => handler.create_cq(it),
            UverbsCommand::ResizeCq(it) => handler.resize_cq(it),
            UverbsCommand::ReqNotifyCq(it) => handler.req_notify_cq(it),
            UverbsCommand::DestroyCq(it) => handler.destroy_cq(it),
            UverbsCommand::CreateQp(it) => handler.create_qp(it),
            UverbsCommand::CreateQpEx(response, it) => handler.create_qp_ex(response, it),
            UverbsCommand::QueryQp(it) => handler.query_qp(it),
            UverbsCommand::ModifyQp(it) => handler.modify_qp(it),
            UverbsCommand::DestroyQp(it) => handler.destroy_qp(it),
            UverbsCommand::PostSend(it) => handler.post_send(it),
            UverbsCommand::AttachMcast(it) => handler.attach_mcast(it),
            UverbsCommand::DetachMcast(it) => handler.detach_mcast(it),
            UverbsCommand::CreateSrq(it) => handler.create_srq(it),
            UverbsCommand::CreateXsrq(it) => handler.create_xsrq(it),
            UverbsCommand::ModifySrq(it, driver) => handler.modify_srq(it, driver),
            UverbsCommand::QuerySrq(it) => handler.query_srq(it),
            UverbsCommand::DestroySrq(it) => handler.destroy_srq(it),
        }
    }
}
