//! Wakes by pull: listing, claiming and confirming.

use std::time::Duration;

use super::lookout::TICK;
use super::{Engine, Error, Result, now};
use crate::domain::text;
use crate::domain::wake::{Wake, WakeStatus};
use crate::store::{Claim, Page, Sign, Window};

impl Engine {
    /// The link is made on the way out, so that it follows the server's address.
    pub(super) fn linked(&self, mut wake: Wake) -> Wake {
        if let (Some(subject), Some(payload)) = (&wake.subject, wake.payload.as_object_mut()) {
            payload.insert("url".into(), self.url(subject).into());
        }
        wake
    }

    pub async fn wake(&self, id: &str) -> Result<Wake> {
        let wake = self.store.read().await?.wake(id, now()).await?;
        wake.map(|wake| self.linked(wake)).ok_or_else(|| Error::NotFound(format!("wake `{}`", text::one_line(id, 200))))
    }

    /// A page of wakes. An empty one is held for up to `patience`.
    pub async fn list_wakes(
        &self,
        recipient: Option<&str>,
        status: Option<WakeStatus>,
        window: Window,
        patience: Duration,
    ) -> Result<Page<Wake>> {
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let page = self.store.read().await?.wakes(recipient, status, window, now()).await?;
            let news = async {
                match (status, recipient) {
                    (None | Some(WakeStatus::Undelivered), Some(name)) => self.sight(Sign::Wake, name).await,
                    (None | Some(WakeStatus::Undelivered), None) => self.sight(Sign::AnyWake, "").await,
                    _ => tokio::time::sleep(TICK).await,
                }
            };
            if !page.items.is_empty() || patience.is_zero() || !self.before(deadline, news).await {
                return Ok(page.map(|wake| self.linked(wake)));
            }
        }
    }

    /// With `confirm`, what is claimed is delivered in the same commit.
    pub async fn claim_wakes(&self, claim: Claim<'_>, confirm: bool, patience: Duration) -> Result<Vec<Wake>> {
        let take = || async {
            let mut tx = self.store.begin().await?;
            let now = now();
            let mut wakes = tx.claim_wakes(Sign::Wake, claim, now).await?;
            if confirm {
                let receipts: Vec<&str> = wakes.iter().filter_map(|wake| wake.receipt.as_deref()).collect();
                tx.confirm_wakes(&receipts, now).await?;
                for wake in &mut wakes {
                    (wake.status, wake.delivered_at, wake.next_attempt_at) = (WakeStatus::Delivered, Some(now), None);
                }
            }
            tx.commit().await?;
            Ok(wakes.into_iter().map(|wake| self.linked(wake)).collect())
        };
        self.take_offer((Sign::Wake, claim.name), patience, take).await
    }
}
