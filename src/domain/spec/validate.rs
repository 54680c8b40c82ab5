//! What a spec must satisfy beyond its types.

use super::forms::{FlagOr, OneOrMany};
use super::{Hook, Spec, Stop};
use crate::domain::input::{Invalid, check_name, require};
use crate::domain::{gate, prompt};

/// loopgate's own credentials, which never reach a hook.
pub const OWN_SECRETS: [&str; 2] = ["LOOPGATE_TOKEN", "LOOPGATE_DATABASE_URL"];

/// Checks the name of a variable whose value goes to a hook.
pub fn check_passed_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() || name.contains(['=', '\0']) {
        Err("is not a valid name for an environment variable")
    } else if OWN_SECRETS.contains(&name) {
        Err("names loopgate's own credential, which never reaches a hook")
    } else {
        Ok(())
    }
}

impl Spec {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        self.id.as_deref().map_or(Ok(()), |id| check_name("id", id))?;
        let is_blank = self.goal.as_ref().is_some_and(|goal| goal.trim().is_empty());
        require(!is_blank, "goal", "is blank; say what is to be done, or leave it out")?;
        self.validate_sizes()?;
        self.validate_hooks()?;
        self.validate_limits(&self.stop).map_err(|e| e.under("stop"))?;
        self.validate_gate().map_err(|e| e.under("gate"))?;
        self.validate_names()?;
        self.validate_layers()?;
        self.validate_workspace()?;
        self.prompt
            .as_deref()
            .map_or(Ok(()), |template| prompt::check(template).map_err(|why| Invalid::new("prompt", why)))
    }

    /// Checks limits that this spec is to run under.
    pub fn validate_limits(&self, stop: &Stop) -> Result<(), Invalid> {
        stop.validate()?;
        for condition in &stop.0 {
            require(
                !condition.counts_episodes(),
                condition.key(),
                "counts episodes, so it belongs in `reflexion.stop`",
            )?;
        }
        require(stop.patience().is_none() || self.optimize.is_some(), "patience", "needs `optimize`")?;
        require(
            stop.stalled().is_none() || self.optimize.is_none(),
            "stalled",
            "is off under `optimize`; use `patience`",
        )?;
        require(
            stop.stalled().is_none() || self.workdir.is_some(),
            "stalled",
            "compares files, so it needs a `workdir`",
        )
    }

    fn validate_layers(&self) -> Result<(), Invalid> {
        self.reflexion.iter().try_for_each(|reflexion| reflexion.validate().map_err(|e| e.under("reflexion")))?;
        let Some(optimize) = &self.optimize else { return Ok(()) };
        require(self.reflexion.is_none(), "optimize", "cannot be combined with `reflexion`; choose one")?;
        require(self.workdir.is_some(), "optimize", "works in a worktree, so it needs a `workdir`")?;
        optimize.validate().map_err(|e| e.under("optimize"))
    }

    fn validate_hooks(&self) -> Result<(), Invalid> {
        check_each("verify", &self.verify, |hook| {
            require(
                hook.agent().is_none(),
                "",
                "an agent cannot be the check; use a command, and put the agent in `review`",
            )?;
            hook.validate()
        })?;
        self.act.as_ref().map_or(Ok(()), |ladder| check_each("act", ladder, Hook::validate))?;
        self.hooks().try_for_each(|(field, hook)| hook.validate().map_err(|e| e.under(field)))
    }

    fn validate_gate(&self) -> Result<(), Invalid> {
        for (index, rule) in self.gate.on.iter().enumerate() {
            gate::check_rule(rule).map_err(|why| Invalid::new(&format!("on.{index}"), why))?;
        }
        let matches_own_command =
            |hook: &Hook| hook.command().is_some_and(|text| gate::first_match(&self.gate.on, text).is_some());
        let can_match =
            self.gather.is_some() || self.agents().next().is_some() || self.acts().iter().any(matches_own_command);
        require(
            self.gate.on.is_empty() || can_match,
            "on",
            "could never match: rules see only gather's action, an agent's shell calls and a shell act's own command; use `always = true`, or `finish`",
        )?;
        require(self.gate.expires.is_none_or(|period| !period.0.is_zero()), "expires", "must be longer than 0")
    }

    fn validate_names(&self) -> Result<(), Invalid> {
        require(self.labels.len() <= 64, "labels", "holds at most 64 labels")?;
        for (key, value) in &self.labels {
            let fits = (1..=128).contains(&key.len())
                && !key.contains(['=', '\0'])
                && value.len() <= 1024
                && !value.contains('\0');
            let message = "a label has a name of 1 to 128 bytes without `=`, and a value of at most 1,024 bytes";
            require(fits, "", message).map_err(|e| e.under(key).under("labels"))?;
        }
        for (name, value) in &self.env {
            let fault = |why| Invalid::new("", why).under(name).under("env");
            check_passed_name(name).map_err(fault)?;
            if value.contains('\0') {
                return Err(fault("cannot hold a NUL character"));
            }
        }
        for (index, name) in self.pass_env.iter().enumerate() {
            check_passed_name(name).map_err(|why| Invalid::new(&format!("pass_env.{index}"), why))?;
        }
        let key_fits = |key: &String| (1..=256).contains(&key.len()) && !key.contains('\0');
        require(self.concurrency_key.as_ref().is_none_or(key_fits), "concurrency_key", "must be 1 to 256 bytes")?;
        for (field, names) in
            [("recipient", Some(&self.notify.recipient)), ("next_recipient", self.notify.next_recipient.as_ref())]
        {
            let Some(names) = names else { continue };
            require(names.len() <= 64, field, "holds at most 64 recipients").map_err(|e| e.under("notify"))?;
            check_each(field, names, |name| check_name("", name)).map_err(|e| e.under("notify"))?;
        }
        Ok(())
    }

    /// Each list of globs that is given, with its field.
    pub(super) fn globs(&self) -> impl Iterator<Item = (&'static str, &OneOrMany<String>)> {
        let protect = match &self.protect {
            Some(FlagOr::Value(globs)) => Some(globs),
            _ => None,
        };
        let (watch, copy, junit) = (self.watch.as_ref(), self.copy.as_ref(), self.junit.as_ref());
        let lists = [("watch", watch), ("protect", protect), ("copy", copy), ("junit", junit)];
        lists.into_iter().filter_map(|(field, globs)| Some((field, globs?)))
    }

    fn validate_workspace(&self) -> Result<(), Invalid> {
        for (field, globs) in self.globs() {
            require(self.workdir.is_some(), field, "needs a `workdir`")?;
            check_each(field, globs, |glob| {
                globset::Glob::new(glob).map(drop).map_err(|error| Invalid::new("", error.to_string()))
            })?;
        }
        require(!self.worktree || self.workdir.is_some(), "worktree", "needs a `workdir`")?;
        require(
            self.copy.is_none() || self.worktree,
            "copy",
            "brings files into a worktree, so it needs `worktree = true`",
        )?;
        require(self.workdir.as_ref().is_none_or(|path| path.is_absolute()), "workdir", "must be an absolute path")?;
        let placed = self.workdir.is_some() || self.lessons_page.as_ref().is_none_or(|path| path.is_absolute());
        require(placed, "lessons_page", "must be an absolute path, or lie in a `workdir`")
    }
}

fn check_each<T>(field: &str, items: &OneOrMany<T>, check: impl Fn(&T) -> Result<(), Invalid>) -> Result<(), Invalid> {
    require(!items.is_empty(), field, "the list is empty; give at least one")?;
    items.iter().enumerate().try_for_each(|(index, item)| {
        check(item).map_err(|fault| match items {
            OneOrMany::One(_) => fault.under(field),
            OneOrMany::Many(_) => fault.under(index).under(field),
        })
    })
}
