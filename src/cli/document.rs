//! A TOML or JSON file, and errors that point into it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_json::Value;
use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

use super::exit::usage;
use super::term::{Text, safe};
use crate::domain::input::{Format, Invalid, MAX_BYTES};

/// An error, drawn under the line that it is about.
#[derive(Debug, thiserror::Error)]
#[error("the file is not valid")]
pub struct Annotated(pub Text);

pub struct Document {
    pub name: String,
    text: String,
    format: Format,
}

/// Reads a file of at most 4 MiB, less any BOM. `-` is stdin.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let name = path.display();
    let source: io::Result<Box<dyn Read>> =
        if path == "-" { Ok(Box::new(io::stdin())) } else { File::open(path).map(|file| Box::new(file) as _) };
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| usage(format!("cannot read {name}: {error}")))? > MAX_BYTES {
        return Err(usage(format!("{name} is larger than 4 MiB; pass large data by reference")));
    }
    // UTF-16 without a BOM passes for UTF-8 that is full of NULs.
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| usage(format!("{name} is not UTF-8 text (UTF-16, perhaps); save it as UTF-8")))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

impl Document {
    /// The suffix gives the format. Without a known one, text that starts with `{` is JSON.
    pub fn open(path: &Path) -> anyhow::Result<Document> {
        let text = read_text(path)?;
        let format = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") => Format::Json,
            Some("toml") => Format::Toml,
            Some("yaml" | "yml") => return Err(usage(format!("{} is YAML; write TOML or JSON", path.display()))),
            _ if text.trim_start().starts_with('{') => Format::Json,
            _ => Format::Toml,
        };
        Ok(Document { name: path.display().to_string(), text, format })
    }

    pub fn value(&self) -> anyhow::Result<Value> {
        self.format.read(&self.text).map_err(|invalid| self.blame(&invalid))
    }

    /// The error to report for a fault in this file.
    pub fn blame(&self, invalid: &Invalid) -> anyhow::Error {
        let wants_key = invalid.message.starts_with("unknown field");
        let span = match (invalid.syntax_at, self.format) {
            (Some(at), _) => Some(self.text.floor_char_boundary(at)).map(|at| at..at),
            (None, Format::Toml) => find_in_toml(&self.text, &invalid.path, wants_key),
            (None, Format::Json) => find_in_json(&self.text, &invalid.path, wants_key),
        };
        let Some(span) = span else { return usage(format!("{}: {invalid}", self.name)) };
        // Drawing takes memory for each line that it is given. The first of a long value is enough to find it by.
        let (above, before) =
            self.text[..span.start].split_at(self.text[..span.start].rfind('\n').map_or(0, |at| at + 1));
        let [marked, rest] = [&self.text[span.clone()], &self.text[span.start..]].map(|text| text.lines().next());
        // Making text safe changes its length, so each part is measured afterwards.
        let [before, marked, rest] = [Some(before), marked, rest].map(|part| safe(part.unwrap_or_default()));
        let mark = AnnotationKind::Primary.span(before.len()..before.len() + marked.len().min(rest.len()));
        let snippet = Snippet::source(format!("{before}{rest}\n")).line_start(above.lines().count() + 1);
        let snippet = snippet.path(safe(&self.name)).annotation(mark);
        let report = [Level::ERROR.primary_title(safe(&invalid.to_string())).element(snippet)];
        Annotated(Text::drawn(Renderer::styled().render(&report))).into()
    }
}

/// Where `path` is written, or else the nearest table or list around it.
fn find_in_toml(text: &str, path: &[String], wants_key: bool) -> Option<Range<usize>> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let (mut value, mut span) = (&root, None);
    for step in path {
        let inner = match value {
            DeValue::Table(table) => {
                table.iter().find(|(key, _)| key.get_ref() == step).map(|(key, item)| (key.span(), item))
            }
            DeValue::Array(items) => {
                step.parse().ok().and_then(|n: usize| items.get(n)).map(|item| (item.span(), item))
            }
            _ => None,
        };
        let Some((key, item)) = inner else { break };
        (value, span) = (item.get_ref(), Some(if wants_key { key } else { item.span() }));
    }
    span
}

fn find_in_json(text: &str, path: &[String], wants_key: bool) -> Option<Range<usize>> {
    let (mut value, mut span) = (text, None);
    for step in path {
        let field = || serde_json::from_str::<HashMap<String, &RawValue>>(value).ok()?.remove(step);
        let item = || serde_json::from_str::<Vec<&RawValue>>(value).ok()?.get(step.parse::<usize>().ok()?).copied();
        let Some(inner) = field().or_else(item) else { break };
        value = inner.get();
        let start = value.as_ptr().addr() - text.as_ptr().addr();
        let key = format!("\"{step}\"");
        let key = text[..start].rfind(&key).filter(|_| wants_key).map(|at| at..at + key.len());
        span = Some(key.unwrap_or(start..start + value.len()));
    }
    span
}
