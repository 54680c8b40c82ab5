//! Traces as a collector decodes them, metrics and logs.

use std::process::Command;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use prost::Message;
use serde_json::{Value, json};

use crate::support::{Home, Mock, Reply, assert_has, eventually, until};

/// Each span that has arrived, with its attributes and its resource's as fields.
fn spans(collector: &Mock) -> Vec<Value> {
    let mut spans = Vec::new();
    for request in collector.received("/v1/traces") {
        for batch in ExportTraceServiceRequest::decode(request.body).unwrap().resource_spans {
            for span in batch.scope_spans.iter().flat_map(|scope| &scope.spans) {
                let [trace, id, parent] = [&span.trace_id, &span.span_id, &span.parent_span_id].map(hex::encode);
                let mut fields = json!({"name": span.name, "trace": trace, "id": id, "parent": parent});
                for attribute in span.attributes.iter().chain(&batch.resource.as_ref().unwrap().attributes) {
                    fields[&attribute.key] = match attribute.value.clone().unwrap().value.unwrap() {
                        Any::StringValue(text) => json!(text),
                        Any::IntValue(number) => json!(number),
                        other => json!(format!("{other:?}")),
                    };
                }
                spans.push(fields);
            }
        }
    }
    spans
}

fn named(spans: &[Value], name: &str) -> Vec<Value> {
    spans.iter().filter(|span| span["name"] == name).cloned().collect()
}

fn exporting(url: &str) -> impl Fn(&mut Command) {
    move |command| _ = command.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("OTEL_BSP_SCHEDULE_DELAY", "20")
}

fn await_spans(collector: &Mock, name: &str, count: usize) -> Vec<Value> {
    eventually("the spans arrive", || Some(spans(collector)).filter(|spans| named(spans, name).len() == count))
}

#[test]
fn a_run_is_one_trace_across_a_kill_and_a_resume_and_hooks_can_join_it() {
    let (home, collector) = (Home::new(), Mock::start(|_| ()));
    let hook = Mock::start(|request| axum::Json(json!({"goal_met": request.json["iteration"] == 1, "tokens": 7})));
    let server = home.serve_with(exporting(&collector.url));
    let run = server.run(json!({
        "id": "traced", "goal": "private words", "gather": {"replies": [{"action": "a", "irreversible": true}, {"action": "b"}]},
        "act": "printf %s $TRACEPARENT", "verify": hook.hook("/verify"), "stop": {"max_iterations": 1},
    }));
    await_spans(&collector, "execute_tool gather", 1);
    server.kill();
    let server = home.serve_with(exporting(&collector.url));
    assert_has(&server.answer(&run, "approve", Value::Null), json!({"status": "stopped"}));
    server.post("/runs/traced/resume", json!({"stop": {"max_iterations": 2}})).expect(200);
    let output = server.rest("traced")["last_step"]["observation"]["output"].clone();

    let spans = await_spans(&collector, "invoke_workflow loop", 2);
    let (runs, iterations) = (named(&spans, "invoke_workflow loop"), named(&spans, "iteration"));
    assert_has(
        &json!(runs),
        json!([
            {"parent": "", "service.name": "loopgate", "gen_ai.operation.name": "invoke_workflow", "loopgate.stop": "max_iterations"},
            {"parent": runs[0]["id"], "loopgate.status": "succeeded", "loopgate.tokens": 14},
        ]),
    );
    assert_has(
        &json!(iterations),
        json!([{"parent": runs[0]["id"]}, {"parent": runs[1]["id"], "loopgate.iteration": 1}]),
    );
    let [_, acts, verifies] = ["gather", "act", "verify"].map(|phase| {
        let calls = named(&spans, &format!("execute_tool {phase}"));
        assert_has(&json!(calls), json!([{"parent": iterations[0]["id"]}, {"parent": iterations[1]["id"]}]));
        calls
    });
    spans.iter().for_each(|span| assert_has(span, json!({"trace": runs[0]["trace"], "loopgate.run.id": "traced"})));
    let header = |span: &Value| format!("00-{}-{}-01", span["trace"].as_str().unwrap(), span["id"].as_str().unwrap());
    assert_eq!(output, header(&acts[1]));
    assert_eq!(hook.received("/verify")[0].headers["traceparent"], header(&verifies[0]));
    assert!(!json!(spans).to_string().contains("private words"));
}

#[test]
fn episodes_lie_between_their_outer_run_and_their_iterations() {
    let (home, collector) = (Home::new(), Mock::start(|_| ()));
    let server = home.serve_with(exporting(&collector.url));
    let (verify, reflexion) = (json!({"replies": [{"goal_met": false}]}), json!({"stop": {"max_episodes": 2}}));
    server.run(json!({"verify": verify, "stop": {"max_iterations": 1}, "reflexion": reflexion}));
    let spans = await_spans(&collector, "invoke_workflow loop", 1);
    let (outer, episodes) = (&named(&spans, "invoke_workflow loop")[0], named(&spans, "invoke_workflow episode"));
    let under = |span: &Value| json!({"trace": outer["trace"], "parent": span["id"]});
    assert_has(&json!(episodes), json!([under(outer), under(outer)]));
    assert_has(&json!(named(&spans, "iteration")), json!([under(&episodes[0]), under(&episodes[1])]));
    assert!(server.get("/metrics").text.contains("\nloopgate_runs_created_total 1\n"));
}

