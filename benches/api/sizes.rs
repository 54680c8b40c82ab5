//! What things cost as the data grows: a page should cost the same at ten times the size.

use std::time::Instant;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use crate::report;
use crate::rig::{Server, milliseconds_since, noop_spec};
use crate::timing::Timings;

const AMONG_RUNS: &str = r#"
    /runs
    /runs?after=200
    /runs?status=paused
    /runs?label=kind=rare
    /runs?label=team=t3&label=kind=rare
    /runs?label=team=t3&status=paused
    /runs?q=needle
    /runs?q=ticket
    /runs?q=ticket+7777
    /runs/rare
    /runs/rare/decisions
    /decisions?status=pending
    /audit
    /wakes
    /wakes?recipient=rare
    /wakes?status=delivered
    /wakes?status=claimed
    /loops
    /queues
    /memories
    /recipients
    /tokens
    /metrics
    /healthz
    /openapi.json
    /
    /ui/runs
    /ui/runs?status=paused
    /ui/runs?q=needle
    /ui/runs/rare
    /ui/queues
    /ui/wakes
    /ui/new
    POST /runs {"verify": {"replies": [{"goal_met": true}]}}
    POST /runs/rare/guidance {"text": "mind the cache"}
    POST /wakes/claim {"recipient": "default", "limit": 100, "confirm": true}
    POST /work/claim {"worker": "absent"}
    ls
    show rare
    decisions
    audit
    queue ls
    once prune --older-than 30d
"#;

const AMONG_DECISIONS: &str = r#"
    /decisions
    /decisions?status=pending
    /decisions?status=expired
    /audit
    /runs?status=paused
    /metrics
    /
    once POST /runs/next/decisions/gate-0 {"decision": "reject"}
    /runs/next?wait=60
    once DELETE /runs/next
"#;

const OF_A_LONG_RUN: &str = "
    /runs/long
    /runs/long/steps
    /runs/long/steps?after=LATE
    /runs/long/steps/LATE
    /runs/long/steps/LATE/output
    /runs/long/events
    /runs/long/events?after=LATE
    /runs/long/decisions
    /runs/long/episodes
    /runs/long/evaluators
    /runs/long/lessons
    /runs/long/scores
    /ui/runs/long
    show long
    logs long LATE
";

const OF_A_QUEUE: &str = "
    /queues/q
    /queues/q/tasks
    /queues/q/tasks?status=parked
    /queues/q/tasks/t99999
    /queues/q/ledger
    /queues/q/decisions
    /ui/queues/q
    once /queues/q/triage
    once /queues/q/ledger?format=csv
    once queue ls q
";

/// Each run also leaves a wake undelivered. What the rare filters match is the oldest run.
pub async fn many_runs(size: u64) -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    let mut rare = noop_spec(1);
    (rare["id"], rare["goal"], rare["labels"]) =
        (json!("rare"), json!("a needle"), json!({"kind": "rare", "team": "t3"}));
    (rare["gate"], rare["notify"]) = (json!({"always": true}), json!({"recipient": "rare"}));
    server.run(&rare).await?;
    let mut timings = Timings::default();
    for count in [size / 10, size - size / 10] {
        let started = Instant::now();
        let spec = |n| {
            let mut spec = noop_spec(1);
            (spec["goal"], spec["labels"]) = (json!(format!("Fix ticket {n}")), json!({"team": format!("t{}", n % 5)}));
            spec
        };
        server.run_many(count, 128, spec).await?;
        report(&format!("{count} more one-step runs, runs/s"), count as f64 / started.elapsed().as_secs_f64());
        timings.take(&server, AMONG_RUNS).await?;
    }
    timings.print();
    server.stop().await
}

