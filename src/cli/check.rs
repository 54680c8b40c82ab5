//! `loopgate check` and `loopgate schema`, which touch no data.

use std::process::ExitCode;

use clap::Args;
use serde_json::{Map, Value, json};

use super::spec::{Loaded, SpecArgs};
use super::term::{self, GOOD, WARN, paint};
use super::{Global, plan};
use crate::domain::input::Invalid;
use crate::hooks::environment::find_program;

#[derive(Args)]
pub struct Check {
    /// Print the spec as JSON, with its defaults filled in and secrets masked
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spec: SpecArgs,
}

impl Check {
    pub fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let Loaded { spec, sources } = self.spec.load()?;
        let (spec, runs_here) = (spec.freeze()?.masked(), global.url().is_none());
        if let Some(folder) = spec.workdir.as_ref().filter(|folder| runs_here && !folder.is_dir()) {
            return Err(sources.blame(&Invalid::new("workdir", format!("there is no folder {}", folder.display()))));
        }
        if self.json {
            term::json(&spec)?;
        } else {
            let name = sources.document.as_ref().map_or("the spec", |document| &document.name);
            term::out(paint(GOOD.bold(), "✓ ") + format!("{name} is valid"));
            plan::describe(&spec, runs_here).into_iter().for_each(term::out);
        }
        // Only a warning, since the spec may be meant for another machine.
        let path = spec.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
        let mut agents = spec.agents().map(|agent| agent.name.as_str());
        if let Some(missing) = agents.find(|agent| runs_here && find_program(agent, path.as_deref()).is_none()) {
            term::err(paint(WARN, "warning: ") + format!("`{missing}` is not on PATH here"));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints the spec's part of the OpenAPI document as a JSON Schema that stands alone.
pub fn print_schema() -> anyhow::Result<ExitCode> {
    let mut components = crate::api::document()["components"]["schemas"].take();
    let (mut spec, mut definitions, mut wanted) = (components["Spec"].clone(), Map::new(), Vec::new());
    repoint(&mut spec, &mut wanted);
    while let Some(name) = wanted.pop() {
        if !definitions.contains_key(&name) {
            let mut definition = components[&name].take();
            repoint(&mut definition, &mut wanted);
            definitions.insert(name, definition);
        }
    }
    spec["properties"]["$schema"] = json!({"type": "string", "description": "Where editors find this schema."});
    let mut schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "loopgate spec"});
    for (keyword, value) in spec.as_object().into_iter().flatten() {
        schema[keyword] = value.clone();
    }
    schema["$defs"] = definitions.into();
    term::json(&schema).map(|()| ExitCode::SUCCESS)
}

/// Points each reference at `$defs`, and notes the names.
fn repoint(schema: &mut Value, wanted: &mut Vec<String>) {
    match schema {
        Value::String(text) => {
            if let Some(name) = text.strip_prefix("#/components/schemas/").map(String::from) {
                *text = format!("#/$defs/{name}");
                wanted.push(name);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| repoint(item, wanted)),
        Value::Object(fields) => fields.values_mut().for_each(|field| repoint(field, wanted)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
