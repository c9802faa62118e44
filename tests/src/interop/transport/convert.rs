//! Converts the cases' libibverbs values to those of rockfall's transport, and completions back.

use rockfall_device::verbs::{self, FlushScope, WrOperation};
use rockfall_wire::{Lkey, Rkey};

use super::end::*;

pub(crate) fn access(access: IbvAccess) -> verbs::Access {
    verbs::Access::from_bits(access.bits()).unwrap()
}

pub(crate) fn sges(list: &[IbvSge]) -> Vec<verbs::Sge> {
    let sge = |&IbvSge { addr, length, lkey }| verbs::Sge {
        addr,
        length,
        lkey: Lkey(lkey),
    };
    list.iter().map(sge).collect()
}

pub(crate) fn operation(op: SendOp) -> WrOperation {
    let to_remote = |RemoteBuffer { addr, rkey }| verbs::Remote {
        addr,
        rkey: Rkey(rkey),
    };
    match op {
        SendOp::Send { imm } => imm.map_or(WrOperation::Send, WrOperation::SendWithImm),
        SendOp::SendWithInv { rkey } => WrOperation::SendWithInvalidate(Rkey(rkey)),
        SendOp::Write { remote, imm: None } => WrOperation::Write(to_remote(remote)),
        SendOp::Write {
            remote,
            imm: Some(imm),
        } => WrOperation::WriteWithImm(to_remote(remote), imm),
        SendOp::Read { remote } => WrOperation::Read(to_remote(remote)),
        SendOp::CompareSwap {
            remote,
            compare,
            swap,
        } => WrOperation::CompareSwap {
            remote: to_remote(remote),
            compare,
            swap,
        },
        SendOp::FetchAdd { remote, add } => WrOperation::FetchAdd {
            remote: to_remote(remote),
            add,
        },
        SendOp::AtomicWrite { remote, value } => WrOperation::AtomicWrite(to_remote(remote), value),
        SendOp::Flush {
            remote,
            length,
            placement,
            whole_region,
        } => WrOperation::Flush {
            remote: to_remote(remote),
            scope: if whole_region {
                FlushScope::Region
            } else {
                FlushScope::Range(length)
            },
            placement: match placement {
                1 => verbs::Access::FLUSH_GLOBAL,
                _ => verbs::Access::FLUSH_PERSISTENT,
            },
        },
        SendOp::LocalInv { rkey } => WrOperation::LocalInvalidate(Rkey(rkey)),
        SendOp::SendTo { .. } | SendOp::BindMw { .. } => {
            panic!("{op:?} names an AH or MW in the guest, so rockfall cannot post it")
        }
    }
}

pub(crate) fn wc(wc: verbs::Wc) -> IbvWc {
    IbvWc {
        wr_id: wc.wr_id,
        status: u32::from(wc.status.code()).into(),
        opcode: (wc.opcode as u32).into(),
        byte_len: wc.byte_len,
        imm: wc.imm,
        invalidated_rkey: wc.invalidated.map(|rkey| rkey.0),
        qp_num: wc.qpn.get(),
        src_qp: wc.src_qp.unwrap_or_default().get(),
        grh: wc.src_qp.is_some(),
    }
}
