//! OpenTelemetry traces, sent over OTLP as the standard `OTEL_*` variables say.
//!
//! A run outlives processes, so no span is held open for it. The ids of its trace, its span and its
//! iterations' spans are derived from the run, and each is sent by whichever process sees it end.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanKind, Status as SpanStatus, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanProcessor};
use sha2::{Digest, Sha256};

use crate::domain::call::{Outcome, Phase, Request};
use crate::domain::event::{End, Entry, Event};
use crate::domain::run::{Origin, Run, Status, outer_id};
use crate::domain::spec::{AgentName, Hook};
use crate::domain::step::Step;
use crate::domain::time::Time;
use crate::domain::usage::Usage;

/// The most that a collector can add to the time that a process takes to exit.
const LAST_CALL: Duration = Duration::from_millis(500);

static EXPORT: OnceLock<Option<Export>> = OnceLock::new();

struct Export {
    /// It sends from a thread of its own, and drops spans when its queue is full.
    processor: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
    scope: InstrumentationScope,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| value.to_lowercase())
}

/// A setting for traces, or else the one for all signals.
fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Starts exporting, if the environment asks for it. Traces are never worth refusing to work for.
pub fn start() {
    EXPORT.get_or_init(|| {
        let wanted = variable("OTEL_TRACES_EXPORTER")
            .map_or(otlp_setting("ENDPOINT").is_some(), |names| names.split(',').any(|name| name.trim() == "otlp"));
        let wanted = wanted && variable("OTEL_SDK_DISABLED").as_deref() != Some("true");
        wanted.then(export)?.inspect_err(|error| tracing::error!("no traces will be sent: {error}")).ok()
    });
}

fn export() -> anyhow::Result<Export> {
    anyhow::ensure!(
        otlp_setting("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf"),
        "set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and use the collector's HTTP port (4318)"
    );
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let resource = Resource::builder_empty().with_service_name("loopgate").with_attribute(version);
    let detectors: [Box<dyn ResourceDetector>; 2] =
        [Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())];
    // It outranks OTEL_RESOURCE_ATTRIBUTES, which the SDK has the other way round.
    let name = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
    let resource =
        resource.with_detectors(&detectors).with_attributes(name.map(|name| KeyValue::new("service.name", name)));
    let mut processor = BatchSpanProcessor::builder(exporter).build();
    processor.set_resource(&resource.build());
    Ok(Export {
        processor,
        sampler: Config::default().sampler,
        scope: InstrumentationScope::builder("loopgate").build(),
    })
}

/// Sends the spans that are waiting.
pub async fn finish() {
    if let Some(Some(export)) = EXPORT.get() {
        _ = tokio::task::spawn_blocking(|| export.processor.shutdown_with_timeout(LAST_CALL)).await;
    }
}

fn derive<const N: usize>(from: &str) -> [u8; N] {
    let digest = Sha256::digest(from);
    std::array::from_fn(|index| digest[index])
}

fn system_time(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + time.since(Time(0))
}

/// Event times are cut to milliseconds. Rounded up, a span does not end before its children.
fn end_of(entry: &Entry) -> SystemTime {
    system_time(entry.at) + Duration::from_millis(1)
}

fn count(name: &'static str, value: u64) -> KeyValue {
    KeyValue::new(name, i64::try_from(value).unwrap_or(i64::MAX))
}

fn spent(tokens: u64, cost_usd: Option<f64>) -> impl Iterator<Item = KeyValue> {
    [count("loopgate.tokens", tokens)].into_iter().chain(cost_usd.map(|usd| KeyValue::new("loopgate.cost_usd", usd)))
}

struct Span {
    name: String,
    id: SpanId,
    parent: SpanId,
    during: (SystemTime, SystemTime),
    attributes: Vec<KeyValue>,
    error: Option<&'static str>,
}

/// A run's place in its trace.
#[derive(Debug, Clone)]
pub struct RunTrace {
    origin: Arc<Origin>,
    trace: TraceId,
    id: SpanId,
    parent: SpanId,
    since: Time,
    flags: TraceFlags,
    /// The work of an iteration that has not become a step.
    unfinished: Option<Duration>,
}

impl RunTrace {
    /// `None` when traces are off.
    pub fn of(run: &Run) -> Option<RunTrace> {
        let (export, origin, state) = (EXPORT.get()?.as_ref()?, run.origin.clone(), run.state());
        let outer = origin.episode.as_ref().map(|parentage| (outer_id(&origin.id), parentage.outer_times));
        let (root, created_at) =
            outer.map_or((&*origin.id, origin.created_at), |(id, (created_at, _))| (id, created_at));
        let trace = TraceId::from_bytes(derive(&format!("{root} {}", created_at.0)));
        let span_of = |id: &str, since: Time| SpanId::from_bytes(derive(&format!("{trace} {id} {}", since.0)));
        // A run that had ended has sent its span, so what follows a resume is a child of that.
        let (since, parent) = match state.revived_at {
            Some(since) => (since, span_of(&origin.id, origin.created_at)),
            None => (origin.created_at, outer.map_or(SpanId::INVALID, |(id, (_, since))| span_of(id, since))),
        };
        let decision = export.sampler.should_sample(None, trace, "", &SpanKind::Internal, &[], &[]).decision;
        let flags = TraceFlags::default().with_sampled(decision == SamplingDecision::RecordAndSample);
        let unfinished = state.work.is_in_iteration().then_some(state.work.active.0);
        Some(RunTrace { id: span_of(&origin.id, since), origin, trace, parent, since, flags, unfinished })
    }

    fn iteration_id(&self, iteration: u64) -> SpanId {
        SpanId::from_bytes(derive(&format!("{} {iteration}", self.id)))
    }

