//! The test-runner settings inside a project's manifest. The rest, such as dependencies, is free to change.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item};

use crate::domain::checks::pattern;
use crate::domain::nesting;

/// Protected in `pyproject.toml` and `setup.cfg` only if verify runs them.
const LINTERS: [&str; 5] = ["ruff", "mypy", "pyright", "pylint", "flake8"];

#[derive(Clone, Copy)]
pub(super) enum Manifest {
    Package,
    Pyproject,
    Cargo,
    SetupCfg,
}

pub(super) struct Unreadable;

impl Manifest {
    pub fn named(name: &str) -> Option<Manifest> {
        match name {
            "package.json" => Some(Self::Package),
            "pyproject.toml" => Some(Self::Pyproject),
            "Cargo.toml" => Some(Self::Cargo),
            "setup.cfg" => Some(Self::SetupCfg),
            _ => None,
        }
    }

    /// `now` with the runner settings of `start`, or `None` if it has them. `words` are those of verify's commands.
    pub fn put_back(
        self,
        start: Option<&str>,
        now: Option<&str>,
        words: &BTreeSet<String>,
    ) -> Result<Option<String>, Unreadable> {
        let linters = || LINTERS.into_iter().filter(|linter| words.contains(*linter));
        let (start_text, now_text) = (start.unwrap_or_default(), now.unwrap_or_default());
        match self {
            Self::Package => package(start.unwrap_or("{}"), now.unwrap_or("{}"), words),
            Self::Pyproject => {
                let tools = ["pytest", "coverage", "tox", "nox"].into_iter().chain(linters());
                toml(start_text, now_text, tools.map(|tool| vec!["tool", tool]))
            }
            Self::Cargo => {
                let keys = ["test", "package.autotests", "lib.test", "lib.doctest", "lib.harness", "profile.test"];
                let lints = words.contains("clippy").then_some(["lints", "workspace.lints"]).into_iter().flatten();
                toml(start_text, now_text, keys.into_iter().chain(lints).map(|key| key.split('.').collect()))
            }
            Self::SetupCfg => {
                let is_runner = |section: &&str| {
                    let mut names =
                        ["tool:pytest", "pytest", "coverage:", "tox:", "testenv"].into_iter().chain(linters());
                    names.any(|name| section.strip_prefix('[').is_some_and(|header| header.starts_with(name)))
                };
                let originals: Vec<_> = sections(start_text).filter(is_runner).collect();
                let (current, others): (Vec<_>, Vec<_>) = sections(now_text).partition(is_runner);
                Ok((originals != current).then(|| [others, originals].concat().join("\n\n") + "\n"))
            }
        }
    }
}

fn sections(ini: &str) -> impl Iterator<Item = &str> {
    pattern!(r"(?m)^.+(?:\n(?:[^\[\n].*)?)*").find_iter(ini).map(|section| section.as_str().trim_end())
}

fn package(start: &str, now: &str, words: &BTreeSet<String>) -> Result<Option<String>, Unreadable> {
    let parse = |text| serde_json::from_str::<Map<String, Value>>(text).map_err(|_| Unreadable);
    let (original, current) = (parse(start)?, parse(now)?);
    let mut merged = current.clone();
    copy_keys(&original, &mut merged, |key| matches!(key, "jest" | "vitest" | "mocha" | "ava" | "nyc" | "c8"));

    let scripts = |package: &Map<String, Value>| package.get("scripts").and_then(Value::as_object).cloned();
    let mut merged_scripts = scripts(&current).unwrap_or_default();
    copy_keys(&scripts(&original).unwrap_or_default(), &mut merged_scripts, |name| {
        let around = name.strip_prefix("pre").or_else(|| name.strip_prefix("post"));
        [Some(name), around].into_iter().flatten().any(|name| name == "test" || words.contains(name))
    });
    if merged_scripts != scripts(&current).unwrap_or_default() {
        merged.insert("scripts".into(), merged_scripts.into());
    }
    if merged == current {
        return Ok(None);
    }
    let indent = pattern!(r"(?m)^[ \t]+").find(now).map_or("  ", |indent| indent.as_str());
    let format = serde_json::ser::PrettyFormatter::with_indent(indent.as_bytes());
    let mut writer = serde_json::Serializer::with_formatter(Vec::new(), format);
    merged.serialize(&mut writer).map_err(|_| Unreadable)?;
    Ok(Some(String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n"))
}

fn copy_keys(from: &Map<String, Value>, to: &mut Map<String, Value>, chosen: impl Fn(&str) -> bool) {
    to.retain(|key, _| !chosen(key) || from.contains_key(key));
    to.extend(from.iter().filter(|(key, _)| chosen(key)).map(|(key, value)| (key.clone(), value.clone())));
}

fn toml<'a>(start: &str, now: &str, keys: impl Iterator<Item = Vec<&'a str>>) -> Result<Option<String>, Unreadable> {
    let keys: Vec<_> = keys.collect();
    nesting::with_room(start.len().max(now.len()), || merge_toml(start, now, keys.into_iter()))
        .map_err(|_| Unreadable)?
}

fn merge_toml<'a>(
    start: &str,
    now: &str,
    keys: impl Iterator<Item = Vec<&'a str>>,
) -> Result<Option<String>, Unreadable> {
    // Values are compared without their layout, and copied with it.
    let value = |text: &str| ::toml::from_str::<::toml::Value>(text).map_err(|_| Unreadable);
    let document = |text: &str| text.parse::<DocumentMut>().map_err(|_| Unreadable);
    let (original, current) = (value(start)?, value(now)?);
    let differs = |key: &Vec<&str>| {
        let [was, is] = [&original, &current].map(|root| key.iter().try_fold(root, |table, part| table.get(part)));
        was != is
    };
    let changed: Vec<_> = keys.filter(differs).collect();
    if changed.is_empty() {
        return Ok(None);
    }
    let (original, mut merged) = (document(start)?, document(now)?);
    for key in changed {
        let (last, parents) = key.split_last().ok_or(Unreadable)?;
        let mut table: &mut dyn toml_edit::TableLike = merged.as_table_mut();
        for parent in parents {
            let mut implicit = toml_edit::Table::new();
            implicit.set_implicit(true);
            table = table.entry(parent).or_insert(Item::Table(implicit)).as_table_like_mut().ok_or(Unreadable)?;
        }
        match key.iter().try_fold(original.as_item(), |table, part| table.get(part)) {
            Some(item) => table.insert(last, item.clone()),
            None => table.remove(last),
        };
    }
    Ok(Some(merged.to_string()))
}
