//! Prometheus metrics. Labels come from fixed sets of words, so their number is bounded.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::domain::call::Phase;
use crate::domain::decision::{Choice, DecisionKind};
use crate::domain::event::Event;
use crate::domain::run::Status;
use crate::domain::usage::Usage;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

/// What this process has done.
pub struct Metrics {
    runs_created: Counter,
    runs_ended: Family<Labels<1>, Counter>,
    runs_recovered: Counter,
    iterations: Counter,
    tokens: Counter,
    cost_usd: Counter<f64, AtomicU64>,
    decisions_opened: Family<Labels<1>, Counter>,
    decisions_answered: Family<Labels<1>, Counter>,
    hook_duration: Family<Labels<3>, Histogram>,
    pub leases_lost: Counter,
    pub log_lines_dropped: Counter,
}

/// What the store holds now, whichever process put it there.
pub struct Census {
    /// Only the statuses of runs that have not ended, which an index counts quickly.
    pub runs: Vec<(Status, u64)>,
    pub pending_decisions: u64,
    pub undelivered_wakes: u64,
}

/// Every series starts at zero, so that its first event shows as an increase.
fn counters(label: &'static str, values: impl IntoIterator<Item = &'static str>) -> Family<Labels<1>, Counter> {
    let family = Family::<Labels<1>, Counter>::default();
    values.into_iter().for_each(|value| drop(family.get_or_create(&[(label, value)])));
    family
}

impl Metrics {
    fn new() -> Metrics {
        const SECONDS: [f64; 12] = [0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 180.0, 600.0, 1800.0, 3600.0];
        let endings = Status::ALL.iter().filter(|status| status.has_ended()).map(|status| status.as_str());
        Metrics {
            runs_created: Counter::default(),
            runs_ended: counters("status", endings),
            runs_recovered: Counter::default(),
            iterations: Counter::default(),
            tokens: Counter::default(),
            cost_usd: Counter::default(),
            decisions_opened: counters("kind", DecisionKind::ALL.iter().map(|kind| kind.as_str())),
            decisions_answered: counters("decision", Choice::ALL.iter().map(|choice| choice.as_str())),
            hook_duration: Family::new_with_constructor(|| Histogram::new(SECONDS)),
            leases_lost: Counter::default(),
            log_lines_dropped: Counter::default(),
        }
    }

    pub(super) fn count(&self, event: &Event) {
        let counter = match event {
            Event::Step(_) => {
                self.iterations.inc();
                return;
            }
            Event::Begin(_) => self.runs_created.clone(),
            Event::Release(release) if release.crashed => self.runs_recovered.clone(),
            Event::Gate(decision) => self.decisions_opened.get_or_create_owned(&[("kind", decision.kind.as_str())]),
            Event::Answer(answered) => {
                self.decisions_answered.get_or_create_owned(&[("decision", answered.answer.decision.as_str())])
            }
            Event::End(end) => self.runs_ended.get_or_create_owned(&[("status", end.ending.status.as_str())]),
            _ => return,
        };
        counter.inc();
    }

    pub(super) fn spend(&self, usage: Usage) {
        if usage != Usage::default() {
            self.tokens.inc_by(usage.tokens);
            self.cost_usd.inc_by(usage.priced_usd.unwrap_or_default());
        }
    }

    pub(super) fn time_hook(&self, phase: Phase, form: &'static str, trouble: Option<&'static str>, took: Duration) {
        let labels = [("phase", phase.as_str()), ("form", form), ("outcome", trouble.unwrap_or("ok"))];
        self.hook_duration.get_or_create(&labels).observe(took.as_secs_f64());
    }

    /// Prometheus's text format. Without a census, the store did not answer.
    pub fn render(&self, driven: usize, census: Option<Census>) -> String {
        let mut all = Registry::with_prefix("loopgate");
        all.register("runs_created", "Runs created", self.runs_created.clone());
        all.register("runs_ended", "Runs ended", self.runs_ended.clone());
        all.register("runs_recovered", "Runs taken from a process that died", self.runs_recovered.clone());
        all.register("iterations", "Steps committed", self.iterations.clone());
        all.register("tokens", "Tokens that hooks used, without cache reads", self.tokens.clone());
        all.register("cost_usd", "US dollars that hooks are known to have cost", self.cost_usd.clone());
        all.register("decisions_opened", "Decisions that runs opened", self.decisions_opened.clone());
        all.register("decisions_answered", "Answers to runs' decisions", self.decisions_answered.clone());
        all.register("hook_duration_seconds", "How long hook calls took", self.hook_duration.clone());
        all.register("leases_lost", "Times the lease on PostgreSQL was lost", self.leases_lost.clone());
        all.register("log_lines_dropped", "Log lines that stderr could not take", self.log_lines_dropped.clone());
        all.register("runs_driven", "Runs that this process is driving", ConstGauge::new(driven as u64));
        all.register("store_up", "Whether the store answered", ConstGauge::new(u64::from(census.is_some())));
        if let Some(Census { runs, pending_decisions, undelivered_wakes }) = census {
            let by_status = Family::<Labels<1>, Gauge<u64, AtomicU64>>::default();
            for (status, count) in runs {
                by_status.get_or_create(&[("status", status.as_str())]).set(count);
            }
            all.register("runs", "Runs in the store that have not ended", by_status);
            all.register("decisions_pending", "Decisions that wait for a person", ConstGauge::new(pending_decisions));
            all.register(
                "wakes_undelivered",
                "Wakes that are still to be delivered",
                ConstGauge::new(undelivered_wakes),
            );
        }
        let mut text = String::new();
        encode(&mut text, &all).expect("writing to a string cannot fail");
        text
    }
}
