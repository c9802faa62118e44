//! One kernel report in the forms that people save and paste. Every form gives the same stack.
//!
//! The first step chooses the form. Each later step overwrites some of its bytes, and the result goes
//! to the `logs` target.

use std::sync::LazyLock;

use rockfall_inspect::kernel_log::{self, FindingKind};

use crate::script::{self, Step};
use crate::{FuzzTarget, logs, read_repo_file, utf16};

/// This module's fuzz target.
pub const TARGET: FuzzTarget = FuzzTarget {
    name: "log_forms",
    body,
    seeds,
    dictionary_files: &["inspect/src/kernel_log/pasted/markup.rs"],
};

/// The forms of one line. `TEXT` is the kernel's message, and `HOST` the machine's name.
const LINE_FORMS: [&str; 8] = [
    "TEXT",
    "[  242.123456] TEXT",
    "<3>[  242.123456][   T31] TEXT",
    "[Mon Jan  5 10:00:00 2026] TEXT",
    "Jan 05 10:00:00 HOST kernel: TEXT",
    "2026-01-05T10:00:00.123456+00:00 HOST kernel: [  242.123456] TEXT",
    "3,1024,242123456,-;TEXT",
    "\x1b[32m[  242.123456] \x1b[0m\x1b[31mTEXT\x1b[0m",
];
const QUOTES: [&str; 4] = ["", "> ", "> > ", "    "];

/// The report's messages, without their timestamps.
static MESSAGES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let log = read_repo_file("examples/hung-task.txt");
    let messages = log.lines().filter_map(|line| line.split_once("] "));
    messages.map(|(_, text)| text.to_owned()).collect()
});

fn body(input: &[u8]) {
    let mut steps = script::steps(input);
    let mut file = form(&mut steps.next().unwrap());
    assert_eq!(
        stack(&file),
        stack(MESSAGES.join("\n").as_bytes()),
        "{}",
        String::from_utf8_lossy(&file)
    );
    for mut step in steps {
        let start = usize::from(step.word()) % file.len();
        let damaged = file.iter_mut().skip(start);
        damaged.zip(step.rest()).for_each(|(old, new)| *old = *new);
    }
    logs::TARGET.run(&file);
}

fn form(step: &mut Step) -> Vec<u8> {
    let (line_form, quote) = (step.pick(&LINE_FORMS), step.pick(&QUOTES));
    let (end, is_json, is_utf16) = (step.pick(&["\n", "\r\n", "\n\n"]), step.flag(), step.flag());
    let letters = step.rest().iter().map(|&it| char::from(it));
    let letters = letters.filter(|it| it.is_ascii_alphanumeric() || ".-".contains(*it));
    let host = format!("h{}", String::from_iter(letters.take(40)));
    let line = |text: &String| match is_json {
        true => serde_json::json!({ "_HOSTNAME": host, "MESSAGE": text }).to_string(),
        false => quote.to_owned() + &line_form.replace("TEXT", text).replace("HOST", &host),
    };
    let text = Vec::from_iter(MESSAGES.iter().map(line)).join(end);
    if is_utf16 { utf16(&text) } else { text.into() }
}

/// The kind and the frames of a file's first finding.
fn stack(file: &[u8]) -> (FindingKind, Vec<String>) {
    let finding = kernel_log::read_pasted(file).0.findings.remove(0);
    (finding.kind, finding.frames)
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |it: u8| script::join(&[vec![it, it / 2, it, it / 7, it / 3], vec![1, it, b'*']]);
    (0..16).map(seed).collect()
}
