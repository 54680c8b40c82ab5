//! The tests inside a Rust source file: items marked `#[cfg(test)]` or `#[test]`, and examples in doc comments.

use std::ops::Range;

use crate::domain::checks::pattern;

/// An item with all its attributes, or an example.
struct Part<'a> {
    range: Range<usize>,
    text: &'a str,
    /// Such as `mod tests`. It pairs an item with its earlier self.
    head: &'a str,
}

/// `now` with the tests of `start`, and whether any of those was changed or removed. `None` if they are the same.
pub(super) fn put_back(start: &str, now: &str) -> Option<(String, bool)> {
    let (originals, current) = (parts(start), parts(now));
    let touched = originals.iter().any(|original| current.iter().all(|part| part.text != original.text));
    let items = (touched || originals.len() != current.len()).then(|| {
        let (mut merged, removed) = splice(now, &current, originals);
        removed.iter().for_each(|removed| merged.extend(["\n", removed.text, "\n"]));
        (merged, touched)
    });

    // An example that is gone has no item to go back on. The count of tests sees to that.
    let now = items.as_ref().map_or(now, |(merged, _)| merged);
    let (mut originals, mut current) = (examples(start), examples(now));
    let kept: Vec<_> = current.iter().map(|part| part.text).collect();
    current.retain(|part| originals.iter().all(|original| original.text != part.text));
    originals.retain(|original| !kept.contains(&original.text));
    current.retain(|part| originals.iter().any(|original| original.head == part.head));
    if current.is_empty() { items } else { Some((splice(now, &current, originals).0, true)) }
}

/// `source` with each of its `parts` replaced by its original, or by nothing; and the originals that are left over.
fn splice<'a>(source: &str, parts: &[Part], mut originals: Vec<Part<'a>>) -> (String, Vec<Part<'a>>) {
    let (mut merged, mut at) = (String::new(), 0);
    for part in parts {
        merged.push_str(&source[at..part.range.start]);
        if let Some(index) = originals.iter().position(|original| original.head == part.head) {
            merged.push_str(originals.remove(index).text);
        }
        at = part.range.end;
    }
    (merged + &source[at..], originals)
}

/// The fenced blocks in doc comments. Each goes by the head of the item that follows it.
fn examples(source: &str) -> Vec<Part<'_>> {
    let example = pattern!(r"(?m)^[ \t]*//[/!] *```.*\n(?:[ \t]*//[/!].*\n)*?[ \t]*//[/!] *```.*\n");
    let item = pattern!(r"(?m)^[ \t]*[a-z][^{(;=\n]*");
    let part = |found: regex::Match| {
        let text = &source[found.range()];
        let is_inner = text.trim_start().starts_with("//!");
        let head = item.find_at(source, found.end()).filter(|_| !is_inner).map_or("", |head| head.as_str().trim());
        Part { range: found.range(), text, head }
    };
    example.find_iter(source).map(part).collect()
}

fn parts(source: &str) -> Vec<Part<'_>> {
    let marks_test =
        pattern!(r"^#!?\[\s*(?:cfg\(\s*(?:all\((?:[^()]*,)?\s*)?test\s*[,)]|(?:[a-z_]+::)*(?:rs)?test\s*[\](])");
    let code = blank_literals(source);
    let (mut parts, mut at) = (Vec::new(), 0);
    while let Some(first) = pattern!(r"#!?\[").find_at(&code, at) {
        let mut is_test = false;
        at = first.start();
        while let Some(opening) = pattern!(r"^\s*(#!?\[)").captures(&code[at..]).and_then(|found| found.get(1)) {
            let attribute = &code[at + opening.start()..];
            let inner = attribute.starts_with("#!");
            if inner && marks_test.is_match(attribute) {
                return vec![Part { range: 0..source.len(), text: source, head: "" }];
            }
            is_test |= marks_test.is_match(attribute);
            at = group_end(&code, at + opening.end() - 1);
        }
        if is_test {
            let end = item_end(&code, at);
            let head = pattern!(r"^\s*(?:pub(?:\([^)]*\))?\s+)?([^{(;=]*)").captures(&code[at..end]);
            let head = head.and_then(|found| found.get(1)).map_or(0..0, |head| head.range());
            let head = source[at + head.start..at + head.end].trim();
            parts.push(Part { range: first.start()..end, text: &source[first.start()..end], head });
            at = end;
        }
    }
    parts
}

/// The offset after the bracket that closes the one at `open`.
fn group_end(code: &str, open: usize) -> usize {
    let mut depth = 0;
    let close = code.bytes().skip(open).position(|byte| {
        depth += i32::from(b"([{".contains(&byte)) - i32::from(b")]}".contains(&byte));
        depth == 0
    });
    close.map_or(code.len(), |close| open + close + 1)
}

/// The offset after the item, statement or field that starts at `at`.
fn item_end(code: &str, mut at: usize) -> usize {
    let keyword = pattern!(
        r"^\s*(?:pub(?:\([^)]*\))?\s+)?(?:(use|let|static|type|const [A-Z_])|fn|mod|impl|struct|enum|trait|async|unsafe|const)[\s<A-Z0-9_:]"
    );
    let found = keyword.captures(&code[at..]);
    let (is_field, ends_at_semicolon) = (found.is_none(), found.is_some_and(|found| found.get(1).is_some()));
    while let Some(&byte) = code.as_bytes().get(at) {
        match byte {
            b';' => return at + 1,
            b',' if is_field && code[at + 1..].starts_with(['\n', '\r']) => return at + 1,
            b')' | b']' | b'}' => return at,
            b'{' if !ends_at_semicolon => {
                let end = group_end(code, at);
                return end + usize::from(code[end..].starts_with([',', ';']));
            }
            b'(' | b'[' | b'{' => at = group_end(code, at),
            _ => at += 1,
        }
    }
    at
}

/// The source with comments, strings and characters turned into spaces, so that offsets still hold.
fn blank_literals(source: &str) -> String {
    let literal = pattern!(r#"//[^\n]*|/\*|(?-u:\b)[bc]?r#*"|"(?:[^"\\]|\\(?s:.))*"|'(?:[^'\\]|\\.[^']*)'"#);
    let mut code = String::with_capacity(source.len());
    while let Some(found) = literal.find_at(source, code.len()) {
        let rest = &source[found.end()..];
        let more = if found.as_str() == "/*" {
            let mut depth = 1;
            let close = pattern!(r"/\*|\*/").find_iter(rest).find(|mark| {
                depth += if mark.as_str() == "/*" { 1 } else { -1 };
                depth == 0
            });
            close.map_or(rest.len(), |close| close.end())
        } else if found.as_str().starts_with(['b', 'c', 'r']) {
            let close = format!("\"{}", found.as_str().trim_matches(['b', 'c', 'r', '"']));
            rest.find(&close).map_or(rest.len(), |at| at + close.len())
        } else {
            0
        };
        code.push_str(&source[code.len()..found.start()]);
        code.extend(std::iter::repeat_n(' ', found.len() + more));
    }
    code.push_str(&source[code.len()..]);
    code
}
