//! The web page, without a browser: signing in, scopes, `Origin`, headers, and escaping.

use std::io::{BufRead, BufReader};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, Home, Reply, TOKEN, assert_has, open_terminal};

/// Someone with a session, or with none.
#[derive(Clone)]
struct Visitor {
    api: Api,
    cookie: String,
    key: String,
}

impl Visitor {
    fn new(api: &Api) -> Visitor {
        Visitor { api: api.clone(), cookie: String::new(), key: String::new() }
    }

    fn request(&self, method: Method, path: &str) -> reqwest::blocking::RequestBuilder {
        let request = self.api.anonymous(method, path).header("cookie", format!("other=1; {}", self.cookie));
        request.header("loopgate-session-key", &self.key)
    }

    fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path))
    }

    fn post_from(&self, origin: Option<&str>, path: &str, fields: &[(&str, &str)]) -> Reply {
        let request = self.request(Method::POST, path);
        let request = origin.into_iter().fold(request, |request, origin| request.header("origin", origin));
        Reply::of(request.body(serde_urlencoded::to_string(fields).unwrap()))
    }

    fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        self.post_from(Some(&self.api.url), path, fields)
    }

    #[track_caller]
    fn signed_in(api: &Api, field: &str, secret: &str) -> Visitor {
        let reply = Visitor::new(api).post("/ui/sign-in", &[(field, secret)]);
        assert_eq!(reply.status, 200, "{}", reply.text);
        let cookie = reply.headers["set-cookie"].to_str().unwrap();
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite") && !cookie.contains(secret), "{cookie}");
        Visitor { api: api.clone(), cookie: cookie.split(';').next().unwrap().into(), key: reply.text }
    }

    #[track_caller]
    fn view(&self, path: &str) -> String {
        let reply = self.get(path);
        assert_eq!(reply.status, 200, "{path}: {}", reply.text);
        reply.text
    }
}

fn code_of(link: &str) -> &str {
    link.trim().split_once("#code=").unwrap().1
}

fn token(api: &Api, name: &str, scopes: &[&str]) -> String {
    api.post("/tokens", json!({"name": name, "scopes": scopes})).expect(201)["token"].as_str().unwrap().into()
}

fn gated(id: &str, action: Value) -> Value {
    let gather = json!({"replies": [{"action": action, "irreversible": true}]});
    json!({"id": id, "gather": gather, "verify": {"replies": [{"goal_met": true}]}})
}

#[test]
fn a_link_signs_in_once_and_the_session_outlives_the_server() {
    let home = Home::new();
    assert!(!home.cli(&["open"]).status.success(), "there is no page to link to");
    let server = home.serve();
    server.run(gated("r", json!("deploy")));
    let stranger = Visitor::new(&server).get("/ui/runs/r/decisions/gate-0");
    assert!(stranger.status == 401 && !stranger.text.contains("deploy"));
    assert!(server.get("/").text.contains("<title>(1) Inbox"), "a bearer header works too");

    assert!(!home.loopgate().arg("open").env("LOOPGATE_RUN_ID", "r").output().unwrap().status.success());
    let link =
        String::from_utf8(home.loopgate().arg("open").env_remove("LOOPGATE_TOKEN").output().unwrap().stdout).unwrap();
    assert!(link.starts_with(&format!("{}/#code=", server.url)), "{link}");
    let as_session = Visitor { cookie: format!("loopgate_session={}", code_of(&link)), ..Visitor::new(&server) };
    assert_eq!(as_session.get("/").status, 401);
    let mut visitor = Visitor::signed_in(&server, "code", code_of(&link));
    for (field, wrong) in [("code", code_of(&link)), ("token", "wrong"), ("token", "")] {
        assert_eq!(Visitor::new(&server).post("/ui/sign-in", &[(field, wrong)]).status, 401);
    }

    server.kill();
    let server = home.serve();
    visitor.api = server.api.clone();
    assert!(visitor.view("/").contains("deploy"));
    assert_eq!(visitor.get("/runs/r").expect(200)["status"], "paused");
    assert_eq!(visitor.post("/ui/sign-out", &[]).status, 204);
    assert_eq!(visitor.get("/").status, 401);

    let mut visitor = Visitor::signed_in(&server, "token", TOKEN);
    server.kill();
    let server = home.serve_with(|command| _ = command.env("LOOPGATE_TOKEN", "another"));
    visitor.api = server.api.clone();
    assert_eq!(visitor.get("/").status, 401, "a changed token ends its sessions");
}

