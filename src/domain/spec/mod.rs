//! The spec: what a run is to do. It is validated, given its defaults and frozen at creation.

pub mod forms;
mod hook;
mod sizes;
mod stop;
mod validate;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Not;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use self::forms::{FlagOr, OneOrMany, OrOff};
pub use self::hook::*;
pub use self::stop::{Condition, NoProgress, Stop};
pub use self::validate::{OWN_SECRETS, check_passed_name};
use super::input::Invalid;
use super::optimize::Optimize;
use super::reflexion::Reflexion;
use super::time::Period;

/// What a run is to do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// Generated if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]
    pub id: Option<String>,
    /// Text for the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<String>,
    /// Any JSON for the hooks.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub input: Value,
    /// To filter runs by.
    #[serde(default, deserialize_with = "forms::or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,

    /// The check. A list runs in order until one fails. Only verify can make a run succeed.
    #[schema(inline)]
    pub verify: OneOrMany<Hook>,
    /// The work. A list is a ladder: after `climb_after` failed iterations the next one takes over.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub act: Option<OneOrMany<Hook>>,
    /// Default: 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub climb_after: Option<NonZeroU32>,
    /// Proposes the action. Without it the action is the rendered prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gather: Option<Hook>,
    /// Runs after verify passes. It can veto or escalate, never pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<FlagOr<Hook>>, inline)]
    pub review: Option<OrOff<Hook>>,
    /// Runs once after the pass, always behind a decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish: Option<Hook>,
    /// A template over the hook request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// Run verify once before the first act. Default: true when verify is all shell commands and there is no `gather`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_first: Option<bool>,
    /// The least time between iterations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Period>,
    /// How long verify is polled for a pass after each act.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_within: Option<Period>,
    /// Runs that share one take turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency_key: Option<String>,
    /// Variables to set for hooks.
    #[serde(default, deserialize_with = "forms::or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Names of variables to pass on to hooks. Their values are never stored, and are masked in output.
    #[serde(default, deserialize_with = "forms::texts", skip_serializing_if = "Vec::is_empty")]
    pub pass_env: Vec<String>,

    #[serde(default, deserialize_with = "forms::or_default")]
    pub stop: Stop,
    #[serde(default, deserialize_with = "forms::or_default")]
    pub gate: Gate,
    #[serde(default, deserialize_with = "forms::or_default")]
    pub notify: Notify,

    /// The workspace: an absolute path on the machine that drives the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub workdir: Option<PathBuf>,
    /// Globs of the files whose content is the state behind `stalled`. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub watch: Option<OneOrMany<String>>,
    /// Globs of the checks, or `false`. Default: tests, test-runner settings and the scripts that verify names.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub protect: Option<FlagOr<OneOrMany<String>>>,
    /// JUnit XML files that verify writes, as paths or globs. They are deleted before each verify.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub junit: Option<OneOrMany<String>>,
    /// Work outside `workdir`, on a branch of the run's own.
    #[serde(default, deserialize_with = "forms::or_default", skip_serializing_if = "Not::not")]
    pub worktree: bool,
    /// Runs once, before the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Hook>,
    /// Globs of ignored files to bring into the worktree.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub copy: Option<OneOrMany<String>>,
    /// Confine writes to the workspace and hide loopgate's data.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub sandbox: Option<FlagOr<Sandbox>>,
    /// A Markdown file that gains one line per failed iteration.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub lessons_page: Option<PathBuf>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub reflexion: Option<Box<Reflexion>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optimize: Option<Box<Optimize>>,
}

/// What waits for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Gate {
    /// Commands, by their first words, such as "git push".
    #[serde(deserialize_with = "forms::texts", skip_serializing_if = "Vec::is_empty")]
    pub on: Vec<String>,
    /// Gate every action.
    pub always: bool,
    /// Hold an agent's shell calls to the built-in list too.
    pub defaults: bool,
    /// How long an action or tool call waits before it counts as rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Period>,
}

impl Default for Gate {
    fn default() -> Self {
        Gate { on: Vec::new(), always: false, defaults: true, expires: None }
    }
}

/// Who is woken.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Notify {
    #[schema(inline)]
    pub recipient: OneOrMany<String>,
    /// Gets a `next_iteration` wake each time the run ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    pub next_recipient: Option<OneOrMany<String>>,
}

