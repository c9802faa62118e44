//! Classifies kernel functions by name.

/// The prefixes of the RDMA core's functions and workqueues.
const RDMA_CORE: [&str; 9] = [
    "cm_", "cma_", "ib-", "ib_", "iw_cm_", "iwcm_", "rdma_", "ucma_", "uverbs_",
];
/// The prefixes of RDMA drivers and upper-layer protocols that do not have `rdma` in their names.
#[rustfmt::skip]
const RDMA_OTHERS: [&str; 20] = [
    "bnxt_qplib_", "bnxt_re_", "efa_", "frwr_", "hfi1_", "hns_roce_", "ipoib_", "iser", "kiblnd_",
    "mlx4_", "mlx5_", "mthca_", "qib_", "rds_", "rtrs_", "rvt_", "rxe_", "siw_", "smc_", "srp",
];
/// The module of each upper-layer protocol, and the prefixes of the functions that lead to it.
#[rustfmt::skip]
const PROTOCOLS: [(&str, &[&str]); 4] = [
    ("nvme_rdma", &["nvme"]),
    ("rpcrdma", &["frwr_", "nfs", "rpc_", "rpcrdma_", "svc_", "xprt"]),
    ("ib_iser", &["iscsi", "iser"]),
    ("rds_rdma", &["krds", "rds_"]),
];
/// The contiguous memory allocator shares its prefix with the RDMA CM.
const NOT_RDMA: [&str; 3] = ["cma_alloc", "cma_release", "cma_range_alloc"];

/// The prefixes of [generic](is_generic) functions.
#[rustfmt::skip]
const GENERIC: [&str; 36] = [
    "asm_", "child_rip", "context_switch", "default_do_nmi", "do_wait_for_common", "dump_",
    "end_repeat_nmi", "entry_", "exc_", "flush_work", "handle_bug", "hrtimer", "io_schedule",
    "irq_", "msleep", "mutex_", "native_queued_spin", "nmi_", "panic", "raw_spin", "rcu_",
    "report_bug", "ret_from_", "rwsem_", "sched_show_task", "schedule", "show_stack", "switch_to",
    "system_call", "sysvec_", "tick_", "unknown_nmi", "update_process_times", "vpanic",
    "wait_for_co", "warn",
];

/// A task with one of these functions on its stack is asleep.
#[rustfmt::skip]
const SLEEP_FUNCTIONS: [&str; 6] = [
    "__schedule", "schedule", "schedule_timeout", "io_schedule", "wait_for_completion",
    "wait_for_completion_timeout",
];

/// No function calls these, so the next frame belongs to another stack.
#[rustfmt::skip]
const OUTERMOST: [&str; 12] = [
    "el0_sync", "el0t_64_sync", "entry_SYSCALL_64", "entry_SYSCALL_64_after_hwframe",
    "entry_SYSCALL_64_fastpath", "ret_from_fork", "ret_from_fork_asm",
    "ret_from_fork_nospec_begin", "ret_from_kernel_thread", "system_call_common",
    "system_call_fastpath", "system_call_vectored_common",
];

/// These are on the stack of any hang during the removal of an RDMA device, whatever its cause.
/// Which of them a kernel shows depends on its version, and on the client that is being removed.
#[rustfmt::skip]
const DEVICE_REMOVAL: [&str; 7] = [
    "__ib_unregister_device", "disable_device", "ib_mad_remove_device", "ib_umad_kill_port",
    "ib_unregister_device", "ib_unregister_device_and_put", "remove_client_context",
];

/// Where the MAD layer completes a send. Which of them a kernel shows depends on its inlining.
const MAD_SEND_DONE: [&str; 2] = ["ib_mad_send_done", "ib_mad_complete_send_wr"];
/// The workqueue in which the MAD layer polls its CQ. Few other RDMA consumers use it.
const MAD_WORKQUEUE: &str = "ib-comp-unb-wq";

/// These call the completion handlers of every RDMA consumer.
#[rustfmt::skip]
const DISPATCHERS: [&str; 3] = ["__ib_process_cq", "ib_cq_poll_work", "ib_poll_handler"];

/// Whether `symbol` is `function`, perhaps with a compiler's suffix (`.cold`, `.isra.0`).
pub fn symbol_is(symbol: &str, function: &str) -> bool {
    symbol
        .strip_prefix(function)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(super) fn is_one_of(symbol: &str, functions: &[&str]) -> bool {
    functions.iter().any(|function| symbol_is(symbol, function))
}

/// Whether `symbol` has one of the prefixes, ignoring its leading underscores.
pub(super) fn has_any_prefix(symbol: &str, prefixes: &[&str]) -> bool {
    let symbol = symbol.trim_start_matches('_');
    prefixes.iter().any(|start| symbol.starts_with(start))
}

/// Whether the function is of the RDMA core, an RDMA driver or an upper-layer protocol.
pub fn is_rdma(symbol: &str) -> bool {
    is_rdma_core(symbol) || has_any_prefix(symbol, &RDMA_OTHERS) || symbol.contains("rdma")
}

pub(super) fn is_rdma_core(symbol: &str) -> bool {
    has_any_prefix(symbol, &RDMA_CORE) && !has_any_prefix(symbol, &NOT_RDMA)
}

pub(super) fn protocol_module(symbol: &str) -> Option<&'static str> {
    let mut protocols = PROTOCOLS.iter();
    (protocols.find(|(_, prefixes)| has_any_prefix(symbol, prefixes))).map(|(module, _)| *module)
}

/// Whether the function only makes a thread wait, handles an interrupt or prints a report.
pub fn is_generic(symbol: &str) -> bool {
    has_any_prefix(symbol, &GENERIC)
}

pub(super) fn is_sleep_function(symbol: &str) -> bool {
    is_one_of(symbol, &SLEEP_FUNCTIONS)
}

pub(super) fn is_outermost(symbol: &str) -> bool {
    is_one_of(symbol, &OUTERMOST)
}

/// Whether another kernel may show `symbol` in the place of `function`, for the same code path.
pub(super) fn is_equivalent(symbol: &str, function: &str) -> bool {
    let is_client_removal = is_rdma(symbol) && symbol.ends_with("_remove_one");
    DEVICE_REMOVAL.contains(&function) && (is_one_of(symbol, &DEVICE_REMOVAL) || is_client_removal)
        || MAD_SEND_DONE.contains(&function) && is_one_of(symbol, &MAD_SEND_DONE)
}

/// Whether a worker of `queue` can be assumed to be in `function`, if its stack is truncated.
pub(super) fn is_queue_of(queue: &str, function: &str) -> bool {
    queue == MAD_WORKQUEUE && MAD_SEND_DONE.contains(&function)
}

/// Whether the function appears in the stacks of many unrelated RDMA problems.
pub(super) fn is_unspecific(symbol: &str) -> bool {
    is_one_of(symbol, &DEVICE_REMOVAL) || is_one_of(symbol, &DISPATCHERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_name_is_another_function() {
        assert!(symbol_is("cm_destroy_id.cold", "cm_destroy_id"));
        assert!(!symbol_is("cm_destroy_id_wait_timeout", "cm_destroy_id"));
        assert!(!symbol_is("ib_destroy_cm_id", "cm_id"));
    }

    #[test]
    fn the_memory_allocator_is_not_the_rdma_cm() {
        assert!(is_rdma("cma_remove_one") && is_rdma("__ib_drain_sq") && is_rdma("svc_rdma_free"));
        assert!(!is_rdma("cma_alloc") && !is_rdma("fib_lookup"));
    }
}
