//! Times the release binary through its API, with default settings and fsync on.
//!
//! `cargo bench --bench api -- [WORKLOAD…]`; docs/performance.md has the method.

mod core;
mod crowds;
mod peers;
mod rig;
mod sizes;
mod soak;
mod timing;
mod workspace;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    Noop64,
    Http64,
    Noop1,
    Http1,
    Shell1,
    Approval,
    Waiting,
    Start,
    ManyRuns,
    ManyDecisions,
    ManySteps,
    LargeValues,
    Queue,
    Workspace,
    Crowd,
    Watchers,
    Overload,
    Soak,
}

#[derive(Parser)]
struct Options {
    /// Default: all
    workloads: Vec<Workload>,
    /// How often each is repeated; the median is reported
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How many runs or steps `many-runs` and `many-steps` store, and ten times the runs of `many-decisions`; each also times a tenth of it
    #[arg(long, default_value_t = 1_000_000)]
    size: u64,
    /// How long `soak` lasts
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// A program that times other engines on the same work, between loopgate's rounds
    #[arg(long, value_name = "PROGRAM")]
    peer_runner: Option<PathBuf>,
    /// The peers to ask it for
    #[arg(long, value_delimiter = ',', default_value = "loop_agent,restate")]
    peers: Vec<String>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let chosen = if options.workloads.is_empty() { Workload::value_variants() } else { &options.workloads };
    for workload in chosen {
        match workload {
            Workload::Noop64 => core::throughput(&options, core::Hooks::Noop, 64, 8000).await,
            Workload::Http64 => core::throughput(&options, core::Hooks::Http, 64, 1500).await,
            Workload::Noop1 => core::throughput(&options, core::Hooks::Noop, 1, 20_000).await,
            Workload::Http1 => core::throughput(&options, core::Hooks::Http, 1, 10_000).await,
            Workload::Shell1 => core::throughput(&options, core::Hooks::Shell, 1, 2000).await,
            Workload::Approval => core::approval(&options).await,
            Workload::Waiting => core::waiting(&options).await,
            Workload::Start => core::start().await,
            Workload::ManyRuns => sizes::many_runs(options.size).await,
            Workload::ManyDecisions => sizes::many_decisions(options.size / 10).await,
            Workload::Workspace => workspace::workspace().await,
            Workload::ManySteps => sizes::many_steps(options.size).await,
            Workload::LargeValues => sizes::large_values().await,
            Workload::Queue => sizes::queue().await,
            Workload::Crowd => crowds::active_runs().await,
            Workload::Watchers => crowds::watchers().await,
            Workload::Overload => crowds::overload().await,
            Workload::Soak => soak::soak(options.minutes).await,
        }?;
    }
    Ok(())
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn report(what: &str, figure: f64) {
    peers::Peers::default().report(what, figure, |_| None);
}
