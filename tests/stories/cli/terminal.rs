//! Decisions that are asked on a terminal.

use std::fs::File;
use std::io::Write;

use serde_json::json;

use super::{HELD, Running, typed, words};
use crate::support::{Home, assert_has, open_terminal, until};

/// A command whose stdin is a terminal, and that terminal's keyboard.
fn on_terminal(home: &Home, line: &str) -> (Running, File) {
    let (keyboard, terminal) = open_terminal();
    (Running::of(home.loopgate().args(words(line)).stdin(terminal)), keyboard)
}

#[track_caller]
fn await_prompt(running: &Running, nth: usize) {
    until(&format!("prompt {nth} is shown"), || running.text().matches("/l] >").count() == nth);
}

#[test]
fn only_a_clear_answer_to_the_question_on_the_screen_counts() {
    let home = Home::new();
    let (running, mut keyboard) =
        on_terminal(&home, &format!("run --id r --verify 'test -f go' --act '{HELD}' --finish 'echo 1 > shipped'"));
    running.await_text("│ begun");
    keyboard.write_all(b"y\n").unwrap();
    home.write("go", "");
    for (nth, unclear) in [(1, "\n"), (2, "yes but not to main\n"), (3, "e\necho 2 > shipped\n")] {
        await_prompt(&running, nth);
        keyboard.write_all(unclear.as_bytes()).unwrap();
    }
    running.exits(0);
    assert_eq!(home.read("shipped"), "2\n");
}

#[test]
fn an_answer_given_elsewhere_counts_and_later_leaves_the_run_paused() {
    let home = Home::new();
    let (running, mut keyboard) = on_terminal(&home, "run --id r --no-workdir --verify false --escalate-after 1");
    await_prompt(&running, 1);
    typed(&home, "decide r escalation-0 approve", 0);
    await_prompt(&running, 2);
    keyboard.write_all(b"l\n").unwrap();
    running.exits(5);

    let (running, mut keyboard) = on_terminal(&home, "resume r");
    await_prompt(&running, 1);
    keyboard.write_all(b"e {max_iterations = 3, escalate_after = false}\n").unwrap();
    running.exits(2);
    assert_has(&typed(&home, "show r --json", 0).json(), json!({"iterations": 3, "stop": "max_iterations"}));
}
