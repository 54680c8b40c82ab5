//! Named tokens, their scopes, and the audit export.

use std::io::Read;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, Home, Reply, assert_has, until};
use crate::wakes::gated;

fn issue(admin: &Api, name: &str, scopes: &[&str]) -> Api {
    admin.with_token(
        admin.post("/tokens", json!({"name": name, "scopes": scopes})).expect(201)["token"].as_str().unwrap(),
    )
}

/// The scopes besides `admin` that open a route. A route that is not named here reads or is for `admin`.
fn opened_by(method: &Method, path: &str) -> &'static [&'static str] {
    let parts: Vec<&str> = path.split('/').skip(1).collect();
    match (method.as_str(), parts.as_slice()) {
        (_, ["tokens" | "recipients", ..]) => &[],
        ("GET", ["wakes", ..]) => &["read", "wakes"],
        (_, ["wakes", ..]) => &["wakes"],
        (_, ["work", ..]) => &["work"],
        ("GET", _) | (_, ["triage"]) => &["read"],
        ("POST", ["loops", _, "runs"]) => &["start"],
        ("POST", [.., "decisions", _] | [.., "cancel" | "pause" | "resume" | "guidance" | "retry" | "restore"]) => {
            &["decide"]
        }
        _ => &[],
    }
}

/// The least that fits a schema, so that a request gets as far as the check of its scope.
fn least(schema: &Value, document: &Value) -> Value {
    if let Some(target) = schema["$ref"].as_str() {
        return least(document.pointer(&target[1..]).unwrap(), document);
    }
    if let Some(first) = schema["oneOf"].get(0).or(schema["allOf"].get(0)) {
        return least(first, document);
    }
    match (schema["enum"].get(0), schema["type"].as_str()) {
        (Some(word), _) => word.clone(),
        (_, Some("string")) => json!("true"),
        (_, Some("integer" | "number")) => json!(1),
        (_, Some("array")) => json!([]),
        _ => {
            let required = schema["required"].as_array().into_iter().flatten().map(|name| name.as_str().unwrap());
            required.map(|name| (name, least(&schema["properties"][name], document))).collect()
        }
    }
}

