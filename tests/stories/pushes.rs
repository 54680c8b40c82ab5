//! Wakes by push.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::{Api, Home, Mock, Received, assert_has, eventually, until};
use crate::wakes::gated;

const SECRET: &str = "whsec_bG9vcGdhdGUgdGVzdCBrZXkgMDEyMzQ1Njc4OQ==";

#[track_caller]
fn verify(request: &Received) {
    standardwebhooks::Webhook::new(SECRET).unwrap().verify(&request.body, &request.headers).unwrap();
}

#[track_caller]
fn first(mock: &Mock, path: &str) -> Received {
    eventually(&format!("{path} gets a push"), || mock.received(path).into_iter().next())
}

#[track_caller]
fn delivered(api: &Api, id: &str) -> Value {
    eventually("it is delivered", || {
        Some(api.get(&format!("/wakes/{id}")).json).filter(|wake| wake["status"] == "delivered")
    })
}

#[test]
fn pushes_and_http_hooks_are_signed_and_no_secret_is_shown() {
    let (home, mock) = (Home::new(), Mock::start(|_| r#"{"goal_met": true}"#));
    let server = home.serve();
    let url = format!("{}/private-path?key=private-query", mock.url);
    let put = server.put("/recipients/default", json!({"url": url, "secret": SECRET}));
    let run = server.run(json!({"verify": {"http": format!("{}/verify", mock.url), "secret": SECRET}}));

    let push = first(&mock, "/private-path");
    verify(&push);
    verify(&first(&mock, "/verify"));
    let id = push.headers["webhook-id"].to_str().unwrap();
    assert_has(&push.json, json!({"id": id, "kind": "loop_done", "run_id": run["id"], "payload": {"url": run["url"]}}));
    assert_has(&delivered(&server, id), json!({"attempts": [{"number": 1, "status": 200, "error": null}]}));
    for shown in [put.text, server.get("/recipients").text, server.get("/recipients/default").text] {
        assert!(shown.contains(&mock.url) && !shown.contains("private") && !shown.contains("whsec"), "{shown}");
    }
}

#[test]
fn a_wake_outlasts_a_receiver_that_is_down_and_a_restart_and_can_be_pulled_meanwhile() {
    let (home, is_up) = (Home::new(), Arc::new(AtomicBool::new(false)));
    let switch = is_up.clone();
    let mock =
        Mock::start(move |_| if switch.load(Ordering::SeqCst) { StatusCode::OK } else { StatusCode::BAD_GATEWAY });
    let server = home.serve();
    server.put("/recipients/ops", json!({"url": format!("{}/in", mock.url), "secret": SECRET})).expect(200);
    server.run(gated("deploy", json!("ops")));
    let id = first(&mock, "/in").json["id"].as_str().unwrap().to_owned();
    // Pulled, and left unconfirmed.
    let pulled = server.post("/wakes/claim", json!({"recipient": "ops", "wait": 60, "lease": 1})).expect(200);
    assert_has(&pulled["items"][0], json!({"id": id}));
    assert_has(&pulled["items"][0]["attempts"][0], json!({"number": 1, "status": 502}));
    server.kill();

    let server = home.serve();
    is_up.store(true, Ordering::SeqCst);
    assert!(delivered(&server, &id)["attempts"].as_array().unwrap().len() >= 2);
    for push in mock.received("/in") {
        verify(&push);
        assert_eq!(push.headers["webhook-id"], id);
    }
}

#[test]
fn a_receiver_that_never_answers_delays_no_other_and_two_servers_push_each_wake_once() {
    let (home, mock) = (Home::new(), Mock::start(|_| ()));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let servers = [home.serve(), home.serve()];
    servers[0].put("/recipients/dead", json!({"url": format!("http://{}/", silent.local_addr().unwrap())})).expect(200);
    servers[1].put("/recipients/live", json!({"url": format!("{}/in", mock.url)})).expect(200);
    for (n, recipient) in ["dead"; 40].into_iter().chain(["live"; 40]).enumerate() {
        servers[n % 2].post("/wakes", json!({"recipient": recipient})).expect(201);
    }
    until("the live one has them all", || servers[0].items("/wakes?recipient=live").is_empty());
    let pushes = mock.received("/in");
    let ids: HashSet<String> = pushes.iter().map(|push| push.json["id"].to_string()).collect();
    assert_eq!((pushes.len(), ids.len()), (40, 40));
    // They were not served in order: some of the dead one's earlier wakes have yet to be tried.
    assert!(servers[0].items("/wakes?recipient=dead").iter().any(|wake| wake["attempts"] == json!([])));
}

#[test]
fn slack_and_ntfy_link_to_the_decision_and_keep_text_as_text_within_their_limits() {
    let (home, mock) = (Home::new(), Mock::start(|_| ()));
    let server = home.serve();
    for format in ["slack", "ntfy"] {
        server
            .put(&format!("/recipients/{format}"), json!({"url": format!("{}/{format}", mock.url), "format": format}))
            .expect(200);
    }
    let run =
        server.run(gated(&format!("<!channel>\r\nX-Delay: 1d {}", "测&🦀".repeat(3000)), json!(["slack", "ntfy"])));
    let link = format!("{}/decisions/gate-0", run["url"].as_str().unwrap());

    let slack = first(&mock, "/slack").json;
    let texts: Vec<&str> =
        slack["blocks"].as_array().unwrap().iter().map(|block| block["text"]["text"].as_str().unwrap()).collect();
    assert!(texts.iter().all(|text| (1..=3000).contains(&text.chars().count())));
    assert!(texts.iter().any(|text| text.starts_with("&lt;!channel&gt;")) && !slack.to_string().contains("<!"));
    assert_eq!(texts[texts.len() - 1], format!("<{link}|Review and decide>"));

    let ntfy = first(&mock, "/ntfy");
    assert_eq!(ntfy.headers["click"], link);
    assert!(ntfy.body.len() < 4096 && str::from_utf8(&ntfy.body).unwrap().contains("<!channel>"));
    assert!(!ntfy.headers.contains_key("x-delay"));
}

#[test]
fn a_foreground_run_pushes_its_last_wake_before_it_exits() {
    let (home, mock) = (Home::new(), Mock::start(|_| ()));
    home.serve().put("/recipients/default", json!({"url": format!("{}/in", mock.url)})).expect(200);
    assert!(home.cli(&["run", "--verify", "true"]).status.success());
    let pushes: Value = mock.received("/in").into_iter().map(|push| push.json).collect();
    assert_has(&pushes, json!([{"kind": "loop_done"}]));
}

#[test]
fn a_refusal_by_slack_or_ntfy_names_its_cause_and_is_not_tried_again_soon() {
    let limited =
        r#"{"code":42908,"http":429,"error":"limit reached: daily message quota reached; increase your limits"}"#;
    let mock = Mock::start(move |request| match request.path.as_str() {
        "/slack" => (StatusCode::GONE, "channel_is_archived"),
        _ => (StatusCode::TOO_MANY_REQUESTS, limited),
    });
    let home = Home::new();
    let server = home.serve();
    for (format, cause, seconds) in [("slack", ": channel_is_archived", 3600), ("ntfy", "quota reached", 60)] {
        server
            .put(&format!("/recipients/{format}"), json!({"url": format!("{}/{format}", mock.url), "format": format}));
        server.post("/wakes", json!({"id": format, "recipient": format})).expect(201);
        let wake = eventually("it is tried", || {
            Some(server.get(&format!("/wakes/{format}")).json).filter(|wake| wake["attempts"] != json!([]))
        });
        let second = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
        assert!(wake["attempts"][0]["error"].as_str().unwrap().ends_with(cause), "{wake}");
        assert!(second(&wake["next_attempt_at"]) - second(&wake["attempts"][0]["at"]) >= seconds, "{wake}");
    }
}