#[test]
fn an_agents_span_has_its_model_and_its_tokens() {
    let (home, collector) = (Home::new(), Mock::start(|_| ()));
    let transcript = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/transcripts/claude/success.jsonl");
    home.sh(&format!("mkdir ../bin; printf '#!/bin/sh\\ncat >/dev/null; cat \"{transcript}\"' > ../bin/claude; chmod +x ../bin/claude"));
    let server = home.serve_with(exporting(&collector.url));
    let run = server.run(json!({"goal": "g", "act": {"agent": "claude", "model": "m"}, "verify": "false", "stop": {"max_iterations": 1}}));
    let span = &named(&await_spans(&collector, "invoke_agent claude", 1), "invoke_agent claude")[0];
    assert_has(span, json!({"gen_ai.provider.name": "anthropic", "gen_ai.request.model": "m"}));
    let [input, output, cached] = ["input_tokens", "output_tokens", "cache_read.input_tokens"]
        .map(|name| span[format!("gen_ai.usage.{name}")].as_u64().unwrap());
    assert!(output > 0 && run["tokens_used"] == input + output - cached, "{span}");
}

#[test]
fn traces_are_off_unless_asked_for_and_a_collector_that_never_answers_holds_up_nothing() {
    let home = Home::new();
    let told = json!({"verify": "test -n \"$TRACEPARENT\"", "stop": {"max_iterations": 1}});
    assert_has(&home.serve().run(told.clone()), json!({"status": "stopped"}));

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = home.serve_with(|command| {
        exporting(&format!("http://{}", silent.local_addr().unwrap()))(command);
        command.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").env("OTEL_BSP_MAX_QUEUE_SIZE", "16");
    });
    assert_has(&server.run(told), json!({"status": "succeeded"}));
    let many = json!({"verify": {"replies": [{"goal_met": false}]}, "stop": {"max_iterations": 100}});
    assert_has(&server.run(many), json!({"iterations": 100}));
    assert!(server.terminate().success());
}

#[test]
fn metrics_and_json_logs_tell_what_happened_without_its_content() {
    let home = Home::new();
    let log = std::fs::File::create(home.project().join("log")).unwrap();
    let server =
        home.serve_with(|command| _ = command.args(["--log-format", "json", "--log-level", "info"]).stderr(log));
    let spec = json!({"id": "watched", "gate": {"always": true}, "act": "echo private", "verify": {"replies": [{"goal_met": true, "tokens": 5}]}});
    let run = server.run(spec);
    // A change is counted a moment after others can read it.
    let expect = |lines: &[&str]| {
        for line in lines {
            until(line, || server.get("/metrics").text.contains(&format!("\nloopgate_{line}\n")));
        }
        assert!(!server.get("/metrics").text.contains("watched"));
    };
    expect(&[r#"runs{status="paused"} 1"#, "decisions_pending 1", "wakes_undelivered 1", "store_up 1"]);
    server.answer(&run, "approve", Value::Null);
    server.get("/healthz").expect(200);
    expect(&[
        "iterations_total 1",
        "tokens_total 5",
        r#"runs_ended_total{status="succeeded"} 1"#,
        r#"decisions_answered_total{decision="approve"} 1"#,
        r#"hook_duration_seconds_count{phase="act",form="shell",outcome="ok"} 1"#,
    ]);
    Reply::of(server.anonymous(reqwest::Method::GET, "/metrics")).expect(401);

    server.terminate();
    let lines: Vec<Value> = home.read("log").lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let line = |message| lines.iter().find(|line| line["message"] == message).unwrap();
    assert_has(
        line("decision answered"),
        json!({"run": "watched", "key": "gate-0", "decision": "approve", "by": "admin"}),
    );
    assert_has(line("run ended"), json!({"level": "INFO", "status": "succeeded", "tokens_used": 5}));
    assert!(!home.read("log").contains("private"));
}

#[test]
fn the_service_name_outranks_the_resource_attributes() {
    let (home, collector) = (Home::new(), Mock::start(|_| ()));
    let server = home.serve_with(|command| {
        exporting(&collector.url)(command);
        command.env("OTEL_SERVICE_NAME", "Loops").env("OTEL_RESOURCE_ATTRIBUTES", "service.name=other,team=a");
        command.env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    });
    server.run(json!({"verify": "true"}));
    assert_has(&await_spans(&collector, "invoke_workflow loop", 1)[0], json!({"service.name": "Loops", "team": "a"}));
}
