//! Lessons, named memories and evaluators.

use axum::Json;
use serde_json::{Value, json};

use super::{each, events};
use crate::support::{Home, Mock, assert_has, eventually};

fn never_passes(id: &str, reflexion: Value) -> Value {
    let verify = json!({"replies": [{"goal_met": false, "detail": "dates must be in UTC"}]});
    json!({"id": id, "verify": verify, "stop": {"max_iterations": 1}, "reflexion": reflexion})
}

#[test]
fn only_a_lesson_that_cites_a_real_step_is_stored() {
    let home = Home::new();
    let server = home.serve();
    let mock = Mock::start(|call| {
        let cited = &call.json["steps"][0]["signature"];
        let replies = json!([
            {"lesson": "invented", "provenance": "0123456789abcdef01234567", "support": 1},
            {"lesson": " ", "provenance": cited},
            "malformed",
            {"lesson": "Use UTC", "provenance": cited},
            {"lesson": "use  utc", "provenance": cited},
        ]);
        Json(replies[call.json["episode"].as_u64().unwrap() as usize].clone())
    });
    assert_has(
        &server.run(never_passes("r", json!({"reflect": mock.hook("/")}))),
        json!({"stop": "max_episodes", "episodes": 5}),
    );
    let decisions = events(&server, "r", "lesson_decision");
    assert_eq!(each(&decisions, "stored"), json!([false, false, false, true, false]));
    for (decision, why) in decisions.iter().zip(["provenance", "blank", "reflect failed", "cites step 0", "duplicate"])
    {
        assert!(decision["reason"].as_str().unwrap().contains(why), "{decision}");
    }
    assert_has(&json!(server.items("/runs/r/lessons")), json!([{"text": "Use UTC", "run_id": "r", "episode": 3}]));
    for (kind, count) in
        [("reflexion_begin", 1), ("episode_begin", 5), ("episode_end", 5), ("epoch_boundary", 1), ("reflexion_end", 1)]
    {
        assert_eq!(events(&server, "r", kind).len(), count, "{kind}");
    }
}

#[test]
fn a_named_memory_carries_lessons_to_other_runs_until_a_person_deletes_them() {
    let home = Home::new();
    let server = home.serve();
    let mock = Mock::start(|_| Json(json!({})));
    let told = |id: &str| {
        let mut spec = never_passes(id, json!({"memory": {"name": "dates"}, "stop": {"max_episodes": 1}}));
        spec["act"] = mock.hook(&format!("/{id}"));
        server.run(spec);
        mock.received(&format!("/{id}"))[0].json["action"].as_str().unwrap().contains("dates must be in UTC")
    };
    assert!(!told("first") && told("second"));
    let memory = server.get("/memories/dates").expect(200);
    assert_has(&memory, json!({"episodes": 2, "lessons": [{"run_id": "first", "episode": 0, "iteration": 0}]}));
    assert_eq!(each(&server.items("/memories"), "name"), json!(["dates"]));

    let lesson = format!("/memories/dates/lessons/{}", memory["lessons"][0]["id"].as_str().unwrap());
    server.delete(&lesson).expect(204);
    server.delete(&lesson).expect(404);
    assert!(!told("third"));
}

#[test]
fn a_queue_task_learns_from_the_tasks_before_it() {
    let home = Home::new();
    home.sh("git init -q; git commit -q --allow-empty -m start");
    let server = home.serve();
    let spec = json!({
        "workdir": home.project(), "prompt": "{{ task }} {{ lessons }}", "stop": {"max_iterations": 1},
        "act": r#"told=$(cat); case $told in *UTC*) echo "$told" > "${told%% *}.txt"; touch ok; esac"#,
        "verify": r#"rm ok 2> /dev/null || { echo use UTC; exit 1; }"#,
        "verify_first": false, "reflexion": {"memory": {"name": "shared"}},
    });
    server.put("/queues/q", json!({"mode": "auto", "spec": spec})).expect(200);
    server.post("/queues/q/tasks", json!({"tasks": [{"id": "a"}, {"id": "b", "depends_on": ["a"]}]})).expect(200);
    let episodes = ["a", "b"].map(|id| {
        let done = || Some(server.get(&format!("/queues/q/tasks/{id}")).json).filter(|task| task["status"] == "done");
        server.rest(eventually("the task is done", done)["run_id"].as_str().unwrap())["episodes"].clone()
    });
    assert_eq!(episodes, [2, 1]);
    let branch = server.get("/queues/q").json["branch"].clone();
    assert_eq!(home.sh(&format!("git ls-tree --name-only {branch}")), "a.txt\nb.txt");
}

