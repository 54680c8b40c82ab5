//! Bounding and flattening untrusted text. Every cut falls on a character boundary.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::Value;
use sha2::{Digest, Sha256};

/// The first `max` bytes.
pub fn head(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}

/// The last `max` bytes.
pub fn tail(text: &str, max: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max))..]
}

/// The first place from `at` on that is not inside a character, in bytes that may not all be text.
pub fn next_character(bytes: &[u8], at: usize) -> usize {
    at + bytes[at..].iter().take(3).take_while(|&&byte| byte & 0xC0 == 0x80).count()
}

/// At most `max` bytes: both ends, with a mark where the middle was.
pub fn clip(text: &str, max: usize) -> Cow<'_, str> {
    const MARK: &str = "\n[…]\n";
    if text.len() <= max {
        return text.into();
    }
    let half = max.saturating_sub(MARK.len()) / 2;
    format!("{}{MARK}{}", head(text, half), tail(text, half)).into()
}

/// One line of at most `max` bytes and an ellipsis, with white space folded.
pub fn one_line(text: &str, max: usize) -> String {
    let mut line = String::new();
    for word in text.split_whitespace() {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(head(word, max + 4));
        if line.len() > max {
            line.truncate(line.floor_char_boundary(max));
            line.push('…');
            break;
        }
    }
    line
}

/// Text as it is, and any other value as JSON.
pub fn of_value(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// Text as it is, nothing for null, and any other value as indented JSON.
pub fn laid_out(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => format!("{other:#}"),
    }
}

/// Spells out each character that could move the cursor or reorder a line. The spelling is JSON's,
/// so JSON keeps its meaning.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || c.is_control() && !matches!(c, '\n' | '\t') {
            _ = write!(shown, "\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A hash of a value's structure: the order of an object's keys plays no part.
pub fn fingerprint(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    hex::encode(&Sha256::digest(sorted.to_string())[..12])
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn wide_characters_survive_every_limit() {
        let text = "先运行 🦀🦀 测试 ".repeat(9);
        for max in 8..text.len() + 2 {
            assert!(clip(&text, max).len() <= max);
            assert!(text.starts_with(head(&text, max)) && text.ends_with(tail(&text, max)));
            assert!(one_line(&text, max).len() <= max + '…'.len_utf8());
        }
    }

    #[test]
    fn key_order_does_not_change_a_fingerprint() {
        assert_eq!(
            fingerprint(&json!({"a": 1, "b": [{"x": 1, "y": 2}]})),
            fingerprint(&json!({"b": [{"y": 2, "x": 1}], "a": 1}))
        );
        assert_ne!(fingerprint(&json!([1, 2])), fingerprint(&json!([2, 1])));
    }
}
