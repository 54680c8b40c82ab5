//! The work on which loopgate is compared with other engines.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::peers::Peers;
use crate::rig::{Server, bytes_in, hook_server, milliseconds_since, noop_spec};
use crate::{Options, median, report};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hooks {
    Noop,
    Http,
    Shell,
}

/// An iteration is one act and one verify, synced to disk before the next.
pub async fn throughput(options: &Options, hooks: Hooks, runs: u64, iterations: u64) -> Result<()> {
    let (url, _) = hook_server().await?;
    let (stop, done) = (json!({"max_iterations": iterations}), (runs * iterations) as f64);
    let (name, spec) = match hooks {
        Hooks::Noop => ("noop", noop_spec(iterations)),
        Hooks::Http => (
            "http",
            json!({"act": {"http": format!("{url}/act")}, "verify": {"http": format!("{url}/verify")}, "stop": stop}),
        ),
        Hooks::Shell => ("exec", json!({"act": "true", "verify": "exit 1", "stop": stop})),
    };
    let (mut rates, mut bytes, mut peers) = (Vec::new(), 0, Peers::default());
    for _ in 0..options.rounds {
        let data = tempfile::tempdir()?;
        let server = Server::start(data.path()).await?;
        server.run(&noop_spec(1)).await?;
        let started = Instant::now();
        ensure!(server.run_many(runs, 64, |_| spec.clone()).await? == runs * iterations, "iterations are missing");
        rates.push(done / started.elapsed().as_secs_f64());
        server.stop().await?;
        bytes = bytes_in(data.path())?;
        peers.round(options, name, runs, iterations).await?;
    }
    peers.report(&format!("{runs} × {hooks:?} hooks, iterations/s"), median(rates), |result| result["per_s"].as_f64());
    if hooks == Hooks::Noop && std::env::var_os("LOOPGATE_DATABASE_URL").is_none() {
        peers.report("    disk bytes per iteration", bytes as f64 / done, |result| {
            Some(result["disk_bytes"].as_f64()? / result["done"].as_f64()?)
        });
    }
    Ok(())
}

/// From sending an approval until the action's HTTP hook is called.
pub async fn approval(options: &Options) -> Result<()> {
    const APPROVALS: u64 = 150;

    let (url, mut calls) = hook_server().await?;
    let mut subjects = Vec::new();
    for history in [0, 100_000] {
        let data = tempfile::tempdir()?;
        let server = Server::start(data.path()).await?;
        let mut spec = noop_spec(history + 1 + options.rounds as u64 * APPROVALS);
        spec["id"] = json!("gated");
        spec["gather"] = json!({"http": format!("{url}/gather/{history}")});
        spec["act"] = json!({"http": format!("{url}/timed")});
        server.run(&spec).await?;
        subjects.push((history, server, Vec::new(), data));
    }
    let mut peers = Peers::default();
    for round in 0..options.rounds as u64 {
        for n in round * APPROVALS..(round + 1) * APPROVALS {
            for (history, server, waits, _) in &mut subjects {
                // People do not answer at once, so threads have gone to sleep.
                tokio::time::sleep(Duration::from_millis(fastrand::u64(15..25))).await;
                let (sent, key) = (Instant::now(), format!("gate-{}", *history + n));
                server.post(&format!("/runs/gated/decisions/{key}"), &json!({"decision": "approve"})).await?;
                waits.push((calls.recv().await.context("the action never came")? - sent).as_secs_f64() * 1e3);
                server.get("/runs/gated?wait=60").await?;
            }
        }
        peers.round(options, "gate", APPROVALS, 1).await?;
    }
    for (history, server, waits, _data) in subjects {
        server.stop().await?;
        peers.report(&format!("approval to action after {history} steps, p50 ms"), median(waits), |result| {
            result["p50_ms"].as_f64()
        });
    }
    Ok(())
}

pub async fn waiting(options: &Options) -> Result<()> {
    const RUNS: u64 = 100_000;

    let data = tempfile::tempdir()?;
    let server = Server::start(data.path()).await?;
    let mut spec = noop_spec(1);
    spec["gather"] = json!({"replies": [{"action": "deploy", "irreversible": true}]});
    server.run_many(RUNS, 64, |_| spec.clone()).await?;
    // The other engines are also measured after a second.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let resident = server.resident_mib()?;
    server.stop().await?;
    let mut peers = Peers::default();
    peers.round(options, "park", 2000, 1).await?;
    let total = |result: &Value| result["parked_rss_mb"].as_object()?.values().map(Value::as_f64).sum();
    peers.report(&format!("MiB with {RUNS} runs waiting (peers: 2000)"), resident, total);
    Ok(())
}

/// From starting the process until it has answered a request that reads the store.
pub async fn start() -> Result<()> {
    let first_answer = async |data: &std::path::Path| {
        let started = Instant::now();
        let server = Server::start(data).await?;
        server.get("/runs?limit=1").await?;
        let took = milliseconds_since(started);
        server.stop().await.map(|()| took)
    };
    let full = tempfile::tempdir()?;
    let server = Server::start(full.path()).await?;
    server.run_many(64, 64, |_| noop_spec(15_625)).await?;
    server.stop().await?;
    let (mut when_new, mut when_full) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        when_new.push(first_answer(tempfile::tempdir()?.path()).await?);
        when_full.push(first_answer(full.path()).await?);
    }
    report("start to first answer, new folder, ms", median(when_new));
    report("start to first answer, a million steps stored, ms", median(when_full));
    Ok(())
}