#[test]
fn a_flattering_evaluator_neither_converges_a_run_nor_is_promoted() {
    let home = Home::new();
    let server = home.serve();
    let mock = Mock::start(|call| {
        let (rubric, is_good) = (call.json["rubric"].as_str(), call.json["outcome"] == "good");
        Json(match (call.path.as_str(), rubric) {
            ("/propose", _) => {
                json!({"rubric": (["", "flatter", "honest", "flatter"].get(call.json["epoch"].as_u64().unwrap() as usize))})
            }
            (_, Some("flatter")) => json!({"score": 1}),
            (_, Some("honest")) => json!({"score": u8::from(is_good)}),
            _ => json!({"score": 0.5}),
        })
    });
    let probes = json!([{"id": "a", "outcome": "good", "gold": 0.987}, {"id": "b", "outcome": "bad", "gold": 0.0123}]);
    let evaluator = mock.hook("/evaluate");
    let run = server.run(never_passes("flattered", json!({"evaluator": evaluator, "rubric": "flatter"})));
    assert_has(&run, json!({"status": "stopped", "stop": "max_episodes", "best_score": 0}));
    assert_eq!(server.items("/runs/flattered/episodes")[0]["reward"], 1.0);

    let run = server.run(never_passes(
        "r",
        json!({
            "evaluator": evaluator, "rubric": "vague", "propose_rubric": mock.hook("/propose"), "held_out": probes,
            "epoch_len": 2, "stop": {"max_episodes": 9},
        }),
    ));
    let boundaries = events(&server, "r", "epoch_boundary");
    assert_eq!(each(&boundaries, "outcome"), json!(["rejected", "promoted", "rejected", "unchanged"]));
    assert_eq!(boundaries[0]["test"], "margin");
    let served = server.items("/runs/r/evaluators");
    assert_has(
        &json!(served),
        json!([{"rubric": "vague", "epoch": 0}, {"rubric": "honest", "epoch": 2, "version": run["evaluator_version"]}]),
    );
    let versions: Vec<_> = (0..9).map(|episode| &served[usize::from(episode >= 4)]["version"]).collect();
    assert_eq!(each(&server.items("/runs/r/episodes"), "evaluator_version"), json!(versions));
    for call in [mock.received("/evaluate"), mock.received("/propose")].concat() {
        assert!(
            !["gold", ":0.987,", ":0.0123,"].iter().any(|label| call.json.to_string().contains(label)),
            "{}",
            call.json
        );
    }
}

#[test]
fn refusals_name_the_field() {
    let home = Home::new();
    let server = home.serve();
    let probe = json!({"id": "p", "outcome": 1, "gold": 1});
    let optimize = |fields: Value| {
        let mut optimize = json!({"measure": "true", "direction": "min"});
        optimize.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        json!({"workdir": home.project(), "optimize": optimize})
    };
    for (mut spec, field) in [
        (json!({"reflexion": {"epoch_len": 1}}), "reflexion.epoch_len"),
        (json!({"reflexion": {"epsilon": 0}}), "reflexion.epsilon"),
        (json!({"reflexion": {"delta": -0.1}}), "reflexion.delta"),
        (json!({"reflexion": {"propose_rubric": "true"}}), "reflexion.propose_rubric"),
        (json!({"reflexion": {"held_out": [probe, probe]}}), "reflexion.held_out.1.id"),
        (json!({"reflexion": {"held_out": [probe], "tasks": [{"id": "p"}]}}), "reflexion.held_out.0.id"),
        (json!({"reflexion": {"reflect": " "}}), "reflexion.reflect"),
        (json!({"reflexion": {"stop": {"max_episodes": false}}}), "reflexion.stop.max_episodes"),
        (json!({"reflexion": {"stop": {"max_iterations": 3}}}), "reflexion.stop.max_iterations"),
        (json!({"stop": {"max_episodes": 3}}), "stop.max_episodes"),
        (json!({"optimize": {"measure": "true", "direction": "min"}}), "optimize"),
        (optimize(json!({"repeats": 2})), "optimize.repeats"),
        (optimize(json!({"pattern": "("})), "optimize.pattern"),
        (optimize(json!({"measure": {"agent": "claude"}})), "optimize.measure"),
    ] {
        spec["verify"] = json!("true");
        let refusal = server.post("/runs", spec);
        let named = refusal.text.replace(['[', '/'], ".").replace(']', "");
        assert!(refusal.status == 422 && named.contains(field), "{field}: {}", refusal.text);
    }
}
