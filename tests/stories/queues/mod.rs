//! Queues, triage and named loops.

mod budgets;
mod command;
mod loops;
mod proposals;
mod results;
mod tasks;

use serde_json::{Value, json};

use crate::support::{Api, Home, eventually};

/// The queue `q` of a server.
struct Queue<'a>(&'a Api);

impl<'a> Queue<'a> {
    /// In mode `auto`, with no wait between attempts, unless `settings` say otherwise.
    #[track_caller]
    fn put(api: &'a Api, mut settings: Value) -> Queue<'a> {
        for (field, default) in [("mode", json!("auto")), ("retry_after", json!(0))] {
            settings.as_object_mut().unwrap().entry(field).or_insert(default);
        }
        api.put("/queues/q", settings).expect(200);
        Queue(api)
    }

    #[track_caller]
    fn add(&self, tasks: Value) -> &Self {
        self.0.post("/queues/q/tasks", json!({"tasks": tasks})).expect(200);
        self
    }

    /// The queue, once it has nothing left that it can do by itself.
    #[track_caller]
    fn rest(&self) -> Value {
        eventually("the queue rests", || {
            let queue = self.0.get("/queues/q?wait=10s").expect(200);
            let is_busy = queue["status"] == "running" || (queue["status"] == "waiting" && queue["pending"].is_null());
            (!is_busy).then_some(queue)
        })
    }

    #[track_caller]
    fn task(&self, id: &str) -> Value {
        self.0.get(&format!("/queues/q/tasks/{id}")).expect(200)
    }

    #[track_caller]
    fn task_once(&self, id: &str, status: &str) -> Value {
        eventually(&format!("task {id} is {status}"), || Some(self.task(id)).filter(|task| task["status"] == status))
    }

    /// A task's latest run.
    #[track_caller]
    fn run_of(&self, id: &str) -> Value {
        self.0.get(&format!("/runs/{}", self.task(id)["run_id"].as_str().unwrap())).expect(200)
    }

    fn ledger(&self) -> Vec<Value> {
        self.0.items("/queues/q/ledger?limit=1000")
    }

    /// The task of each attempt, in order.
    fn order(&self) -> Vec<String> {
        self.ledger().iter().map(|line| line["task"].as_str().unwrap().into()).collect()
    }
}

fn verdict(goal_met: bool) -> Value {
    json!({"replies": [{"goal_met": goal_met}]})
}

/// A spec that passes at its one iteration.
fn passing() -> Value {
    json!({"verify": verdict(true), "stop": {"max_iterations": 1}})
}

/// A task whose own check never passes.
fn hopeless(id: &str) -> Value {
    json!({"id": id, "verify": verdict(false)})
}

/// A home whose project is a git repository with these files.
fn repository(files: &[(&str, &str)]) -> Home {
    let home = Home::new();
    files.iter().for_each(|(name, content)| home.write(name, content));
    home.sh("git init -q -b main && git add -A && git commit -q --allow-empty -m start");
    home
}

/// An act that runs the first line of its task's summary as a command.
const OBEY: &str = r#"eval "$(sed -n 3p)""#;
