//! Reads a send work request as rxe's provider writes it, and posts it to the transport.

use rockfall_abi::rxe::{WR_FLUSH, members, opcode::*, rxe_send_wqe, rxe_sge, send_flag};
use rockfall_abi::uverbs::wc_flag;
use rockfall_device::verbs::{
    Access, Bind, Data, Destination, FlushScope, QpType, Remote, SendFlags, SendWr, Sge, WcStatus,
    WrOperation,
};
use rockfall_wire::{Lkey, Qkey, Qpn, Rkey};
use zerocopy::FromBytes;

use super::context::UverbsContext;
use super::qp::UverbsQp;
use crate::call::Core;

/// The completion status of a malformed request.
const INVALID: WcStatus = WcStatus::LocalQpOperation;

/// In a datagram's request, a Q_Key with this bit means the QP's own Q_Key. rxe sends it unchanged.
const OWN_QKEY: u32 = 1 << 31;

/// Posts a request. `data` is its SGEs or inline bytes. An error is the status of its completion.
pub(super) fn post(
    core: &mut Core,
    context: &UverbsContext,
    qp: &UverbsQp,
    wqe: &rxe_send_wqe,
    data: &[u8],
) -> Result<(), WcStatus> {
    let operation = operation(core, context, wqe, data)?;
    if !ip_layer_accepts(core, qp, wqe) {
        return Err(WcStatus::LocalQpOperation);
    }
    let (count, length) = (wqe.dma.num_sge as usize, wqe.dma.length as usize);
    // `ibv_wr_set_inline_data` sets no flag.
    let is_inline = wqe.wr.send_flags & send_flag::INLINE != 0 || (count == 0 && length > 0);
    let mut list = Vec::new();
    let mut request = SendWr::new(wqe.wr.wr_id, operation, &[]);
    match wqe.wr.opcode {
        _ if is_inline && sends_data(wqe) => {
            request.data = Data::Inline(data.get(..length).ok_or(INVALID)?);
        }
        BIND_MW | LOCAL_INV | ATOMIC_WRITE | WR_FLUSH => {}
        _ if is_inline || count > qp.init.cap.max_send_sge as usize => return Err(INVALID),
        opcode => {
            list.extend(sges(data).take(count));
            if let (ATOMIC_CMP_AND_SWP | ATOMIC_FETCH_AND_ADD, [only]) = (opcode, &mut list[..]) {
                // As on rxe, an atomic's buffer may be longer than its result.
                only.length = only.length.min(8);
            }
            request.data = Data::Sges(&list);
        }
    }
    request.flags = SendFlags::from_bits_truncate(wqe.wr.send_flags);
    if qp.init.qp_type == QpType::Ud {
        request.destination = Some(destination(core, context, qp, wqe).ok_or(INVALID)?);
    }
    core.verbs().post_send(qp.qpn, &request).or(Err(INVALID))
}

/// rxe fails a request at once if the IP layer refuses its first packet: the interface is down, the
/// QP's GID is gone, or the packet is larger than the MTU.
fn ip_layer_accepts(core: &mut Core, qp: &UverbsQp, wqe: &rxe_send_wqe) -> bool {
    /// IPv4, UDP, the BTH and the ICRC. A packet that is too large only by its other headers is lost.
    const LEAST_HEADERS: u32 = 44;
    let Ok(nic) = core.jobs.nic(qp.nic()) else {
        return true;
    };
    let (is_cut_off, mtu) = (nic.state.is_down || qp.has_stale_gid(nic), nic.state.mtu);
    match (wqe.wr.opcode, mtu) {
        (BIND_MW | LOCAL_INV, _) => true,
        (_, Some(mtu)) if sends_data(wqe) && !is_cut_off => {
            let status = core.verbs().query_qp(qp.qpn).ok();
            let path_mtu = status.and_then(|it| it.attr.path_mtu);
            path_mtu.is_none_or(|it| wqe.dma.length.min(it.bytes() as u32) + LEAST_HEADERS <= mtu)
        }
        _ => !is_cut_off,
    }
}

pub(super) fn sges(list: &[u8]) -> impl Iterator<Item = Sge> {
    let entries = list.chunks_exact(size_of::<rxe_sge>());
    entries.flat_map(rxe_sge::read_from_bytes).map(|sge| Sge {
        addr: sge.addr,
        length: sge.length,
        lkey: Lkey(sge.lkey),
    })
}

pub(super) fn is_signalled(wqe: &rxe_send_wqe) -> bool {
    wqe.wr.send_flags & SendFlags::SIGNALED.bits() != 0
}

