//! The variables that a hook's processes get.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::Call;
use crate::domain::spec::{OWN_SECRETS, Spec};

pub type Environment = BTreeMap<OsString, OsString>;

const BASICS: [&str; 17] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TZ",
    "LANG",
    "LANGUAGE",
    "TMPDIR",
    "TMP",
    "TEMP",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

fn is_basic(name: &str) -> bool {
    name.starts_with("LC_")
        || BASICS.iter().any(|basic| name == *basic || basic.ends_with("_PROXY") && name.eq_ignore_ascii_case(basic))
}

/// This process's variables, less loopgate's own credentials.
pub struct Environments {
    inherited: Environment,
    basics: Environment,
}

impl Environments {
    pub fn of_this_process() -> Environments {
        let inherited: Environment =
            std::env::vars_os().filter(|(name, _)| !OWN_SECRETS.iter().any(|secret| name == secret)).collect();
        let mut basics = inherited.clone();
        basics.retain(|name, _| name.to_str().is_some_and(is_basic));
        Environments { inherited, basics }
    }

    /// What every hook of a spec gets, before the workspace and the call add theirs.
    pub fn of_spec(&self, spec: &Spec, inherit: bool) -> Environment {
        let mut env = if inherit { self.inherited.clone() } else { self.basics.clone() };
        let passed = spec.pass_env.iter().filter_map(|name| self.inherited.get_key_value(OsStr::new(name)));
        env.extend(passed.map(|(name, value)| (name.clone(), value.clone())));
        env.extend(spec.env.iter().map(|(name, value)| (name.into(), value.into())));
        env
    }

    pub fn of_call(&self, call: &Call, dir: &Path) -> Environment {
        let (site, request) = (call.site, call.request);
        let mut env = self.of_spec(&site.spec, site.inherit_env);
        for (name, value) in &site.env {
            match value {
                Some(value) => env.insert(name.into(), value.into()),
                None => env.remove(OsStr::new(name)),
            };
        }
        let iteration = request.iteration.map(|iteration| iteration.to_string()).unwrap_or_default();
        let own = [
            ("LOOPGATE_RUN_ID", &*request.run_id),
            ("LOOPGATE_PHASE", request.phase.as_str()),
            ("LOOPGATE_ITERATION", &iteration),
            ("LOOPGATE_IDEMPOTENCY_KEY", &request.idempotency_key),
        ];
        let trace = call.traceparent.map(|parent| ("TRACEPARENT", parent));
        env.extend(own.into_iter().chain(trace).map(|(name, value)| (name.into(), value.into())));
        env.insert("PWD".into(), dir.into());
        env
    }

    pub fn warnings(&self, spec: &Spec) -> Vec<String> {
        let unset = spec.pass_env.iter().filter(|name| !self.inherited.contains_key(OsStr::new(name)));
        unset.map(|name| format!("`pass_env` names {name}, which is not set where loopgate runs")).collect()
    }
}

/// The first executable file called `name` in the absolute folders of `path`.
pub fn find_program(name: &str, path: Option<&OsStr>) -> Option<PathBuf> {
    let mut candidates =
        std::env::split_paths(path?).filter(|folder| folder.is_absolute()).map(|folder| folder.join(name));
    candidates.find(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok())
}
