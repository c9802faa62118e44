//! `${NAME}`: putting parameters into text, regular expressions and shell commands.
//!
//! A value is data. It is never read as shell or as a pattern, and never expanded again.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{BuiltIns, ScenarioError, shell};

/// A mistake in a template, with the words of the template to point at.
pub(super) type TemplateError<'t> = (ScenarioError, &'t str);

/// The parameters and the usual built-in names, with their values. The names of further hosts and
/// NICs are many, so those are looked up only when a template has one.
#[derive(Debug, Default)]
pub(super) struct Values(
    pub(super) BTreeMap<String, String>,
    pub(super) Option<BuiltIns>,
);

enum Piece<'a> {
    Literal(&'a str),
    Value(Cow<'a, str>),
}

impl Values {
    pub(super) fn text<'t>(&self, template: &'t str) -> Result<String, TemplateError<'t>> {
        self.join(template, str::to_owned)
    }

    pub(super) fn pattern<'t>(&self, template: &'t str) -> Result<String, TemplateError<'t>> {
        self.join(template, regex::escape)
    }

    /// A script for `sh -c`.
    pub(super) fn script<'t>(&self, template: &'t str) -> Result<String, TemplateError<'t>> {
        let (mut command, mut values) = (String::new(), Vec::new());
        for piece in self.pieces(template)? {
            match piece {
                Piece::Literal(text) => command.push_str(text),
                Piece::Value(value) => {
                    command.push(shell::VALUE_MARKER);
                    values.push(value);
                }
            }
        }
        shell::script(&command, &Vec::from_iter(values.iter().map(AsRef::as_ref)))
            .map_err(|why| (ScenarioError::new(why.to_string()), template))
    }

    /// The total length of the values that the template would insert. 0 if it is invalid.
    pub(super) fn inserted_len(&self, template: &str) -> usize {
        let pieces = self.pieces(template).unwrap_or_default().into_iter();
        let lengths = pieces.map(|piece| match piece {
            Piece::Literal(_) => 0,
            Piece::Value(value) => value.len(),
        });
        lengths.sum()
    }

    fn join<'t>(
        &self,
        template: &'t str,
        value: fn(&str) -> String,
    ) -> Result<String, TemplateError<'t>> {
        let pieces = self.pieces(template)?.into_iter();
        let texts = pieces.map(|piece| match piece {
            Piece::Literal(text) => text.to_owned(),
            Piece::Value(text) => value(&text),
        });
        Ok(texts.collect())
    }

    fn pieces<'a, 't: 'a>(
        &'a self,
        template: &'t str,
    ) -> Result<Vec<Piece<'a>>, TemplateError<'t>> {
        let mut pieces = Vec::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                pieces.extend([Piece::Literal(before), Piece::Literal("${")]);
                rest = after;
                continue;
            }
            let Some((name, after)) = after.split_once('}') else {
                return Err((
                    ScenarioError::new("this `${` has no `}`")
                        .help("write `$${` for a literal `${`"),
                    "${",
                ));
            };
            let unknown = || {
                let error = ScenarioError::unknown("parameter", name, self.0.keys());
                (error.and_help("for a shell's `${`, write `$${`"), name)
            };
            let listed = self.0.get(name).map(Cow::from);
            let value = listed.or_else(|| self.1.as_ref()?.host_value(name).map(Cow::from));
            pieces.extend([
                Piece::Literal(before),
                Piece::Value(value.ok_or_else(unknown)?),
            ]);
            rest = after;
        }
        pieces.push(Piece::Literal(rest));
        Ok(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(value: &str) -> Values {
        Values([("v".to_owned(), value.to_owned())].into(), None)
    }

    #[test]
    fn a_value_in_a_pattern_matches_itself() {
        assert_eq!(values("1.2").pattern("^${v}$${x}").unwrap(), r"^1\.2${x}");
    }
}