#[test]
fn the_cookie_that_other_ports_receive_opens_nothing() {
    let home = Home::new();
    let server = home.serve();
    server.run(gated("r", json!("deploy")));
    let visitor = Visitor::signed_in(&server, "token", TOKEN);
    let cookie_again = visitor.cookie.split_once('=').unwrap().1.into();
    for half in [
        Visitor { key: String::new(), ..visitor.clone() },
        Visitor { key: cookie_again, ..visitor.clone() },
        Visitor { cookie: String::new(), ..visitor.clone() },
    ] {
        for path in ["/", "/ui/runs/r", "/ui/live", "/runs", "/audit"] {
            assert_eq!(half.get(path).status, 401, "{path}");
        }
        for path in ["/ui/runs/r/decisions/gate-0", "/runs", "/sign-in-links", "/ui/sign-in", "/ui/sign-out"] {
            assert_eq!(half.post(path, &[("decision", "approve")]).status, 401, "{path}");
        }
    }
    let again = visitor.post("/ui/sign-in", &[("token", TOKEN)]);
    assert!(again.headers["set-cookie"].to_str().unwrap().starts_with(&visitor.cookie), "other ports' sessions go on");
    assert!(visitor.view("/").contains("deploy"));
}

#[test]
fn a_link_never_leads_off_the_site() {
    let home = Home::new();
    let server = home.serve();
    server.post("/sign-in-links", json!({"path": ".example.com/"})).expect(422);
    server.post("/sign-in-links", json!({"token": "nobody"})).expect(404);
}

