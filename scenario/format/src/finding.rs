//! The kinds of kernel report that a condition can name, and that a kernel log is searched for.

use rockfall_wire::keywords;
use serde::{Deserialize, Serialize};

keywords! {
    /// The kind of a report in a kernel's log.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum FindingKind {
        /// A task stayed in state D for longer than `hung_task_timeout_secs`.
        HungTask = "hung-task",
        /// An RCU grace period did not end.
        RcuStall = "rcu-stall",
        /// A CPU did not schedule.
        SoftLockup = "soft-lockup",
        /// A CPU did not take interrupts.
        HardLockup = "hard-lockup",
        /// A bad memory access, a protection fault or a `BUG`.
        Oops = "oops",
        /// The kernel stopped.
        Panic = "panic",
        /// A `WARN`, or a `BUG:` message that the kernel survives.
        Warning = "warning",
        /// The checks of `CONFIG_DEBUG_LIST` failed.
        ListCorruption = "list-corruption",
        /// The address sanitizer saw a bad access.
        Kasan = "kasan",
        /// The lock validator saw a possible deadlock or a misused lock.
        Lockdep = "lockdep",
        /// `cm_destroy_id` has waited ten seconds for the id's last reference.
        CmDestroyIdWaitTimeout = "cm-destroy-id-wait-timeout",
        /// Not a report, but the stack of a sleeping task, as SysRq or the crash utility prints it.
        BlockedTask = "blocked-task",
        /// A bare stack, with no report and no task.
        #[default]
        Stack = "stack",
    }
}

impl FindingKind {
    /// Whether the kernel has crashed.
    pub fn is_crash(self) -> bool {
        matches!(self, Self::Oops | Self::Panic)
    }

    /// Whether a kernel reports this kind by itself.
    pub fn is_reported(self) -> bool {
        !matches!(self, Self::BlockedTask | Self::Stack)
    }
}
