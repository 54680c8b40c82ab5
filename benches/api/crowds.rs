//! Very many runs, watchers or requests at once, and none at all.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::{join, join_all, try_join_all};
use reqwest::Method;
use serde_json::json;

use crate::rig::{Server, milliseconds_since, noop_spec};
use crate::{median, report};

/// Parks a run whose every action waits for approval.
async fn park(server: &Server) -> Result<()> {
    let mut spec = noop_spec(1000);
    (spec["id"], spec["gate"]) = (json!("gated"), json!({"always": true}));
    server.run(&spec).await.map(drop)
}

/// The median milliseconds that an answer to that run takes.
async fn time_decisions(server: &Server) -> Result<f64> {
    let mut samples = Vec::new();
    for n in 0..5 {
        let started = Instant::now();
        server.post(&format!("/runs/gated/decisions/gate-{n}"), &json!({"decision": "approve"})).await?;
        samples.push(milliseconds_since(started));
        server.get("/runs/gated?wait=60").await?;
    }
    Ok(median(samples))
}

/// The share of one core that the server takes over twenty seconds, in percent.
async fn cpu_percent(server: &Server) -> Result<f64> {
    let ticks = || -> Result<f64> {
        let stat = server.proc("stat")?;
        stat.rsplit(") ")
            .next()
            .context("no stat")?
            .split(' ')
            .skip(11)
            .take(2)
            .map(|ticks| Ok(ticks.parse::<f64>()?))
            .sum()
    };
    let before = ticks()?;
    tokio::time::sleep(Duration::from_secs(20)).await;
    Ok((ticks()? - before) / 20.0)
}

pub async fn active_runs() -> Result<()> {
    const RUNS: usize = 10_000;

    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    park(&server).await?;
    let spec = noop_spec(1_000_000_000);
    for _ in 0..RUNS / 500 {
        try_join_all((0..500).map(|_| server.post("/runs", &spec))).await?;
    }
    // The newest runs stand for all, since the writer serves them in turn.
    let sampled = async || -> Result<(Instant, f64)> {
        let (at, page) = (Instant::now(), server.get("/runs?limit=20").await?);
        Ok((
            at,
            page["items"]
                .as_array()
                .context("no items")?
                .iter()
                .filter_map(|run| run["iterations"].as_f64())
                .sum::<f64>()
                / 20.0,
        ))
    };
    let (began, before) = sampled().await?;
    tokio::time::sleep(Duration::from_secs(15)).await;
    let (ended, after) = sampled().await?;
    report(
        &format!("{RUNS} runs active at once, iterations/s"),
        (after - before) * RUNS as f64 / (ended - began).as_secs_f64(),
    );
    report("    MiB", server.resident_mib()?);
    report("    a decision meanwhile, ms", time_decisions(&server).await?);
    server.stop().await
}

pub async fn watchers() -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    park(&server).await?;
    report("idle, % of a core", cpu_percent(&server).await?);
    let streams = (0..500)
        .map(|_| server.request(Method::GET, "/runs/gated/events").header("accept", "text/event-stream").send());
    let _streams = try_join_all(streams).await?;
    for n in 0..500 {
        tokio::spawn(server.request(Method::GET, &format!("/wakes?recipient=r{n}&wait=60")).send());
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    report("with 1000 open streams and long polls, % of a core", cpu_percent(&server).await?);
    report("    MiB", server.resident_mib()?);
    let started = Instant::now();
    let iterations = server.run_many(64, 64, |_| noop_spec(3000)).await?;
    report("    64 runs beside them, iterations/s", iterations as f64 / started.elapsed().as_secs_f64());
    let started = Instant::now();
    server.run_many(5000, 64, |_| noop_spec(1)).await?;
    report("    one-step runs beside them, runs/s", 5000.0 / started.elapsed().as_secs_f64());
    report("    a decision that 500 streams follow, ms", time_decisions(&server).await?);
    server.stop().await
}

pub async fn overload() -> Result<()> {
    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    park(&server).await?;
    let mut spec = noop_spec(1);
    spec["input"] = json!("x".repeat(3 << 20));
    let body = bytes::Bytes::from(spec.to_string());
    let create = async |_| {
        let response = server.request(Method::POST, "/runs").body(body.clone()).send().await.ok()?;
        let accepted = response.status().is_success();
        response.bytes().await.ok().filter(|_| accepted).map(drop)
    };
    let decide = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        time_decisions(&server).await
    };
    let (created, decided) = join(join_all((0..500).map(create)), decide).await;
    report("500 requests of 3 MiB at once, accepted", created.iter().flatten().count() as f64);
    report("    peak MiB", server.status_mib("VmHWM:")?);
    report("    a decision meanwhile, ms", decided?);
    server.stop().await
}
