//! The newest wakes, with their delivery attempts.

use axum::extract::State;
use axum::routing::get;

use super::frame::{Frame, Section, View};
use super::wording::{Relative, value_excerpt};
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::wakes::require_reader;
use crate::domain::wake::Wake;
use crate::engine::now;
use crate::store::{Page, Window};

pub fn routes() -> Routes {
    Routes::new().route("/ui/wakes", get(list))
}

view!(
    "wakes.html",
    struct Wakes {
        /// Each with its payload as text.
        page: Page<(String, Wake)>,
    }
);

async fn list(State(engine): Shared, caller: Caller, window: Window) -> View {
    require_reader(&caller)?;
    let page = engine.store.read().await?.latest_wakes(Window { limit: 40, ..window }, now()).await?;
    let page = page.map(|wake| (value_excerpt(&wake.payload), wake));
    Frame::new(&engine, &caller, Section::Wakes).await?.show("Wakes", &Wakes { page })
}
