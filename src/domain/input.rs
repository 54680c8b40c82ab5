//! Reading what users write, as JSON or TOML, with errors that name the field and the fix.

use std::fmt;

use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde_json::Value;
use serde_path_to_error::Segment;
use toml_parser::lexer::TokenKind;

use super::nesting;
use super::wording::number;

/// The most that an API request, a spec file or a hook's reply may hold.
pub const MAX_BYTES: usize = 4 << 20;
/// The deepest nesting of lists and tables that is read.
pub const MAX_DEPTH: usize = 128;
/// The most values in JSON, or words, marks and line ends in TOML. Once read, each takes up to a few hundred bytes.
const MAX_ITEMS: usize = 250_000;

/// Why some input was refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invalid {
    /// Keys and list positions from the top of the document; empty for the whole of it.
    pub path: Vec<String>,
    pub message: String,
    /// The byte at which the text stopped being JSON or TOML, if that is the fault.
    pub syntax_at: Option<usize>,
}

impl Invalid {
    /// `field` is dotted, as in `stop.timeout`.
    pub fn new(field: &str, message: impl Into<String>) -> Self {
        let path = field.split('.').filter(|key| !key.is_empty()).map(String::from).collect();
        Invalid { path, message: message.into(), syntax_at: None }
    }

    /// The same fault, seen from the table or list that holds `key`.
    #[must_use]
    pub fn under(mut self, key: impl ToString) -> Self {
        self.path.insert(0, key.to_string());
        self
    }

    pub fn field(&self) -> String {
        self.path.join(".")
    }

    /// The path as a JSON Pointer.
    pub fn pointer(&self) -> String {
        self.path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
    }

    fn too_deep() -> Self {
        Invalid::syntax(0, format!("nested more than {MAX_DEPTH} levels deep; flatten it"))
    }

    fn too_many(items: &str) -> Self {
        Invalid::syntax(0, format!("more than {} {items}; pass large data by reference", number(MAX_ITEMS as u64)))
    }

    fn syntax(at: usize, message: String) -> Self {
        Invalid { path: Vec::new(), message, syntax_at: Some(at) }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.field())?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Invalid {}

/// Refuses `field` unless `holds`.
pub fn require(holds: bool, field: &str, message: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, message)) }
}

/// Checks a name that goes into URLs, paths and git refs: a run id, a queue, a recipient.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    let fits = name.len() <= 128
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    require(fits, field, "must be 1 to 128 of A-Z, a-z, 0-9, `.`, `_` and `-`, starting with a letter or digit")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Toml,
}

impl Format {
    /// Reads a whole document. A BOM and CRLF line ends change nothing.
    pub fn read<T: DeserializeOwned>(self, text: &str) -> Result<T, Invalid> {
        let body = text.trim_start_matches('\u{feff}');
        let value = match self {
            Format::Json => json_value(body),
            Format::Toml => check_toml_size(body).and_then(|()| {
                nesting::with_room(body.len(), || toml_value(body))
                    .unwrap_or_else(|error| Err(Invalid::new("", format!("cannot be read now: {error}"))))
            }),
        };
        from_value(value.map_err(|mut invalid| {
            invalid.syntax_at = invalid.syntax_at.map(|at| at + text.len() - body.len());
            invalid
        })?)
    }
}

/// A value as TOML or JSON would have it, such as `5`, `false` or `{window = 4}`. Anything else is text.
pub fn loose(text: &str) -> Value {
    let as_toml = |_| Format::Toml.read::<Value>(&format!("value = {text}")).map(|mut table| table["value"].take());
    Format::Json.read(text).or_else(as_toml).unwrap_or_else(|_| text.into())
}

fn json_value(text: &str) -> Result<Value, Invalid> {
    check_json_size(text)?;
    from_stored(text).map_err(|error| {
        let lines: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        Invalid::syntax(lines + error.column().saturating_sub(1), format!("not valid JSON: {error}"))
    })
}

/// Reads JSON whose depth is already bounded. What was stored wraps users' values in a few more
/// levels than serde_json's own limit allows.
pub fn from_stored<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    let value = T::deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

fn check_json_size(json: &str) -> Result<(), Invalid> {
    let (mut depth, mut values, mut in_string, mut previous) = (0_usize, 1, false, b' ');
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if in_string => _ = bytes.next(),
            b'"' => in_string = !in_string,
            _ if in_string || byte.is_ascii_whitespace() => continue,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        values += usize::from(matches!(previous, b'[' | b'{' | b',') && !matches!(byte, b']' | b'}'));
        previous = byte;
        if depth > MAX_DEPTH {
            return Err(Invalid::too_deep());
        } else if values > MAX_ITEMS {
            return Err(Invalid::too_many("values"));
        }
    }
    Ok(())
}

fn check_toml_size(toml: &str) -> Result<(), Invalid> {
    let tokens = toml_parser::Source::new(toml).lex();
    let mut items = tokens.filter(|token| !matches!(token.kind(), TokenKind::Whitespace | TokenKind::Eof));
    items.nth(MAX_ITEMS).map_or(Ok(()), |_| Err(Invalid::too_many("words, marks and line ends")))
}