    pub(super) fn record(&self, entry: &Entry) {
        match &entry.event {
            Event::Step(step) => self.send_step(step, entry),
            Event::End(end) => {
                self.unfinished.into_iter().for_each(|active| self.send(self.iteration(entry, active)));
                self.send_run(end, entry);
            }
            _ => {}
        }
    }

    fn iteration(&self, last: &Entry, active: Duration) -> Span {
        Span {
            name: "iteration".into(),
            id: self.iteration_id(last.iteration),
            parent: self.id,
            during: (system_time(last.at) - active, end_of(last)),
            attributes: vec![count("loopgate.iteration", last.iteration)],
            error: None,
        }
    }

    fn send_step(&self, step: &Step, entry: &Entry) {
        let mut span = self.iteration(entry, step.duration.0);
        span.attributes.push(KeyValue::new("loopgate.goal_met", step.goal_met));
        span.attributes.extend(step.score.map(|score| KeyValue::new("loopgate.score", score)));
        span.attributes.extend(spent(step.tokens, step.cost_usd));
        self.send(Span { error: step.failed.then_some("failed"), ..span });
    }

    fn send_run(&self, End { ending, iterations, tokens_used, cost_usd }: &End, entry: &Entry) {
        let episode = self.origin.episode.as_ref().map(|parentage| count("loopgate.episode", parentage.episode));
        let workflow = if episode.is_some() { "episode" } else { "loop" };
        let mut attributes = vec![
            KeyValue::new("gen_ai.operation.name", "invoke_workflow"),
            KeyValue::new("gen_ai.workflow.name", workflow),
            KeyValue::new("loopgate.status", ending.status.as_str()),
            count("loopgate.iterations", *iterations),
        ];
        attributes.extend(episode);
        attributes.extend(ending.stop.clone().map(|stop| KeyValue::new("loopgate.stop", stop)));
        attributes.extend(spent(*tokens_used, *cost_usd));
        self.send(Span {
            name: format!("invoke_workflow {workflow}"),
            id: self.id,
            parent: self.parent,
            during: (system_time(self.since), end_of(entry)),
            attributes,
            error: (ending.status == Status::Failed).then_some("failed"),
        });
    }

    fn send(&self, Span { name, id, parent, during, mut attributes, error }: Span) {
        let Some(Some(export)) = EXPORT.get().filter(|_| self.flags.is_sampled()) else { return };
        attributes.push(KeyValue::new("loopgate.run.id", self.origin.id.clone()));
        attributes.extend(error.map(|error| KeyValue::new("error.type", error)));
        export.processor.on_end(SpanData {
            span_context: SpanContext::new(self.trace, id, self.flags, false, TraceState::NONE),
            parent_span_id: parent,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time: during.0,
            end_time: during.1,
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(SpanStatus::Unset, SpanStatus::error),
            instrumentation_scope: export.scope.clone(),
        });
    }
}

pub(super) struct HookSpan<'a> {
    run: &'a RunTrace,
    id: SpanId,
    started: SystemTime,
    pub traceparent: String,
}

impl<'a> HookSpan<'a> {
    pub fn begin(run: &'a RunTrace) -> HookSpan<'a> {
        let id = SpanId::from(fastrand::u64(1..));
        let traceparent = format!("00-{}-{id}-{:02x}", run.trace, run.flags.to_u8());
        HookSpan { run, id, started: SystemTime::now(), traceparent }
    }

    pub fn end(self, request: &Request, hook: &Hook, outcome: &Outcome) {
        let phase = request.phase;
        let (operation, key, subject) = match hook.agent() {
            Some(agent) => ("invoke_agent", "gen_ai.agent.name", agent.name.as_str()),
            None => ("execute_tool", "gen_ai.tool.name", phase.as_str()),
        };
        let mut attributes = vec![
            KeyValue::new("gen_ai.operation.name", operation),
            KeyValue::new(key, subject),
            KeyValue::new("loopgate.phase", phase.as_str()),
            KeyValue::new("loopgate.hook.form", super::form(hook)),
        ];
        if let Some(agent) = hook.agent() {
            attributes.push(KeyValue::new("gen_ai.provider.name", provider(agent.name)));
            attributes.extend(agent.model.clone().map(|model| KeyValue::new("gen_ai.request.model", model)));
        }
        if let Some(tokens) = outcome.tokens {
            let input = tokens.input.saturating_add(tokens.cache_read).saturating_add(tokens.cache_write);
            attributes.extend([
                count("gen_ai.usage.input_tokens", input),
                count("gen_ai.usage.output_tokens", tokens.output),
                count("gen_ai.usage.cache_read.input_tokens", tokens.cache_read),
                count("gen_ai.usage.cache_write.input_tokens", tokens.cache_write),
            ]);
        }
        if outcome.usage != Usage::default() {
            attributes.extend(spent(outcome.usage.tokens, outcome.usage.cost_usd()));
        }
        let in_step = matches!(
            phase,
            Phase::Gather | Phase::Act | Phase::ToolCall | Phase::Verify | Phase::Review | Phase::Measure
        );
        let iteration = request.iteration.filter(|_| in_step);
        self.run.send(Span {
            name: format!("{operation} {subject}"),
            id: self.id,
            parent: iteration.map_or(self.run.id, |iteration| self.run.iteration_id(iteration)),
            during: (self.started, SystemTime::now()),
            attributes,
            error: super::trouble(&outcome.end),
        });
    }
}

fn provider(agent: AgentName) -> &'static str {
    match agent {
        AgentName::Claude => "anthropic",
        AgentName::Codex => "openai",
        AgentName::Gemini => "gcp.gemini",
        AgentName::Opencode => "opencode",
    }
}