#[test]
fn every_route_asks_for_a_token_and_for_its_scope() {
    let home = Home::new();
    let server = home.serve();
    server.run(json!({"id": "0", "verify": "true"}));
    let holders = ["read", "start", "decide", "wakes", "work"].map(|scope| (scope, issue(&server, scope, &[scope])));
    let (document, placeholder) = (server.get("/openapi.json").json, regex::Regex::new(r"\{\w+\}").unwrap());
    let (mut routes, mut faults) = (0, Vec::new());
    for (path, operations) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/healthz") {
        for (method, operation) in operations.as_object().unwrap() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let target = placeholder.replace_all(path, "0");
            let body = least(&operation["requestBody"]["content"]["application/json"]["schema"], &document);
            Reply::of(server.anonymous(method.clone(), &target).json(&body)).expect(401);
            for (scope, holder) in &holders {
                let reply = Reply::of(holder.request(method.clone(), &target).json(&body));
                if (reply.status == 403) == opened_by(&method, path).contains(scope) {
                    faults.push(format!("{method} {path} with `{scope}`: {} {:.200}", reply.status, reply.text));
                }
            }
            routes += 1;
        }
    }
    assert!(routes > 30 && faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_token_is_stored_as_a_hash_and_revoking_it_ends_its_streams_on_every_server() {
    let home = Home::new();
    let (server, other) = (home.serve(), home.serve());
    for name in ["admin", "Admin", "local:tester"] {
        server.post("/tokens", json!({"name": name, "scopes": ["read"]})).expect(422);
    }
    let created = home.cli(&["token", "create", "viewer", "--scope", "read,wakes"]);
    let viewer = other.with_token(str::from_utf8(&created.stdout).unwrap().trim());
    server.post("/tokens", json!({"name": "viewer", "scopes": ["admin"]})).expect(409);
    let listed = String::from_utf8(home.cli(&["token", "ls"]).stdout).unwrap();
    assert!(listed.contains("read,wakes") && listed.contains("local:tester") && !listed.contains(&viewer.token));
    assert_eq!(home.sh(&format!("grep -rl {} {} || true", viewer.token, home.data().display())), "");
    let in_hook = home.loopgate().env("LOOPGATE_RUN_ID", "r").arg("token").output().unwrap();
    assert!(!in_hook.status.success() && in_hook.stdout.is_empty());

    let run = server.run(gated("deploy", json!("ops")));
    let events = viewer.request(Method::GET, &format!("/runs/{}/events", run["id"].as_str().unwrap()));
    let mut stream = events.header("accept", "text/event-stream").send().unwrap().error_for_status().unwrap();
    assert!(home.cli(&["token", "revoke", "viewer"]).status.success());
    viewer.get("/runs").expect(401);
    stream.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn the_audit_says_who_approved_what_and_what_ran() {
    let home = Home::new();
    let server = home.serve();
    let reviewer = issue(&server, "reviewer", &["read", "decide"]);
    let mut spec = gated("=deploy()", json!("ops"));
    (spec["act"], spec["goal"], spec["input"]) = (json!("cat"), json!("Ship it"), json!({"version": 7}));
    server.run(spec.clone());
    assert_eq!(server.items("/wakes")[0]["payload"]["goal"], "Ship it");
    reviewer.answer(&server.run(spec.clone()), "edit", json!("canary"));
    server.answer(&server.run(spec), "reject", Value::Null);

    let page = server.get("/audit?limit=1").expect(200);
    let edited =
        json!({"decided_by": "reviewer", "action": "=deploy()", "ran": "canary", "hook": "cat", "status": "executed"});
    assert_has(&page["items"], json!([edited]));
    assert_has(&page["items"][0], json!({"started_by": "admin", "goal": "Ship it", "input": {"version": 7}}));
    assert!(page["items"][0]["outcome"].to_string().contains("canary"), "{page}");
    let rest = server.items(&format!("/audit?after={}", page["next"].as_str().unwrap()));
    assert_has(&rest.into(), json!([{"decided_by": "admin", "decision": "reject", "ran": null}]));
    assert!(server.items("/audit?until=2001-01-01T00:00:00Z").is_empty());

    let sheet = home.cli(&["audit", "--csv", "--since", "1d"]).stdout;
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(&*sheet).deserialize().map(Result::unwrap).collect();
    assert_has(&json!(rows), json!([{"decided_by": "reviewer", "action": "'=deploy()"}, {"ran": ""}]));
    assert_eq!(server.get("/audit?format=csv&limit=1").text.as_bytes(), sheet);
    assert!(String::from_utf8(home.cli(&["audit"]).stdout).unwrap().contains("canary"));
}

#[test]
fn the_audit_outlives_runs_and_queues_and_keeps_its_order() {
    let home = Home::new();
    let server = home.serve();
    let asking = |id: &str, goal: &str| {
        let mut spec = gated("deploy", json!("ops"));
        (spec["id"], spec["goal"], spec["input"]) = (json!(id), json!(goal), json!({"for": id}));
        server.run(spec)
    };
    let runs = ["a", "b", "c"].map(|id| asking(id, "first"));
    for run in runs.iter().rev() {
        let answered = server.answer(run, "approve", Value::Null);
        let ended = answered["ended_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        until("the clock has moved on", || jiff::Timestamp::now().as_millisecond() > ended.as_millisecond());
    }
    server.put("/queues/q", json!({"spec": {"verify": "true"}})).expect(200);
    server.post("/queues/q/tasks", json!({"tasks": [{"id": "t"}]})).expect(200);
    server.post("/queues/q/decisions/discovery-0", json!({"decision": "reject"})).expect(200);
    let whole = server.items("/audit");
    assert_has(&json!(whole), json!([{"run_id": "c"}, {"run_id": "b"}, {"run_id": "a"}, {"queue": "q"}]));
    let page_by_page = |path: &str| {
        let (mut page, mut items) = (server.get(path).expect(200), Vec::new());
        loop {
            items.extend(page["items"].as_array().unwrap().clone());
            let Some(next) = page["next"].as_str() else { return items };
            page = server.get(&format!("{path}&after={next}")).expect(200);
        }
    };
    assert_eq!(page_by_page("/decisions?status=executed&limit=1").len(), 3);

    server.delete("/runs/b").expect(204);
    server.delete("/queues/q").expect(204);
    assert_eq!(page_by_page("/audit?limit=1"), whole);
    let [since, end] = [1, 2].map(|index| whole[index]["decided_at"].as_str().unwrap());
    assert_eq!(server.items(&format!("/audit?since={since}&until={end}")), whole[1..2]);
    assert!(home.cli(&["prune", "--older-than", "0"]).status.success());
    assert_eq!((server.items("/decisions"), page_by_page("/audit?limit=3")), (vec![], whole.clone()));

    server.answer(&asking("a", "second"), "approve", Value::Null);
    assert_eq!(server.items("/audit")[..4], whole, "a new run under an old id changes no entry");
    assert!(home.cli(&["prune", "--older-than", "1d", "--audit-older-than", "0"]).status.success());
    assert_has(&server.items("/audit").into(), json!([{"run_id": "a", "goal": "second"}]));
}

#[test]
fn a_start_token_starts_named_loops_and_follows_only_its_own_runs() {
    let home = Home::new();
    let server = home.serve();
    server.put("/loops/ship", json!({"spec": gated("deploy", json!("ops"))})).expect(200);
    let (ci, other) = (issue(&server, "ci", &["start"]), issue(&server, "other", &["start"]));
    ci.post("/loops/ship/runs", json!({"id": "mine"})).expect(201);
    ci.post("/loops/ship/runs", json!({"act": "true"})).expect(422);
    assert_eq!(ci.rest("mine")["status"], "paused");
    for part in ["", "/steps", "/events", "/decisions"] {
        ci.get(&format!("/runs/mine{part}")).expect(200);
        other.get(&format!("/runs/mine{part}")).expect(403);
    }
    other.post("/loops/ship/runs", json!({"id": "mine"})).expect(403);
    ci.decide("mine", "gate-0", "approve", Value::Null).expect(403);
}

#[test]
fn a_public_url_leads_the_links_and_its_host_is_allowed() {
    let home = Home::new();
    let server = home.serve_with(|serve| {
        serve.args(["--public-url", "https://loops.example.com/", "--allow-host", "Inner.example.com:7700"]);
    });
    server.run(json!({"id": "r", "verify": "true"}));
    assert_eq!(server.items("/wakes")[0]["payload"]["url"], "https://loops.example.com/ui/runs/r");
    for (host, status) in [("loops.example.com", 200), ("inner.example.com", 200), ("example.com", 403)] {
        Reply::of(server.request(Method::GET, "/runs").header("host", host)).expect(status);
    }
}
