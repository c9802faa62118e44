//! Describes a call or a work request in the terms by which rules at the verbs match it.

use rockfall_abi::rxe::{WR_FLUSH, opcode::*};
use rockfall_abi::uverbs::qp_type;
use rockfall_device::verbs::QpType;
use rockfall_fault::{Verb, VerbCall, WorkOpcode};
use rockfall_wire::Service;

use super::qp::UverbsQp;
use super::{Uverbs, UverbsCommand};
use crate::call::{Core, VerbsCall};

impl UverbsQp {
    pub(super) fn describe(&self, verb: Verb) -> VerbCall {
        VerbCall {
            side: self.port.side(),
            nic: Some(self.port.nic()),
            qpn: Some(self.qpn),
            qp_type: Some(match self.init.qp_type {
                QpType::Rc => Service::Rc,
                QpType::Uc => Service::Uc,
                _ => Service::Ud,
            }),
            ..verb.into()
        }
    }
}

impl Uverbs {
    pub(crate) fn describe(
        &mut self,
        core: &Core,
        call: &VerbsCall,
        command: &UverbsCommand,
        verb: Verb,
    ) -> VerbCall {
        if let Some(qp) = command.qp_handle().and_then(|it| self.qp(call, it).ok()) {
            let posted = qp.sends.posted_opcodes().filter(|_| verb == Verb::PostSend);
            return VerbCall {
                opcodes: posted.filter_map(work_opcode).collect(),
                ..qp.describe(verb)
            };
        }
        let qp_type = match command {
            UverbsCommand::CreateQp(it) => Some(it.qp_type),
            UverbsCommand::CreateQpEx(_, it) => Some(super::qp::plain_form(it).qp_type),
            _ => None,
        };
        VerbCall {
            side: core.jobs.side(call.owner),
            nic: self.nic_of(call).map(|id| id.nic),
            qp_type: match qp_type {
                Some(qp_type::RC) => Some(Service::Rc),
                Some(qp_type::UC) => Some(Service::Uc),
                Some(qp_type::UD) => Some(Service::Ud),
                _ => None,
            },
            ..verb.into()
        }
    }
}

pub(super) fn work_opcode(opcode: u32) -> Option<WorkOpcode> {
    Some(match opcode {
        SEND => WorkOpcode::Send,
        SEND_WITH_IMM => WorkOpcode::SendWithImm,
        SEND_WITH_INV => WorkOpcode::SendWithInvalidate,
        RDMA_WRITE => WorkOpcode::Write,
        RDMA_WRITE_WITH_IMM => WorkOpcode::WriteWithImm,
        RDMA_READ => WorkOpcode::Read,
        ATOMIC_CMP_AND_SWP => WorkOpcode::CompareSwap,
        ATOMIC_FETCH_AND_ADD => WorkOpcode::FetchAdd,
        ATOMIC_WRITE => WorkOpcode::AtomicWrite,
        WR_FLUSH => WorkOpcode::Flush,
        BIND_MW => WorkOpcode::BindMw,
        LOCAL_INV => WorkOpcode::LocalInvalidate,
        _ => return None,
    })
}
