//! Drafts a scenario from a capture. rockfall replaces the passive end, with rules that cause the
//! same losses. Whatever the capture cannot show is marked as a guess.

use rockfall_format::document::{
    ConditionTable, Document, Located, StepTable, fault, list, literal, literals, template,
};

use super::text::end_name;
use super::{ConnectionSummary, Summary};

/// Drafts from the connection that needs the most rules. `None` if no connection needs any.
pub fn draft(summary: &Summary) -> Option<String> {
    let with_losses = summary.connections.iter().filter(|it| !it.rules.is_empty());
    let connection = with_losses.rev().max_by_key(|it| it.rules.len())?;
    let [active, passive] = [0, 1].map(|index| end_name(&connection.ends, index));
    let (frame, ending) = (connection.first_frame, &connection.ending);
    let named = |(rule, number)| Located::from(fault(&format!("{rule} name=loss-{number}")));
    let mut faults = Vec::from_iter(connection.rules.iter().zip(1..).map(named));
    faults[0].comment =
        Some("GUESS: a capture shows what was sent again, and not where it was lost.".into());
    let has_fired = |number: usize| ConditionTable {
        fault: literal(&format!("loss-{number}")),
        hits: literal("1.."),
        ..ConditionTable::default()
    };
    let document = Document {
        about: literal(&format!(
            "Drafted from the connection that begins at frame {frame} of a capture, where: {ending}.\n\
             rockfall stands for {passive}, and the peer for {active}."
        )),
        services: literals(["accept"]),
        require: list((1..=faults.len()).map(has_fired)),
        fault: list(faults),
        step: list(steps(connection)),
        symptom: list([Located::commented(
            "GUESS: put here what the program did wrong, such as `completion = 12` or `running = true`.",
            has_fired(1),
        )]),
        ..Document::titled(&format!(
            "The losses between {active} and {passive}, caused again"
        ))
    };
    Some(document.to_toml())
}

fn steps(connection: &ConnectionSummary) -> [Located<StepTable>; 3] {
    let flags = workload_flags(connection);
    let start = StepTable {
        start: literal("app"),
        peer: template(format!("rockfall guest connect ${{rockfall.ip}} {flags}")),
        ..StepTable::default()
    };
    let first_loss = StepTable::waiting_for(ConditionTable {
        fault: literal("loss-1"),
        matches: template(1),
        ..ConditionTable::default()
    });
    let end = StepTable {
        timeout: literal("2m"),
        optional: template(true),
        ..StepTable::waiting_for(ConditionTable::process_is_running("app", false))
    };
    let traffic_guess = "GUESS: one kind and size of request stands for the real program's traffic. Only the peer posts\n\
        requests here, so a rule for the other end's needs a workload of your own.";
    [
        Located::commented(traffic_guess, start),
        first_loss.into(),
        Located::commented("GUESS: how long the program is given.", end),
    ]
}

/// Flags for the `connect` workload, to imitate the active end's operation with the most bytes.
fn workload_flags(connection: &ConnectionSummary) -> String {
    let traffic = connection.traffic.iter().find(|traffic| traffic.from == 0);
    let operations = traffic.into_iter().flat_map(|traffic| &traffic.operations);
    let usable = operations.filter(|(name, _)| ["SEND", "WRITE", "READ"].contains(name));
    let Some((name, biggest)) = usable.clone().max_by_key(|(_, it)| it.bytes) else {
        return "--count 0".to_owned();
    };
    let size = (biggest.bytes / biggest.count.max(1)).min(1 << 20);
    let count = usable.map(|(_, it)| it.count).sum::<u64>().clamp(1, 10_000);
    format!("--op {} --size {size} --count {count}", name.to_lowercase())
}
