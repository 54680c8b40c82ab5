//! Answering a run's decisions.

use std::sync::Arc;

use super::{Engine, Error, Result, RunView, Which};
use crate::domain::decision::{Answer, Decision};
use crate::domain::run::{Run, outer_id};
use crate::domain::text;

impl Engine {
    /// `asker` is `runs/ID` or `queues/NAME`.
    pub async fn decision(&self, asker: &str, key: &str) -> Result<Decision> {
        // An episode's decisions are its outer run's.
        let found = self.store.read().await?.decision(outer_id(asker), key).await?;
        found.ok_or_else(|| Error::no_decision(asker, key))
    }

    /// The first answer wins. Repeating it changes nothing, and any other is refused.
    pub async fn decide(
        self: &Arc<Self>,
        id: &str,
        key: &str,
        answer: Answer,
        by: &str,
    ) -> Result<(Decision, RunView)> {
        let id = outer_id(id);
        let (wanted, given, by) = (key.to_owned(), answer.clone(), by.to_owned());
        let settle = move |run: &mut Run, now| {
            run.expire(now);
            if run.pending().is_none_or(|pending| pending.key != wanted) {
                return Ok(None);
            }
            run.answer(&given, &by, now)?;
            Ok(run.state().decision.as_deref().cloned())
        };
        let (run, settled) = self.amend(Which::Id(id.into()), settle).await?;
        let decision = match settled {
            Some(decision) => decision,
            None => {
                let earlier = self.decision(&format!("runs/{id}"), key).await?;
                if earlier.admits(&answer)? {
                    // It opened only after this answer came, so the answer was not to it.
                    return Err(Error::NotFound(format!("decision `{key}` yet; read it, then answer")));
                }
                earlier
            }
        };
        Ok((decision, run))
    }
}

impl Error {
    pub(super) fn no_decision(asker: &str, key: &str) -> Error {
        Error::NotFound(format!("decision `{}` in {}", text::one_line(key, 200), text::one_line(asker, 200)))
    }
}
