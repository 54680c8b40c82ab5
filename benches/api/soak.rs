//! A long mixed load on two servers. One is killed at random; the other is watched for leaks.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::{try_join_all, try_join3};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::{Server, hook_server, noop_spec};

fn any_spec(hooks: &str, folder: &Path) -> Value {
    let stop = json!({"max_iterations": 3});
    match fastrand::u8(..6) {
        0 => noop_spec(100),
        1 => json!({"act": {"http": format!("{hooks}/act")}, "verify": {"http": format!("{hooks}/verify")}}),
        2 => json!({"act": "sleep 60 & seq 2000; sleep 0.1", "verify": "false", "stop": stop}),
        3 => json!({"act": "sleep 0.1", "gate": {"always": true}, "verify": "false", "stop": stop}),
        4 => json!({"act": "date +%N > stamp", "verify": "false", "workdir": folder, "stop": stop}),
        _ => json!({"verify": "false", "interval": 0.2, "stop": stop}),
    }
}

/// Approves whatever the run asks, reads its journal and takes its wakes.
async fn see_to_the_end(server: &Server, id: &str) -> Result<()> {
    loop {
        let run = server.get(&format!("/runs/{id}?wait=60")).await?;
        match (run["pending"]["key"].as_str(), run["ended_at"].is_null()) {
            (Some(key), _) => {
                drop(server.post(&format!("/runs/{id}/decisions/{key}"), &json!({"decision": "approve"})).await?)
            }
            (None, true) => {}
            (None, false) => {
                ensure!(run["status"] == "stopped", "a run ended badly: {run}");
                break;
            }
        }
    }
    server
        .request(Method::GET, &format!("/runs/{id}/events"))
        .header("accept", "text/event-stream")
        .send()
        .await?
        .bytes()
        .await?;
    server.post("/wakes/claim", &json!({"recipient": "default", "owner": "soak", "confirm": true})).await.map(drop)
}

/// How many processes were started for this data folder: servers, keepers and hooks.
fn processes_of(data: &Path) -> Result<usize> {
    let mentions = |file: std::path::PathBuf| {
        std::fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&*data.to_string_lossy()))
    };
    let holds = |process: &Path| {
        std::fs::read_dir(process.join("fd"))
            .into_iter()
            .flatten()
            .flatten()
            .any(|fd| fd.path().read_link().is_ok_and(|file| file.starts_with(data)))
    };
    Ok(std::fs::read_dir("/proc")?
        .flatten()
        .map(|entry| entry.path())
        .filter(|process| mentions(process.join("environ")) || holds(process))
        .count())
}

pub async fn soak(minutes: u64) -> Result<()> {
    let (data, folder, (hooks, _)) = (tempfile::tempdir()?, tempfile::tempdir()?, hook_server().await?);
    let (data, steady) = (data.path(), Server::start(data.path()).await?);
    let (end, runs, kills) = (Instant::now() + Duration::from_secs(60 * minutes), Cell::new(0), Cell::new(0));
    let create_on = async |server: &Server| -> Result<String> {
        runs.set(runs.get() + 1);
        Ok(server.post("/runs", &any_spec(&hooks, folder.path())).await?["id"].as_str().context("no id")?.to_owned())
    };
    let client = async |_| {
        while Instant::now() < end {
            see_to_the_end(&steady, &create_on(&steady).await?).await?;
            sleep(Duration::from_millis(500)).await;
        }
        anyhow::Ok(())
    };
    let killer = async {
        while Instant::now() < end {
            let victim = Server::start(data).await?;
            let orphans = try_join_all((0..4).map(|_| create_on(&victim))).await?;
            sleep(Duration::from_millis(fastrand::u64(..400))).await;
            drop(victim);
            kills.set(kills.get() + 1);
            try_join_all(orphans.iter().map(|id| see_to_the_end(&steady, id))).await?;
            sleep(Duration::from_secs(2)).await;
        }
        anyhow::Ok(())
    };
    let watcher = async {
        println!("minute    runs   kills     MiB     fds   processes   WAL MiB");
        for minute in 1..=minutes {
            sleep(Duration::from_secs(60)).await;
            let wal = std::fs::metadata(data.join("loopgate.db-wal"))?.len() as f64 / f64::from(1 << 20);
            let (memory, files, processes) = (steady.resident_mib()?, steady.open_files()?, processes_of(data)?);
            println!(
                "{minute:>6} {:>7} {:>7} {memory:>7.1} {files:>7} {processes:>11} {wal:>9.1}",
                runs.get(),
                kills.get()
            );
        }
        anyhow::Ok(())
    };
    try_join3(try_join_all((0..3).map(client)), killer, watcher).await?;
    steady.stop().await?;
    sleep(Duration::from_secs(3)).await;
    println!("processes left: {}", processes_of(data)?);
    Ok(())
}
