//! Any server answers any request, and the work is shared out.

use std::collections::HashSet;

use reqwest::Method;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{counting, events, gated, serve_apart};
use crate::support::{Reply, assert_has, until};

#[test]
fn runs_spread_although_one_server_gets_every_request() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let servers = ["a", "b", "c"].map(|name| serve_apart(&home, name, "1m"));
    let mut owners = HashSet::new();
    until("each server has driven a run", || {
        let id = servers[0].start(counting(3));
        assert_has(&servers[1].rest(&id), json!({"iterations": 3}));
        owners.extend(events(&servers[2], &id, "loop_claim").iter().map(|claim| claim["payload"]["node"].to_string()));
        owners.len() == 3
    });
}

#[test]
fn another_server_streams_a_run_shows_its_output_and_takes_its_answer() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let (here, there) = (serve_apart(&home, "a", "1m"), serve_apart(&home, "b", "1m"));
    let mut spec = gated(r"printf 'a\000b\n'; echo changed > file; seq 200000");
    (spec["workdir"], spec["goal"]) = (json!(home.project()), json!("nul \0 here"));
    let id = here.start(spec);
    let stream = there.request(Method::GET, &format!("/runs/{id}/events")).header("accept", "text/event-stream");
    let stream = std::thread::spawn(move || Reply::of(stream).text);
    assert_has(&there.answer(&there.rest(&id), "approve", Value::Null), json!({"status": "succeeded"}));
    assert!(stream.join().unwrap().contains("loop_end"));

    let output = there.get(&format!("/runs/{id}/steps/0/output")).text;
    let numbers: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(output.ends_with(&format!("a\0b\n{numbers}")));
    assert!(there.get(&format!("/runs/{id}/steps/0/output?offset=70001")).text == output[70_001..]);
    assert!(there.get(&format!("/runs/{id}/steps/0/prompt")).text.contains("nul \0 here"));

    // It was answered there, but it needs the folder.
    let owners: HashSet<_> =
        events(&there, &id, "loop_claim").iter().map(|claim| claim["payload"].to_string()).collect();
    assert_eq!(owners.len(), 1);
    assert!(here.get(&format!("/runs/{id}/steps/0/diff")).text.contains("+changed"));
    let elsewhere = there.get(&format!("/runs/{id}/steps/0/diff")).expect(409);
    let host = std::fs::read_to_string(home.path("a/host")).unwrap();
    assert!(elsewhere["code"] == "files_elsewhere" && elsewhere["detail"].as_str().unwrap().contains(host.trim()));
}

#[test]
fn runs_take_turns_in_a_folder_only_on_one_machine() {
    let cluster = Cluster::create();
    let home = cluster.home();
    home.sh("mkdir ../far; echo another-machine-00000000 > ../far/host");
    let [here, beside, far] = ["here", "beside", "far"].map(|name| serve_apart(&home, name, "1m"));
    let holding = here.start(home.spec(json!({"verify": "sleep 600"})));
    until("it has the turn", || here.get(&format!("/runs/{holding}")).json["status"] == "running");
    let waiting = beside.start(home.spec(json!({"verify": "true"})));
    assert_has(&far.run(home.spec(json!({"verify": "true"}))), json!({"status": "succeeded"}));
    assert_eq!(beside.get(&format!("/runs/{waiting}")).json["status"], "queued");
}

#[test]
fn a_restored_dump_does_not_run_what_was_approved_before_it_was_made() {
    let cluster = Cluster::create();
    let (home, copy) = (cluster.home(), cluster.home());
    let id = home.serve().run(gated("true"))["id"].as_str().unwrap().to_owned();
    assert!(home.cli(&["decide", &id, "gate-0", "approve"]).status.success());
    let [from, to] = [&home, &copy].map(|home| &home.database.as_ref().unwrap().url);
    home.sh(&format!("psql -qc 'VACUUM FULL FREEZE' '{from}'; pg_dump '{from}' | psql -q '{to}'"));
    assert_has(&home.serve().rest(&id), json!({"status": "succeeded"}));

    let server = copy.serve();
    assert_has(&server.rest(&id), json!({"status": "paused", "iterations": 0}));
    server.post(&format!("/runs/{id}/resume"), json!({})).expect(200);
    assert_has(&server.rest(&id), json!({"status": "succeeded"}));
}
