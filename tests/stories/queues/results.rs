//! Worktrees, and the one branch that holds a queue's result.

use serde_json::{Value, json};

use super::{OBEY, Queue, repository};
use crate::support::{Home, assert_has};

const IN_FIRST_ATTEMPT: &str = r#"grep -q '"attempt": *1' "$LOOPGATE_REQUEST""#;

fn spec(home: &Home, verify: &str) -> Value {
    json!({"workdir": home.project(), "act": OBEY, "verify": verify, "stop": {"max_iterations": 1}})
}

/// A command that waits until a task has landed this file on the queue's branch.
fn after(file: &str) -> String {
    format!("until git cat-file -e loopgate/q:{file}; do sleep 0.05; done")
}

/// A command that waits until all of `count` tasks have their worktrees.
fn together(home: &Home, count: usize) -> String {
    let folder = home.path("arrived").display().to_string();
    format!("mkdir -p {folder}/$LOOPGATE_RUN_ID; until [ $(ls {folder} | wc -l) -ge {count} ]; do sleep 0.05; done")
}

#[test]
fn a_chain_runs_in_order_and_each_task_sees_the_last_ones_files() {
    let home = repository(&[("notes", "committed\n")]);
    home.write("notes", "uncommitted\n");
    home.write("untracked", "mine\n");
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "true"), "concurrency": 3, "max_attempts": 1}));
    queue.add(json!([
        {"id": "C", "summary": "cat b > c", "depends_on": ["B"]},
        {"id": "B", "summary": "cat a untracked > b", "depends_on": ["A"]},
        {"id": "A", "summary": "cat notes > a"},
        {"id": "mess", "summary": "echo mess | tee notes > litter", "verify": "false", "priority": 1},
    ]));
    assert_has(&queue.rest(), json!({"branch": "loopgate/q", "counts": {"done": 3, "parked": 1}}));
    assert_eq!(queue.order(), ["mess", "A", "B", "C"]);
    assert_eq!(home.sh("git show loopgate/q:c"), "uncommitted\nmine");
    assert_eq!(home.sh("git ls-tree --name-only loopgate/q"), "a\nb\nc\nnotes");
    assert_eq!(home.sh("git status --short --branch"), "## main\n M notes\n?? untracked");
}

#[test]
fn tasks_that_ran_side_by_side_are_verified_again_once_merged() {
    let home = repository(&[("tests/check", "old\n")]);
    let server = home.serve();
    let never_both = "! { [ -e a ] && [ -e clash ]; }";
    let queue = Queue::put(&server, json!({"spec": spec(&home, never_both), "concurrency": 3, "max_attempts": 1}));
    let (together, after) = (together(&home, 3), after("a"));
    queue.add(json!([
        {"id": "a", "summary": format!("{together}; touch a; echo more >> tests/check")},
        {"id": "b", "summary": format!("{together}; {after}; touch b"), "verify": "[ ! -e a ] || grep -q more tests/check"},
        {"id": "clash", "summary": format!("{together}; {after}; touch clash")},
    ]));
    assert_has(&queue.rest()["counts"], json!({"done": 2, "parked": 1}));
    assert_has(&queue.run_of("clash"), json!({"stop": "max_iterations", "last_step": {"goal_met": true}}));
    assert_eq!(home.sh("git ls-tree --name-only loopgate/q"), "a\nb\ntests");
    assert_eq!(home.sh("git rev-list --count main..loopgate/q"), "2");
}

#[test]
fn a_conflict_earns_one_more_attempt_and_then_parks_the_task() {
    let home = repository(&[("Cargo.lock", "start\n")]);
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "true"), "concurrency": 3, "max_attempts": 1}));
    let (first, second, after_a, after_b) = (together(&home, 3), together(&home, 5), after("a"), after("b"));
    queue.add(json!([
        {"id": "a", "summary": format!("{first}; echo a >> Cargo.lock; touch a")},
        {"id": "b", "summary": format!("{first}; {after_a}; {IN_FIRST_ATTEMPT} || {{ {second}; }}; echo b >> Cargo.lock; touch b")},
        {"id": "c", "summary": format!("{first}; {after_a}; {IN_FIRST_ATTEMPT} || {after_b}; echo c >> Cargo.lock")},
    ]));
    assert_has(&queue.rest(), json!({"attempts": 5, "counts": {"done": 2, "parked": 1}}));
    assert!(queue.task("c")["reason"].as_str().unwrap().ends_with("in Cargo.lock"));
    assert_eq!(home.sh("git show loopgate/q:Cargo.lock"), "start\na\nb");
}

#[test]
fn a_checkout_that_a_person_has_detached_goes_back_on_its_branch_once_that_is_free() {
    let home = repository(&[]);
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "true"), "concurrency": 2, "max_attempts": 1}));
    queue.add(json!([{"id": "a", "summary": "touch a"}])).rest();
    home.sh(&format!(
        "git -C {}/worktrees/queue-*/* checkout -q --detach; git checkout -q loopgate/q",
        home.data().display()
    ));
    queue.add(json!([{"id": "early", "summary": "touch early"}])).rest();
    assert!(queue.run_of("early")["reason"].as_str().unwrap().contains("while it is checked out in"));

    home.sh("git checkout -q main");
    let tasks = ["b", "c"].map(|id| json!({"id": id, "summary": format!("{}; touch {id}", together(&home, 2))}));
    assert_has(&queue.add(json!(tasks)).rest()["counts"], json!({"done": 3}));
    assert_eq!(home.sh("git ls-tree --name-only loopgate/q"), "a\nb\nc");
}

