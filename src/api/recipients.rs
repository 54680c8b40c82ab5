//! `/recipients`: where wakes are pushed.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::auth::Caller;
use super::extract::{Body, Paging, Path};
use super::problem::{Problem, Result};
use super::{Routes, Shared};
use crate::domain::input::check_name;
use crate::domain::recipient::{PushFormat, Recipient};
use crate::domain::text;
use crate::domain::token::Scope;
use crate::engine::{Error, now};
use crate::store::{Page, Window, retrying};

pub fn routes() -> Routes {
    routes![list_recipients, put_recipient, get_recipient, delete_recipient]
}

#[derive(Serialize, ToSchema)]
struct RecipientView {
    name: String,
    /// Only its scheme, host and port.
    url: Option<String>,
    /// `***` if it has one.
    secret: Option<String>,
    format: PushFormat,
    role: Option<String>,
    poll_after: u32,
}

fn view((name, recipient): (String, Recipient)) -> RecipientView {
    let poll_after = recipient.poll_after();
    let Recipient { url, secret, format, role } = recipient.masked();
    RecipientView { name, url, secret, format, role, poll_after }
}

fn unknown(name: &str) -> Problem {
    Error::NotFound(format!("recipient `{}`", text::one_line(name, 200))).into()
}

/// List the recipients that have settings
#[utoipa::path(get, path = "/recipients", tag = "wakes", params(Paging), responses((status = OK, description = "A page of recipients.", body = Page<RecipientView>)))]
async fn list_recipients(State(engine): Shared, caller: Caller, window: Window) -> Result<Json<Page<RecipientView>>> {
    caller.require(Scope::Admin)?;
    Ok(Json(engine.store.read().await?.recipients(window).await?.map(view)))
}

/// Get a recipient's settings
#[utoipa::path(get, path = "/recipients/{name}", tag = "wakes", params(("name" = String, Path)), responses((status = OK, description = "The recipient, without its secrets.", body = RecipientView)))]
async fn get_recipient(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<Json<RecipientView>> {
    caller.require(Scope::Admin)?;
    let recipient = engine.store.read().await?.recipient(&name).await?.ok_or_else(|| unknown(&name))?;
    Ok(Json(view((name, recipient))))
}

/// Set a recipient's settings
///
/// They replace any it had. With a `url`, all its undelivered wakes are pushed.
#[utoipa::path(put, path = "/recipients/{name}", tag = "wakes", params(("name" = String, Path)), request_body = Recipient, responses((status = OK, description = "The recipient, without its secrets.", body = RecipientView)))]
async fn put_recipient(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(recipient): Body<Recipient>,
) -> Result<Json<RecipientView>> {
    caller.require(Scope::Admin)?;
    check_name("name", &name)?;
    recipient.validate()?;
    let putting = retrying(|| async {
        let mut tx = engine.store.begin().await?;
        tx.put_recipient(&name, &recipient, now()).await?;
        tx.commit().await
    });
    putting.await?;
    Ok(Json(view((name, recipient))))
}

/// Remove a recipient's settings
///
/// Its wakes stay, and can be pulled.
#[utoipa::path(delete, path = "/recipients/{name}", tag = "wakes", params(("name" = String, Path)), responses((status = NO_CONTENT, description = "They are gone.")))]
async fn delete_recipient(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    caller.require(Scope::Admin)?;
    let deleting = retrying(|| async {
        let mut tx = engine.store.begin().await?;
        let existed = tx.delete_recipient(&name).await?;
        tx.commit().await.map(|()| existed)
    });
    if deleting.await? { Ok(StatusCode::NO_CONTENT) } else { Err(unknown(&name)) }
}
