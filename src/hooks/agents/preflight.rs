//! What can be known about an agent before anything is spent.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::adapter::given;
use crate::domain::checks::pattern;
use crate::domain::input::Invalid;
use crate::domain::spec::{AgentHook, AgentName, Spec, names_a_secret};
use crate::hooks::Hooks;
use crate::hooks::environment::{Environment, Environments, find_program};

/// Refuses a spec with an agent that is not installed, or whose arguments would take the gate or the meter away.
pub fn preflight(hooks: &Hooks, spec: &Spec, inherit_env: bool) -> Result<(), Invalid> {
    for (field, agent) in spec.hooks().filter_map(|(field, hook)| Some((field, hook.agent()?))) {
        if let Some(argument) = reserved_argument(agent) {
            let why = format!("`{argument}` would keep loopgate from gating the agent's commands or seeing its work");
            return Err(Invalid::new("args", why).under(field));
        }
        let env = hooks.environments.of_spec(spec, inherit_env);
        locate(agent.name, &env).map_err(|why| Invalid::new(field, why))?;
    }
    Ok(())
}

fn reserved_argument(agent: &AgentHook) -> Option<&String> {
    let reserved = match agent.name {
        AgentName::Claude => {
            "--bare --safe-mode --settings --output-format --input-format --bg --background --cloud --environment \
             --desktop --worktree -w"
        }
        AgentName::Codex => "--cloud --remote --ephemeral --worktree",
        AgentName::Gemini => "--acp --experimental-acp --output-format -o --worktree -w",
        AgentName::Opencode => "--attach --format",
    };
    // A setting or a feature may follow its option, or be joined to it.
    let sets_hooks = pattern!(r"^(?:-c=?|--config=|--disable=)?(?:features\b.*)?(?:codex_)?hooks(?:$| *[.=])");
    let unhooks = || agent.args.iter().find(|arg| agent.name == AgentName::Codex && sets_hooks.is_match(arg));
    given(&agent.args, reserved).or_else(unhooks)
}

pub fn locate(agent: AgentName, env: &Environment) -> Result<PathBuf, String> {
    let path = env.get(OsStr::new("PATH")).map(AsRef::as_ref);
    find_program(agent.as_str(), path).ok_or_else(|| {
        let package = match agent {
            AgentName::Claude => "@anthropic-ai/claude-code",
            AgentName::Codex => "@openai/codex",
            AgentName::Gemini => "@google/gemini-cli",
            AgentName::Opencode => "opencode-ai",
        };
        let (name, path) = (agent.as_str(), path.unwrap_or_default().display());
        format!("`{name}` is not on PATH ({path}); install it with `npm install -g {package}`")
    })
}

/// The files that `program` needs to start, for a sandbox to show: itself, and the packages around it.
pub fn installation(program: &Path) -> Vec<PathBuf> {
    let real = program.canonicalize().unwrap_or_else(|_| program.into());
    let packages = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    [program.parent(), packages, Some(&real)].into_iter().flatten().map(PathBuf::from).collect()
}

fn variables(env: &Environment) -> impl Iterator<Item = (&str, &str)> {
    env.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str().filter(|value| !value.is_empty())?)))
}

fn names_a_credential(name: &str) -> bool {
    names_a_secret(name) && !name.starts_with("LOOPGATE_") && !name.contains("AUTHOR") && !name.ends_with("_TOKENS")
}

/// The variables whose values must not be kept or shown: those that are passed on, and inherited keys.
pub fn secrets<'a>(spec: &Spec, env: &'a Environment) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_key = |name, value: &str| names_a_credential(name) && value.len() >= 16 && !value.starts_with('/');
    variables(env).filter(move |(name, value)| spec.pass_env.iter().any(|passed| passed == name) || is_key(name, value))
}

/// The names of the credentials that the spec's agents will find in their environment.
pub fn credential_names(spec: &Spec, inherit_env: bool) -> Vec<String> {
    let env = Environments::of_this_process().of_spec(spec, inherit_env);
    variables(&env).filter(|(name, _)| names_a_credential(name)).map(|(name, _)| name.into()).collect()
}

pub fn login_advice(agent: AgentName, inherit_env: bool) -> String {
    let (login, key) = match agent {
        AgentName::Claude => ("claude auth login", "ANTHROPIC_API_KEY"),
        AgentName::Codex => ("codex login", "CODEX_API_KEY"),
        AgentName::Gemini => ("gemini", "GEMINI_API_KEY"),
        AgentName::Opencode => ("opencode auth login", "ANTHROPIC_API_KEY"),
    };
    if inherit_env {
        format!("Log in with `{login}`, or set a valid key such as {key}, and resume the run.")
    } else {
        format!(
            "Log in with `{login}` as the user who runs the server. A server gives hooks only basic variables: to use \
             a key, set it where the server starts and name it in the spec, as in `pass_env = [\"{key}\"]`."
        )
    }
}