pub async fn many_decisions(size: u64) -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    let mut waits = noop_spec(1);
    waits["gate"] = json!({"always": true});
    let mut next = waits.clone();
    next["id"] = json!("next");
    let mut timings = Timings::default();
    for count in [size / 10, size - size / 10] {
        let started = Instant::now();
        server.run_many(count, 128, |_| waits.clone()).await?;
        report(
            &format!("{count} more runs that wait for a person, runs/s"),
            count as f64 / started.elapsed().as_secs_f64(),
        );
        server.run(&next).await?;
        timings.take(&server, AMONG_DECISIONS).await?;
    }
    timings.print();
    server.stop().await
}

pub async fn many_steps(size: u64) -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    let mut spec = noop_spec(1);
    spec["id"] = json!("long");
    server.run(&spec).await?;
    let mut timings = Timings::default();
    for (done, steps) in [(1, size / 10), (size / 10, size)] {
        let started = Instant::now();
        server.post("/runs/long/resume", &json!({"stop": {"max_iterations": steps}})).await?;
        while server.get("/runs/long?wait=60").await?["status"] != "stopped" {}
        report(
            &format!("one run up to {steps} steps, iterations/s"),
            (steps - done) as f64 / started.elapsed().as_secs_f64(),
        );
        let started = Instant::now();
        let mut export =
            server.request(Method::GET, "/runs/long/events").header("accept", "application/x-ndjson").send().await?;
        while export.chunk().await?.is_some() {}
        report("    its journal as JSON Lines, ms", milliseconds_since(started));
        timings.take(&server, &OF_A_LONG_RUN.replace("LATE", &(steps - 200).to_string())).await?;
    }
    timings.print();
    server.stop().await
}

pub async fn large_values() -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    let mut spec = noop_spec(200);
    spec["act"] =
        json!({"replies": [{"observation": hex::encode((0..50_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>())}]});
    let started = Instant::now();
    let iterations = server.run_many(16, 16, |_| spec.clone()).await?;
    report("16 runs with 100 KB observations, iterations/s", iterations as f64 / started.elapsed().as_secs_f64());
    let id = server.get("/runs?limit=1").await?["items"][0]["id"].as_str().unwrap_or_default().to_owned();
    let mut timings = Timings::default();
    timings.take(&server, &format!("/runs\n/runs/{id}\n/runs/{id}/steps\n/ui/runs\n/ui/runs/{id}\nshow {id}")).await?;
    timings.print();
    server.stop().await
}

pub async fn queue() -> Result<()> {
    const TASKS: u64 = 100_000;

    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    let settings = json!({"spec": {"verify": {"replies": [{"goal_met": true}]}}, "mode": "auto", "concurrency": 64});
    server.request(Method::PUT, "/queues/q").json(&settings).send().await?.error_for_status()?;
    server.post("/queues/q/pause", &json!({})).await?;
    let started = Instant::now();
    let tasks: Vec<Value> = (0..TASKS).map(|n| json!({"id": format!("t{n}")})).collect();
    server.post("/queues/q/tasks", &json!({"tasks": tasks})).await?;
    report(&format!("adding {TASKS} tasks, ms"), milliseconds_since(started));
    let mut timings = Timings::default();
    timings.take(&server, OF_A_QUEUE).await?;

    server.post("/queues/q/resume", &json!({})).await?;
    let mut progress = vec![(Instant::now(), 0)];
    while progress[progress.len() - 1].1 < TASKS {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        progress.push((Instant::now(), server.get("/queues/q").await?["counts"]["done"].as_u64().unwrap_or(0)));
    }
    for (name, from, to) in
        [("all", 0, TASKS), ("the first fifth", 0, TASKS / 5), ("the last fifth", TASKS - TASKS / 5, TASKS)]
    {
        let [(began, first), (ended, last)] =
            [from, to].map(|count| progress[progress.partition_point(|(_, done)| *done < count)]);
        report(&format!("    draining {name}, tasks/s"), (last - first) as f64 / (ended - began).as_secs_f64());
    }
    timings.take(&server, OF_A_QUEUE).await?;
    timings.print();
    server.stop().await
}
