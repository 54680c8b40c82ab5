//! Asks an outside program for another engine's figures on the same work.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::Value;

use crate::{Options, median};

/// Each peer's results, one for each round.
#[derive(Default)]
pub struct Peers(BTreeMap<String, Vec<Value>>);

impl Peers {
    /// Runs `PROGRAM PEER WORKLOAD --runs N --iterations M --seconds S`, which prints one line of JSON.
    pub async fn round(&mut self, options: &Options, workload: &str, runs: u64, iterations: u64) -> anyhow::Result<()> {
        let Some(program) = &options.peer_runner else { return Ok(()) };
        for peer in &options.peers {
            let sizes = ["--runs", &runs.to_string(), "--iterations", &iterations.to_string(), "--seconds", "4"]
                .map(String::from);
            let output = tokio::process::Command::new(program).args([peer, workload]).args(sizes).output().await?;
            let result = serde_json::from_slice(&output.stdout)
                .with_context(|| format!("{peer}: {}", String::from_utf8_lossy(&output.stderr)))?;
            self.0.entry(peer.clone()).or_default().push(result);
        }
        Ok(())
    }

    /// Prints loopgate's figure, and beside it each peer's with the ratio of the two.
    pub fn report(&self, what: &str, ours: f64, figure: impl Fn(&Value) -> Option<f64>) {
        print!("{what:<52} {ours:>10.2}");
        for (peer, results) in &self.0 {
            let theirs = median(results.iter().map(|result| figure(result).unwrap_or(f64::NAN)).collect());
            print!("   {peer} {theirs:.2} ({:.2}×)", ours / theirs);
        }
        println!();
    }
}
