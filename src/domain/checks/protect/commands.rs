//! The scripts that verify's commands name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::join_plainly;
use crate::domain::checks::pattern;

/// How far a script that calls a script is followed.
const MAX_DEPTH: usize = 4;

#[derive(Default)]
pub(super) struct Named {
    pub scripts: BTreeSet<PathBuf>,
    /// Files that, if they appeared, would be read in place of a script.
    pub settings: BTreeSet<PathBuf>,
    /// Every word of the commands and of the scripts that they run.
    pub words: BTreeSet<String>,
}

struct Search<'a> {
    named: Named,
    read: &'a dyn Fn(&Path) -> Option<String>,
    followed: BTreeSet<(PathBuf, String)>,
}

impl Named {
    pub fn by<'a>(verify: impl IntoIterator<Item = &'a str>, read: &dyn Fn(&Path) -> Option<String>) -> Named {
        let mut search = Search { named: Named::default(), read, followed: BTreeSet::new() };
        verify.into_iter().for_each(|text| search.text(text, Path::new(""), 0));
        search.named
    }
}

impl Search<'_> {
    /// Quotes are dropped rather than parsed, so that this reads `sh -c '…'`, recipes and package scripts alike.
    fn text(&mut self, text: &str, dir: &Path, depth: usize) {
        let mut dir = dir.to_owned();
        for command in text.replace(['"', '\''], "").split(['\n', ';', '&', '|', '(', ')', '`']) {
            let words: Vec<_> = command.trim_start().trim_start_matches('@').split_whitespace().collect();
            self.named.words.extend(words.iter().map(|word| base_name(word).to_owned()));
            self.command(&words, &mut dir, depth);
        }
    }

    fn command(&mut self, mut words: &[&str], dir: &mut PathBuf, depth: usize) {
        let wrapper = pattern!(
            r"=|^-|^[0-9.]+[smh]?$|^(?:!|\{|if|then|else|do|env|exec|time|timeout|nice|npx|uv|poetry|pipenv|bundle|run|coverage)$"
        );
        while words.first().is_some_and(|word| wrapper.is_match(word)) {
            words = &words[1..];
        }
        let [program, arguments @ ..] = words else { return };
        let option = |name: &str| arguments.windows(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
        let mut operands = arguments.iter().filter(|word| !word.starts_with('-'));
        if program.contains('/') || program.ends_with(".py") {
            self.script(program, dir, depth);
        }
        match base_name(program) {
            "cd" => *dir = join_plainly(dir, Path::new(operands.next().unwrap_or(&""))),
            "make" | "gmake" => {
                let dir = join_plainly(dir, Path::new(option("-C").unwrap_or_default()));
                self.named.settings.extend(["GNUmakefile", "makefile"].map(|name| dir.join(name)));
                self.script(option("-f").unwrap_or("Makefile"), &dir, depth);
            }
            "just" => ["justfile", "Justfile"].iter().for_each(|name| self.script(name, dir, depth)),
            "npm" | "pnpm" | "yarn" | "bun" => operands.for_each(|name| self.package_script(name, dir, depth)),
            "pytest" | "bats" => operands.filter_map(|test| test.split("::").next()).for_each(|test| {
                self.script(test, dir, depth);
            }),
            "unittest" => operands.for_each(|module| self.module(module, dir, depth)),
            name if pattern!(r"^(?:(?:ba|z|da)?sh|source|\.|python[0-9.]*|node|tsx|ruby|perl|php|lua)$")
                .is_match(name) =>
            {
                match arguments {
                    ["-m", rest @ ..] if !rest.is_empty() => {
                        self.module(rest[0], dir, depth);
                        self.command(rest, dir, depth);
                    }
                    [flags, rest @ ..] if name.ends_with("sh") && pattern!("^-[a-z]*c$").is_match(flags) => {
                        self.command(rest, dir, depth);
                    }
                    // The file is what is being checked, or there is no file.
                    ["-n" | "-c" | "--check", ..] => {}
                    _ => operands.find(|word| **word != "pipefail").into_iter().for_each(|script| {
                        self.script(script, dir, depth);
                    }),
                }
            }
            _ => {}
        }
    }

    fn module(&mut self, module: &str, dir: &Path, depth: usize) {
        self.script(&format!("{}.py", module.trim_end_matches(".py").replace('.', "/")), dir, depth);
    }

    fn script(&mut self, name: &str, dir: &Path, depth: usize) {
        // A script also runs the code under test, so of what it names only the evident checks are protected.
        if depth > 0 && !pattern!(r"(?i-u:test|check|verify|lint|makefile|\bci\b)").is_match(name) {
            return;
        }
        let path = join_plainly(dir, Path::new(name));
        if self.named.scripts.insert(path.clone())
            && depth < MAX_DEPTH
            && path.extension().is_none_or(|suffix| suffix == "sh" || suffix == "bash" || suffix == "mk")
            && let Some(text) = (self.read)(&path)
        {
            self.text(&text, dir, depth + 1);
        }
    }

    fn package_script(&mut self, name: &str, dir: &Path, depth: usize) {
        if depth < MAX_DEPTH
            && self.followed.insert((dir.into(), name.into()))
            && let Some(package) = (self.read)(&dir.join("package.json"))
            && let Ok(package) = serde_json::from_str::<serde_json::Value>(&package)
            && let Some(text) = package["scripts"][name].as_str()
        {
            self.text(text, dir, depth + 1);
        }
    }
}

fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}
