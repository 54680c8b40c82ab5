//! The workspace of a run that attempts a task.

use crate::domain::files::Place;
use crate::domain::run::{Assignment, Origin};
use crate::engine::Engine;
use crate::workspace::Workspace;

impl Engine {
    /// Prepares `workspace` from `result`, the queue's, with what the attempt before it left.
    pub(in crate::engine) async fn prepare_task(
        &self,
        workspace: Workspace,
        result: Workspace,
        origin: &Origin,
        task: &Assignment,
    ) -> anyhow::Result<(Place, Vec<String>)> {
        let earlier = match &task.continues {
            Some(id) => self.store.read().await?.run(id).await?.filter(|run| run.status().has_ended()),
            None => None,
        };
        let earlier = earlier.map(|run| Workspace::new(&self.config.data, run.key, run.spec.clone()));
        let (queue, id) = (task.queue.clone(), origin.id.clone());
        let preparing = tokio::task::spawn_blocking(move || {
            let (place, warnings) = workspace.prepare_from(&result, &queue, &id)?;
            earlier.iter().try_for_each(|earlier| workspace.take_over(earlier, &place))?;
            Ok((place, warnings))
        });
        preparing.await?
    }
}
