//! Drafts a scenario from a finding: its frames are the symptom, and the rest is marked as a guess.

use rockfall_format::document::{
    ConditionTable, Document, Located, PeerTable, StepTable, fault, list, literal, literals,
    template,
};

use super::{Finding, FindingKind, Signature, function};

/// The most functions in a symptom. More would tie the symptom to one kernel's inlining.
const MAX_FUNCTIONS: usize = 2;

/// The draft for the first finding with an RDMA function, or else with any function that is not
/// generic. `None` if there is no such finding.
pub fn draft(findings: &[Finding], signatures: &[Signature]) -> Option<String> {
    let first_with = |pick: fn(&str) -> bool| {
        findings
            .iter()
            .map(move |finding| (finding, innermost_functions(finding, pick)))
            .find(|(_, it)| !it.is_empty())
    };
    let (finding, functions) =
        first_with(function::is_rdma).or_else(|| first_with(|name| !function::is_generic(name)))?;
    let (kind, innermost, line) = (finding.kind, functions[0], finding.line);
    let (mut symptom, mut note) = (ConditionTable::default(), None);
    if Signature::BLOCKED.contains(&kind) {
        symptom.process = literal("app");
        (symptom.blocked_in, symptom.at_least) = (literals(functions), literal("5s"));
        // A hang causes these reports, and a report that no check describes fails a run.
        note = Some(ConditionTable {
            say: literal("the kernel logs a warning about the wait"),
            kernel: literals(["hung-task", "cm-destroy-id-wait-timeout"]),
            ..ConditionTable::default()
        });
    } else {
        symptom.kernel = match kind {
            FindingKind::RcuStall | FindingKind::SoftLockup => {
                literals(["rcu-stall", "soft-lockup"])
            }
            _ => literals([kind.name()]),
        };
        symptom.frames = literals(functions);
    }
    let risk = if kind.is_crash() { "crash" } else { "hang" };
    let advice = Signature::best(signatures, finding).map_or(String::new(), |known| {
        format!(
            "`rockfall show {}` has steps that are known to get near this.\n",
            known.scenario
        )
    });
    let peer = PeerTable {
        programs: literals(["ucmatose"]),
        ..PeerTable::default()
    };
    let document = Document {
        about: literal(&format!(
            "Drafted from line {line} of a kernel log. Only the symptom comes from the log."
        )),
        risk: literal(risk),
        services: literals(["accept"]),
        peer: Some(peer.into()),
        fault: list([fault("drop cm.req")]),
        step: list(steps(&advice)),
        symptom: list([Located::commented(
            "GUESS: which of the log's frames matter. Another kernel may have inlined or renamed them.",
            symptom,
        )]),
        note: list(note),
        ..Document::titled(&format!("The kernel's {kind} in {innermost}"))
    };
    Some(document.to_toml())
}

/// Kills a program that has connects pending, while its link is down.
fn steps(advice: &str) -> [Located<StepTable>; 7] {
    let default_step = StepTable::default;
    let start = StepTable {
        start: literal("app"),
        peer: template("ucmatose -s ${rockfall.ip} -c 1000"),
        ..default_step()
    };
    let connects = StepTable {
        r#while: literal("app"),
        timeout: literal("3m"),
        ..StepTable::waiting_for(ConditionTable {
            packets: literal("cm.req round=1"),
            count: template(1000),
            ..ConditionTable::default()
        })
    };
    let link = |state| StepTable {
        link: literal(state),
        ..default_step()
    };
    let kill = StepTable {
        kill: literal("app"),
        ..default_step()
    };
    let watch = StepTable {
        watch: literal("1m"),
        ..default_step()
    };
    let end = StepTable {
        optional: template(true),
        ..StepTable::waiting_for(ConditionTable::process_is_running("app", false))
    };
    let program_guess =
        "GUESS: a log does not say what the program did. This one has connects pending.";
    let link_guess = "GUESS: nor what the network did. `link = \"stall\"` is another common cause.";
    [
        Located::commented(format!("{advice}{program_guess}"), start),
        connects.into(),
        Located::commented(link_guess, link("down")),
        kill.into(),
        watch.into(),
        link("up").into(),
        end.into(),
    ]
}

/// Up to `MAX_FUNCTIONS` functions that `pick` accepts, innermost first, without any suffix.
fn innermost_functions(finding: &Finding, pick: fn(&str) -> bool) -> Vec<&str> {
    let work = finding
        .workqueue
        .iter()
        .filter_map(|work| work.split(' ').nth(1));
    let names = finding.all_frames().map(String::as_str).chain(work);
    let is_symbol = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut names: Vec<_> = names
        .filter_map(|name| name.split('.').next())
        .filter(|name| !name.is_empty() && is_symbol(name))
        .filter(|name| pick(name))
        .collect();
    names.dedup();
    names.truncate(MAX_FUNCTIONS);
    names
}
