use serde_json::{Value, json};

use super::*;
use crate::domain::input::from_value;
use crate::domain::step::Step;

fn cases(text: &str) -> Vec<Value> {
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() >= 30);
    cases
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn lesson(text: String, episode: u64) -> Lesson {
    Lesson { id: Lesson::id_of(&text), text, support: 1.0, memory_episode: episode, ..Lesson::default() }
}

#[test]
fn evaluator_admission_vectors() {
    for case in cases(include_str!("../../../tests/vectors/evaluator_admission.jsonl")) {
        let (input, expected) = (&case["input"], &case["expected"]);
        let given = input["probes"].as_array().unwrap();
        let probe = |one: &Value| json!({"id": one["id"], "outcome": null, "gold": one["gold"], "fold": one["fold"], "critical": one["critical"]});
        let probes: Vec<Probe> = given.iter().map(|one| from_value(probe(one)).unwrap()).collect();
        let scored: Vec<Scored> = (probes.iter().zip(given))
            .map(|(probe, one)| Scored {
                probe,
                incumbent: number(&one["incumbent"]),
                candidate: number(&one["candidate"]),
            })
            .collect();
        let contest =
            Contest::hold(&scored, input["epoch"].as_u64(), number(&input["epsilon"]), number(&input["delta"]));
        assert_eq!(contest.failure.is_none(), expected["promoted"], "{}: {contest:?}", case["name"]);
        assert!((contest.incumbent_agreement - number(&expected["incumbent_agreement"])).abs() < 1e-12);
        assert!((contest.candidate_agreement - number(&expected["candidate_agreement"])).abs() < 1e-12);
    }
}

#[test]
fn episodic_memory_vectors() {
    for case in cases(include_str!("../../../tests/vectors/episodic_memory.jsonl")) {
        let input = &case["input"];
        let rules: MemoryRules =
            from_value(json!({"max_lessons": input["max_lessons"], "max_chars": input["max_chars"]})).unwrap();
        let (mut memory, mut stored) = (Memory::default(), Vec::new());
        for (index, offer) in (0..).zip(input["lessons"].as_array().unwrap()) {
            let cut = lesson(rules.cut(offer["text"].as_str().unwrap()), offer["episode"].as_u64().unwrap());
            let lesson = Lesson { support: number(&offer["support"]), iteration: index, ..cut };
            stored.push(offer["approved"] == true && memory.store(lesson, rules.max_lessons));
        }
        let kept: Vec<_> =
            memory.lessons.iter().map(|held| json!({"index": held.iteration, "text": held.text})).collect();
        assert_eq!(json!({"stored": stored, "kept": kept}), case["expected"], "{}", case["name"]);
    }
}

#[test]
fn two_hundred_long_lessons_leave_the_prompt_bounded() {
    let (rules, mut memory) = (MemoryRules::default(), Memory::default());
    for episode in 0..200 {
        let text = rules.cut(&format!("{episode}\n{}", "界".repeat(683)));
        memory.close_episode(Some(&lesson(text, 0)), rules.max_lessons);
        assert!(memory.lessons.len() <= 8 && memory.render(rules.max_bytes).len() <= 4096);
    }
    let rendered = memory.render(rules.max_bytes);
    assert_eq!(rendered.lines().map(|line| &line[..5]).collect::<Vec<_>>(), ["- 199", "- 198"]);
}

#[test]
fn a_plateau_remembers_the_best_score_however_long_ago_it_was() {
    let score = |score| Signal { score, backed: true, ..Signal::default() }.aggregate(&[]);
    let plateau: Stop = from_value(json!({"score_plateau": {"window": 100}})).unwrap();
    let mut standing = Standing::default();
    standing.count(score(0.9));
    for episode in 1..300 {
        standing.count(score(f64::from(episode) / 1000.0));
        assert_eq!(standing.fires(&plateau.0[0]).is_some(), episode >= 100);
    }
    assert_eq!(standing.best(), Some(0.9));
}

#[test]
fn a_vetoed_pass_scores_nothing_and_a_refused_action_gives_no_signal() {
    let vetoed = Step { vetoed: true, score: Some(1.0), ..Step::default() };
    assert_eq!(Signal::of(&vetoed).unwrap().aggregate(&[]).unwrap().get(), 0.0);
    let refused = Step { act_skipped: true, observation: json!({"rejected": "gate-0"}).into(), ..Step::default() };
    assert_eq!(Signal::of(&refused), None);
}
