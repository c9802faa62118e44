//! The results as JUnit XML: a test case for each run.

use maud::html;

use crate::record::{Record, Verdict};

use super::table::TableEntry;
use super::terminal;
use super::text::printable;

/// The text of the XML file.
pub fn junit(entries: &[TableEntry]) -> String {
    let count = |element| {
        entries
            .iter()
            .filter(|entry| failure_element(&entry.record) == Some(element))
            .count()
    };
    let totals = format!(
        r#"name="rockfall" tests="{}" failures="{}" errors="{}" time="{:.3}""#,
        entries.len(),
        count("failure"),
        count("error"),
        entries
            .iter()
            .fold(0.0, |sum, entry| sum + entry.record.seconds),
    );
    let cases: String = entries
        .iter()
        .map(|entry| test_case_xml(entry, entries))
        .collect();
    let suite = format!(
        "  <testsuite {totals} skipped=\"{}\">\n{cases}  </testsuite>\n",
        count("skipped")
    );
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n{suite}</testsuites>\n"
    )
}

/// The JUnit element for a run whose verdict is not the expected one.
fn failure_element(record: &Record) -> Option<&'static str> {
    match record.verdict {
        verdict if verdict == record.expected => None,
        Verdict::Skipped => Some("skipped"),
        Verdict::Inconclusive => Some("error"),
        _ => Some("failure"),
    }
}

fn test_case_xml(entry: &TableEntry, all: &[TableEntry]) -> String {
    let record = &entry.record;
    // CI servers merge cases that have one name, so repeated runs are named with their seeds.
    let is_repeated = all
        .iter()
        .filter(|other| (&other.row, &other.column) == (&entry.row, &entry.column))
        .nth(1)
        .is_some();
    let name = if is_repeated {
        format!("{} seed {}", entry.row, record.seed)
    } else {
        entry.row.clone()
    };
    let message = escape_xml(&format!(
        "{}, expected {}: {}{}",
        record.verdict,
        record.expected,
        record.reason,
        record.idle_rules()
    ));
    let failure_element = failure_element(record)
        .map(|element| format!("      <{element} message=\"{message}\"/>\n"));
    let output = escape_xml(&format!(
        "{}\nevidence: {}",
        terminal::details(record),
        record.folder
    ));
    format!(
        "    <testcase classname=\"{}\" name=\"{}\" time=\"{:.3}\">\n\
         {}      <system-out>{output}</system-out>\n    </testcase>\n",
        escape_xml(&entry.column),
        escape_xml(&name),
        record.seconds,
        failure_element.unwrap_or_default(),
    )
}

fn escape_xml(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    html! { (text) }.into_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::RecordedHostEvent;

    #[test]
    fn a_failed_host_event_is_shown_however_many_others_there_are() {
        let event = |failure: Option<&str>| RecordedHostEvent {
            peer: 3,
            event: "crash".into(),
            happened_at: failure.is_none().then_some(1.0),
            failure: failure.map(String::from),
            ..RecordedHostEvent::default()
        };
        let mut record = Record::default();
        record.host_events.resize(20, event(None));
        record.host_events.push(event(Some("no <answer>")));
        let (row, column) = Default::default();
        let xml = junit(&[TableEntry {
            row,
            column,
            record,
        }]);
        assert!(
            xml.contains("crash on peer3  failed: no &lt;answer&gt;"),
            "{xml}"
        );
        assert!(xml.contains("and 11 more host events"), "{xml}");
    }
}
