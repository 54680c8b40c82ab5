//! Named loops, and firing their schedules.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::faults::crash_point;
use super::runs::generate_id;
use super::scheduler::{LONGEST_NAP, keep_up};
use super::{Created, Engine, Error, NewRun, Result, now};
use crate::domain::input::check_name;
use crate::domain::named::{LoopSettings, LoopStart, NamedLoop};
use crate::domain::run::{Lane, Run};
use crate::domain::text;
use crate::store::{Append, Page, Topic, Window, retrying};

/// A spec with a name. Its runs have the label `loop=NAME`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Loop)]
pub struct LoopView {
    #[serde(flatten)]
    pub named: NamedLoop,
    pub url: String,
}

pub(super) async fn fire_schedules(engine: Arc<Engine>) {
    keep_up(&engine, Topic::Loops, "fire schedules", || engine.fire_due_loops()).await
}

impl Engine {
    fn loop_view(&self, named: NamedLoop) -> LoopView {
        let url = self.url(&format!("loops/{}", named.name));
        LoopView { named: NamedLoop { spec: named.spec.masked(), ..named }, url }
    }

    async fn load_loop(&self, name: &str) -> Result<NamedLoop> {
        self.store.read().await?.named_loop(name).await?.ok_or_else(|| no_loop(name))
    }

    pub async fn named_loop(&self, name: &str) -> Result<LoopView> {
        Ok(self.loop_view(self.load_loop(name).await?))
    }

    pub async fn list_loops(&self, window: Window) -> Result<Page<LoopView>> {
        Ok(self.store.read().await?.named_loops(window).await?.map(|named| self.loop_view(named)))
    }

    pub async fn put_loop(&self, name: &str, mut settings: LoopSettings) -> Result<LoopView> {
        check_name("name", name)?;
        settings.spec = self.freeze(settings.spec).map_err(|fault| fault.under("spec"))?;
        let putting = retrying(|| async {
            let mut tx = self.store.begin().await?;
            let named = NamedLoop::new(name, settings.clone(), tx.lock_loop(name).await?, now())?;
            tx.put_loop(&named, &self.lane_for(&named.spec, &format!("loops/{name}"))).await?;
            tx.commit().await?;
            Ok(self.loop_view(named))
        });
        putting.await
    }

    /// Its runs stay.
    pub async fn delete_loop(&self, name: &str) -> Result<()> {
        let deleting = retrying(|| async {
            let mut tx = self.store.begin().await?;
            tx.delete_loop(name).await?.then_some(()).ok_or_else(|| no_loop(name))?;
            Ok(tx.commit().await?)
        });
        deleting.await
    }

    pub async fn start_loop(
        self: &Arc<Self>,
        name: &str,
        start: LoopStart,
        by: &str,
        request_key: Option<String>,
    ) -> Result<Created> {
        let spec = self.load_loop(name).await?.spec_for(start);
        self.create_run(NewRun { spec, by: by.into(), request_key }).await
    }

    /// Says how long it will be until the next firing.
    async fn fire_due_loops(&self) -> Result<Duration> {
        let mut nap = LONGEST_NAP;
        for lane in self.lanes() {
            let firings = self.store.read().await?.firings(&lane, now() + LONGEST_NAP).await?;
            for (name, at) in firings {
                if at > now() {
                    nap = nap.min(at.since(now()));
                } else if let Err(error) = self.fire(&name, &lane).await {
                    tracing::warn!("cannot fire the schedule of loop `{name}`: {error}");
                }
            }
        }
        Ok(nap)
    }

    /// The run and the next firing's time commit together, so a firing is neither lost nor doubled.
    async fn fire(&self, name: &str, lane: &Lane) -> Result<()> {
        let mut tx = self.store.begin().await?;
        let (named, now) = (tx.lock_loop(name).await?, now());
        let Some(mut named) = named.filter(|named| named.next_at.is_some_and(|at| at <= now)) else { return Ok(()) };
        let last = match &named.last_run {
            Some(id) => tx.run(id).await?,
            None => None,
        };
        let mut started = None;
        if last.is_none_or(|run| run.status().has_ended()) {
            let origin = self.origin(generate_id(), format!("schedule:{name}"), lane.clone(), now);
            let mut run = Run::begin(origin, Arc::new(named.spec_for(LoopStart::default())));
            tx.append(&[&Append::creating(&mut run, None)]).await?;
            started = Some(run.id().into());
        }
        named.fire(started, now)?;
        tx.put_loop(&named, lane).await?;
        crash_point("before", "firing");
        tx.commit().await?;
        crash_point("after", "firing");
        Ok(())
    }
}

fn no_loop(name: &str) -> Error {
    Error::NotFound(format!("loop `{}`", text::one_line(name, 200)))
}
