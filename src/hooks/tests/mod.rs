//! Real processes and a real HTTP server, called the way the engine calls them.

mod agents;
mod endpoints;
mod processes;
mod replies;

use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::domain::call::Phase;
use crate::domain::input::from_value;

/// One run's hooks, with a workspace. Its fields shape the next call.
struct Bench {
    hooks: Hooks,
    site: Site,
    action: Value,
    approved: bool,
    allowance: Allowance,
    continuation: Option<Continuation>,
    cancel: CancellationToken,
    folder: TempDir,
}

impl Bench {
    fn new() -> Bench {
        Bench::with_spec(json!({"verify": "true"}))
    }

    fn with_spec(spec: Value) -> Bench {
        let folder = tempfile::tempdir().unwrap();
        let hooks =
            Hooks::new(Options { data: folder.path().join("data"), max_processes: 1, node_lock: None }).unwrap();
        let site = Site {
            spec: Arc::new(from_value(spec).unwrap()),
            run: 1,
            dir: Some(folder.path().into()),
            inherit_env: false,
            env: BTreeMap::new(),
            writable: Vec::new(),
        };
        let (allowance, cancel) = Default::default();
        Bench { hooks, site, action: Value::Null, approved: false, allowance, continuation: None, cancel, folder }
    }

    /// Calls a hook, or a list of them, written as in a spec.
    async fn call(&self, phase: Phase, hooks: impl Into<Value>) -> Outcome {
        self.call_as(self.approved, phase, hooks.into()).await
    }

    async fn call_as(&self, approved: bool, phase: Phase, hooks: Value) -> Outcome {
        let hooks: Vec<Hook> = from_value(if hooks.is_array() { hooks } else { json!([hooks]) }).unwrap();
        let request = Request {
            run_id: "demo".into(),
            phase,
            iteration: Some(1),
            idempotency_key: "demo.1".into(),
            goal: None,
            input: Arc::default(),
            action: self.action.clone().into(),
            observation: Arc::default(),
            previous: None,
            lessons: "".into(),
            guidance: Arc::default(),
            tokens_used: 0,
            elapsed: Default::default(),
            extra: Default::default(),
        };
        let call = Call {
            site: &self.site,
            hooks: &hooks,
            request: &request,
            log: "1",
            prompt: self.action.as_str(),
            diff: None,
            dir: None,
            approved,
            allowance: self.allowance,
            continuation: self.continuation.as_ref(),
            cancel: &self.cancel,
            meter: &watch::Sender::default(),
            traceparent: None,
        };
        tokio::time::timeout(Duration::from_secs(60), self.hooks.call(call)).await.expect("the call hangs")
    }

    async fn reply(&self, phase: Phase, hooks: impl Into<Value>) -> Arc<Reply> {
        match self.call(phase, hooks).await.end {
            CallEnd::Replied(reply) => reply,
            other => panic!("no reply: {other:?}"),
        }
    }

    /// The error, and whether the outcome is known.
    async fn failure(&self, phase: Phase, hooks: impl Into<Value>) -> (String, bool) {
        match self.call(phase, hooks).await.end {
            CallEnd::Failed { error, known } => (error, known),
            other => panic!("no failure: {other:?}"),
        }
    }

    /// What an act printed.
    async fn output(&self, command: &str) -> String {
        self.reply(Phase::Act, command).await.observation.as_ref().unwrap()["output"].as_str().unwrap().into()
    }

    async fn log(&self) -> String {
        String::from_utf8(self.hooks.logs().read(1, "1", 0, usize::MAX).await.unwrap()).unwrap()
    }

    fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }
}

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}
