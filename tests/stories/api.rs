//! The API's manners: who gets in, what bad input gets, and how lists and streams read.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Home, Reply, assert_has};

fn failing(iterations: u64) -> Value {
    json!({"verify": {"replies": [{"goal_met": false}]}, "stop": {"max_iterations": iterations}})
}

#[test]
fn only_a_token_and_a_known_host_get_in() {
    let home = Home::new();
    let server = home.serve();
    let refused = Reply::of(server.anonymous(Method::GET, "/runs"));
    assert_eq!(refused.headers["content-type"], "application/problem+json");
    assert!(refused.expect(401)["detail"].as_str().unwrap().contains("loopgate token"));
    server.with_token("guess").get("/runs").expect(401);
    assert_has(
        &Reply::of(server.request(Method::GET, "/runs").header("host", "rebound.example")).expect(403),
        json!({"code": "unknown_host"}),
    );
    for open in ["/healthz", "/openapi.json", "/docs/", "/docs/swagger-ui-bundle.js"] {
        Reply::of(server.anonymous(Method::GET, open)).expect(200);
    }
}

#[test]
fn a_null_is_a_field_left_out_and_one_rule_needs_no_list() {
    let home = Home::new();
    let server = home.serve();
    let mut spec = json!({"verify": {"replies": [{"goal_met": true, "tokens": 12.0}]}, "copy": []});
    for unset in ["labels", "env", "pass_env", "stop", "gate", "notify", "worktree"] {
        spec[unset] = Value::Null;
    }
    assert_has(
        &server.run(spec),
        json!({"status": "succeeded", "tokens_used": 12, "spec": {"stop": {"max_iterations": 10}}}),
    );
    let gated = json!({"act": "echo hi", "verify": "false", "gate": {"on": "echo"}});
    assert_has(&server.run(gated), json!({"pending": {"key": "gate-0"}}));
}

