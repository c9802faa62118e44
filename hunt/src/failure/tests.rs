use rockfall_format::document::{Document, StepTable, list, literal};
use rockfall_format::{Settings, Source};
use rockfall_inspect::capture::{ProtocolCheck, Violation};
use rockfall_report::record::{self, CheckKind, Record};
use rockfall_scenario::runner::Place;
use serde_json::{from_value, json};

use super::*;
use crate::schedule::Harm;
use crate::template::{ExpectationKind, Participants, TrialPlan};

/// The evidence of a trial under `exec`, in which every process must end.
struct TrialEvidence {
    record: Record,
    plan: TrialPlan,
}

impl TrialEvidence {
    /// Each process has a name, and an exit status if the process has ended.
    fn with_processes(processes: &[(&str, Option<i32>)]) -> Self {
        let (mut record, mut participants) = (Record::default(), Participants::default());
        for &(name, exit) in processes {
            let process = json!({
                "name": name, "peer": 1, "started_at": 0.0, "ended_at": exit.map(|_| 1.0),
                "exit": exit, "output": [],
            });
            record.processes.push(from_value(process).unwrap());
            participants.processes.insert(name.into());
        }
        let plan = TrialPlan {
            participants,
            expectations: vec![ExpectationKind::Data],
            ..TrialPlan::default()
        };
        Self { record, plan }
    }

    /// Kills the first process, which then stays in state D with this stack.
    fn kill_and_block(&mut self, frames: &[&str]) {
        let process = &mut self.record.processes[0];
        self.plan.participants.killed.insert(process.name.clone());
        process.threads.push(record::RecordedTask {
            state: "D".into(),
            frames: frames.iter().map(|&it| it.into()).collect(),
            ..record::RecordedTask::default()
        });
    }

    /// A trial that made all its connections, under a fault that ends a connection.
    fn trial(&self) -> FinishedTrial<'_> {
        FinishedTrial {
            record: &self.record,
            still_running: None,
            given_up: None,
            place: &Place::Exec,
            baseline: &self.record,
            plan: &self.plan,
            harm: Harm::FATAL,
            fully_connected: true,
        }
    }
}

#[test]
fn a_server_may_wait_only_for_a_client_that_never_reached_it() {
    let evidence = TrialEvidence::with_processes(&[("server", None), ("client", Some(1))]);
    let mut trial = evidence.trial();
    assert_eq!(trial.failure().unwrap().what, "server does not end");
    trial.fully_connected = false;
    assert!(trial.failure().is_none());
}

#[test]
fn a_process_that_exits_with_0_may_be_a_refused_client_if_it_began_after_the_server() {
    let mut evidence = TrialEvidence::with_processes(&[("server", None), ("other", Some(0))]);
    for (started_at, harm, is_hung) in [
        (0.5, Harm::FATAL, false),
        (0.5, Harm::default(), true),
        (0.0, Harm::FATAL, true),
    ] {
        evidence.record.processes[1].started_at = started_at;
        let mut trial = evidence.trial();
        (trial.fully_connected, trial.harm) = (false, harm);
        assert_eq!(trial.failure().is_some(), is_hung);
    }
}

#[test]
fn silence_excuses_waiting_but_not_outliving_a_kill() {
    let under_silence = |evidence: &TrialEvidence| {
        let mut trial = evidence.trial();
        trial.harm = Harm::SILENT;
        trial.failure()
    };
    let mut evidence = TrialEvidence::with_processes(&[("app", None)]);
    assert!(under_silence(&evidence).is_none());
    evidence.kill_and_block(&["__flush_work+0x1/0x2", "cm_destroy_id.cold+0x3/0x4 [ib_cm]"]);
    let what = under_silence(&evidence).unwrap().what;
    assert_eq!(what, "app outlives SIGKILL, in state D under cm_destroy_id");
}

#[test]
fn a_killed_process_gets_the_last_wait_unless_it_is_in_the_rdma_stack() {
    for (function, needs_time) in [("folio_wait_bit_common", true), ("rxe_destroy_qp", false)] {
        let mut evidence = TrialEvidence::with_processes(&[("io", None)]);
        evidence.kill_and_block(&[&format!("{function}+0x1/0x2")]);
        let failure = evidence.trial().failure().unwrap();
        assert_eq!(failure.needs_last_wait.is_some(), needs_time);
        let symptom = ConditionTable::process_is_running("io", true);
        assert_eq!(failure.symptom, Some(symptom));
    }
}

#[test]
fn steps_that_stop_early_show_a_hang_only_of_the_process_that_stopped_them() {
    let mut evidence = TrialEvidence::with_processes(&[("app", None)]);
    let step = json!({ "line": 1, "at": 0.0, "seconds": 0.0, "text": "start app", "ok": false });
    evidence.record.steps.push(from_value(step).unwrap());
    let mut trial = evidence.trial();
    for (still_running, is_hung) in [(None, false), (Some("other"), false), (Some("app"), true)] {
        trial.still_running = still_running;
        assert_eq!(trial.failure().is_some(), is_hung);
    }
}

#[test]
fn an_error_status_is_clean_and_a_segmentation_fault_is_not() {
    for (exit, failure) in [(255, None), (139, Some("app died of SIGSEGV"))] {
        let evidence = TrialEvidence::with_processes(&[("app", Some(exit))]);
        let what = evidence.trial().failure().map(|it| it.what);
        assert_eq!(what.as_deref(), failure);
    }
}

