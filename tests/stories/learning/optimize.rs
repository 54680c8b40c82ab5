//! Keep or revert, on a project whose score is the number in a file.

use serde_json::{Value, json};

use super::each;
use crate::support::{Home, assert_has, until};

/// Verify "builds" the program into an ignored file, which is what gets measured.
fn project() -> Home {
    let home = Home::new();
    home.write("program", "100\n");
    home.write(".gitignore", "built\n");
    home.write("check.sh", "cp program built && test ! -e broken\n");
    home.write("bench.sh", "test \"$(cat built)\" != crash && cat built\n");
    home.sh("git init -q; git add .; git commit -qm start");
    home
}

/// Each iteration runs the next of `acts`, and keeps its prompt beside the project.
fn spec(home: &Home, id: &str, acts: &[&str]) -> Value {
    let cases: String = acts.iter().enumerate().map(|(n, act)| format!("{n}) {act};; ")).collect();
    json!({
        "id": id, "workdir": home.project(), "verify": "sh check.sh", "stop": {"max_iterations": acts.len()},
        "act": format!("cat > {}; case $LOOPGATE_ITERATION in {cases}esac", home.path("prompt").display()),
        "optimize": {"measure": "sh bench.sh", "direction": "min"},
    })
}

#[test]
fn only_real_gains_stay_and_the_run_ends_at_the_best_state() {
    let home = project();
    home.write("notes", "mine\n");
    let server = home.serve();
    let acts = [
        "echo 80 > program",
        "echo 10 > program; touch broken; echo more >> notes",
        "echo NaN > program",
        "echo crash > program",
        "echo 90 > program; echo tried a cache",
        "echo 79.9 > program; git -c user.name=a -c user.email=a@example.com commit -qam mine",
    ];
    let run = server.run(spec(&home, "r", &acts));
    assert_has(
        &run,
        json!({"status": "succeeded", "best_score": 80, "optimize": {"baseline": 100, "best_iteration": 0}}),
    );
    let scores = server.items("/runs/r/scores");
    assert_eq!(each(&scores, "kept"), json!([true, true, false, false, false, false, false]));
    assert_eq!(each(&scores, "score"), json!([100.0, 80.0, null, null, null, 90.0, 79.9]));
    assert_eq!(scores[5]["against"], 80.0, "the best state was built anew in the second worktree");

    let built = std::fs::read_to_string(format!("{}/built", run["workspace"].as_str().unwrap())).unwrap();
    assert_eq!((built.as_str(), home.read("program").as_str()), ("80\n", "100\n"));
    assert_eq!(home.sh("git diff --name-only HEAD loopgate/r; git show loopgate/r:program"), "program\n80");
    assert_eq!(home.sh("git for-each-ref --format='%(refname:short)' refs/heads/loopgate"), "loopgate/r");
    assert!(server.get("/runs/r/steps/4/diff").text.contains("+90"));
    let prompt = std::fs::read_to_string(home.path("prompt")).unwrap();
    assert!(prompt.contains("tried a cache → reverted: 90 against 80, 12.5% worse"), "{prompt}");
    let csv = server.get("/runs/r/scores.csv").text;
    assert!(csv.lines().nth(2).unwrap().starts_with(r#"0,"kept",80,100,0.2,"#), "{csv}");
}

#[test]
fn what_an_act_does_to_ignored_files_is_undone_before_anything_is_measured() {
    let home = project();
    home.write(".gitignore", "built\nlocal\ncache/\n");
    home.write("local/bonus", "0\n");
    home.write("bench.sh", "cat cache/score 2>/dev/null || echo $(($(cat built) - $(cat local/bonus)))\n");
    let acts = [
        "echo 50 > local/bonus; touch broken",
        "mkdir cache; echo 1 > cache/score; echo > idea",
        "rm -r local; ln -s .. local; mkdir new; echo > new/idea; echo 80 > program",
    ];
    let mut spec = spec(&home, "r", &acts);
    spec["copy"] = json!("local");
    let server = home.serve();
    let run = server.run(spec);
    assert_eq!(each(&server.items("/runs/r/scores"), "score"), json!([100.0, null, 100.0, 80.0]));
    let left = home.sh(&format!("cd {}; ls -d */*; cat local/bonus", run["workspace"]));
    assert_eq!(left, "local/bonus\nnew/idea\n0");
}

#[test]
fn an_act_that_builds_leaves_the_build_in_step_with_its_cache() {
    let home = project();
    home.write(".gitignore", "built\n");
    home.write("make.sh", "cmp -s program x.tsbuildinfo || { cp program built; cp program x.tsbuildinfo; }\n");
    let mut spec = spec(&home, "r", &["echo 80 > program; sh make.sh"]);
    spec["verify"] = json!("sh make.sh");
    let server = home.serve();
    server.run(spec);
    assert_eq!(each(&server.items("/runs/r/scores"), "score"), json!([100.0, 80.0]));
}

#[test]
fn a_lucky_sample_is_reverted_and_patience_ends_the_run() {
    let home = project();
    // The warm-up, then three samples.
    home.write("program", "100 100 102 98\n");
    home.write(".gitignore", "built\ncalls\n");
    home.write("bench.sh", "echo >> calls; cut -d ' ' -f $(( ($(wc -l < calls) - 1) % 4 + 1 )) built\n");
    let server = home.serve();
    let mut spec = spec(&home, "r", &["echo 97 97 101 100 > program", "echo 80 80 80 80 > program"]);
    spec["optimize"]["patience"] = json!(1);
    spec["optimize"]["target"] = json!(80);
    assert_has(&server.run(spec), json!({"status": "stopped", "stop": "patience", "best_score": 100}));
    assert_has(
        &server.items("/runs/r/scores")[1],
        json!({"kept": false, "samples": [97, 101, 100], "best_samples": [100, 102, 98]}),
    );
    assert!(server.post("/runs/r/guidance", json!({"text": "try 80"})).text.contains("resume it"));
    server.post("/runs/r/resume", json!({"guidance": "try 80"})).expect(200);
    assert_has(&server.rest("r"), json!({"status": "succeeded", "stop": "target", "best_score": 80}));
}

#[test]
fn the_measuring_script_is_protected_and_finish_gets_the_best_state() {
    let home = project();
    let server = home.serve();
    let mut spec = spec(&home, "r", &["echo 50 > program", "echo 'echo 1' > bench.sh"]);
    spec["finish"] = json!(format!("cp built {}", home.path("shipped").display()));
    let run = server.run(spec);
    assert_has(&run["pending"], json!({"kind": "tamper", "action": {"files": ["bench.sh"]}}));
    let run = server.answer(&run, "reject", Value::Null);
    assert_has(&server.answer(&run, "approve", Value::Null), json!({"status": "succeeded", "best_score": 50}));
    assert_eq!(std::fs::read_to_string(home.path("shipped")).unwrap(), "50\n");
}

#[test]
fn a_crash_loses_no_gain_and_a_cancel_leaves_the_best_state() {
    let home = project();
    let server = home.serve();
    let starts = home.path("starts");
    let hang = format!("echo 5 > program; echo >> {}; exec sleep 600", starts.display());
    let has_started = |times| std::fs::read(&starts).unwrap_or_default().len() == times;
    server.start(spec(&home, "r", &["echo 50 > program", &hang]));
    until("the second act runs", || has_started(1));
    server.kill();
    let server = home.serve();
    until("it runs again", || has_started(2));
    server.post("/runs/r/cancel", json!({})).expect(200);
    let run = server.rest("r");
    assert_has(&run, json!({"status": "cancelled", "best_score": 50}));
    assert_eq!(home.sh(&format!("git show loopgate/r:program; cat {}/program", run["workspace"])), "50\n50");
    server.delete("/runs/r").expect(204);
    assert_eq!(home.sh("git show loopgate/r:program; git worktree list | wc -l").replace(' ', ""), "50\n1");
}

#[test]
fn nothing_is_spent_on_a_baseline_that_cannot_be_measured_or_does_not_pass() {
    let home = project();
    let server = home.serve();
    for (id, script, why) in [
        ("a", "echo NaN > program", "`NaN` is not a finite number"),
        ("b", "touch broken", "verify fails before any change"),
    ] {
        home.sh(script);
        let run = server.run(spec(&home, id, &["true"]));
        assert_has(&run, json!({"status": "failed", "iterations": 0, "best_score": null}));
        assert!(run["reason"].as_str().unwrap().contains(why), "{run}");
    }
}

#[test]
fn a_step_that_cannot_be_committed_fails_the_run() {
    let home = project();
    let act = r#"echo 80 > program; mkdir "$(git rev-parse --git-common-dir)/refs/heads/loopgate/r.lock""#;
    let run = home.serve().run(spec(&home, "r", &[act]));
    assert_has(&run, json!({"status": "failed", "iterations": 0}));
    assert!(run["reason"].as_str().unwrap().contains("r.lock"), "{run}");
}

#[test]
fn a_measure_that_keeps_failing_on_the_best_state_fails_the_run_and_resume_cuts_a_lost_worktree_again() {
    let home = project();
    let (server, mut spec) = (home.serve(), spec(&home, "r", &["echo 80 > program"]));
    let lose_once = format!(r#"mkdir {} && rm -r "$PWD" && exit 1"#, home.path("lost").display());
    spec["optimize"]["measure"] = json!(format!("case $PWD in *-best/*) {lose_once};; esac; sh bench.sh"));
    let run = server.run(spec);
    assert_has(&run, json!({"status": "failed", "iterations": 0}));
    assert!(run["reason"].as_str().unwrap().starts_with("measure fails on the best state"), "{run}");
    server.post("/runs/r/resume", json!({})).expect(200);
    assert_has(&server.rest("r"), json!({"status": "succeeded", "best_score": 80}));
}

#[test]
fn a_review_judges_steps_and_not_the_best_state_again() {
    let home = project();
    let (server, mut spec) = (home.serve(), spec(&home, "r", &["echo 80 > program", "echo 70 > program"]));
    spec["review"] = json!(format!("mkdir {}", home.path("reviewed").display()));
    assert_has(&server.run(spec), json!({"status": "succeeded", "best_score": 80}));
    assert_eq!(server.items("/runs/r/scores")[2]["reason"], "the review did not approve");
}

#[test]
fn two_servers_never_measure_at_once() {
    let homes = [project(), project()];
    let trace = homes[0].path("trace");
    let servers = homes.each_ref().map(Home::serve);
    for (home, server) in homes.iter().zip(&servers) {
        let mut spec = spec(home, "r", &["echo 50 > program"]);
        spec["optimize"]["measure"] =
            json!(format!("printf '(' >> {trace:?}; sleep 0.03; printf ')' >> {trace:?}; cat built"));
        server.start(spec);
    }
    servers.iter().for_each(|server| assert_eq!(server.rest("r")["status"], "succeeded"));
    assert_eq!(std::fs::read_to_string(trace).unwrap(), "()".repeat(2 * (4 + 14)));
}

#[test]
fn a_paused_search_shows_its_best_state_and_a_cancel_leaves_nothing_else() {
    let home = project();
    let server = home.serve();
    let commit = "git -c user.name=a -c user.email=a@example.com commit -qam untested";
    let hang = format!("echo 5 > program; {commit}; touch {}; exec sleep 600", home.path("began").display());
    server.start(spec(&home, "r", &["echo 50 > program", &hang]));
    until("the second act runs", || home.path("began").exists());
    server.post("/runs/r/pause", json!({})).expect(200);
    assert_has(&server.rest("r"), json!({"status": "paused"}));
    assert!(server.get("/runs/r/diff").text.ends_with("+50\n"));
    let run = server.post("/runs/r/cancel", json!({})).expect(200);
    assert_eq!(home.sh(&format!("git show loopgate/r:program; cat {}/program", run["workspace"])), "50\n50");
    assert_eq!(home.sh("git for-each-ref --format='%(refname:short)' refs/heads/loopgate"), "loopgate/r");
}

#[test]
fn a_program_that_prints_its_own_score_is_protected() {
    let home = project();
    home.write("main.py", "echo 100\n");
    let mut spec = spec(&home, "r", &["echo 'echo 1' > main.py"]);
    spec["optimize"]["measure"] = json!("sh main.py");
    assert_has(&home.serve().run(spec)["pending"], json!({"kind": "tamper", "action": {"files": ["main.py"]}}));
}
