//! Starting a run, from a form or a named loop. Each form can also be had as a curl command.

use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::frame::{Form, Frame, Section, View, filled};
use super::run::plan;
use super::wording::Relative;
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::extract::Path;
use crate::api::problem::Result;
use crate::domain::input::{self, Format, Invalid, check_name, loose};
use crate::domain::named::NamedLoop;
use crate::domain::token::Scope;
use crate::engine::{Engine, Error, NewRun};
use crate::store::Window;

pub fn routes() -> Routes {
    Routes::new()
        .route("/ui/new", get(show_form).post(start_run))
        .route("/ui/new/curl", post(run_as_curl))
        .route("/ui/loops/{name}", get(show_loop).post(start_loop))
        .route("/ui/loops/{name}/curl", post(loop_as_curl))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    id: String,
    goal: String,
    input: String,
    verify: String,
    agent: String,
    act: String,
    workdir: String,
    worktree: String,
    finish: String,
    max_iterations: String,
    cost_budget: String,
    timeout: String,
    /// Any other fields, as TOML.
    more: String,
}

impl Fields {
    /// The body of the request that these fields stand for. They win over `more`.
    fn body(&self) -> Result<Value, Error> {
        let more = Format::Toml.read(&self.more);
        let mut body: Map<String, Value> = more.map_err(|fault| Invalid { syntax_at: None, ..fault })?;
        let words = |field| filled(field).map(Value::from);
        let checks: Vec<_> = self.verify.lines().filter_map(filled).collect();
        let fields = [
            ("id", words(&self.id)),
            ("goal", words(&self.goal)),
            ("input", filled(&self.input).map(loose)),
            ("workdir", words(&self.workdir)),
            ("worktree", filled(&self.workdir).and(filled(&self.worktree)).map(|_| true.into())),
            ("act", filled(&self.agent).map(|agent| json!({"agent": agent})).or(words(&self.act))),
            ("verify", checks.first().map(|first| if checks.len() == 1 { json!(first) } else { json!(checks) })),
            ("finish", words(&self.finish)),
        ];
        body.extend(fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        let limits =
            [("max_iterations", &self.max_iterations), ("cost_budget", &self.cost_budget), ("timeout", &self.timeout)];
        for (name, value) in limits.into_iter().filter_map(|(name, field)| Some((name, filled(field)?))) {
            let stop = body.entry("stop").or_insert_with(|| json!({})).as_object_mut();
            stop.ok_or_else(|| Invalid::new("stop", "must be a table"))?.insert(name.into(), loose(value));
        }
        Ok(body.into())
    }

    fn curl(&self, engine: &Engine, path: &str) -> Result<String> {
        let body = format!("{:#}", self.body()?).replace('\'', r"'\''");
        Ok(format!(
            "curl {}{path} \\\n  -H \"Authorization: Bearer $(loopgate token)\" \\\n  -d '{body}'",
            engine.base_url()
        ))
    }
}

view!(
    "start.html",
    struct Start {
        loops: Vec<NamedLoop>,
        may_define: bool,
    }
);

async fn show_form(State(engine): Shared, caller: Caller) -> View {
    caller.require(Scope::Read)?;
    let loops = engine.list_loops(Window::first(100)).await?.map(|view| view.named).items;
    let start = Start { loops, may_define: caller.may(Scope::Admin) };
    Frame::new(&engine, &caller, Section::Start).await?.show("New run", &start)
}

async fn start_run(State(engine): Shared, caller: Caller, Form(fields): Form<Fields>) -> Result<Redirect> {
    caller.require(Scope::Admin)?;
    let body = fields.body()?;
    input::require(!body["verify"].is_null(), "verify", "give a check; only a check can make a run succeed")
        .map_err(Error::from)?;
    let spec = input::from_value(body).map_err(Error::from)?;
    let created = engine.create_run(NewRun { spec, by: caller.name.to_string(), request_key: None }).await?;
    Ok(Redirect::to(&format!("/ui/runs/{}", created.run.id)))
}

async fn run_as_curl(State(engine): Shared, Form(fields): Form<Fields>) -> Result<String> {
    fields.curl(&engine, "/runs")
}

view!(
    "loop.html",
    struct Loop<'a> {
        name: &'a str,
        /// A token that may only start it is not shown what it does.
        named: Option<NamedLoop>,
        plan: Vec<(String, String)>,
        may_start: bool,
    }
);

impl Loop<'_> {
    fn curl_address(&self) -> String {
        format!("/ui/loops/{}/curl", self.name)
    }
}

async fn show_loop(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> View {
    let may_start = caller.may(Scope::Start);
    if !may_start {
        caller.require(Scope::Read)?;
    }
    let named = Some(engine.named_loop(&name).await?.named).filter(|_| caller.may(Scope::Read));
    let plan = named.as_ref().map(|named| plan(&named.spec)).unwrap_or_default();
    Frame::new(&engine, &caller, Section::Start).await?.show(&name, &Loop { name: &name, named, plan, may_start })
}

async fn start_loop(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Form(fields): Form<Fields>,
) -> Result<Redirect> {
    caller.require(Scope::Start)?;
    let start = input::from_value(fields.body()?).map_err(Error::from)?;
    let created = engine.start_loop(&name, start, &caller.name, None).await?;
    Ok(Redirect::to(&format!("/ui/runs/{}", created.run.id)))
}

async fn loop_as_curl(State(engine): Shared, Path(name): Path<String>, Form(fields): Form<Fields>) -> Result<String> {
    check_name("name", &name).map_err(Error::from)?;
    fields.curl(&engine, &format!("/loops/{name}/runs"))
}