#[test]
fn a_broken_expectation_counts_only_if_everyone_succeeded() {
    for (exit, is_failure) in [(0, true), (1, false)] {
        let mut evidence = TrialEvidence::with_processes(&[("app", Some(exit))]);
        evidence.record.checks.push(record::RecordedCheck {
            kind: CheckKind::Expect,
            line: 1,
            wanted: "10 messages".into(),
            seen: "9".into(),
            holds: false,
        });
        assert_eq!(evidence.trial().failure().is_some(), is_failure);
    }
}

#[test]
fn a_violation_counts_only_if_no_rule_caused_it() {
    for rule in [None, Some("hunt-1".to_owned())] {
        let mut evidence = TrialEvidence::with_processes(&[]);
        evidence.record.violations.push(Violation {
            check: ProtocolCheck::GoBackN,
            frame: 7,
            time: 0.0,
            from: [192, 0, 2, 2].into(),
            text: "it does not go back".into(),
            rule: rule.clone(),
        });
        assert_eq!(evidence.trial().failure().is_some(), rule.is_none());
    }
}

#[test]
fn a_signature_ignores_numbers_but_not_words() {
    let signature = |what: &str| TrialFailure::new(FailureKind::Hang, what.into()).signature;
    assert_eq!(
        signature("QP 0x11: 3 sends wait"),
        signature("QP 0xfe: 12 sends wait")
    );
    assert_ne!(
        signature("QP 0x11: 3 sends wait"),
        signature("QP 0x11: 3 reads wait")
    );
}

#[test]
fn a_kernel_finding_becomes_a_symptom_that_a_scenario_can_have() {
    let mut evidence = TrialEvidence::with_processes(&[("app", None)]);
    let finding = json!({
        "kind": "hung-task", "title": "INFO: task app:7 blocked for more than 120 seconds.",
        "frames": ["__schedule", "schedule_timeout", "cm_destroy_id"],
        "peer": 1, "at": 0.0, "described": false,
    });
    evidence.record.findings.push(from_value(finding).unwrap());
    let failure = evidence.trial().failure().unwrap();
    assert_eq!(failure.signature, "kernel: hung-task in cm_destroy_id");
    let step = StepTable {
        peer: literal("true"),
        ..StepTable::default()
    };
    let document = Document {
        step: list([step]),
        symptom: list(failure.symptom),
        note: list(failure.note),
        ..Document::titled("Found")
    };
    let source = Source::from_text("found", &document.to_toml());
    let scenario = rockfall_scenario::read(&source, &Settings::default()).unwrap();
    assert_eq!(scenario.verdict, record::Verdict::Reproduced);
}

fn add_step(evidence: &mut TrialEvidence, at: f64) {
    let step = json!({ "line": 1, "at": at, "seconds": 0.0, "text": "a step", "ok": true });
    evidence.record.steps.push(from_value(step).unwrap());
}

#[test]
fn a_leak_counts_only_after_a_teardown_that_succeeded() {
    for (exit, kind) in [(0, Some(FailureKind::Leak)), (1, None)] {
        let mut evidence = TrialEvidence::with_processes(&[("umount", Some(exit))]);
        evidence.plan.participants.commands.insert("umount".into());
        evidence.plan.expectations = vec![ExpectationKind::NoLeak];
        evidence.record.verdict = record::Verdict::Failed;
        let check = json!({ "kind": "expect", "line": 1, "wanted": "no leak", "seen": "2 more", "holds": false });
        evidence.record.checks.push(from_value(check).unwrap());
        assert_eq!(evidence.trial().failure().map(|it| it.kind), kind);
    }
}

#[test]
fn an_error_is_a_failure_only_in_the_second_round() {
    let baseline = TrialEvidence::with_processes(&[("io", Some(0))]).record;
    for (started_at, kind) in [(4.0, None), (6.0, Some(FailureKind::NoRecovery))] {
        let mut evidence = TrialEvidence::with_processes(&[("io", Some(1))]);
        evidence.record.processes[0].started_at = started_at;
        evidence.plan.second_round = Some(1);
        [0.0, 5.0]
            .into_iter()
            .for_each(|at| add_step(&mut evidence, at));
        let trial = FinishedTrial {
            baseline: &baseline,
            ..evidence.trial()
        };
        assert_eq!(trial.failure().map(|it| it.kind), kind);
    }
}

#[test]
fn a_task_that_stays_stuck_is_excused_only_outside_the_rdma_stack() {
    for (function, is_failure) in [
        ("rds_ib_conn_path_shutdown", true),
        ("rpc_wait_bit_killable", false),
    ] {
        let task = json!({ "pid": 1, "name": "kworker/u2:1", "state": "D", "frames": [function] });
        let recovery = from_value(json!({ "stuck": [{ "task": task }] })).unwrap();
        assert_eq!(kernel::no_recovery(&recovery, true).is_some(), is_failure);
        assert!(kernel::no_recovery(&recovery, false).is_some());
    }
}

#[test]
fn a_dead_port_is_the_cause_of_a_killable_wait_and_of_no_other() {
    for (killable, signature) in [
        (Some(true), "hang: a dead port"),
        (
            None,
            "hang: a task stays in rpcrdma_xprt_connect when every fault is healed",
        ),
    ] {
        let task = json!({ "pid": 1, "name": "kworker", "state": "S", "frames": ["rpcrdma_xprt_connect"] });
        let port = json!({ "peer": 1, "nic": 1, "state": "broken" });
        let recovery =
            json!({ "stuck": [{ "task": task, "killable": killable }], "ports": [port] });
        let failure = kernel::no_recovery(&from_value(recovery).unwrap(), false);
        assert_eq!(failure.unwrap().signature, signature);
    }
}