/// rxe sets `WITH_IMM` in the sender's completion too.
pub(super) fn rxe_flags(wqe: &rxe_send_wqe) -> u32 {
    match wqe.wr.opcode {
        SEND_WITH_IMM | RDMA_WRITE_WITH_IMM => wc_flag::WITH_IMM,
        _ => 0,
    }
}

fn sends_data(wqe: &rxe_send_wqe) -> bool {
    let is_write = matches!(wqe.wr.opcode, RDMA_WRITE | RDMA_WRITE_WITH_IMM);
    is_write || matches!(wqe.wr.opcode, SEND | SEND_WITH_IMM | SEND_WITH_INV)
}

fn member<T: FromBytes>(wqe: &rxe_send_wqe) -> T {
    T::read_from_prefix(&wqe.wr.wr).map_or_else(|_| T::new_zeroed(), |(member, _)| member)
}

fn remote(addr: u64, rkey: u32) -> Remote {
    let rkey = Rkey(rkey);
    Remote { addr, rkey }
}

fn operation(
    core: &mut Core,
    context: &UverbsContext,
    wqe: &rxe_send_wqe,
    data: &[u8],
) -> Result<WrOperation, WcStatus> {
    let (rdma, atomic): (members::rdma, members::atomic) = (member(wqe), member(wqe));
    let (place, immediate) = (remote(rdma.remote_addr, rdma.rkey), u32::from_be(wqe.wr.ex));
    Ok(match wqe.wr.opcode {
        SEND => WrOperation::Send,
        SEND_WITH_IMM => WrOperation::SendWithImm(immediate),
        SEND_WITH_INV => WrOperation::SendWithInvalidate(Rkey(wqe.wr.ex)),
        RDMA_WRITE => WrOperation::Write(place),
        RDMA_WRITE_WITH_IMM => WrOperation::WriteWithImm(place, immediate),
        RDMA_READ => WrOperation::Read(place),
        ATOMIC_CMP_AND_SWP => WrOperation::CompareSwap {
            remote: remote(atomic.remote_addr, atomic.rkey),
            compare: atomic.compare_add,
            swap: atomic.swap,
        },
        ATOMIC_FETCH_AND_ADD => WrOperation::FetchAdd {
            remote: remote(atomic.remote_addr, atomic.rkey),
            add: atomic.compare_add,
        },
        ATOMIC_WRITE => WrOperation::AtomicWrite(place, *data.first_chunk().ok_or(INVALID)?),
        LOCAL_INV => WrOperation::LocalInvalidate(Rkey(wqe.wr.ex)),
        BIND_MW => WrOperation::BindMw(bind(core, context, &member(wqe)).ok_or(WcStatus::MwBind)?),
        WR_FLUSH => flush(&member(wqe), wqe.dma.length),
        _ => return Err(INVALID),
    })
}

fn bind(core: &mut Core, context: &UverbsContext, window: &members::mw) -> Option<Bind> {
    let (mw, posted) = context.windows.get(&(window.mw_rkey & !0xff))?;
    // Unlike mlx5, rxe requires the request to name the window's current key, or the last posted.
    let keys = [core.verbs().query_mw(*mw).ok()?.0, posted.get()];
    (keys.contains(&window.mw_rkey) || core.imitates_mlx5()).then_some(())?;
    posted.set(mw.rkey(window.rkey as u8).0);
    Some(Bind {
        mw: *mw,
        tag: window.rkey as u8,
        lkey: Lkey(window.mr_lkey),
        addr: window.addr,
        length: window.length,
        access: Access::from_bits_truncate(window.access),
    })
}

/// `length` comes from the WQE, because the provider leaves `flush.length` unset.
fn flush(flush: &members::flush, length: u32) -> WrOperation {
    WrOperation::Flush {
        remote: remote(flush.remote_addr, flush.rkey),
        scope: match flush.level {
            0 => FlushScope::Range(length),
            _ => FlushScope::Region,
        },
        placement: Access::from_bits_truncate(u32::from(flush.r#type) << 8),
    }
}

fn destination(
    core: &mut Core,
    context: &UverbsContext,
    qp: &UverbsQp,
    wqe: &rxe_send_wqe,
) -> Option<Destination> {
    let ud: members::ud = member(wqe);
    let (pd, path) = context.ahs.get(ud.ah_num).ok()?;
    let qkey = match ud.remote_qkey & OWN_QKEY != 0 && core.imitates_mlx5() {
        true => core.verbs().query_qp(qp.qpn).ok()?.attr.qkey?,
        false => Qkey(ud.remote_qkey),
    };
    let qpn = Qpn::new(ud.remote_qpn);
    (pd == qp.init.pd).then_some(Destination { path, qpn, qkey })
}
