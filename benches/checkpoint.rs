//! Times a checkpoint beside `git status`, in a repository of 50,000 files of which one has changed.
//!
//! `cargo bench --bench checkpoint`. It fails if a checkpoint takes more than twice as long.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use loopgate::workspace::Workspace;

const FILES: usize = 50_000;
const ROUNDS: usize = 21;

fn main() -> Result<()> {
    let temp = tempfile::tempdir()?;
    let project = temp.path().join("project");
    let file = |n: usize| project.join(format!("part{}/module{}/file{n}.txt", n / 1000, n / 25));
    for n in 0..FILES {
        fs::create_dir_all(file(n).with_file_name(""))?;
        fs::write(file(n), format!("line {n}\n").repeat(40))?;
    }
    let_files_age();
    git(&project, "init --quiet")?;
    git(&project, "-c core.bigFileThreshold=1 add --all")?;
    git(&project, "-c user.name=bench -c user.email=bench@localhost commit --quiet --message files")?;

    let spec = serde_json::from_value(serde_json::json!({"verify": "true", "workdir": project}))?;
    let workspace = Workspace::new(&temp.path().join("data"), 1, Arc::new(spec));
    let began = Instant::now();
    let (place, _) = workspace.prepare("bench")?;
    println!("start checkpoint  {:>9.1?}", began.elapsed());

    let (mut statuses, mut checkpoints, mut last) = (Vec::new(), Vec::new(), place.start.clone());
    for round in 0..ROUNDS {
        fs::write(file(FILES / 2), format!("round {round}\n"))?;
        let began = Instant::now();
        git(&project, "status --porcelain")?;
        statuses.push(began.elapsed());

        let began = Instant::now();
        let tree = workspace.checkpoint()?;
        checkpoints.push(began.elapsed());
        ensure!(tree != last, "the checkpoint missed the change");
        last = tree;
    }
    let (status, checkpoint) = (median(statuses), median(checkpoints));
    let ratio = checkpoint.div_duration_f64(status);
    println!(
        "git status        {status:>9.1?}\ncheckpoint        {checkpoint:>9.1?}  {ratio:.2}x (medians of {ROUNDS})"
    );
    ensure!(ratio <= 2.0, "a checkpoint takes more than twice as long as git status");
    Ok(())
}

/// git rereads files that are as new as its index, which would slow `git status` and flatter the checkpoint.
fn let_files_age() {
    std::thread::sleep(Duration::from_secs(2));
}

fn git(dir: &Path, words: &str) -> Result<()> {
    let output = Command::new("git").args(words.split(' ')).current_dir(dir).output()?;
    ensure!(output.status.success(), "git {words}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
