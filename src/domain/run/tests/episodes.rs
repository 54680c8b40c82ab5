//! A run of episodes, cut at each of its commits and its episodes'.

use std::sync::Arc;

use serde_json::{Value, json};

use super::world::{World, reply};
use crate::domain::call::{Phase, Request};
use crate::domain::decision::{Answer, Choice};
use crate::domain::event::Event;
use crate::domain::run::{Done, LayerDone, LayerTask, Next, Run, Status};
use crate::domain::step::Step;
use crate::domain::time::Time;

const NOW: Time = Time(0);

fn hook(request: &Request) -> Value {
    let (episode, rubric) = (request.extra["episode"].as_u64().unwrap(), request.extra.get("rubric"));
    match request.phase {
        Phase::Gather => json!({"action": "go", "irreversible": episode == 1}),
        // It takes four lessons to pass.
        Phase::Verify => {
            let known = request.lessons.lines().count();
            json!({"goal_met": known == 4, "score": known as f64 / 4.0, "backed": episode != 2})
        }
        Phase::Reflect => {
            json!({"lesson": format!("lesson {episode}"), "provenance": request.extra["steps"][0]["signature"]})
        }
        Phase::Evaluator => json!({"score": rubric, "tokens": 1}),
        Phase::ProposeRubric => json!({"rubric": if episode == 1 { 0.5 } else { 1.0 }}),
        _ => json!({"tokens": 10}),
    }
}

/// The outer run and its open episode, as one process holds them.
struct Family {
    outer: World,
    episode: Option<World>,
    commits: usize,
    crash_after: usize,
}

impl Family {
    /// Commits what either has recorded, as one transaction. Says whether the process lived on.
    fn commit(&mut self) -> bool {
        let mut worlds: Vec<&mut World> = self.episode.iter_mut().chain([&mut self.outer]).collect();
        let has_written = |world: &mut &mut World| {
            let before = world.commits;
            world.commit() && world.commits > before
        };
        if worlds.iter_mut().map(has_written).filter(|written| *written).count() == 0 {
            return true;
        }
        self.commits += 1;
        if self.commits != self.crash_after {
            return true;
        }
        for world in worlds {
            world.run = world.folded();
            if world.run.state().owner.is_some() {
                world.run.release(true, "", NOW);
            }
            world.commit();
        }
        false
    }

    /// Makes one move of a run, and does the call that it asks for. Gives any other effect.
    fn turn(&mut self, run: fn(&mut Family) -> &mut Run) -> Option<Next> {
        if run(self).is_due(NOW) {
            run(self).claim("node", NOW);
        }
        match (run(self).advance(NOW), self.commit()) {
            (Next::Call(plan), true) => run(self).absorb(Done::Called(reply(hook(&plan.request)).into()), NOW),
            (other, true) => return Some(other),
            (_, false) => {}
        }
        None
    }

    fn drive_episode(&mut self) {
        if self.episode.as_ref().map(|episode| episode.run.id().into()) != self.outer.run.open_episode() {
            self.episode = self.outer.run.begin_episode(1, NOW).map(World::of);
        }
        while self.outer.run.status() == Status::Running {
            if let Some(Next::Rest) = self.turn(|family| &mut family.episode.as_mut().unwrap().run) {
                let episode = self.episode.as_ref().unwrap();
                let steps: Vec<Step> = episode.steps().iter().map(|step| Step::clone(step)).collect();
                let report = Arc::new(episode.run.episode_report(&steps, None));
                return self.outer.run.absorb(Done::Layer(LayerDone::Episode(report)), NOW);
            }
        }
    }
}

fn play(crash_after: usize) -> Family {
    let outer = World::new(json!({
        "gather": "g", "act": "a", "verify": "v", "stop": {"max_iterations": 2},
        "reflexion": {
            "reflect": "r", "evaluator": "e", "propose_rubric": "p", "rubric": 0, "epoch_len": 2,
            "held_out": [{"id": "a", "outcome": 1, "gold": 0.4}, {"id": "b", "outcome": 2, "gold": 0.6, "fold": 0}],
            "stop": {"max_episodes": 9},
        },
    }));
    let mut family = Family { outer, episode: None, commits: 0, crash_after };
    while !family.outer.run.status().has_ended() {
        if family.outer.run.pending().is_some() {
            let approval = Answer { decision: Choice::Approve, payload: Arc::default(), note: None };
            family.outer.run.answer(&approval, "someone", NOW).unwrap();
            family.episode.as_mut().unwrap().run.follow(&family.outer.run, NOW).unwrap();
            family.commit();
        } else if let Some(Next::Layer(task)) = family.turn(|family| &mut family.outer.run) {
            assert!(matches!(*task, LayerTask::Episode));
            family.drive_episode();
        }
    }
    family
}

#[test]
fn cut_at_any_commit_it_ends_as_the_unbroken_one() {
    let outcome = |Family { outer, .. }: &Family| {
        let is_outcome = |event: &&Event| {
            matches!(
                event,
                Event::EpisodeBegin(_)
                    | Event::EpisodeEnd(_)
                    | Event::LessonDecision(_)
                    | Event::EpochBoundary(_)
                    | Event::End(_)
            )
        };
        let events: Vec<_> = outer.journal.iter().map(|entry| &entry.event).filter(is_outcome).cloned().collect();
        (events, outer.run.state().learning.clone().unwrap())
    };
    let unbroken = play(0);
    let learning = outcome(&unbroken).1;
    assert_eq!((unbroken.outer.run.status(), learning.standing.episodes, learning.epochs), (Status::Succeeded, 6, 2));
    assert_eq!((learning.evaluator.unwrap().rubric, learning.memory.lessons.len()), (json!(0.5), 5));
    assert!(unbroken.commits > 40);
    for commit in 1..=unbroken.commits {
        assert_eq!(outcome(&play(commit)), outcome(&unbroken), "cut after commit {commit}");
    }
}