#[test]
fn a_session_has_its_tokens_scopes_and_ends_with_it() {
    let home = Home::new();
    let server = home.serve();
    server.run(gated("r", json!("deploy")));
    let (decision, approve) = ("/ui/runs/r/decisions/gate-0", [("decision", "approve")]);
    let reader = Visitor::signed_in(&server, "token", &token(&server, "reader", &["read"]));
    assert!(!reader.view("/").contains(r#"value="approve""#));
    for (path, fields) in [
        (decision, &approve[..]),
        ("/ui/runs/r/steer", &[("order", "cancel")]),
        ("/ui/queues/q/steer", &[("order", "pause")]),
        ("/ui/new", &[("verify", "true")]),
        ("/ui/loops/l", &[]),
        ("/ui/account/link", &[]),
    ] {
        assert_eq!(reader.post(path, fields).status, 403, "{path}");
    }
    let worker = Visitor::signed_in(&server, "token", &token(&server, "worker", &["work"]));
    let views = "/ /ui/runs /ui/runs/r /ui/runs/r/diff /ui/runs/r/steps/0/diff /ui/queues /ui/queues/q /ui/wakes /ui/new /ui/loops/l /ui/live /ui/live?run=r";
    for path in views.split(' ').chain([decision, "/ui/queues/q/decisions/discovery-0"]) {
        assert_eq!((worker.get(path).status, Visitor::new(&server).get(path).status), (403, 401), "{path}");
    }

    token(&server, "phone", &["read", "decide"]);
    let link = || String::from_utf8(home.cli(&["open", "--token", "phone"]).stdout).unwrap();
    let (phone, unspent) = (Visitor::signed_in(&server, "code", code_of(&link())), link());
    let stale = [("decision", "approve"), ("asked", "2020-01-01T00:00:00Z")];
    assert_eq!(phone.post(decision, &stale).status, 409, "that was another run's question");
    assert_eq!(phone.post(decision, &[("decision", "edit"), ("edit", "a\r\nb"), ("note", "safer")]).status, 303);
    let expected = json!({"decided_by": "phone", "payload": "a\nb", "note": "safer"});
    assert_has(&server.get("/runs/r/decisions/gate-0").json, expected);
    let late = phone.post(decision, &approve);
    assert!(late.status == 409 && late.text.contains("phone has already answered"), "{}", late.text);
    assert!(reader.view(decision).contains("Edited by phone"));

    server.delete("/tokens/phone").expect(204);
    token(&server, "phone", &["admin"]);
    assert_eq!(phone.get("/").status, 401);
    assert_eq!(phone.post("/ui/sign-in", &[("code", code_of(&unspent))]).status, 401);
}

#[test]
fn a_cookie_changes_nothing_from_another_origin() {
    let home = Home::new();
    let server = home.serve();
    server.run(gated("r", json!("deploy")));
    let visitor = Visitor::signed_in(&server, "token", TOKEN);
    for origin in [None, Some("null"), Some("http://127.0.0.1:1"), Some("https://example.com")] {
        for path in ["/ui/runs/r/decisions/gate-0", "/runs/r/cancel", "/ui/sign-in", "/ui/sign-out"] {
            let reply = visitor.post_from(origin, path, &[("decision", "approve"), ("token", TOKEN)]);
            assert_eq!(reply.status, 403, "{path} from {origin:?}");
        }
    }
    assert_eq!(server.rest("r")["status"], "paused");
    assert_eq!(visitor.post("/runs/r/cancel", &[]).expect(200)["status"], "cancelled");
}

#[test]
fn every_view_has_the_policy_and_shows_markup_as_text() {
    const MARKUP: &str = "\"'><x-evil>";
    let home = Home::new();
    let server = home.serve();
    let mut spec = gated("r", json!(format!("{MARKUP} \u{202e}")));
    (spec["goal"], spec["labels"]) = (json!(MARKUP), json!({"a": MARKUP}));
    server.run(spec);
    let verify = json!({"replies": [{"goal_met": false, "detail": MARKUP}]});
    server.run(json!({"id": "s", "goal": MARKUP, "act": {"replies": [{"observation": MARKUP}]}, "verify": verify}));
    server.put("/queues/q", json!({"spec": {"verify": verify}}));
    server.post("/queues/q/tasks", json!({"tasks": [{"id": MARKUP, "summary": MARKUP}]}));
    server.put("/loops/l", json!({"spec": {"goal": MARKUP, "verify": verify}}));
    let views = "/ /ui/runs /ui/runs?q=%22'%3E%3Cx-evil%3E /ui/runs/r /ui/runs/s /ui/runs/%3Cx-evil%3E /ui/queues/q /ui/wakes /ui/new /ui/loops/l";
    for path in views.split(' ') {
        let reply = server.get(path);
        assert!(reply.text.contains("x-evil") && !reply.text.contains("<x-evil"), "{path}: {}", reply.text);
        let policy = reply.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{path}");
    }
    assert!(server.get("/").text.contains(r" \u202e</code>"), "what could reorder an action is spelled out");
}

#[test]
fn a_long_run_is_shown_a_window_at_a_time() {
    let home = Home::new();
    let server = home.serve();
    let mut acts = vec![json!({"tokens": 10}); 300];
    acts[290] = json!({"tokens": 1000});
    let verify = json!({"replies": [{"goal_met": false}]});
    server.run(json!({"id": "r", "act": {"replies": acts}, "verify": verify, "stop": {"max_iterations": 300}}));
    let visitor = Visitor::signed_in(&server, "token", TOKEN);
    let (latest, earlier) = (visitor.view("/ui/runs/r"), visitor.view("/ui/runs/r?before=100"));
    assert_eq!(latest.matches("<b>Iteration ").count(), 25);
    assert!(latest.contains("Iteration 299<") && latest.contains("iteration 290: 1,000 spike"));
    assert!(earlier.contains("Iteration 99<") && !earlier.contains("Iteration 100<"));

    assert!(latest.contains(r#"name="value" value="305""#));
    visitor.post("/ui/runs/r/steer", &[("order", "raise"), ("limit", "max_iterations"), ("value", "305")]);
    assert_eq!(server.rest("r")["iterations"], 305);
    assert!(visitor.view("/").contains("4,040 tokens"));
}

#[test]
fn the_timeline_shows_a_finish_only_if_it_ran() {
    let home = Home::new();
    let server = home.serve();
    for (answer, has_run) in [("approve", true), ("reject", false)] {
        let mut spec = gated(answer, json!("deploy"));
        spec["finish"] = json!("true");
        let passed = server.answer(&server.run(spec), "approve", Value::Null);
        server.answer(&passed, answer, Value::Null);
        assert_eq!(server.get(&format!("/ui/runs/{answer}")).text.contains("step-finish"), has_run, "{answer}");
    }
}

#[test]
fn a_foreground_run_gives_a_terminal_a_link_and_a_log_none() {
    let home = Home::new();
    let args = ["run", "--no-workdir", "--verify", "false", "--escalate-after", "1", "--id"];
    let piped = home.loopgate().args(args).arg("piped").output().unwrap();
    assert!(!String::from_utf8_lossy(&piped.stderr).contains("code="));

    let link_of = |id: &str| {
        let (screen, terminal) = open_terminal();
        let child = home.loopgate().args(args).args([id, "--wait"]).stderr(terminal).spawn().unwrap();
        let mut lines = BufReader::new(screen).lines().map_while(Result::ok);
        let line = lines.find(|line| line.contains("#code=")).unwrap();
        std::thread::spawn(move || lines.count());
        (child, line[line.find("http://").unwrap()..].to_owned())
    };
    let stop_through = |id: &str, (mut child, link): (std::process::Child, String)| {
        let api = Api { url: link.split_once("/ui/").unwrap().0.into(), token: TOKEN.into() };
        let visitor = Visitor::signed_in(&api, "code", code_of(&link));
        api.rest(id);
        assert!(visitor.view(&format!("/ui/runs/{id}")).contains("escalation-0"));
        assert!(home.cli(&["decide", id, "escalation-0", "reject"]).status.success());
        child.wait().unwrap();
        api.url
    };
    stop_through("alone", link_of("alone"));
    let server = home.serve();
    assert_eq!(stop_through("beside", link_of("beside")), server.url);
}
