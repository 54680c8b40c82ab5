//! The two examples, run as their headers say.

use crate::support::Home;

fn example(name: &str) -> Home {
    let home = Home::new();
    home.sh(&format!(
        "cp -R {}/examples/{name}/. .; git init -q; git add .; git commit -qm start",
        env!("CARGO_MANIFEST_DIR")
    ));
    home
}

fn run(home: &Home, args: &[&str]) -> (Option<i32>, String) {
    let output = home.cli(args);
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[test]
fn one_lesson_solves_what_blind_retry_never_does() {
    let home = example("reflexion");
    let (code, said) = run(&home, &["run", "loop.toml", "--max-iterations", "6"]);
    assert_eq!(code, Some(2), "{said}");
    let (code, said) = run(&home, &["run", "loop.toml", "--id", "r", "--episodes", "1"]);
    assert!(code == Some(2) && said.contains("resume r --max-episodes 2"), "{said}");
    assert!(said.contains("lesson") && said.contains("sort -n"), "{said}");
    let (code, said) = run(&home, &["resume", "r", "--max-episodes", "2"]);
    assert!(code == Some(0) && said.contains("episode 1"), "{said}");
    assert_eq!(run(&home, &["logs", "r~1"]).0, Some(0));
    assert!(run(&home, &["scores", "r"]).1.contains("optimizes nothing"));
    assert!(run(&home, &["show", "r"]).1.contains("episode 1 scored 1"));
    let record: serde_json::Value = serde_json::from_slice(&home.cli(&["show", "r", "--json"]).stdout).unwrap();
    assert_eq!(super::each(record["steps"].as_array().unwrap(), "goal_met"), serde_json::json!([false, false, true]));
}

#[test]
fn a_real_program_gets_faster() {
    let home = example("optimize");
    let (code, said) = run(&home, &["run", "loop.toml", "--id", "r"]);
    assert!(code == Some(0) && said.contains("reverted") && said.contains("loopgate merge r"), "{said}");
    let best = home.sh("git show loopgate/r:primes.c");
    assert!(best.contains("d * d <= n") && !best.contains("d += 2"), "{best}");
    let (_, csv) = run(&home, &["scores", "r", "--csv"]);
    assert_eq!(csv.lines().count(), 5, "{csv}");
}
