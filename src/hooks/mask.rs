//! Keeps secret values out of what hooks print and reply.

use std::borrow::Cow;
use std::ops::Range;

use serde_json::Value;

use crate::domain::call::Reply;
use crate::domain::input::{Format, Invalid, MAX_BYTES};
use crate::domain::spec::{MASK, Spec, names_a_secret};

#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// The values of the spec's `pass_env`.
    pub fn passed_by(spec: &Spec) -> Secrets {
        let mut secrets = Secrets::default();
        for name in &spec.pass_env {
            if let Some(value) = std::env::var_os(name) {
                secrets.add(name, &value.to_string_lossy());
            }
        }
        secrets
    }

    /// Masking a setting such as `CI=1` or `MODE=test` would garble all output, so a short value counts only under a
    /// name that suggests a credential.
    pub fn add(&mut self, name: &str, value: &str) {
        let value = value.trim();
        if value.len() >= if names_a_secret(name) { 3 } else { 6 } {
            let quoted = Value::from(value).to_string();
            self.0.extend([value.into(), quoted[1..quoted.len() - 1].into()]);
            self.0.dedup();
        }
    }

    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match self.find(text.as_bytes()).as_slice() {
            [] => text.into(),
            found => String::from_utf8_lossy(&replace(text.as_bytes(), found)).into_owned().into(),
        }
    }

    pub fn mask_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(text).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    self.mask_value(&mut field);
                    fields.insert(self.mask(&key).into_owned(), field);
                }
            }
            _ => {}
        }
    }

    /// Reads a reply. It is masked once parsed, so that no JSON escape can carry a secret past.
    pub fn read_reply(&self, bytes: &[u8]) -> Result<Reply, Invalid> {
        if self.0.is_empty() || bytes.len() > MAX_BYTES || bytes.trim_ascii().is_empty() {
            return Reply::from_json(bytes);
        }
        let mut value: Value = Format::Json.read(&String::from_utf8_lossy(bytes))?;
        match value.as_object_mut() {
            Some(fields) => fields.values_mut().for_each(|field| self.mask_value(field)),
            None => self.mask_value(&mut value),
        }
        Reply::from_value(&value)
    }

    /// Where secrets lie, in order, with overlaps joined.
    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let places = |secret: &String| {
            memchr::memmem::find_iter(bytes, secret).map(|start| start..start + secret.len()).collect::<Vec<_>>()
        };
        let mut found: Vec<_> = self.0.iter().flat_map(places).collect();
        found.sort_by_key(|place| place.start);
        found.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        found
    }

    /// The length of the longest end of `bytes` that may be the start of a secret.
    fn open_end(&self, bytes: &[u8]) -> usize {
        let begun =
            |secret: &String| (1..secret.len()).rev().find(|&length| bytes.ends_with(&secret.as_bytes()[..length]));
        self.0.iter().filter_map(begun).max().unwrap_or(0)
    }
}

fn replace(bytes: &[u8], places: &[Range<usize>]) -> Vec<u8> {
    let (mut masked, mut from) = (Vec::with_capacity(bytes.len()), 0);
    for place in places {
        masked.extend_from_slice(&bytes[from..place.start]);
        masked.extend_from_slice(MASK.as_bytes());
        from = place.end;
    }
    masked.extend_from_slice(&bytes[from..]);
    masked
}

/// The length of `bytes` without a last character that is only begun.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let begun = |start: &usize| {
        str::from_utf8(&bytes[*start..]).is_err_and(|e| e.valid_up_to() == 0 && e.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(begun).unwrap_or(bytes.len())
}

/// Masks a stream. It holds back what may be the start of a secret, or of a character, until the rest comes.
pub struct Filter<'a> {
    secrets: &'a Secrets,
    held: Vec<u8>,
}

impl<'a> Filter<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        Filter { secrets, held: Vec::new() }
    }

    pub fn pass(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(chunk);
        let mut end = whole_characters(&self.held).min(self.held.len() - self.secrets.open_end(&self.held));
        let mut places = self.secrets.find(&self.held);
        while let Some(open) = places.pop_if(|place| place.end > end) {
            end = end.min(open.start);
        }
        let passed = replace(&self.held[..end], &places);
        self.held.drain(..end);
        passed
    }

    pub fn finish(self) -> Vec<u8> {
        replace(&self.held, &self.secrets.find(&self.held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        values.iter().for_each(|value| secrets.add("NAME", value));
        secrets
    }

    #[test]
    fn a_stream_is_masked_and_stays_text_however_it_is_split() {
        let secrets = secrets(&["hunter2", "hunter2-and-more", "密码是🦀", "line\n\"two\""]);
        let text = "a hunter2-and-more b hunter2hunter2 密码是🦀 密码 line\\n\\\"two\\\" hunter";
        for size in 1..text.len() {
            let mut filter = Filter::new(&secrets);
            let mut pieces: Vec<_> = text.as_bytes().chunks(size).map(|chunk| filter.pass(chunk)).collect();
            pieces.push(filter.finish());
            let masked: String = pieces.into_iter().map(|piece| String::from_utf8(piece).unwrap()).collect();
            assert_eq!(masked, "a *** b ****** *** 密码 *** hunter", "chunks of {size}");
        }
    }

    #[test]
    fn an_escape_does_not_hide_a_secret_in_a_reply() {
        let reply = secrets(&["hunter2"]).read_reply(br#"{"observation": {"hunter2": ["\u0068unter2"]}}"#).unwrap();
        assert_eq!(*reply.observation.unwrap(), serde_json::json!({"***": ["***"]}));
    }

    #[test]
    fn a_short_setting_is_left_alone_and_a_short_credential_is_not() {
        let mut secrets = secrets(&["1", "test"]);
        secrets.add("DB_PASSWORD", "abc");
        assert_eq!(secrets.mask("1 test abc"), "1 test ***");
    }
}