fn toml_value(text: &str) -> Result<Value, Invalid> {
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let at = error.span().map_or(0, |span| span.start);
        let line = text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
        Invalid::syntax(at, format!("not valid TOML: {} at line {line}", error.message().trim()))
    })?;
    let root = table.into();
    if toml_depth(&root) > MAX_DEPTH { Err(Invalid::too_deep()) } else { toml_to_json(root) }
}

fn toml_depth(value: &toml::Value) -> usize {
    match value {
        toml::Value::Array(items) => 1 + items.iter().map(toml_depth).max().unwrap_or(0),
        toml::Value::Table(table) => 1 + table.values().map(toml_depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn toml_to_json(value: toml::Value) -> Result<Value, Invalid> {
    Ok(match value {
        // A carriage return left in a multi-line command would reach the shell.
        toml::Value::String(text) => text.replace("\r\n", "\n").into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(_) => return Err(Invalid::new("", "must be a finite number")),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => {
            let items = items.into_iter().enumerate();
            items.map(|(index, item)| toml_to_json(item).map_err(|e| e.under(index))).collect::<Result<_, _>>()?
        }
        toml::Value::Table(table) => {
            let entries =
                table.into_iter().map(|(key, item)| Ok((key.clone(), toml_to_json(item).map_err(|e| e.under(key))?)));
            Value::Object(entries.collect::<Result<_, Invalid>>()?)
        }
    })
}

/// Gives a parsed document its type.
pub fn from_value<'de, T: Deserialize<'de>>(
    value: impl Deserializer<'de, Error = serde_json::Error>,
) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let keys = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } | Segment::Enum { variant: key } => Some(super::text::head(key, 200).into()),
            Segment::Unknown => None,
        });
        explain(keys.collect(), &error.inner().to_string())
    })
}

/// The known name that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |known: &&str| strsim::jaro_winkler(&name.to_lowercase(), known);
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Rewords serde's messages, which quote names in backticks, for people who do not know Rust.
fn explain(mut path: Vec<String>, message: &str) -> Invalid {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let message = match (message.split(" `").next(), quoted.next()) {
        (Some("missing field"), Some(name)) => {
            path.push(name.into());
            "is required".into()
        }
        (Some(fault @ ("unknown field" | "unknown variant")), Some(name)) => {
            let what = if fault == "unknown field" { "field" } else { "value" };
            let name = super::text::head(name, 200);
            match nearest(name, quoted) {
                Some(nearest) => format!("unknown {what} `{name}`; did you mean `{nearest}`?"),
                None => format!("unknown {what} `{name}`"),
            }
        }
        _ => {
            let plain = [
                ("u32", "a whole number, not negative"),
                ("u64", "a whole number, not negative"),
                ("usize", "a whole number, not negative"),
                ("i64", "a whole number"),
                ("f64", "a number"),
                ("a nonzero u32", "a whole number above 0"),
                ("a nonzero u64", "a whole number above 0"),
                ("a sequence", "a list"),
                ("a map", "a table"),
            ];
            let message = super::text::clip(message, 600);
            match message.rsplit_once(", expected ") {
                Some((found, wanted)) if wanted.starts_with("struct ") => format!("{found}, expected a table"),
                Some((found, wanted)) => {
                    let wanted = plain.iter().find(|(rust, _)| *rust == wanted).map_or(wanted, |(_, words)| words);
                    format!("{found}, expected {wanted}")
                }
                None => message.into_owned(),
            }
        }
    };
    Invalid { path, message, syntax_at: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_is_read_up_to_the_limit_and_refused_past_it() {
        let nested = |depth: usize| format!("{}\"[[\\\"\"{}", "[".repeat(depth), "]".repeat(depth));
        assert!(Format::Json.read::<Value>(&nested(MAX_DEPTH)).is_ok());
        let refused = Format::Json.read::<Value>(&nested(MAX_DEPTH + 1)).unwrap_err();
        assert!(refused.message.contains("128 levels"), "{refused}");
    }

    #[test]
    fn a_bom_and_crlf_change_nothing() {
        let clean = "verify = '''\nmake\nmake test\n'''\n";
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        assert_eq!(Format::Toml.read::<Value>(&saved), Format::Toml.read::<Value>(clean));
    }

    #[test]
    fn items_are_counted_exactly_and_text_is_one() {
        let json = |values: usize| format!(r#"[ {{"a,": "[,"}}, [ ], {{}}{}]"#, ",0".repeat(values - 5));
        assert_eq!(check_json_size(&json(MAX_ITEMS)), Ok(()));
        assert!(Format::Json.read::<Value>(&json(MAX_ITEMS + 1)).unwrap_err().message.contains("250,000 values"));
        let toml = |items: usize| format!("a = '{}'{}", ", ".repeat(MAX_ITEMS), "\n".repeat(items - 3));
        assert!(Format::Toml.read::<Value>(&toml(MAX_ITEMS)).is_ok());
        assert!(Format::Toml.read::<Value>(&toml(MAX_ITEMS + 1)).unwrap_err().message.contains("250,000 words"));
    }
}