#[test]
fn a_bad_spec_names_the_field_and_stores_nothing() {
    let home = Home::new();
    let server = home.serve();
    for (spec, pointer, hint) in [
        (json!({"verify": "true", "gaol": "x"}), "/gaol", "did you mean `goal`"),
        (
            json!({"verify": "true", "stop": {"max_iteration": 3}}),
            "/stop/max_iteration",
            "did you mean `max_iterations`",
        ),
        (json!({"verify": ["true", {"shel": "x"}]}), "/verify/1/shel", "did you mean `shell`"),
        (
            json!({"verify": "true", "stop": {"max_iterations": "ten"}}),
            "/stop/max_iterations",
            "a whole number above 0",
        ),
        (json!({"verify": "true", "stop": {"max_iterations": 0}}), "/stop/max_iterations", "above 0"),
        (json!({"verify": "true", "stop": {"max_iterations": false}}), "/stop/max_iterations", "cannot be turned off"),
        (json!({"verify": "true", "stop": {"token_budget": -5}}), "/stop/token_budget", "above 0"),
        (json!({"verify": "true", "stop": {"timeout": "soon"}}), "/stop/timeout", "not a duration"),
        (
            json!({"verify": "true", "stop": {"no_progress": {"window": 2, "repeat": 3}}}),
            "/stop/no_progress/repeat",
            "window",
        ),
        (json!({"verify": " "}), "/verify", "blank"),
        (json!({"verify": []}), "/verify", "empty"),
        (json!({"verify": {"agent": "claude"}}), "/verify", "agent cannot be the check"),
        (json!({"goal": "x"}), "/verify", "required"),
        (json!({"verify": "true", "id": "../x"}), "/id", "starting with a letter"),
        (json!({"verify": "true", "workdir": home.path("missing")}), "/workdir", "no folder"),
        (json!({"verify": "true", "workdir": "."}), "/workdir", "absolute"),
        (json!({"verify": "true", "prompt": "{{ gaol }}"}), "/prompt", "unknown variable `gaol`"),
        (json!({"verify": "true", "act": "make", "gate": {"on": ["git push"]}}), "/gate/on", "could never match"),
        (json!({"verify": "true", "pass_env": ["LOOPGATE_TOKEN"]}), "/pass_env/0", "never reaches a hook"),
    ] {
        let problem = server.post("/runs", spec).expect(422);
        assert_has(&problem, json!({"code": "invalid_field", "pointer": pointer}));
        assert!(problem["detail"].as_str().unwrap().contains(hint), "{problem}");
    }
    let send = |body: String| Reply::of(server.request(Method::POST, "/runs").body(body));
    assert!(
        send(format!(r#"{{"verify": "true", "input": {}}}"#, "[".repeat(100_000))).expect(400)["detail"]
            .as_str()
            .unwrap()
            .contains("128 levels")
    );
    assert_has(&send("{\"verify\": ".into()).expect(400), json!({"code": "malformed_body"}));
    assert_has(&send(" ".repeat((4 << 20) + 1)).expect(413), json!({"code": "too_large"}));
    assert!(server.items("/runs").is_empty());
}

#[test]
fn values_nested_to_the_limit_are_stored_and_read_back() {
    let home = Home::new();
    let server = home.serve();
    let nested = (0..122).fold(json!(1), |inner, _| json!([inner]));
    let run = server.run(json!({"gather": {"replies": [{"action": nested, "irreversible": true}]}, "verify": {"replies": [{"goal_met": true}]}}));
    assert_has(
        &server.answer(&run, "approve", Value::Null),
        json!({"status": "succeeded", "last_step": {"action": nested}}),
    );
}

#[test]
fn creating_twice_makes_one_run() {
    let home = Home::new();
    let server = home.serve();
    let toml = "id = \"once\"\r\nverify = { replies = [{ goal_met = true }] }\r\n";
    Reply::of(server.request(Method::POST, "/runs").header("content-type", "application/toml").body(toml)).expect(201);
    server.post("/runs", json!({"verify": {"replies": [{"goal_met": true}]}, "id": "once"})).expect(200);
    assert_has(
        &server.post("/runs", json!({"id": "once", "verify": "true"})).expect(409),
        json!({"code": "run_exists"}),
    );

    let keyed =
        |spec: Value| Reply::of(server.request(Method::POST, "/runs").header("idempotency-key", "k").json(&spec));
    assert_eq!(keyed(failing(1)).expect(201)["id"], keyed(failing(1)).expect(200)["id"]);
    keyed(failing(2)).expect(409);
    assert_eq!(server.items("/runs").len(), 2);
}

#[test]
fn lists_filter_and_page() {
    let home = Home::new();
    let server = home.serve();
    for n in 0..5 {
        let passes = n % 2 == 0;
        server.run(json!({"id": format!("r{n}"), "goal": format!("100% of {n}"), "labels": {"team": if n < 3 { "a" } else { "b" }}, "verify": {"replies": [{"goal_met": passes}]}}));
    }
    let ids = |query: &str| {
        server
            .items(&format!("/runs?{query}"))
            .iter()
            .map(|run| run["id"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(ids("status=stopped"), ["r3", "r1"]);
    assert_eq!(ids("status=stopped,succeeded&label=team=a"), ["r2", "r1", "r0"]);
    assert_eq!(ids("q=0%25+OF+4"), ["r4"]);
    let next = server.get("/runs?limit=3").expect(200)["next"].clone();
    assert_eq!(ids(&format!("after={}", next.as_str().unwrap())), ["r1", "r0"]);
    for bad in ["status=done", "limit=0", "limit=1001", "after=x"] {
        server.get(&format!("/runs?{bad}")).expect(400);
    }
    server.delete("/runs/r4").expect(204);
    server.get("/runs/r4").expect(404);
}

#[test]
fn a_search_finds_old_and_new_runs_and_forgets_deleted_ones() {
    let home = Home::new();
    let server = home.serve();
    // More than join the index of titles at once.
    for n in 0..140 {
        let goal = if n % 65 == 1 { "Mend the \"Überweisung\" 测试".into() } else { format!("Ticket {n}") };
        let labels = json!({"half": (n % 2).to_string()});
        server.run(
            json!({"id": format!("r{n}"), "goal": goal, "labels": labels, "verify": {"replies": [{"goal_met": true}]}}),
        );
    }
    let ids = |query: &str| {
        Value::from_iter(server.items(&format!("/runs?{query}")).into_iter().map(|mut run| run["id"].take()))
    };
    for query in ["q=the+%22%C3%BCberw", "q=%E6%B5%8B%E8%AF%95", "q=MEND&status=succeeded"] {
        assert_eq!(ids(query), json!(["r131", "r66", "r1"]), "{query}");
    }
    assert_eq!(ids("q=mend&label=half=1"), json!(["r131", "r1"]));
    let next = server.get("/runs?q=mend&limit=2").expect(200)["next"].clone();
    assert_eq!(ids(&format!("q=mend&after={}", next.as_str().unwrap())), json!(["r1"]));
    // The first has only trigrams that the titles have.
    for query in ["q=mend+the+the", "q=mend+OR+ticket", "q=mend%00+the+absent", "q=title:mend*"] {
        assert_eq!(ids(query), json!([]), "{query}");
    }
    for id in ["r66", "r131"] {
        server.delete(&format!("/runs/{id}")).expect(204);
    }
    assert_eq!(ids("q=mend"), json!(["r1"]));
}

#[test]
fn the_journal_reads_the_same_as_pages_lines_and_a_resumed_stream() {
    let home = Home::new();
    let server = home.serve();
    let id = server.start(failing(300));
    let read = |accept: &str, last: u64| {
        Reply::of(
            server
                .request(Method::GET, &format!("/runs/{id}/events"))
                .header("accept", accept)
                .header("last-event-id", last),
        )
        .text
    };
    let streamed: Vec<Value> = read("text/event-stream", 5)
        .lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
        .collect();
    let lines: Vec<Value> =
        read("application/x-ndjson", 0).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines, server.items(&format!("/runs/{id}/events?limit=1000")));
    assert_eq!(streamed, lines[5..]);
    assert!(lines.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_has(
        lines.last().unwrap(),
        json!({"kind": "loop_end", "payload": {"stop": "max_iterations", "reason": "reached max iterations (300/300)"}}),
    );
    for n in [0, 64, 65, 66, 299] {
        assert_eq!(server.get(&format!("/runs/{id}/steps/{n}")).expect(200)["iteration"], n);
    }
    server.get(&format!("/runs/{id}/steps/300")).expect(404);
    assert_has(
        &json!(server.items(&format!("/runs/{id}/steps?after=297"))),
        json!([{"iteration": 298}, {"iteration": 299}]),
    );
}

#[test]
fn secrets_in_a_spec_are_never_shown() {
    let home = Home::new();
    let server = home.serve();
    let hook = json!({"http": "http://user:hush1@127.0.0.1:9/x?key=hush2", "headers": {"authorization": "hush3"}, "secret": "whsec_hush"});
    let run = server.run(json!({"act": hook, "gate": {"always": true}, "verify": hook, "env": {"API_KEY": "hush4"}}));
    for path in ["", "/events", "/decisions"] {
        let shown = server.get(&format!("/runs/{}{path}", run["id"].as_str().unwrap())).text;
        assert!(!shown.contains("hush"), "{shown}");
    }
}

#[test]
fn the_kept_openapi_document_is_the_served_one() {
    let home = Home::new();
    let served = home.serve().get("/openapi.json").expect(200);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi/openapi.json");
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        std::fs::write(path, format!("{served:#}\n")).unwrap();
    }
    let kept: Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    assert!(kept == served, "the API has changed; run `UPDATE_OPENAPI=1 cargo test openapi`");
    let text = served.to_string();
    for reference in text.split("\"#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(served["components"]["schemas"].get(reference).is_some(), "{reference} is not defined");
    }
}