impl Default for Notify {
    fn default() -> Self {
        Notify { recipient: OneOrMany::One("default".into()), next_recipient: None }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Sandbox {
    /// Paths outside the workspace that hooks may write to.
    #[schema(value_type = Vec<String>)]
    pub writable: Vec<PathBuf>,
}

impl Spec {
    /// Validates the spec and fills in its defaults.
    pub fn freeze(mut self) -> Result<Spec, Invalid> {
        self.worktree |= self.optimize.is_some() && self.workdir.is_some();
        self.copy.take_if(|globs| globs.is_empty());
        self.validate()?;
        self.fill_layer_defaults();
        let on = |limit| OrOff::On(NonZeroU32::new(limit).expect("defaults are above 0"));
        let on_wide = |limit| OrOff::On(NonZeroU64::new(limit).expect("defaults are above 0"));
        self.stop.set_default(Condition::MaxIterations(on_wide(10)));
        self.stop.set_default(Condition::ActFailures(on(3)));
        if self.watch.is_some() {
            self.stop.set_default(Condition::Stalled(on(2)));
        } else if self.workdir.is_some() && self.acts().iter().any(|hook| hook.agent().is_some()) {
            self.stop.set_default(Condition::Stalled(on(3)));
        }
        if self.agents().next().is_some() {
            self.stop.set_default(Condition::TokenBudget(on_wide(5_000_000)));
        }
        let all_shell = self.verify.iter().all(|hook| hook.command().is_some());
        self.verify_first.get_or_insert(all_shell && self.gather.is_none());
        Ok(self)
    }

    fn fill_layer_defaults(&mut self) {
        if let Some(reflexion) = &mut self.reflexion {
            reflexion.fill_defaults();
            // A baseline would have no task as its input, so it would say nothing of them.
            if !reflexion.tasks.is_empty() {
                self.verify_first.get_or_insert(false);
            }
        }
        if let Some(optimize) = &self.optimize {
            self.stop.set_default(Condition::Patience(OrOff::On(optimize.patience)));
            // Every revert brings the files to a state that they have been in.
            self.stop.set_default(Condition::Stalled(OrOff::Off));
        }
    }

    /// The limits of a run of this spec. With `reflexion`, `stop` is for each episode.
    pub fn limits(&self) -> &Stop {
        self.reflexion.as_ref().map_or(&self.stop, |reflexion| &reflexion.stop)
    }

    pub fn limits_mut(&mut self) -> &mut Stop {
        self.reflexion.as_mut().map_or(&mut self.stop, |reflexion| &mut reflexion.stop)
    }

    /// The rungs of the ladder.
    pub fn acts(&self) -> &[Hook] {
        self.act.as_deref().unwrap_or_default()
    }

    /// Every hook, with the field that holds it.
    pub fn hooks(&self) -> impl Iterator<Item = (&'static str, &Hook)> {
        let singles = [
            ("gather", self.gather.as_ref()),
            ("review", self.review.as_ref().and_then(OrOff::on)),
            ("finish", self.finish.as_ref()),
            ("setup", self.setup.as_ref()),
            ("optimize.measure", self.optimize.as_ref().map(|optimize| &optimize.measure)),
        ];
        let lists = self.verify.iter().map(|hook| ("verify", hook)).chain(self.acts().iter().map(|hook| ("act", hook)));
        let lists = lists.chain(self.reflexion.iter().flat_map(|reflexion| reflexion.hooks()));
        lists.chain(singles.into_iter().filter_map(|(field, hook)| Some((field, hook?))))
    }

    pub fn agents(&self) -> impl Iterator<Item = &AgentHook> {
        self.hooks().filter_map(|(_, hook)| hook.agent())
    }

    /// The paths that a sandboxed hook may also write to; `None` without a sandbox.
    pub fn sandbox_writable(&self) -> Option<&[PathBuf]> {
        match self.sandbox.as_ref()? {
            FlagOr::Flag(on) => on.then_some(&[]),
            FlagOr::Value(sandbox) => Some(&sandbox.writable),
        }
    }

    /// The spec as those who can read the run may see it.
    pub fn masked(&self) -> Spec {
        let mut spec = self.clone();
        let review = match &mut spec.review {
            Some(OrOff::On(hook)) => Some(hook),
            _ => None,
        };
        let lists = spec.verify.iter_mut().chain(spec.act.as_deref_mut().unwrap_or_default());
        lists.chain(review).chain(&mut spec.gather).chain(&mut spec.finish).chain(&mut spec.setup).for_each(Hook::mask);
        spec.reflexion.iter_mut().flat_map(|reflexion| reflexion.hooks_mut()).for_each(Hook::mask);
        spec.optimize.iter_mut().for_each(|optimize| optimize.measure.mask());
        for (name, value) in &mut spec.env {
            if names_a_secret(name) {
                *value = MASK.into();
            } else if url::Url::parse(value).is_ok_and(|url| url.password().is_some()) {
                *value = masked_url(value);
            }
        }
        spec
    }
}

/// Whether a variable's name suggests that it holds a credential.
pub fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH"].iter().any(|word| name.contains(word))
}
