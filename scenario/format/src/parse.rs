//! From text to a [`Document`].
//!
//! `toml` parses the text, and serde fills the document from the parsed tree. The deserializer is
//! our own, because that of `toml` gives no position for a key, and reads `kernel = 6.10` as 6.1.
//!
//! The deserializer also merges a scenario with its set-ups, because it knows each key's type:
//! lists are joined, tables are merged key by key, and of other values the scenario's own wins.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use indexmap::IndexMap;
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use toml::de::{DeString, DeTable, DeValue};

use crate::bounds::Quantity;
use crate::document::{Document, FilePosition, escape};
use crate::quotas::Quota;
use crate::write::with_here_as;
use crate::{Result, ScenarioError, keys, setup};

/// The newest format that this rockfall reads.
pub(crate) const FORMAT: u64 = 1;

/// One of the files that make up a document.
pub(crate) struct Layer<'a> {
    pub(crate) text: &'a str,
    /// The offset of each line feed in the text.
    pub(crate) line_ends: Vec<usize>,
    pub(crate) depth: usize,
    /// Where this text begins if the chain's texts follow one another. It is added to each span.
    pub(crate) offset: usize,
    /// For a set-up: its folder, and the parameter that takes the place of `${here}`.
    pub(crate) here: Option<(&'a Path, &'a str)>,
}

impl<'a> Layer<'a> {
    pub(crate) fn alone(text: &'a str) -> Self {
        Self {
            text,
            line_ends: text.match_indices('\n').map(|(end, _)| end).collect(),
            depth: 0,
            offset: 0,
            here: None,
        }
    }

    fn span(&self, in_text: Range<usize>) -> Range<usize> {
        self.offset + in_text.start..self.offset + in_text.end
    }
}

/// `layers` are a scenario and then its set-ups. If there are several, each must have been parsed
/// alone before.
pub(crate) fn parse(layers: &[Layer]) -> Result<Document> {
    let mut trees = Vec::new();
    for layer in layers {
        let table =
            DeTable::parse(layer.text).map_err(|error| toml_syntax_error(layer.text, &error))?;
        let mut table = table.into_inner();
        if layer.depth > 0 {
            let is_inherited =
                |(key, _): &(toml::Spanned<DeString>, _)| setup::is_inherited_key(key.get_ref());
            table = table.into_iter().filter(is_inherited).collect();
        }
        trees.push(DeValue::Table(table));
    }
    let list_quota = &Quota::new(10_000, "steps, checks and other entries of lists");
    let tops = layers.iter().zip(&trees).map(|(layer, value)| TomlEntry {
        position: FilePosition::default(),
        value,
        layer,
        is_param: false,
        inherited: None,
        list_quota,
    });
    let top = tops.rev().reduce(|setup, own| own.overriding(Some(setup)));
    let top = top.expect("the scenario itself is a layer");
    check_format(&top)?;
    Document::deserialize(top)
}

/// The help names look-alike characters, which text pasted from a web page or a chat often has.
fn toml_syntax_error(text: &str, error: &toml::de::Error) -> ScenarioError {
    let span = error.span().unwrap_or_default();
    let start = text[..text.floor_char_boundary(span.start)]
        .rfind('\n')
        .map_or(0, |end| end + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let error = ScenarioError::new(format!("this is not TOML: {}", error.message())).at(span);
    if line.starts_with("```") {
        error.help("remove the Markdown fence around the scenario")
    } else if line.contains(['“', '”', '‘', '’']) {
        error.help("this line has curly quotes; use plain ones")
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        error.help("this line has a no-break or other special space; use a plain one")
    } else {
        error
    }
}

/// The format is checked first, so that a newer file's keys are not reported as unknown.
fn check_format(top: &TomlEntry) -> Result<()> {
    let mut entries = top.table()?.into_iter();
    let format = entries.find(|entry| entry.position.key == "format");
    let format = format.ok_or_else(|| top.position.missing("format", "1"))?;
    let position = &format.position;
    match u64::parse(format.text()?.trim()).map_err(|why| position.error(why))? {
        FORMAT => Ok(()),
        0 => Err(position.error("there is no format 0").suggest("1")),
        newer => {
            let version = env!("CARGO_PKG_VERSION");
            let error = position.error(format!(
                "this scenario is in format {newer}, \
                 and rockfall {version} reads only format {FORMAT}"
            ));
            Err(error.help("use a newer rockfall"))
        }
    }
}

/// A value of the parsed tree. An element of an array has the array's key.
#[derive(Clone)]
struct TomlEntry<'a> {
    position: FilePosition,
    value: &'a DeValue<'a>,
    layer: &'a Layer<'a>,
    /// Whether this is `params`, or within it.
    is_param: bool,
    /// The value of the same key in the set-up.
    inherited: Option<Box<Self>>,
    list_quota: &'a Quota,
}