#[test]
fn lost_checkpoints_never_reset_the_branch() {
    let home = repository(&[]);
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "true"), "max_attempts": 1}));
    queue.add(json!([{"id": "a", "summary": "touch a"}])).rest();
    home.sh(&format!("rm -r {}/checkpoints/queue-*", home.data().display()));
    assert_has(
        &queue.add(json!([{"id": "b", "summary": "touch b"}])).rest()["counts"],
        json!({"done": 1, "parked": 1}),
    );
    assert!(queue.run_of("b")["reason"].as_str().unwrap().contains("are gone; its branch keeps its work"));
    assert_eq!(home.sh("git ls-tree --name-only loopgate/q"), "a");
}

#[test]
fn a_test_weakened_in_one_attempt_is_still_tampering_in_the_next() {
    let home = repository(&[("tests/check.sh", "test -e fixed\n")]);
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "sh tests/check.sh && test -e ready")}));
    let act = format!("if {IN_FIRST_ATTEMPT}; then echo true > tests/check.sh; else touch ready; fi");
    assert_has(
        &queue.add(json!([{"id": "a", "summary": act}])).rest(),
        json!({"attempts": 2, "counts": {"parked": 1}}),
    );
    assert_has(&queue.run_of("a")["pending"], json!({"kind": "tamper", "action": {"files": ["tests/check.sh"]}}));
    assert_eq!(home.sh("git rev-list --count main..loopgate/q"), "0");
}

#[test]
fn work_that_is_taken_over_counts_as_the_tasks_own() {
    let home = repository(&[("notes", "")]);
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "true")}));
    queue.add(json!([{"id": "a", "summary": format!("if {IN_FIRST_ATTEMPT}; then touch a; exit 1; fi")}]));
    assert_has(&queue.rest(), json!({"attempts": 2, "counts": {"done": 1}}));
    assert_eq!(home.sh("git diff --name-only main loopgate/q"), "a");
}

#[test]
fn until_a_task_is_done_the_queue_takes_in_the_users_own_fixes() {
    let home = repository(&[("notes", "committed\n")]);
    home.write("notes", "uncommitted\n");
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "test -e fix"), "max_attempts": 1}));
    assert_has(&queue.add(json!([{"id": "a", "summary": "echo a >> notes"}])).rest()["counts"], json!({"parked": 1}));
    home.sh("touch fix; git add fix; git commit -qm fix");
    server.post("/queues/q/tasks/a/retry", json!({})).expect(200);
    assert_has(&queue.rest()["counts"], json!({"done": 1}));
    assert_eq!(home.sh("git merge-base --is-ancestor main loopgate/q; git show loopgate/q:notes"), "uncommitted\na\na");
}

#[test]
fn removing_a_queue_keeps_work_that_the_user_has_not_merged() {
    let home = repository(&[("notes", "")]);
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "true"), "max_attempts": 1}));
    queue.add(json!([{"id": "a", "summary": "touch a"}, {"id": "b", "summary": "false"}])).rest();
    server.delete("/queues/q").expect(204);
    for run in server.items("/runs") {
        server.delete(&format!("/runs/{}", run["id"].as_str().unwrap())).expect(204);
    }
    assert_eq!(home.sh("git diff --name-only main loopgate/q"), "a");
}

#[test]
fn a_task_may_learn_over_episodes_and_still_land() {
    let home = repository(&[("notes", "")]);
    let server = home.serve();
    let mut spec = spec(&home, "true");
    spec["reflexion"] = json!({});
    let queue = Queue::put(&server, json!({"spec": spec, "max_attempts": 1}));
    queue.add(json!([{"id": "a", "summary": "touch a\n\nA note."}, {"id": "b", "summary": "cp a b"}]));
    assert_has(&queue.rest()["counts"], json!({"done": 2}));
    assert_eq!(home.sh("git log --format=%s main..loopgate/q"), "cp a b\ntouch a");
}

#[test]
fn finish_asks_for_each_task_once_its_work_is_on_the_branch() {
    let home = repository(&[("notes", "")]);
    let server = home.serve();
    let mut spec = spec(&home, "true");
    spec["finish"] = json!(format!("git ls-tree --name-only loopgate/q > {}", home.path("shipped").display()));
    let queue = Queue::put(&server, json!({"spec": spec}));
    queue.add(json!([{"id": "a", "summary": "touch a"}])).rest();
    server.answer(&queue.run_of("a"), "approve", Value::Null);
    queue.task_once("a", "done");
    assert_eq!(home.sh("cat ../shipped"), "a\nnotes");
}

#[test]
fn a_plain_folder_gets_its_result_in_a_folder_of_its_own() {
    let home = Home::new();
    home.write("notes", "plain\n");
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": spec(&home, "true")}));
    queue.add(json!([{"id": "a", "summary": "cp notes a"}, {"id": "b", "summary": "cp a b"}]));
    let result = queue.rest()["workspace"].as_str().unwrap().to_owned();
    assert_eq!(home.sh(&format!("cat {result}/b; ls -A")), "plain\nnotes");
}
