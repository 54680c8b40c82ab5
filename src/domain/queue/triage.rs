//! Which tasks can start, in what order, and why the others cannot.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Task;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Triage {
    /// The ids whose dependencies are all done, best first.
    pub ready: Vec<String>,
    pub recommended: Option<String>,
    /// By id.
    pub blocked: Vec<Blocked>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Blocked {
    pub id: String,
    /// Its dependencies that are not done.
    pub unmet: Vec<String>,
    /// Those of `unmet` that are tasks.
    pub waiting_on: Vec<String>,
    /// Those that are not.
    pub unknown: Vec<String>,
    /// It depends on itself, directly or through others.
    pub in_cycle: bool,
    pub reason: String,
}

/// The candidates' ids are distinct.
pub fn triage(candidates: &[Task], done: &[String]) -> Triage {
    let done: HashSet<&String> = done.iter().collect();
    let open: Vec<&Task> = candidates.iter().filter(|task| !done.contains(&task.id)).collect();
    let places: HashMap<&String, usize> = open.iter().enumerate().map(|(place, task)| (&task.id, place)).collect();
    let edges: Vec<Vec<usize>> =
        open.iter().map(|task| task.depends_on.iter().filter_map(|id| places.get(id).copied()).collect()).collect();
    let (mut ready, mut blocked) = (Vec::new(), Vec::new());
    for (task, in_cycle) in open.into_iter().zip(on_cycles(&edges)) {
        let unmet: Vec<String> = task.needs().filter(|id| !done.contains(id)).cloned().collect();
        if unmet.is_empty() {
            ready.push(task);
            continue;
        }
        let (waiting_on, unknown): (Vec<_>, Vec<_>) = unmet.iter().cloned().partition(|id| places.contains_key(id));
        let reason = reason(&waiting_on, &unknown, in_cycle);
        blocked.push(Blocked { id: task.id.clone(), unmet, waiting_on, unknown, in_cycle, reason });
    }
    // Adding 0 makes -0 and 0 one number.
    let compare = |a: f64, b: f64| (a + 0.0).total_cmp(&(b + 0.0));
    ready.sort_by(|a, b| compare(b.priority, a.priority).then(compare(a.effort, b.effort)).then(a.id.cmp(&b.id)));
    blocked.sort_by(|a, b| a.id.cmp(&b.id));
    Triage::of(ready.into_iter().map(|task| task.id.clone()).collect(), blocked)
}

impl Triage {
    pub fn of(ready: Vec<String>, blocked: Vec<Blocked>) -> Triage {
        Triage { recommended: ready.first().cloned(), ready, blocked }
    }

    /// At most `max` items in any of its lists.
    pub fn bounded(mut self, max: usize) -> Triage {
        self.ready.truncate(max);
        self.blocked.truncate(max);
        for Blocked { unmet, waiting_on, unknown, .. } in &mut self.blocked {
            [unmet, waiting_on, unknown].into_iter().for_each(|ids| ids.truncate(max));
        }
        self
    }
}

fn reason(waiting_on: &[String], unknown: &[String], in_cycle: bool) -> String {
    const NAMED: usize = 5;
    let names = waiting_on.iter().cloned().chain(unknown.iter().map(|id| format!("{id} (unknown task)")));
    let mut reason = format!("blocked by {}", names.take(NAMED).collect::<Vec<_>>().join(", "));
    if let more @ 1.. = (waiting_on.len() + unknown.len()).saturating_sub(NAMED) {
        reason += &format!(" and {more} more");
    }
    reason + if in_cycle { "; it is in a dependency cycle" } else { "" }
}

/// Whether each node lies on a cycle: Tarjan's strongly connected components, with a stack of its own.
fn on_cycles(edges: &[Vec<usize>]) -> Vec<bool> {
    const UNSEEN: usize = usize::MAX;
    const CLOSED: usize = usize::MAX - 1;
    let mut cyclic: Vec<bool> = edges.iter().enumerate().map(|(node, next)| next.contains(&node)).collect();
    // The lowest place in `open` that a node is known to reach.
    let (mut low, mut open) = (vec![UNSEEN; edges.len()], Vec::new());
    for root in 0..edges.len() {
        let mut path = Vec::new();
        let mut entering = Some(root).filter(|root| low[*root] == UNSEEN);
        loop {
            if let Some(node) = entering.take() {
                low[node] = open.len();
                path.push((node, open.len(), edges[node].iter().peekable()));
                open.push(node);
            }
            let Some((node, place, rest)) = path.last_mut() else { break };
            match rest.peek() {
                Some(&&next) if low[next] == UNSEEN => entering = Some(next),
                Some(&&next) => {
                    low[*node] = low[*node].min(low[next]);
                    rest.next();
                }
                None => {
                    if low[*node] == *place {
                        let is_cycle = open.len() - *place > 1;
                        for member in open.drain(*place..) {
                            (low[member], cyclic[member]) = (CLOSED, cyclic[member] || is_cycle);
                        }
                    }
                    path.pop();
                }
            }
        }
    }
    cyclic
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_long_chain_or_cycle_needs_no_deep_stack() {
        const LENGTH: usize = 100_000;
        let link = |n: usize| Task { depends_on: vec![((n + 1) % LENGTH).to_string()], ..Task::named(n.to_string()) };
        let mut tasks: Vec<Task> = (0..LENGTH).map(link).collect();
        assert_eq!(triage(&tasks, &[]).blocked.iter().filter(|task| task.in_cycle).count(), LENGTH);
        tasks[LENGTH - 1].depends_on.clear();
        let chain = triage(&tasks, &[]);
        assert_eq!(chain.ready, ["99999"]);
        assert!(chain.blocked.iter().all(|task| !task.in_cycle));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_node_is_on_a_cycle_if_it_reaches_itself(edges in prop::collection::vec(prop::collection::vec(0..9_usize, 0..3), 9)) {
            let reaches_itself = |node: usize| {
                let (mut seen, mut next) = (HashSet::new(), edges[node].clone());
                while let Some(other) = next.pop() {
                    if seen.insert(other) {
                        next.extend(&edges[other]);
                    }
                }
                seen.contains(&node)
            };
            prop_assert_eq!(on_cycles(&edges), (0..9).map(reaches_itself).collect::<Vec<_>>());
        }
    }
}
