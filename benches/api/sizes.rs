//! What things cost as the data grows: a page should cost the same at ten times the size.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::{Server, loopgate, milliseconds_since, noop_spec};
use crate::{median, report};

/// The median milliseconds of each `GET /path` or command line.
async fn time_each(server: &Server, data: &Path, subjects: &[String]) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for subject in subjects {
        let mut samples = Vec::new();
        for _ in 0..7 {
            let started = Instant::now();
            if subject.starts_with('/') {
                server.request(Method::GET, subject).send().await?.error_for_status()?.bytes().await?;
            } else {
                ensure!(loopgate(data).args(subject.split(' ')).output().await?.status.success(), "{subject} failed");
            }
            samples.push(milliseconds_since(started));
        }
        times.push(median(samples));
    }
    Ok(times)
}

fn compare(subjects: &[String], times: &[Vec<f64>]) {
    for (index, subject) in subjects.iter().enumerate() {
        println!("    {subject:<48} {:>10.2} {:>10.2} ms", times[0][index], times[1][index]);
    }
}

/// Each run also leaves a wake undelivered. What the rare filters match is the oldest run.
pub async fn many_runs(size: u64) -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    let mut rare = noop_spec(1);
    (rare["id"], rare["goal"], rare["labels"]) =
        (json!("rare"), json!("a needle"), json!({"kind": "rare", "team": "t3"}));
    (rare["gate"], rare["notify"]) = (json!({"always": true}), json!({"recipient": "rare"}));
    server.run(&rare).await?;
    let subjects = [
        "/runs",
        "/runs?after=200",
        "/runs?status=paused",
        "/runs?label=kind=rare",
        "/runs?label=team=t3&label=kind=rare",
        "/runs?label=team=t3&status=paused",
        "/runs?q=needle",
        "/runs/rare",
        "/decisions?status=pending",
        "/audit",
        "/wakes",
        "/wakes?recipient=rare",
        "/wakes?status=delivered",
        "/metrics",
        "/healthz",
        "/",
        "/ui/runs",
        "/ui/runs?status=paused",
        "/ui/runs/rare",
        "/ui/wakes",
        "ls",
        "show rare",
        "decisions",
    ]
    .map(String::from);
    let mut times = Vec::new();
    for count in [size / 10, size - size / 10] {
        let started = Instant::now();
        let spec = |n| {
            let mut spec = noop_spec(1);
            (spec["goal"], spec["labels"]) = (json!(format!("Fix ticket {n}")), json!({"team": format!("t{}", n % 5)}));
            spec
        };
        server.run_many(count, 128, spec).await?;
        report(&format!("{count} more one-step runs, runs/s"), count as f64 / started.elapsed().as_secs_f64());
        times.push(time_each(&server, data.path(), &subjects).await?);
    }
    compare(&subjects, &times);
    let started = Instant::now();
    for _ in 0..100 {
        server
            .post("/wakes/claim", &json!({"recipient": "default", "owner": "bench", "limit": 100, "confirm": true}))
            .await?;
    }
    report("    claiming 100 wakes, ms", milliseconds_since(started) / 100.0);
    server.stop().await
}

pub async fn many_steps(size: u64) -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    let subjects_at = |steps: u64| {
        let late = steps - 200;
        let fixed =
            ["/runs/long", "/runs/long/steps", "/runs/long/events", "/ui/runs/long", "show long"].map(String::from);
        let moving = [
            format!("/runs/long/steps?after={late}"),
            format!("/runs/long/steps/{late}"),
            format!("/runs/long/events?after={late}"),
        ];
        [&fixed[..], &moving].concat()
    };
    let mut spec = noop_spec(1);
    spec["id"] = json!("long");
    server.run(&spec).await?;
    let mut times = Vec::new();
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
        times.push(time_each(&server, data.path(), &subjects_at(steps)).await?);
    }
    compare(&subjects_at(size), &times);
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
    let subjects = [format!("/runs/{id}"), format!("/runs/{id}/steps"), format!("/ui/runs/{id}")];
    for (subject, time) in subjects.iter().zip(time_each(&server, data.path(), &subjects).await?) {
        report(&format!("    {}, ms", subject.replace(&id, "ID")), time);
    }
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
    let subjects = ["/queues/q", "/queues/q/tasks", "/queues/q/ledger", "/ui/queues/q"].map(String::from);
    let before = time_each(&server, data.path(), &subjects).await?;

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
    compare(&subjects, &[before, time_each(&server, data.path(), &subjects).await?]);
    server.stop().await
}
