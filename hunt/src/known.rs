//! Recognises a failure that a bundled scenario already describes.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rockfall_format::{KernelBug, KernelSeries, KernelVersion, Settings, VersionRange};
use rockfall_inspect::kernel_log::Signature;
use rockfall_scenario::library::LIBRARY;

use crate::failure::{DEAD_PORT, QP1_IN_ERROR, TrialFailure};

/// Its rxe shows a QP 1 that has failed as RTS, so any dead port may have one.
const HIDES_QP1_ERROR: KernelSeries = KernelSeries(6, 1);

/// The bundled bugs that one kernel may have.
#[derive(Default)]
pub(crate) struct KnownBugs {
    signatures: Vec<Signature>,
    /// Each with the name of its scenario.
    bugs: Vec<(String, KernelBug)>,
    hides_qp1_error: bool,
}

impl KnownBugs {
    /// A bug that this version is known not to have is left out: to see it there is news.
    pub(crate) fn of(version: Option<KernelVersion>) -> Self {
        let includes = |ranges: &[VersionRange]| {
            version.is_some_and(|version| ranges.iter().any(|it| it.contains(version)))
        };
        let read = LIBRARY
            .iter()
            .map(|it| rockfall_scenario::read(&it.source(), &Settings::default()));
        let mut scenarios = Vec::from_iter(read.flatten());
        scenarios.retain(|it| !it.bug.as_ref().is_some_and(|bug| includes(&bug.unaffected)));
        // Of the bugs that fit a failure, one that needs a certain fault says the most.
        scenarios.sort_by_key(|it| {
            let affecting = it.bug.as_ref().filter(|bug| includes(&bug.affected));
            Reverse(affecting.map(|bug| !bug.hunt_needs.is_empty()))
        });
        Self {
            signatures: scenarios
                .iter()
                .flat_map(rockfall_scenario::signatures_of)
                .collect(),
            bugs: (scenarios
                .into_iter()
                .filter_map(|it| Some((it.name, it.bug?))))
            .collect(),
            hides_qp1_error: version.is_some_and(|it| it.series == HIDES_QP1_ERROR),
        }
    }

    /// The scenario that describes the failure. `fired` has the kinds of fault that fired.
    pub(crate) fn name(&self, failure: &TrialFailure, fired: &BTreeSet<String>) -> Option<&str> {
        let by_stack =
            (failure.stack.as_ref()).and_then(|it| Signature::best(&self.signatures, it));
        let hidden = (self.hides_qp1_error && failure.signature.ends_with(DEAD_PORT))
            .then(|| failure.signature.replace(DEAD_PORT, QP1_IN_ERROR));
        let fits = |bug: &KernelBug| {
            (bug.hunt_signature.as_ref())
                .is_some_and(|it| *it == failure.signature || Some(it) == hidden.as_ref())
                && (bug.hunt_needs.is_empty() || !bug.hunt_needs.is_disjoint(fired))
        };
        let by_signature = self.bugs.iter().find(|(_, bug)| fits(bug));
        (by_stack.map(|it| &*it.scenario)).or(by_signature.map(|(name, _)| &**name))
    }
}

#[cfg(test)]
mod tests {
    use rockfall_format::FindingKind;
    use rockfall_inspect::kernel_log::Finding;
    use rockfall_report::hunt::FailureKind;

    use super::*;

    fn name(version: &str, failure: &TrialFailure, fired: &str) -> Option<String> {
        let known = KnownBugs::of(KernelVersion::parse(version));
        known
            .name(failure, &[fired.to_owned()].into())
            .map(String::from)
    }

    #[test]
    fn a_stack_is_known_unless_the_kernel_has_the_fix() {
        let mut failure = TrialFailure::new(FailureKind::Hang, "stuck".into());
        failure.stack = Some(Finding {
            kind: FindingKind::BlockedTask,
            frames: vec![
                "rds_ib_conn_path_shutdown".into(),
                "rds_conn_shutdown".into(),
            ],
            ..Finding::default()
        });
        assert_eq!(
            name("6.12.107", &failure, "drop").unwrap(),
            "rds-shutdown-hang"
        );
        assert_eq!(name("6.12.111", &failure, "drop"), None);
    }

    #[test]
    fn the_drain_lockup_is_known_whichever_softirq_waits_for_the_lock() {
        let holder = ["handle_softirqs", "napi_pp_put_page", "rxe_receiver"];
        let known = |waiter, holder: &[&str]| {
            let frames = [&["_raw_spin_lock_irqsave", waiter], holder].concat();
            let mut failure = TrialFailure::new(FailureKind::Kernel, String::new());
            failure.stack = Some(Finding {
                kind: FindingKind::Panic,
                frames: frames.into_iter().map(String::from).collect(),
                ..Finding::default()
            });
            name("7.3.8", &failure, "link-down")
        };
        for waiter in ["check_type_state", "rxe_post_send"] {
            assert_eq!(known(waiter, &holder).unwrap(), "rxe-drain-lockup");
        }
        assert_eq!(known("rxe_post_send", &["rxe_receiver"]), None);
    }

    #[test]
    fn a_dead_port_is_known_by_the_fault_that_caused_it() {
        for (signature, fired, known) in [
            (
                "QP 1 stays in ERR",
                "raise interface-down",
                Some("interface-bounce"),
            ),
            (
                "QP 1 stays in ERR",
                "raise mtu-change",
                Some("mad-not-sent"),
            ),
            (
                "QP 1 stays in ERR",
                "raise gid-change",
                Some("mad-without-gid"),
            ),
            (
                "QP 1 stays in ERR",
                "raise address-removal",
                Some("mad-without-gid"),
            ),
            ("a dead port", "flood", Some("one-slow-peer")),
            ("a dead port", "stall", None),
            ("a dead port", "raise address-removal", None),
        ] {
            let mut failure = TrialFailure::new(FailureKind::Hang, String::new());
            failure.signature = format!("hang: {signature}");
            assert_eq!(name("7.3.8", &failure, fired).as_deref(), known);
        }
    }

    #[test]
    fn on_linux_6_1_a_dead_port_may_have_a_failed_qp_1() {
        let failure = TrialFailure::new(FailureKind::Hang, String::new()).with_signature(DEAD_PORT);
        for fired in ["raise interface-down", "raise address-removal"] {
            assert_eq!(name("6.1.196", &failure, fired).unwrap(), "mad-without-gid");
        }
        assert_eq!(name("6.1.196", &failure, "raise mtu-change"), None);
    }
}
