//! The background work of queues: taking the turns that are due, and calling `discover`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Map, json};
use tokio::sync::watch;

use super::orders::Order;
use crate::domain::call::{Allowance, CallEnd, Outcome, Phase, Request};
use crate::domain::queue::{Batch, Queue};
use crate::domain::{input, text};
use crate::engine::scheduler::{LONGEST_NAP, keep_up};
use crate::engine::{Engine, Result, Role, now};
use crate::hooks::{Call, Site};
use crate::store::Topic;

pub(in crate::engine) async fn serve(engine: Arc<Engine>) {
    // A server also takes in the reports for a queue whose `queue run` has exited.
    keep_up(&engine, Topic::Queues, "serve queues", || engine.take_due_turns(engine.config.role == Role::Server)).await
}

impl Engine {
    /// Says how long it will be until the next is due. With `all_reports`, other lanes' queues hear from their runs too.
    pub(in crate::engine) async fn take_due_turns(self: &Arc<Self>, all_reports: bool) -> Result<Duration> {
        let lanes = self.lanes();
        let queues = self.store.read().await?.due_queues(&lanes).await?;
        let (now, mut nap, mut due) = (now(), LONGEST_NAP, BTreeSet::new());
        for (name, _, at) in queues.into_iter().filter(|(_, lane, _)| all_reports || lanes.contains(lane)) {
            if at <= now {
                due.insert(name);
            } else {
                nap = nap.min(at.since(now));
            }
        }
        // A turn that leaves something due says so to the hub, which ends the nap.
        let turns = join_all(due.iter().map(|name| self.take_turn(name, Order::Proceed))).await;
        turns.into_iter().try_for_each(|turn| turn.map(drop)).map(|()| nap)
    }

    /// Calls the queue's `discover` hook in the background, and adds what it finds.
    pub(super) fn discover(self: &Arc<Self>, queue: &Queue) {
        let (engine, queue) = (self.clone(), queue.clone());
        self.tasks.spawn(async move {
            let renewing = async {
                loop {
                    tokio::time::sleep(Queue::DISCOVERY_LEASE / 3).await;
                    // At worst the hook is called once more, and known tasks are ignored.
                    _ = engine.take_turn(&queue.name, Order::Discovering).await;
                }
            };
            let Outcome { end, usage, .. } = tokio::select! {
                outcome = engine.call_discover(&queue) => outcome,
                never = renewing => never,
            };
            let found = match end {
                CallEnd::Replied(reply) => input::from_value(json!({"tasks": reply.tasks, "source": "discover"}))
                    .and_then(|batch: Batch| batch.validate(&queue.settings.spec).map(|()| batch))
                    .map_err(|invalid| invalid.to_string()),
                CallEnd::Cut { why, .. } | CallEnd::Failed { error: why, .. } => Err(why),
                CallEnd::Limited { message, .. } | CallEnd::Blocked { message } => Err(message),
                CallEnd::Held(call) => Err(format!("the agent asked to run `{}`, which only an act may", call.command)),
                CallEnd::Interrupted => Err("loopgate stopped while it ran".into()),
            };
            let found = found.map_err(|why| format!("discover failed: {}", text::one_line(&why, 1000)));
            let order = Order::Discovered { asker: Box::new(queue.clone()), found, usage };
            if let Err(error) = engine.take_turn(&queue.name, order).await {
                tracing::warn!(queue = queue.name, "cannot add the tasks that were discovered: {error}");
            }
        });
    }

    async fn call_discover(&self, queue: &Queue) -> Outcome {
        let agent = queue.settings.discover.as_ref().and_then(|hook| Some(hook.agent()?.name));
        let Some(agent) = agent else { return self.call_discover_now(queue).await };
        if let Some(limited) = self.held_back(agent).await {
            return limited;
        }
        let mut outcome = self.call_discover_now(queue).await;
        self.heed_limit(agent, &mut outcome, 0).await;
        outcome
    }

    async fn call_discover_now(&self, queue: &Queue) -> Outcome {
        let spec = Arc::new(queue.settings.spec.clone());
        let request = Request {
            run_id: queue.name.as_str().into(),
            phase: Phase::Discover,
            iteration: None,
            idempotency_key: format!("{}-{:x}-discover", queue.name, now().0),
            goal: spec.goal.as_deref().map(Arc::from),
            input: Arc::new(spec.input.clone()),
            action: Arc::default(),
            observation: Arc::default(),
            previous: None,
            lessons: Arc::default(),
            guidance: Arc::default(),
            tokens_used: queue.state.spent.tokens_used,
            elapsed: queue.state.spent.elapsed,
            extra: Map::from_iter([("queue".into(), queue.name.as_str().into())]),
        };
        let (tokens, cost_usd) = queue.unreserved();
        let (dir, inherit_env) = (spec.workdir.clone(), queue.lane.is_shell());
        let call = Call {
            // Runs' keys are positive, so this names no run's logs.
            site: &Site { spec, run: -queue.key, dir, inherit_env, env: Default::default(), writable: Vec::new() },
            hooks: queue.settings.discover.as_slice(),
            request: &request,
            log: "discover",
            prompt: None,
            diff: None,
            dir: None,
            approved: false,
            allowance: Allowance { tokens, cost_usd, time: None },
            continuation: None,
            cancel: &self.stopping,
            meter: &watch::Sender::default(),
            traceparent: None,
        };
        self.hooks.call(call).await
    }
}
