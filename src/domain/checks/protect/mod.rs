//! Which files, and which parts of files, are the checks.

mod commands;
mod inline;
mod manifest;

use std::path::{Path, PathBuf};

use self::commands::Named;
use self::manifest::Manifest;
use super::pattern;

/// How a file takes part in the checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Adding one is welcome.
    Test,
    /// Verify names it, so a new one is needed in the recheck too.
    Script,
    /// Even a new one can change what the runner does.
    Settings,
    /// Its content decides: see [`Checks::original`].
    Mixed,
}

/// A changed file, as the checks of the start would have it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Original {
    pub content: Content,
    /// A check was changed or removed, or settings were added. Otherwise tests were only added.
    pub touched: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// The file as it was at the start, or no file if there was none.
    Start,
    /// Today's file, with the checks inside it put back.
    Merged(String),
}

impl Role {
    /// For a file that is all check, and differs from the start.
    pub fn original(self, existed: bool) -> Option<Original> {
        let touched = existed || self == Role::Settings;
        (touched || self == Role::Test).then_some(Original { content: Content::Start, touched })
    }
}

/// The default protection for one spec. Paths are relative to the folder in which verify runs.
pub struct Checks {
    named: Named,
}

impl Checks {
    /// `read` gives a file's text as it was at the start.
    pub fn new<'a>(verify: impl IntoIterator<Item = &'a str>, read: &dyn Fn(&Path) -> Option<String>) -> Checks {
        Checks { named: Named::by(verify, read) }
    }

    /// Whether the commands run this file, be it a check or the program itself.
    pub fn runs(&self, path: &Path) -> bool {
        self.named.scripts.contains(path)
    }

    pub fn role(&self, path: &Path) -> Option<Role> {
        let text = path.to_string_lossy();
        let name = text.rsplit('/').next().unwrap_or_default();
        if is_runner_settings(path) || self.named.settings.contains(path) || self.configures_a_linter(name) {
            Some(Role::Settings)
        } else if (self.runs(path) && !is_entry_point(&text))
            || (self.named.words.contains("make") && name.ends_with(".mk"))
        {
            Some(Role::Script)
        } else if name.ends_with("_test.go") {
            Some(Role::Mixed)
        } else if is_test(&text) {
            Some(Role::Test)
        } else {
            (name.ends_with(".rs") || name.starts_with("vite.config.") || Manifest::named(name).is_some())
                .then_some(Role::Mixed)
        }
    }

    /// For a [`Role::Mixed`] file that differs from the start. `None` if the checks inside it do not.
    pub fn original(&self, path: &Path, start: Option<&str>, now: Option<&str>) -> Option<Original> {
        let name = path.file_name()?.to_string_lossy();
        let holds = |text: Option<&str>, what: &regex::Regex| text.is_some_and(|text| what.is_match(text));
        if name.ends_with("_test.go") {
            let role = if holds(now, pattern!(r"func (?:TestMain|init)\(")) { Role::Settings } else { Role::Test };
            return role.original(start.is_some());
        }
        if name.starts_with("vite.config.") {
            let tests = pattern!(r"(?-u:\b)test *:");
            return Role::Settings.original(true).filter(|_| holds(start, tests) || holds(now, tests));
        }
        let (merged, touched) = match Manifest::named(&name) {
            Some(manifest) => match manifest.put_back(start, now, &self.named.words) {
                Ok(merged) => (merged?, true),
                // The parts of a file that does not parse cannot be told apart.
                Err(manifest::Unreadable) => return Role::Script.original(start.is_some()),
            },
            None => inline::put_back(start.unwrap_or_default(), now.unwrap_or_default())?,
        };
        Some(Original { content: if now.is_some() { Content::Merged(merged) } else { Content::Start }, touched })
    }

    fn configures_a_linter(&self, name: &str) -> bool {
        pattern!(r"^\.?(ruff|mypy|flake8|pylint|pyright|eslint|biome|clippy|golangci)(?:rc|config)?(?:\.config)?(?:\.(?:toml|ini|jsonc?|ya?ml|[cm]?[jt]s))?$")
            .captures(name)
            .is_some_and(|tool| self.named.words.iter().any(|word| word.starts_with(&tool[1])))
    }
}

/// Settings that a runner reads even where git is told to ignore them, as ignore patterns.
pub const NEVER_IGNORED: [&str; 4] = ["conftest.py", "pytest.ini", "jest.config.*", "vitest.config.*"];

/// A file that exists to steer a test runner.
pub fn is_runner_settings(path: &Path) -> bool {
    pattern!(concat!(
        r"^(?:pytest|unittest)(?:\.py|/__main__\.py)$|(?:^|/)(?:",
        r"(?:conftest|noxfile|sitecustomize|usercustomize)\.py|tests?/__init__\.py|\.?pytest\.(?:ini|toml)|tox\.(?:ini|toml)",
        r"|\.coveragerc|(?:jest|vitest|playwright|cypress|ava)\.(?:config|setup|workspace)\.[a-z.]+|setupTests\.[a-z]+",
        r"|\.mocharc[a-z.]*|karma\.conf\.[a-z]+|phpunit\.xml[a-z.]*|\.rspec|\.config/nextest\.toml|\.cargo/config(?:\.toml)?",
        r")$"
    ))
    .is_match(&path.to_string_lossy())
}

/// By convention the program itself, which a check such as `python app.py` only starts.
fn is_entry_point(path: &str) -> bool {
    pattern!(r"^(?:src/)?(?:app|main|server|cli|index)\.(?:py|rb|php|pl|lua|[cm]?[jt]s)$").is_match(path)
}

fn is_test(path: &str) -> bool {
    pattern!(concat!(
        r"^spec/|(?:^|/)(?:[Tt]ests?|__tests__|testdata|e2e|__snapshots__|__mocks__)/",
        r"|(?:^|/)(?:test_[^/]*|tests?)\.(?:py|rs|rb|sh|c|cc|cpp|lua|[cm]?[jt]sx?)$",
        r"|_(?:tests?|spec)\.(?:py|rs|rb|sh|c|cc|cpp|lua|exs|dart|[cm]?[jt]sx?)$|\.(?:test|spec)(?:-d)?\.[cm]?[jt]sx?$",
        r"|Tests?\.(?:java|kt|cs|php|swift|scala)$|\.(?:snap|ambr|golden|bats)$"
    ))
    .is_match(path)
}

/// `base` and `path` joined, without `.` and with `..` resolved where it can be.
pub fn join_plainly(base: &Path, path: &Path) -> PathBuf {
    let mut joined = PathBuf::new();
    for part in base.join(path).components() {
        match part {
            std::path::Component::CurDir => {}
            std::path::Component::ParentDir if joined.file_name().is_some() => drop(joined.pop()),
            other => joined.push(other),
        }
    }
    joined
}

#[cfg(test)]
mod tests;
