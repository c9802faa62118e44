//! Which keys of a step or a condition go together.

use crate::document::FilePosition;
use crate::{Result, ScenarioError};

/// The key that decides the kind of a step or condition, and its other keys, separated by spaces.
type MainKey = (&'static str, &'static str);

/// What a step can do. If a step has several of these keys, the first counts.
pub(crate) const ACTIONS: &[MainKey] = &[
    ("client", "start options at to nic"),
    ("service", "start options at nic"),
    ("peer", "start"),
    ("peer2", "start"),
    ("peer3", "start"),
    ("peer4", "start"),
    ("peer5", "start"),
    ("peer6", "start"),
    ("peer7", "start"),
    ("peer8", "start"),
    ("wait", "optional while"),
    ("watch", ""),
    ("sleep", ""),
    ("kill", "signal optional"),
    ("link", "side nic"),
    ("reboot", "qpns"),
    ("add", ""),
    ("remove", ""),
    ("release", ""),
    ("clear", ""),
    ("trace", "function for at"),
    ("repeat", "steps"),
];

/// What a condition can be about. If a condition has several of these keys, the first counts.
pub(crate) const SUBJECTS: &[MainKey] = &[
    (
        "process",
        "running exit took blocked_in at_least output value repeated cm_event status completion \
         count since until first gap",
    ),
    ("client", "outcome error counts"),
    ("service", "outcome error counts"),
    ("fault", "matches hits"),
    ("packets", "fields count since until first gap"),
    ("sequence", ""),
    ("counter", "value"),
    ("kernel", "frames at count since until first gap"),
    ("log", "at count since until first gap"),
    ("trace", "calls under median p90 max"),
    ("stalled", ""),
    ("leak", "at count since"),
    ("task", "blocked_in at_least at"),
    ("workqueue", "blocked_in at_least at"),
    ("blocked_in", "at_least at"),
];

/// Checks the `written` keys of a `table`, which fills the struct with this `name` and `fields`.
pub(crate) fn check(
    name: &str,
    fields: &[&str],
    table: &FilePosition,
    written: &[&FilePosition],
) -> Result<()> {
    if let Some(unknown) = written.iter().find(|it| !fields.contains(&&*it.key)) {
        let error = unknown.unknown_key("key", fields);
        return Err(match name {
            "StepTable" => error.or_help(format!("a step has one of: {}", list(ACTIONS))),
            "ConditionTable" => {
                error.or_help(format!("a condition has one of: {}", list(SUBJECTS)))
            }
            _ => error,
        });
    }
    let (main_keys, common) = match name {
        "StepTable" => (ACTIONS, "say timeout only mark"),
        "ConditionTable" if table.key == "wait" => (SUBJECTS, ""),
        "ConditionTable" => (SUBJECTS, "say only"),
        _ => return Ok(()),
    };
    let find = |key: &str| written.iter().find(|it| it.key == key);
    if let Some(inner) = find("repeat").filter(|_| table.key == "steps") {
        return Err(inner.key_error("a `repeat` cannot hold another"));
    }
    match main_keys.iter().find(|(main, _)| find(main).is_some()) {
        Some((main, related_keys)) => {
            allow_only(main, &format!("{related_keys} {common}"), written)
        }
        None => Ok(()),
    }
}

/// Refuses any key but `main` and the `others`, which are separated by spaces.
pub(crate) fn allow_only(main: &str, others: &str, written: &[&FilePosition]) -> Result<()> {
    let others = Vec::from_iter(others.split_whitespace());
    let is_allowed = |key: &str| key == main || others.contains(&key);
    let Some(unexpected) = written.iter().find(|it| !is_allowed(&it.key)) else {
        return Ok(());
    };
    let error = unexpected.key_error(format!("`{}` does not go with `{main}`", unexpected.key));
    Err(match others.is_empty() {
        true => error,
        false => error.help(format!("these do: {}", others.join(", "))),
    })
}

/// The error for a table that has none of the `main_keys`.
pub(crate) fn no_main_key(
    table: &FilePosition,
    message: &str,
    main_keys: &[MainKey],
) -> ScenarioError {
    (table.error(message)).help(format!("add one of: {}", list(main_keys)))
}

fn list(main_keys: &[MainKey]) -> String {
    Vec::from_iter(main_keys.iter().map(|(main, _)| *main)).join(", ")
}

/// The error for a condition that has only its subject.
pub(crate) fn no_claim(subject: &FilePosition) -> ScenarioError {
    let key = &subject.key;
    let related_keys = SUBJECTS.iter().filter(|(main, _)| main == key);
    // `count` and the keys after it only qualify a claim.
    let claims = related_keys
        .flat_map(|(_, related_keys)| related_keys.split(' ').take_while(|key| *key != "count"));
    subject
        .error(format!("this condition says nothing about the {key}"))
        .help(format!("add one of: {}", Vec::from_iter(claims).join(", ")))
}
