//! Every program's objects, as `rdma resource` lists them.

use rockfall_abi::netlink::{attribute::*, command::*};
use rockfall_abi::uverbs::qp_type;
use rockfall_device::verbs::{Pd, QpType};
use rockfall_fault::PortId;
use rockfall_wire::Qpn;
use rustc_hash::FxHashMap;

use super::Uverbs;
use super::context::UverbsContext;
use crate::call::Core;
use crate::netlink::Attributes;

impl Uverbs {
    /// A NIC's objects of the kind that a netlink command lists, by context and then by number.
    pub(crate) fn list(&self, core: &mut Core, port: PortId, command: u16) -> Vec<Attributes> {
        let mut contexts = Vec::from_iter(self.contexts.0.values().filter(|it| it.port == port));
        contexts.sort_by_key(|context| context.number);
        let of_context = |context: &UverbsContext| {
            let mut entries = self.list_in(core, context, command);
            entries.sort_by_key(|&(number, _)| number);
            let pid = context.pid;
            entries
                .into_iter()
                .map(move |(_, entry)| entry.with(RES_PID, pid))
        };
        contexts.into_iter().flat_map(of_context).collect()
    }

    fn list_in(
        &self,
        core: &mut Core,
        context: &UverbsContext,
        command: u16,
    ) -> Vec<(u32, Attributes)> {
        let entry = |kind, number: u32| Attributes::default().with(kind, number);
        let qps = || context.qps.iter().filter_map(|qpn| self.qps.get(&qpn));
        let srqs = || {
            context
                .srqs
                .iter()
                .filter_map(|srq| Some((srq, self.srqs.get(&srq)?.pd)))
        };
        match command {
            RES_CTX_GET => vec![(0, entry(RES_CTXN, context.number))],
            RES_PD_GET => {
                let users = occurrences(
                    (qps().map(|qp| qp.init.pd).chain(srqs().map(|(_, pd)| pd)))
                        .chain(context.mrs.iter().map(|(pd, _)| pd))
                        .chain(context.ahs.iter().map(|(pd, _)| pd))
                        .map(Pd::number),
                );
                let describe = |number| {
                    let entry = entry(RES_PDN, number).with(RES_USECNT, users(number));
                    (number, entry.with(RES_CTXN, context.number))
                };
                context.pds.iter().map(Pd::number).map(describe).collect()
            }
            RES_CQ_GET => {
                let users = qps().flat_map(|qp| [qp.init.send_cq, qp.init.recv_cq]);
                let users = occurrences(users.map(|cq| cq.number()));
                let describe = |cq| {
                    let (depth, number) = (self.cqs.get(&cq)?.ring.capacity(), cq.number());
                    let entry = entry(RES_CQN, number)
                        .with(RES_CQE, depth)
                        .with(RES_USECNT, users(number));
                    Some((number, entry.with(RES_CTXN, context.number)))
                };
                context.cqs.iter().filter_map(describe).collect()
            }
            RES_MR_GET => Vec::from_iter(context.mrs.iter().map(|(pd, mr)| {
                let number = mr.lkey().0 >> 8;
                let keys = entry(RES_MRN, number)
                    .with(RES_RKEY, mr.rkey().0)
                    .with(RES_LKEY, mr.lkey().0);
                let range = keys.with(RES_IOVA, mr.addr()).with(RES_MRLEN, mr.length());
                (number, range.with(RES_PDN, pd.number()))
            })),
            RES_SRQ_GET => Vec::from_iter(srqs().map(|(srq, pd)| {
                const BASIC: u8 = 0;
                let entry = entry(RES_SRQN, srq.number()).with(RES_TYPE, BASIC);
                (srq.number(), entry.with(RES_PDN, pd.number()))
            })),
            RES_QP_GET => (context.qps.iter())
                .filter_map(|qpn| Some((qpn.get(), describe_qp(core, qpn)?)))
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// Returns a function that gives how often a number occurs in `numbers`.
fn occurrences(numbers: impl Iterator<Item = u32>) -> impl Fn(u32) -> u64 {
    let mut counts = FxHashMap::default();
    numbers.for_each(|number| *counts.entry(number).or_default() += 1);
    move |number| counts.get(&number).copied().unwrap_or(0)
}

fn describe_qp(core: &mut Core, qpn: Qpn) -> Option<Attributes> {
    const MIGRATED: u8 = 0;
    let status = core.verbs().query_qp(qpn).ok()?;
    let qp_type = match status.init.qp_type {
        QpType::Rc => qp_type::RC,
        QpType::Uc => qp_type::UC,
        _ => qp_type::UD,
    };
    let mut entry = (Attributes::default().with(PORT_INDEX, u32::from(crate::port::NUMBER)))
        .with(RES_LQPN, qpn.get())
        .with(RES_SQ_PSN, status.attr.sq_psn.unwrap_or_default().get())
        .with(RES_TYPE, qp_type)
        .with(RES_STATE, status.state as u8)
        .with(RES_PDN, status.init.pd.number());
    if qp_type != qp_type::UD {
        entry = (entry.with(RES_RQPN, status.attr.dest_qpn.unwrap_or_default().get()))
            .with(RES_RQ_PSN, status.attr.rq_psn.unwrap_or_default().get())
            .with(RES_PATH_MIG_STATE, MIGRATED);
    }
    Some(entry)
}
