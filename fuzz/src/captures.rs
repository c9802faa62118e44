//! Captures, through all that `inspect` does with one: the summary, the page and the draft.

use rockfall_apps as apps;
use rockfall_host::Capture;
use rockfall_inspect::capture::{self, Analysis, CapturedFrame, Summary};
use rockfall_report::{self as report, Packets};
use rockfall_sim::Sim;
use rockfall_wire::icrc;

use crate::{FuzzTarget, read_files_in, rules, scenarios};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "captures",
    body,
    seeds,
    dictionary_files: &[],
};

/// Seeds are truncated to this length. A real capture may be truncated too.
const SEED_BYTES: usize = 6000;

fn body(input: &[u8]) {
    let Ok(packets) = Packets::of_capture(input) else {
        return;
    };
    assert!(!report::capture_page("fuzzed", &packets).contains("<script"));
    render_all(&packets.summary);

    // Again with every ICRC corrected, so that damaged packets also reach the flow analysis.
    let mut analysis = Analysis::of_sniffer();
    let warnings = capture::read_frames(input, |record| {
        let mut frame = record.frame.to_vec();
        icrc::seal(&mut frame);
        let frame = &frame;
        analysis.see(&CapturedFrame { frame, ..*record });
    });
    render_all(&analysis.finish(warnings.unwrap()));
}

fn render_all(summary: &Summary) {
    drop(summary.to_string());
    serde_json::to_string(summary).unwrap();
    scenarios::assert_parses(capture::draft(summary));
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = read_files_in("wire/tests/rxe");
    seeds.extend(rules::examples().step_by(2).filter_map(simulated_capture));
    seeds.iter_mut().for_each(|seed| seed.truncate(SEED_BYTES));
    seeds
}

/// Our capture of a ping under a rule, for 100 simulator steps. `None` if the rule is refused.
fn simulated_capture(rule: &str) -> Option<Vec<u8>> {
    let mut sim = Sim::new();
    for _ in 0..2 {
        sim.add_default(0).unwrap();
    }
    let (now, server) = (sim.now(), sim.node(0).device().address());
    let rules = sim.node_mut(0).faults_mut();
    rules.add(now, rule.parse().unwrap()).ok()?;
    let once = [("count".to_owned(), "1".to_owned())];
    let apps = [
        apps::service("rping", None, &[]),
        apps::client("rping", None, &once, server),
    ];
    for (end, app) in apps.into_iter().enumerate() {
        sim.node_mut(end).start(now, app.unwrap()).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut capture = Capture::create(file.path()).unwrap();
    for _ in 0..100 {
        sim.step(now + std::time::Duration::from_secs(60), &mut capture);
    }
    capture.finish().unwrap();
    Some(std::fs::read(file.path()).unwrap())
}
