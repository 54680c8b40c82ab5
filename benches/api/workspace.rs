//! A run in a repository of 5,000 files and of 50,000, of which each act changes one.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use loopgate::workspace::Workspace;
use serde_json::json;

use crate::rig::{Server, milliseconds_since};
use crate::timing::Timings;
use crate::{median, report};

const SUBJECTS: &str = r#"
    once POST /runs?wait=60 {"id": "here", WORK, "verify": "false", "stop": {"max_iterations": 1}}
    once POST /runs/here/resume {"stop": {"max_iterations": 11}}
    once /runs/here?wait=60
    /runs/here/diff
    /runs/here/steps/5/diff
    /ui/runs/here
    /ui/runs/here/diff
    diff here
    once restore here start
    once DELETE /runs/here
    once POST /runs?wait=60 {"id": "apart", WORK, "verify": "test -e changed", "worktree": true}
    once merge apart
    once rm apart
"#;

pub async fn workspace() -> Result<()> {
    let mut timings = Timings::default();
    for files in [5_000, 50_000] {
        let temp = tempfile::tempdir()?;
        let project = temp.path().join("project");
        make_repository(&project, files)?;
        compare_with_git(&project, &temp.path().join("checkpoints"), files)?;

        let server = Server::start(&temp.path().join("data")).await?;
        let work = format!(r#""workdir": {}, "act": "echo $LOOPGATE_ITERATION >> changed""#, json!(project));
        timings.take(&server, &SUBJECTS.replace("WORK", &work)).await?;
        server.stop().await?;
    }
    timings.print();
    Ok(())
}

fn make_repository(project: &Path, files: usize) -> Result<()> {
    for n in 0..files {
        let folder = project.join(format!("part{}/module{}", n / 1000, n / 25));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file{n}.txt")), format!("line {n}\n").repeat(40))?;
    }
    // git rereads files that are as new as its index, which would slow `git status` and flatter the checkpoint.
    std::thread::sleep(Duration::from_secs(2));
    git(project, "init --quiet")?;
    git(project, "-c core.bigFileThreshold=1 add --all")?;
    git(project, "-c user.name=bench -c user.email=bench@localhost commit --quiet --message files")
}

/// It fails if a checkpoint takes more than twice as long as `git status`, at the larger size.
fn compare_with_git(project: &Path, data: &Path, files: usize) -> Result<()> {
    let spec = serde_json::from_value(json!({"verify": "true", "workdir": project}))?;
    let workspace = Workspace::new(data, 1, Arc::new(spec));
    let (place, _) = workspace.prepare("bench")?;
    let (mut statuses, mut checkpoints, mut last) = (Vec::new(), Vec::new(), place.start.clone());
    for round in 0..21 {
        fs::write(project.join("part2/module99/file2475.txt"), format!("round {round}\n"))?;
        let began = Instant::now();
        git(project, "status --porcelain")?;
        statuses.push(milliseconds_since(began));

        let began = Instant::now();
        let tree = workspace.checkpoint()?;
        checkpoints.push(milliseconds_since(began));
        ensure!(tree != last, "the checkpoint missed the change");
        last = tree;
    }
    let (status, checkpoint) = (median(statuses), median(checkpoints));
    report(&format!("git status among {files} files, ms"), status);
    report("    a checkpoint, ms", checkpoint);
    ensure!(files < 50_000 || checkpoint <= 2.0 * status, "a checkpoint takes more than twice as long as git status");
    Ok(())
}

fn git(dir: &Path, words: &str) -> Result<()> {
    let output = Command::new("git").args(words.split(' ')).current_dir(dir).output()?;
    ensure!(output.status.success(), "git {words}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
