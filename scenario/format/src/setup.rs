//! Shared set-up: a scenario takes its first steps, and what they need, from another scenario.
//!
//! A set-up may have a set-up, so the files form a chain. A file's *depth* is its place in the
//! chain, and the scenario itself has depth 0. Spans count as if the texts followed one another, so
//! a span alone says which file it is in.

use std::iter::once;

use crate::document::{Document, FilePosition, Located, StepTable, Template, elements};
use crate::parse::{Layer, parse};
use crate::source::MAX_FILE_BYTES;
use crate::{Result, ScenarioError, Source};

const MAX_SETUPS: usize = 4;

/// A scenario with its set-ups merged in.
#[derive(Clone, Debug)]
pub(crate) struct Merged {
    /// The merged document, without the key `setup`.
    pub(crate) document: Document,
    /// The set-ups, in the order of their depth.
    pub(crate) setups: Vec<Source>,
}

/// Whether a scenario inherits this top-level key from its set-up.
pub(crate) fn is_inherited_key(key: &str) -> bool {
    ["params", "services", "step"].contains(&key) || key.starts_with("peer")
}

/// The prefix of the names that rockfall generates for a file's processes and parameters.
fn name_prefix(depth: usize) -> String {
    match depth {
        0 => String::new(),
        1 => "setup-".into(),
        _ => format!("setup{depth}-"),
    }
}

impl FilePosition {
    /// The name of a process that has no `start`, and whose command is here.
    pub(crate) fn process_name(&self) -> String {
        format!("{}line-{}", name_prefix(self.depth), self.line)
    }

    /// The file of the set-up that this position is in, if it is in one.
    pub(crate) fn setup_among(&self, setups: &[Source]) -> Option<String> {
        Some(setups.get(self.depth.checked_sub(1)?)?.origin().to_owned())
    }
}

/// Merges a scenario with its set-ups. An error already names the file that it is in.
pub(crate) fn merge(scenario: &Source) -> Result<Merged> {
    let (setups, mut own_documents) = read_chain(scenario)?;
    let sources = Vec::from_iter(once(scenario).chain(&setups));
    let here_params =
        Vec::from_iter((0..sources.len()).map(|depth| here_param_name(depth, &own_documents)));
    let setup_until_marks = Vec::from_iter(own_documents.iter().map(|it| it.setup_until.clone()));
    let mut document = match setups.is_empty() {
        true => own_documents.swap_remove(0),
        false => {
            parse(&layers(&sources, &here_params)).map_err(|it| show(it, scenario, &setups))?
        }
    };
    for (depth, mark) in setup_until_marks.iter().enumerate().rev() {
        if let Some(mark) = mark {
            cut_setup(&mut document, depth, mark).map_err(|it| sources[depth].show_alone(it))?;
        }
    }
    if let Some(key) = document.setup.take() {
        let written = document.to_toml();
        for (source, home) in sources.iter().zip(&here_params).skip(1) {
            if written.contains(&format!("${{{home}}}")) {
                document.set_param(home, &source.folder().display().to_string());
            }
        }
        // A run saves the merged document as one file, which must be small enough to read again.
        if written.len() as u64 > MAX_FILE_BYTES {
            let error = key.error("this scenario and its set-up are over 1 MiB together");
            return Err(scenario.show_alone(error.help("move long scripts into files")));
        }
    }
    Ok(Merged { document, setups })
}

/// Lets an error show the lines that it points at, in whichever file has them.
pub(crate) fn show(
    mut error: ScenarioError,
    scenario: &Source,
    setups: &[Source],
) -> ScenarioError {
    let mut source = scenario;
    for next in setups {
        if !error.rebase_span(span_length(source)) {
            break;
        }
        source = next;
    }
    source.show_alone(error)
}

/// The text's length plus one, because a span may begin at the end of the text.
fn span_length(source: &Source) -> usize {
    source.text().len() + 1
}

/// The set-ups, and the document of each file alone, that of `scenario` included.
fn read_chain(scenario: &Source) -> Result<(Vec<Source>, Vec<Document>)> {
    let (mut setups, mut documents) = (Vec::new(), Vec::new());
    loop {
        let last = setups.last().unwrap_or(scenario);
        let document = parse(&[Layer::alone(last.text())]).map_err(|it| last.show_alone(it))?;
        let key = document.setup.clone();
        documents.push(document);
        let Some(key) = key else {
            return Ok((setups, documents));
        };
        let refuse = |error: ScenarioError| last.show_alone(error.at(key.span()));
        let next = last.find_setup(&key.value).map_err(refuse)?;
        let chain = || once(scenario).chain(&setups);
        let path = Vec::from_iter(chain().chain([&next]).map(Source::origin)).join(" -> ");
        if chain().any(|earlier| earlier.is_same_as(&next)) {
            let error = ScenarioError::new(format!("the set-ups form a cycle: {path}"));
            return Err(refuse(error.help("remove one `setup`")));
        }
        if setups.len() == MAX_SETUPS {
            let error = ScenarioError::new(format!("over {MAX_SETUPS} set-ups in a row: {path}"));
            return Err(refuse(error.help("join two of the files")));
        }
        setups.push(next);
    }
}

/// The parameter that takes the place of a set-up's `${here}`. No file has that name already.
fn here_param_name(depth: usize, documents: &[Document]) -> String {
    let first = format!("{}home", name_prefix(depth));
    let params = || documents.iter().flat_map(|it| &it.params);
    let (mut name, mut number) = (first.clone(), 1);
    while params().any(|params| params.contains_key(&name)) {
        number += 1;
        name = format!("{first}-{number}");
    }
    name
}

fn layers<'a>(sources: &[&'a Source], here_params: &'a [String]) -> Vec<Layer<'a>> {
    let mut offset = 0;
    let layer = |(depth, source): (usize, &&'a Source)| {
        let layer = Layer {
            depth,
            offset,
            here: (depth > 0).then(|| (source.folder(), here_params[depth].as_str())),
            ..Layer::alone(source.text())
        };
        offset += span_length(source);
        layer
    };
    sources.iter().enumerate().map(layer).collect()
}

/// Applies the `setup_until` of the file at `depth`. That of the scenario itself is only checked.
fn cut_setup(document: &mut Document, depth: usize, mark: &Template) -> Result<()> {
    let steps = elements(&document.step);
    let count = steps.partition_point(|step| step.position.depth >= depth);
    let mark_of = |step: &Located<StepTable>| step.value.mark.as_ref().map(|it| it.value.clone());
    let marks = Vec::from_iter(steps[..count].iter().map(mark_of));
    let Some(end) = marks.iter().position(|it| it.as_ref() == Some(&mark.value)) else {
        let error = ScenarioError::unknown("mark", &mark.value, marks.iter().flatten());
        return Err(error.at(mark.span()));
    };
    if let Some(steps) = document.step.as_mut().filter(|_| depth > 0) {
        steps.value.drain(end..count);
    }
    Ok(())
}
