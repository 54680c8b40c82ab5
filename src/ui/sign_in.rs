//! Signing in and out, and links for other devices.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use serde::Deserialize;

use super::frame::{self, Form, Frame, Section, View, filled};
use super::{Routes, Shared};
use crate::api::auth::{Access, Caller};
use crate::api::problem::{Problem, Result};
use crate::api::sessions::{self, NewLink};
use crate::domain::token::{self, Scope, Token};
use crate::store::Window;

const REFUSED: &str = "sign_in_refused";

pub fn routes() -> Routes {
    Routes::new().route("/ui/sign-in", get(async || Redirect::to("/")).post(sign_in))
}

pub fn signed_in_routes() -> Routes {
    Routes::new()
        .route("/ui/sign-out", post(sign_out))
        .route("/ui/account", get(show_account))
        .route("/ui/account/link", post(make_link))
}

view!(
    "sign_in.html",
    struct SignIn<'a> {
        refusal: &'a str,
    }
);

/// Stands in for any view that is asked for without a session, as every navigation is. If the script has a key, it
/// fetches the view in its place.
pub fn page(problem: &Problem) -> View {
    let refusal = if problem.code == REFUSED { problem.detail.as_str() } else { "" };
    frame::bare("Sign in", &SignIn { refusal })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Credentials {
    code: String,
    token: String,
}

async fn sign_in(
    State(engine): Shared,
    Extension(access): Extension<Arc<Access>>,
    headers: HeaderMap,
    Form(given): Form<Credentials>,
) -> Result<Response> {
    sessions::require_own_origin(&engine, &headers)?;
    let refused = |why: &str| Problem::new(StatusCode::UNAUTHORIZED, REFUSED, why);
    let digest = match filled(&given.code) {
        Some(code) => sessions::redeem(&engine, &access, code)
            .await?
            .ok_or_else(|| refused("that link has been used, or has expired; `loopgate open` makes a new one"))?,
        None => token::digest(&given.token),
    };
    access.holder(&engine, &digest).await.map_err(|problem| match problem.status {
        401 => refused("this server does not know that token; it may have been revoked"),
        _ => problem,
    })?;
    let (cookie, key) = sessions::begin(&engine, &digest, &headers).await?;
    Ok(([(header::SET_COOKIE, cookie)], key).into_response())
}

async fn sign_out(State(engine): Shared, headers: HeaderMap) -> Result<StatusCode> {
    sessions::end(&engine, &headers).await.map(|()| StatusCode::NO_CONTENT)
}

view!(
    "account.html",
    struct Account<'a> {
        caller: &'a Caller,
        /// Set for an admin, who may make a link for any of them.
        tokens: Option<Vec<Token>>,
    }
);

async fn show_account(State(engine): Shared, caller: Caller) -> View {
    let tokens = match caller.may(Scope::Admin) {
        true => Some(engine.store.read().await?.tokens(Window::first(200)).await?.items),
        false => None,
    };
    Frame::new(&engine, &caller, Section::Account).await?.show("Account", &Account { caller: &caller, tokens })
}

async fn make_link(State(engine): Shared, caller: Caller, Form(asked): Form<NewLink>) -> Result<String> {
    caller.require(Scope::Admin)?;
    Ok(sessions::link(&engine, &caller, asked).await?.url)
}
