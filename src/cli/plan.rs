//! What a spec will do, and the most that it can cost.

use serde_json::{Value, json};

use super::term::Text;
use super::wording::{count, dollars, field};
use crate::domain::spec::{Spec, Stop, names_a_secret};
use crate::domain::text::{of_value, one_line};
use crate::hooks::agents::credential_names;

/// `spec` has its defaults. `in_shell` says that its hooks inherit this process's environment.
pub fn describe(spec: &Spec, in_shell: bool) -> Vec<Text> {
    let mut lines = describe_work(spec);
    lines.extend(spec.agents().next().map(|_| field("worst case", worst_case(spec))));
    lines.extend(exposure(spec, in_shell));
    lines
}

/// The credentials that its agents can read, if it has any agent.
pub fn exposure(spec: &Spec, in_shell: bool) -> Option<Text> {
    spec.agents().next().map(|_| field("agent sees", credentials(spec, in_shell)))
}

/// Its goal, folder, hooks, gates and limits.
pub fn describe_work(spec: &Spec) -> Vec<Text> {
    let mut lines = Vec::new();
    lines.extend(spec.goal.as_ref().map(|goal| field("goal", one_line(goal, 300))));
    lines.extend(spec.workdir.as_ref().map(|folder| {
        let how = if spec.worktree { "on a branch of its own" } else { "in place" };
        let confined = if spec.sandbox_writable().is_some() { ", in a sandbox" } else { "" };
        field("folder", format!("{} ({how}{confined})", folder.display()))
    }));
    for phase in ["setup", "gather", "act", "verify", "review", "finish"] {
        let hooks = spec.hooks().filter(|(name, _)| *name == phase);
        let hooks: Vec<_> = hooks.map(|(_, hook)| one_line(&hook.to_string(), 200)).collect();
        let caveat = if phase == "finish" { " (once you approve)" } else { "" };
        lines.extend((!hooks.is_empty()).then(|| field(phase, hooks.join(", then ") + caveat)));
    }
    let has_agent = spec.agents().next().is_some();
    let built_in = (has_agent && spec.gate.defaults).then_some("an agent's pushes, deploys and the like");
    let gated = spec.gate.always.then_some("every action").into_iter().chain(spec.gate.on.iter().map(String::as_str));
    let gated: Vec<_> = gated.chain(built_in).collect();
    lines.extend((!gated.is_empty()).then(|| field("asks about", gated.join(", "))));
    lines.extend(spec.optimize.as_ref().map(|optimize| {
        field("measure", format!("{} ({})", one_line(&optimize.measure.to_string(), 200), optimize.direction))
    }));
    lines.push(field("limits", limits(spec.limits())));
    lines.extend(spec.reflexion.as_ref().map(|_| field("each episode", limits(&spec.stop))));
    lines
}

fn limits(stop: &Stop) -> String {
    let limits = json!(stop);
    let limit = |(key, value): (&String, &Value)| match (key.as_str(), stop.timeout()) {
        ("timeout", Some(timeout)) => format!("timeout {timeout}"),
        _ => format!("{key} {}", of_value(value)),
    };
    limits
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| **value != false)
        .map(limit)
        .collect::<Vec<_>>()
        .join(", ")
}

fn worst_case(spec: &Spec) -> String {
    // Without a budget over all episodes, each may use up its own.
    let (whole, each) = (spec.limits(), &spec.stop);
    let episodes = whole.max_episodes().map_or(1, |limit| limit.get());
    let tokens = whole
        .token_budget()
        .map(|limit| limit.get())
        .or(each.token_budget().map(|limit| limit.get().saturating_mul(episodes)));
    let usd = whole.cost_budget().copied().or(each.cost_budget().map(|usd| usd * episodes as f64));
    let dearest = spec.agents().try_fold(0.0_f64, |dearest, agent| {
        let prices = agent.prices?;
        Some(dearest.max(prices.input).max(prices.output).max(prices.cache_write.unwrap_or_default()))
    });
    match (usd, tokens, dearest) {
        (Some(usd), ..) => format!("{}, plus the reply that crosses it", dollars(usd)),
        (None, Some(tokens), Some(price)) => {
            format!("{}: {}, plus cache reads", count(tokens, "token"), dollars(tokens as f64 * price / 1e6))
        }
        (None, Some(tokens), None) => format!("{}; --cost-budget sets a limit in dollars", count(tokens, "token")),
        (None, None, _) => "no limit on tokens or dollars; --cost-budget sets one".into(),
    }
}

fn credentials(spec: &Spec, in_shell: bool) -> String {
    let names = if in_shell {
        credential_names(spec, true)
    } else {
        spec.env.keys().filter(|name| names_a_secret(name)).chain(&spec.pass_env).cloned().collect()
    };
    if names.is_empty() { "no credentials in its environment".into() } else { names.join(", ") }
}