impl<'a> TomlEntry<'a> {
    fn child(&self, value: &'a toml::Spanned<DeValue<'a>>) -> Self {
        let layer = self.layer;
        let position = FilePosition {
            span: layer.span(value.span()),
            line: 1 + (layer.line_ends).partition_point(|&end| end < value.span().start),
            depth: layer.depth,
            ..self.position.clone()
        };
        Self {
            position,
            value: value.get_ref(),
            inherited: None,
            ..*self
        }
    }

    fn overriding(mut self, inherited: Option<Self>) -> Self {
        self.inherited = inherited.map(Box::new);
        self
    }

    /// The entries of a table: those that only the set-up has, and then its own as they were written.
    fn table(&self) -> Result<Vec<Self>> {
        let table = self.value.as_table();
        let setup = self.inherited.as_ref().filter(|it| it.value.is_table());
        let inherited = setup.map_or(Ok(Vec::new()), |it| it.table())?.into_iter();
        let mut inherited: IndexMap<_, _> =
            (inherited.map(|it| (it.position.key.clone(), Some(it)))).collect();
        let mut entries = Vec::new();
        for (key, value) in table.ok_or_else(|| self.wrong_type("a table"))? {
            let mut entry = self.child(value);
            entry.position.key = key.get_ref().to_string();
            entry.position.key_span = self.layer.span(key.span());
            entry.is_param |= entry.position.key == "params";
            let same_key = inherited.get_mut(&entry.position.key);
            entries.push(entry.overriding(same_key.and_then(Option::take)));
        }
        entries.sort_by_key(|entry| entry.position.key_span.start);
        Ok(inherited.into_values().flatten().chain(entries).collect())
    }

    /// The elements of a list: the set-up's, and then its own, except a text that the set-up has.
    fn list(mut self) -> Result<Vec<Self>> {
        let array = self.value.as_array();
        (self.list_quota).spend(array.map_or(1, |array| array.len()), &self.position)?;
        let mut elements = (self.inherited.take()).map_or(Ok(Vec::new()), |it| it.list())?;
        let own = match array {
            Some(array) => array.iter().map(|value| self.child(value)).collect(),
            None => vec![self],
        };
        let text = |it: &Self| it.value.as_str().and_then(|_| it.text().ok());
        let known: HashSet<_> = elements.iter().filter_map(text).collect();
        let is_new = |it: &Self| text(it).is_none_or(|text| !known.contains(&text));
        elements.extend(own.into_iter().filter(is_new));
        Ok(elements)
    }

    /// A string, a number or a flag, as text.
    fn text(&self) -> Result<String> {
        let position = &self.position;
        match self.value {
            DeValue::String(text) if text.contains('\0') => {
                Err(position.error("a NUL character cannot be part of a value"))
            }
            DeValue::String(text) => Ok(match self.layer.here {
                None => text.to_string(),
                // A parameter cannot refer to another, so it gets the folder itself.
                Some((folder, _)) if self.is_param => {
                    with_here_as(text, &escape(&folder.display().to_string()))
                }
                Some((_, param)) => with_here_as(text, &format!("${{{param}}}")),
            }),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| position.error("this number is too large")),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            _ => Err(self.wrong_type("a string or a number")),
        }
    }

    fn wrong_type(&self, expected: &str) -> ScenarioError {
        let (key, found) = (&self.position.key, self.value.type_str());
        (self.position).error(format!(
            "`{key}` must be {expected}, but its type here is {found}"
        ))
    }
}

fn visit_table<'de, V: Visitor<'de>>(entries: Vec<TomlEntry>, visitor: V) -> Result<V::Value> {
    let pairs = entries.into_iter().map(|it| (it.position.key.clone(), it));
    visitor.visit_map(MapDeserializer::new(pairs))
}

impl<'de> Deserializer<'de> for TomlEntry<'_> {
    type Error = ScenarioError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_string(self.text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visit_table(self.table()?, visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(SeqDeserializer::new(self.list()?.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match name {
            // Both fields, the position and the value, are read from this entry.
            "Located" => visitor.visit_seq(SeqDeserializer::new([self.clone(), self].into_iter())),
            "FilePosition" => toml::Value::try_from(self.position)
                .map_err(ScenarioError::new)?
                .deserialize_any(visitor)
                .map_err(ScenarioError::new),
            _ => {
                let entries = self.table()?;
                let written = Vec::from_iter(entries.iter().map(|entry| &entry.position));
                keys::check(name, fields, &self.position, &written)?;
                visit_table(entries, visitor)
            }
        }
    }

    /// The document's only enum is `TextOr`.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let variant = self.value.as_table().map_or("Text", |_| "Table");
        let tagged = MapDeserializer::new([(variant, self)].into_iter());
        visitor.visit_enum(MapAccessDeserializer::new(tagged))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct newtype_struct tuple tuple_struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, ScenarioError> for TomlEntry<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
