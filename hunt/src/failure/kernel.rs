//! The failures that a kernel reports, or that the probes after the last step find in it.

use rockfall_format::FindingKind;
use rockfall_format::document::{ConditionTable, literals};
use rockfall_inspect::kernel_log::{Finding, is_generic, is_rdma};
use rockfall_report::hunt::FailureKind;
use rockfall_report::record::{PortHealth, RecordedFinding, RecordedHang, RecordedTask, Recovery};

use super::TrialFailure;

/// The signatures of a port that cannot connect, by whether its QP 1 was seen in the error state.
pub(crate) const QP1_IN_ERROR: &str = "QP 1 stays in ERR";
pub(crate) const DEAD_PORT: &str = "a dead port";

/// The first report that is a failure. A task outside the RDMA stack may rightly wait as long as an
/// outage lasts, so its hang is left to the probes.
pub(crate) fn first_kernel_report(findings: &[RecordedFinding]) -> Option<&RecordedFinding> {
    let is_hung_task = |it: &RecordedFinding| it.kind == FindingKind::HungTask.name();
    (findings.iter()).find(|it| !is_hung_task(it) || is_in_rdma_stack(&it.frames))
}

/// The failure of the first report, with a symptom that describes it and a note for the others.
pub(super) fn report(preamble: &str, findings: &[RecordedFinding]) -> Option<TrialFailure> {
    let first = first_kernel_report(findings)?;
    let function = significant_function(&first.frames);
    let what = format!("{preamble}the kernel reported: {}", first.title);
    let failure = TrialFailure::new(FailureKind::Kernel, what).with_signature(format!(
        "{} in {}",
        first.kind,
        function.unwrap_or("?")
    ));
    let kinds = FindingKind::ALL.into_iter();
    Some(TrialFailure {
        symptom: Some(ConditionTable {
            kernel: literals([first.kind.as_str()]),
            frames: function.and_then(|function| literals([function])),
            ..ConditionTable::default()
        }),
        // The trial ended at the first report, and a longer run may have any other after it.
        note: Some(ConditionTable {
            kernel: literals(
                kinds
                    .clone()
                    .filter(|it| it.is_reported())
                    .map(FindingKind::name),
            ),
            ..ConditionTable::default()
        }),
        stack: (kinds.into_iter().find(|it| it.name() == first.kind))
            .map(|kind| stack(kind, &first.frames)),
        ..failure
    })
}

/// Every run has these probes, so these failures need no symptom. `may_wait` says that a correct
/// program may be waiting for ever, which it may do in state D.
pub(super) fn no_recovery(recovery: &Recovery, may_wait: bool) -> Option<TrialFailure> {
    let stuck = recovery.stuck.iter().filter(|it| !it.is_over());
    let (in_rdma, others): (Vec<_>, _) =
        (stuck.map(|it| &it.task)).partition(|it| is_in_rdma_stack(&it.frames));
    let port = recovery
        .ports
        .iter()
        .find(|it| it.state == PortHealth::Broken);
    let port = port.map(|it| {
        let failure = TrialFailure::new(FailureKind::Hang, it.to_string());
        TrialFailure {
            depends_on_faults: true,
            ..failure.with_signature(match it.qp1_in_error {
                true => QP1_IN_ERROR,
                false => DEAD_PORT,
            })
        }
    });
    // Kernel consumers wait killably for a connect, which cannot end while a port is dead.
    let is_cause = |it: &RecordedHang| {
        !it.is_over() && it.killable != Some(true) && is_in_rdma_stack(&it.task.frames)
    };
    let waits_for_port = port.is_some() && !recovery.stuck.iter().any(is_cause);
    let late_report = report("once the faults were healed, ", &recovery.findings);
    (late_report.map(|it| TrialFailure {
        symptom: None,
        note: None,
        ..it
    }))
    .or_else(|| stuck_task(&in_rdma).filter(|_| !waits_for_port))
    .or(port)
    .or_else(|| stuck_task(&others).filter(|_| !may_wait))
}

/// Of several stuck tasks a kernel worker is reported, because programs wait for workers.
fn stuck_task(tasks: &[&RecordedTask]) -> Option<TrialFailure> {
    let named = tasks
        .iter()
        .filter_map(|task| Some((task, significant_function(&task.frames)?)));
    let (task, function) =
        named.min_by_key(|(task, function)| (!task.name.starts_with("kworker"), *function))?;
    let what = format!("a task stays in {function} when every fault is healed");
    Some(TrialFailure {
        stack: Some(stack(FindingKind::BlockedTask, &task.frames)),
        ..TrialFailure::new(FailureKind::Hang, what)
    })
}

pub(super) fn stack(kind: FindingKind, frames: &[String]) -> Finding {
    Finding {
        kind,
        frames: functions(frames).map(String::from).collect(),
        ..Finding::default()
    }
}

pub(super) fn is_in_rdma_stack(frames: &[String]) -> bool {
    functions(frames).any(is_rdma)
}

/// The innermost function of a stack that is not generic.
pub(super) fn significant_function(frames: &[String]) -> Option<&str> {
    functions(frames).find(|function| {
        let bare = function.trim_start_matches('_');
        bare.starts_with(char::is_alphabetic) && !is_generic(bare)
    })
}

/// The name in each frame, without a compiler's suffix, an offset or a module.
fn functions(frames: &[String]) -> impl Iterator<Item = &str> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    (frames.iter()).filter_map(move |it| it.split(|c| !is_name(c)).next())
}
