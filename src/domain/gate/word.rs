//! The value of a shell word, as far as the text tells it.

use std::collections::HashMap;

use tree_sitter::Node;

use super::syntax::{children, source};

/// Stands for a part of a word that is only known at run time. No real argument can hold it.
pub const COMPUTED: char = '\0';

/// Stands for the path that `mktemp` will make.
pub const FRESH_TEMP: &str = "/\0mktemp";

/// Stands for some path below the current folder.
const BELOW_HERE: &str = "./\0";

/// A program's name without its folder.
pub fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// `--force` and `-f`, and a toolchain such as `+nightly`.
pub fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with(['-', '+'])
}

/// Whether `option` is among `args`. Short options count in any order and grouping: `-rf` is in `-f -R -r`.
pub fn has_option(args: &[String], option: &str) -> bool {
    let letters = |word: &str| {
        word.strip_prefix('-').is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_alphabetic()))
    };
    let spelled = |arg: &String| arg.strip_prefix(option).is_some_and(|rest| rest.is_empty() || rest.starts_with('='));
    let grouped = |letter| args.iter().any(|arg| letters(arg) && arg.contains(letter));
    args.iter().any(spelled) || (letters(option) && option.len() <= 4 && option.chars().skip(1).all(grouped))
}

/// The variables that a script has set so far.
#[derive(Default)]
pub struct Variables(HashMap<String, String>);

impl Variables {
    /// A variable that gets two values is computed, as either may be in force.
    pub fn set(&mut self, name: &str, value: String) {
        let settled = value.len() <= 4096 && self.0.get(name).is_none_or(|old| *old == value);
        self.0.insert(name.into(), if settled { value } else { COMPUTED.into() });
    }

    /// Sets a loop's variable to what its values have in common.
    pub fn set_each(&mut self, name: &str, values: &[String]) {
        let below = |value: &String| !value.starts_with(['/', '~', COMPUTED]) && !value.contains("..");
        let value = if !values.is_empty() && values.iter().all(below) { BELOW_HERE.into() } else { COMPUTED.into() };
        self.0.insert(name.into(), value);
    }

    fn get(&self, name: &str) -> &str {
        match (self.0.get(name), name) {
            (Some(value), _) => value,
            (None, "HOME") => "~",
            (None, "PWD") => ".",
            (None, "TMPDIR" | "TMPDIR:-/tmp") => "/tmp",
            (None, _) => "\0",
        }
    }

    /// The arguments that `nodes` become.
    pub fn words(&self, nodes: &[Node], text: &str) -> Vec<String> {
        let mut words: Vec<String> = Vec::new();
        let mut previous_end = None;
        for &node in nodes {
            // The grammar splits `$"text"` in two.
            if node.kind() == "$" && text.get(node.end_byte()..).is_some_and(|rest| rest.starts_with('"')) {
                continue;
            }
            let value = self.value(node, text);
            // The grammar splits a word at a continued line; the shell does not.
            let continued = previous_end.and_then(|end| text.get(end..node.start_byte())) == Some("\\\n");
            match words.last_mut() {
                Some(last) if continued => last.push_str(&value),
                _ if matches!(node.kind(), "simple_expansion" | "expansion") => {
                    words.extend(value.split_whitespace().map(String::from));
                }
                _ => words.push(value),
            }
            previous_end = Some(node.end_byte());
        }
        words
    }

    pub fn value(&self, node: Node, text: &str) -> String {
        let written = source(node, text);
        match node.kind() {
            "raw_string" => inside(written, "'", "'").into(),
            "ansi_c_string" => inside(written, "$'", "'").replace("\\n", "\n").replace("\\t", "\t").replace("\\'", "'"),
            "string" => self.quoted(node, text),
            "concatenation" | "translated_string" => {
                let mut value = String::new();
                for part in children(node) {
                    append(&mut value, &self.value(part, text));
                }
                value
            }
            "simple_expansion" => self.get(inside(written.trim_start(), "$", "")).into(),
            "expansion" => {
                let name = inside(written.trim_start(), "${", "}");
                self.get(name.split_once(":?").map_or(name, |(name, _)| name)).into()
            }
            "command_substitution" => substituted(written).into(),
            "process_substitution" | "arithmetic_expansion" | "array" => COMPUTED.into(),
            _ => unescape(written, |_| true),
        }
    }

    fn quoted(&self, node: Node, text: &str) -> String {
        let literal = |from, to| unescape(text.get(from..to).unwrap_or_default(), |c| "$`\"\\\n".contains(c));
        let mut value = String::new();
        let mut at = node.start_byte() + 1;
        for part in children(node).into_iter().filter(|part| part.kind() != "string_content") {
            // The grammar counts the spaces before an expansion as part of it.
            let start = part.end_byte() - source(part, text).trim_start().len();
            value.push_str(&literal(at, start));
            append(&mut value, &self.value(part, text));
            at = part.end_byte();
        }
        value + &literal(at, node.end_byte().saturating_sub(1))
    }
}

/// Variables can make a word far longer than its text; the excess counts as computed.
fn append(value: &mut String, part: &str) {
    if value.len() > 1 << 20 { value.push(COMPUTED) } else { value.push_str(part) }
}

fn inside<'a>(written: &'a str, open: &str, close: &str) -> &'a str {
    written.strip_prefix(open).and_then(|rest| rest.strip_suffix(close)).unwrap_or(written)
}

/// What the substitutions that commonly name a path will give.
fn substituted(written: &str) -> &'static str {
    let command = written.trim_start_matches([' ', '$', '(', '`']).trim_end_matches([')', '`']);
    match command.split_whitespace().take(3).collect::<Vec<_>>()[..] {
        ["pwd"] | ["git", "rev-parse", "--show-toplevel"] => ".",
        ["mktemp", ..] => FRESH_TEMP,
        ["find", ".", ..] | ["git", "ls-files", ..] => BELOW_HERE,
        _ => "\0",
    }
}

/// Removes each backslash that stands before a character for which `escapes` holds.
pub fn unescape(written: &str, escapes: impl Fn(char) -> bool) -> String {
    let mut value = String::with_capacity(written.len());
    let mut chars = written.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|&next| c == '\\' && escapes(next)) {
            Some('\n') => {}
            Some(escaped) => value.push(escaped),
            None => value.push(c),
        }
    }
    value
}
