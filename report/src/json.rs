//! What `inspect --json` prints about a capture, a run or a kernel log.

use rockfall_inspect::capture::Summary;
use rockfall_inspect::kernel_log::{Finding, PastedLog, Signature};
use serde::Serialize;

use crate::record::Record;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Inspected<'a> {
    Capture(&'a Summary),
    Run {
        #[serde(flatten)]
        record: &'a Record,
        capture: &'a Summary,
    },
    KernelLog {
        findings: Vec<FindingJson<'a>>,
        findings_omitted: u64,
        idle_tasks: u64,
    },
}

#[derive(Serialize)]
struct FindingJson<'a> {
    #[serde(flatten)]
    finding: &'a Finding,
    /// The first of `matches`. If there is none, each of its keys is null.
    #[serde(flatten)]
    best: MatchJson<'a>,
    matches: Vec<MatchJson<'a>>,
}

#[derive(Clone, Default, Serialize)]
struct MatchJson<'a> {
    scenario: Option<&'a str>,
    fidelity: Option<&'a str>,
    rests_on: Option<String>,
}

/// The JSON form of a capture's summary.
pub fn capture_json(summary: &Summary) -> impl Serialize {
    Inspected::Capture(summary)
}

/// The JSON form of a run, with the summary of its capture.
pub fn run_json<'a>(record: &'a Record, capture: &'a Summary) -> impl Serialize {
    Inspected::Run { record, capture }
}

/// The JSON form of a kernel log. Each finding names the scenarios whose signatures match it.
pub fn log_json<'a>(log: &'a PastedLog, signatures: &'a [Signature]) -> impl Serialize {
    let with_matches = |finding| {
        let matching = Signature::matching(signatures, finding).into_iter();
        let matches = Vec::from_iter(matching.map(|signature| MatchJson {
            scenario: Some(&signature.scenario),
            fidelity: signature.fidelity,
            rests_on: Some(signature.grounds(finding)),
        }));
        FindingJson {
            finding,
            best: matches.first().cloned().unwrap_or_default(),
            matches,
        }
    };
    Inspected::KernelLog {
        findings: log.findings.iter().map(with_matches).collect(),
        findings_omitted: log.left_out,
        idle_tasks: log.idle_tasks,
    }
}
