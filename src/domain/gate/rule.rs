//! A rule: the first words of a command.

use super::script::Script;
use super::syntax::{self, Fuel, children, field};
use super::word::{COMPUTED, Variables, base_name, has_option, is_option};
use super::wrappers::{GIT_VALUED, skip_options};

pub struct Rule {
    program: String,
    args: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// It depends on a computed word.
    Maybe,
    Yes,
}

impl Rule {
    pub fn parse(rule: &str) -> Result<Rule, &'static str> {
        const ONE_COMMAND: &str = "a rule is the first words of one command, such as \"git push\"";
        if rule.trim().is_empty() {
            return Err("a rule cannot be blank");
        }
        let tree =
            syntax::parse(rule, &Fuel::full()).filter(|tree| !tree.root_node().has_error()).ok_or(ONE_COMMAND)?;
        let [command] = children(tree.root_node())[..] else { return Err(ONE_COMMAND) };
        let nodes = if command.kind() == "command" { children(command) } else { Vec::new() };
        let [name, args @ ..] = &nodes[..] else { return Err(ONE_COMMAND) };
        if name.kind() != "command_name" || args.iter().any(|arg| arg.kind().ends_with("redirect")) {
            return Err(ONE_COMMAND);
        }
        let words = Variables::default().words(&[children(*name), field(command, "argument")].concat(), rule);
        if words.iter().any(|word| word.contains([COMPUTED, '*'])) {
            return Err("a rule has no wildcards or variables: it matches every command that starts with its words");
        }
        match words.split_first() {
            Some((program, args)) if !base_name(program).is_empty() && !is_option(program) => {
                Ok(Rule { program: base_name(program).into(), args: args.to_vec() })
            }
            _ => Err(ONE_COMMAND),
        }
    }

    pub fn matches(&self, script: &Script) -> bool {
        let args: Vec<&str> = self.args.iter().map(String::as_str).collect();
        let named = script.commands.iter().filter(|c| base_name(&c.words[0]).eq_ignore_ascii_case(&self.program));
        match named.map(|command| fit(&args, &command.words)).max().unwrap_or(Fit::No) {
            Fit::Yes => true,
            Fit::No if !script.incomplete => false,
            Fit::No | Fit::Maybe => [&self.program].into_iter().chain(&self.args).all(|word| holds(script.text, word)),
        }
    }
}

/// Whether `word` stands in `text` as a word of its own.
fn holds(text: &str, word: &str) -> bool {
    let (text, word) = (text.to_ascii_lowercase(), word.to_ascii_lowercase());
    let inner = |c: char| c.is_ascii_alphanumeric();
    text.match_indices(&word).any(|(at, _)| !text[..at].ends_with(inner) && !text[at + word.len()..].starts_with(inner))
}

/// Whether the arguments of `command` start with `expected`.
///
/// The command's options may come before and between them. An option in `expected` may stand anywhere.
pub fn fit(expected: &[&str], command: &[String]) -> Fit {
    let [program, args @ ..] = command else { return Fit::No };
    if args.iter().take(expected.len()).eq(expected) {
        return Fit::Yes;
    }
    let (options, operands): (Vec<&str>, Vec<&str>) = expected.iter().partition(|word| is_option(word));
    let options_fit = match options.iter().all(|option| has_option(args, option)) {
        true => Fit::Yes,
        false if args.iter().any(|arg| arg.starts_with(COMPUTED)) => Fit::Maybe,
        false => return Fit::No,
    };
    // git's own options are known, so `git --no-pager stash push` is no push.
    let known_options = base_name(program) == "git" && !expected.first().is_some_and(|word| is_option(word));
    options_fit.min(operands_fit(&operands, if known_options { skip_options(args, GIT_VALUED) } else { args }))
}

/// Nothing says which options take a value, so the word after one is tried both as its value and as an operand.
fn operands_fit(expected: &[&str], args: &[String]) -> Fit {
    // How well the arguments so far fit the first n expected words, for each n.
    let mut reached = vec![Fit::No; expected.len() + 1];
    reached[0] = Fit::Yes;
    let mut after_option = false;
    for arg in args {
        if !is_option(arg) {
            for n in (0..expected.len()).rev() {
                let step = match arg.contains(COMPUTED) {
                    true => Fit::Maybe,
                    false if arg == expected[n] => Fit::Yes,
                    false => Fit::No,
                };
                reached[n + 1] = reached[n + 1].max(reached[n].min(step));
                if !after_option {
                    reached[n] = Fit::No;
                }
            }
        }
        after_option = is_option(arg) && !arg.contains('=') && arg != "--";
    }
    reached[expected.len()]
}
