//! Timing routes, pages and commands at two sizes, side by side.

use std::time::Instant;

use anyhow::{Result, ensure};
use reqwest::Method;

use crate::median;
use crate::rig::{Server, loopgate, milliseconds_since};

/// Milliseconds by subject, for the smaller size and then the larger.
#[derive(Default)]
pub struct Timings(Vec<Vec<(String, f64)>>);

impl Timings {
    /// Times each line of `subjects`: a `/path` to get, `METHOD /path BODY`, or the arguments of a command.
    /// A figure is the median of seven, unless the line starts with `once`.
    pub async fn take(&mut self, server: &Server, subjects: &str) -> Result<()> {
        let mut times = Vec::new();
        for line in subjects.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (subject, repeats) = line.strip_prefix("once ").map_or((line, 7), |subject| (subject, 1));
            let mut samples = Vec::new();
            for _ in 0..repeats {
                let started = Instant::now();
                perform(server, subject).await?;
                samples.push(milliseconds_since(started));
            }
            times.push((subject.chars().take(56).collect(), median(samples)));
        }
        self.0.push(times);
        Ok(())
    }

    pub fn print(&self) {
        for (index, (subject, _)) in self.0.last().into_iter().flatten().enumerate() {
            let times: Vec<String> = self.0.iter().map(|times| format!("{:>10.2}", times[index].1)).collect();
            println!("    {subject:<56} {} ms", times.join(" "));
        }
    }
}

async fn perform(server: &Server, subject: &str) -> Result<()> {
    let request = match subject.splitn(3, ' ').collect::<Vec<_>>()[..] {
        [path] if path.starts_with('/') => server.request(Method::GET, path),
        [method, path, ref body @ ..] if path.starts_with('/') => {
            server.request(method.parse()?, path).body(body.concat())
        }
        _ => {
            let output = loopgate(&server.data).args(subject.split(' ')).output().await?;
            ensure!(output.status.success(), "{subject}: {}", String::from_utf8_lossy(&output.stderr));
            return Ok(());
        }
    };
    let mut response = request.send().await?;
    ensure!(response.status().is_success(), "{subject}: {}", response.text().await?);
    while response.chunk().await?.is_some() {}
    Ok(())
}
