//! Calls the API, in this process or over HTTP. A refusal is an error that holds its [`Problem`].

use std::sync::Arc;

use anyhow::{Context, anyhow};
use axum::Router;
use axum::body::{Body, Bytes};
use futures_util::stream::{BoxStream, try_unfold};
use futures_util::{StreamExt, TryStreamExt};
use http::{Method, Request, Response, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower::ServiceExt;

use crate::api::auth::Caller;
use crate::api::events::JSON_LINES;
use crate::api::problem::Problem;
use crate::domain::input::{check_name, from_stored};
use crate::domain::spec::masked_url;
use crate::domain::text::one_line;
use crate::engine::Engine;
use crate::hooks::client::{Clients, Connection, describe};
use crate::store::Page;

pub type Chunks = BoxStream<'static, anyhow::Result<Bytes>>;

#[derive(Clone)]
pub enum Client {
    Local { engine: Arc<Engine>, router: Router },
    Remote { base: Arc<str>, token: Arc<str>, clients: Arc<Clients> },
}

/// The server gave no answer, or no whole one. A later try may work.
#[derive(Debug, thiserror::Error)]
#[error("no answer from {url}: {cause}")]
pub struct Unreachable {
    url: String,
    cause: String,
}

/// A clap value parser for ids, keys and names, which makes them safe to put in a path.
pub fn name(text: &str) -> Result<String, String> {
    // An episode is named by its run and its number.
    text.splitn(2, '~')
        .try_for_each(|part| check_name("", part))
        .map(|()| text.into())
        .map_err(|invalid| invalid.message)
}

impl Client {
    pub fn local(engine: Arc<Engine>) -> Client {
        let user = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok().filter(|u| !u.is_empty()));
        let user = user.unwrap_or_else(|| rustix::process::getuid().as_raw().to_string());
        let router = crate::api::in_process(engine.clone(), Caller::admin(&format!("local:{user}")));
        Client::Local { engine, router }
    }

    pub fn remote(base: &str, token: String) -> Client {
        Client::Remote { base: base.into(), token: token.into(), clients: Arc::default() }
    }

    /// The engine, if it is in this process.
    pub fn engine(&self) -> Option<&Arc<Engine>> {
        if let Client::Local { engine, .. } = self { Some(engine) } else { None }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        read_json(self.send(Method::GET, path, "application/json", Vec::new()).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        read_json(self.send(Method::POST, path, "application/json", serde_json::to_vec(body)?).await?).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        read_json(self.send(Method::PUT, path, "application/json", serde_json::to_vec(body)?).await?).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.send(Method::DELETE, path, "application/json", Vec::new()).await.map(drop)
    }

    /// The first `most` items of a list, over as many pages as that takes.
    pub async fn list<T: DeserializeOwned>(&self, path: &str, most: usize) -> anyhow::Result<Vec<T>> {
        self.list_after(path, None, most).await
    }

    /// The same, from a cursor on.
    pub async fn list_after<T: DeserializeOwned>(
        &self,
        path: &str,
        mut after: Option<String>,
        most: usize,
    ) -> anyhow::Result<Vec<T>> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let mut items = Vec::new();
        while items.len() < most {
            let window = [("limit", Some((most - items.len()).min(1000).to_string())), ("after", after)];
            let page: Page<T> = self.get(&format!("{path}{joint}{}", serde_urlencoded::to_string(window)?)).await?;
            items.extend(page.items);
            let Some(next) = page.next else { break };
            after = Some(next);
        }
        Ok(items)
    }

    /// A body, as it arrives.
    pub async fn stream(&self, path: &str, accept: &str) -> anyhow::Result<Chunks> {
        Ok(self.send(Method::GET, path, accept, Vec::new()).await?.into_body())
    }

    /// JSON Lines, as they arrive.
    pub async fn lines<T>(&self, path: &str) -> anyhow::Result<BoxStream<'static, anyhow::Result<T>>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let start = (self.stream(path, JSON_LINES).await?, bytes::BytesMut::new());
        let lines = try_unfold(start, async |(mut chunks, mut held)| {
            loop {
                if let Some(end) = memchr::memchr(b'\n', &held) {
                    return Ok(Some((parse(&held.split_to(end + 1))?, (chunks, held))));
                }
                let Some(chunk) = chunks.try_next().await? else { return Ok(None) };
                held.extend_from_slice(&chunk);
            }
        });
        Ok(lines.boxed())
    }

    /// Any request. `path` starts with a slash, and `json` may be empty.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        json: Vec<u8>,
    ) -> anyhow::Result<Response<Chunks>> {
        let response = match self {
            Client::Local { router, .. } => {
                let request = Request::builder().method(method).uri(path).header(header::ACCEPT, accept);
                let response = router.clone().oneshot(request.body(Body::from(json))?).await?;
                response.map(|body| body.into_data_stream().map_err(anyhow::Error::from).boxed())
            }
            Client::Remote { base, token, clients } => {
                let url = masked_url(base);
                let lost = move |error| anyhow::Error::from(Unreachable { url: url.clone(), cause: describe(error) });
                let request = clients.request(method, &format!("{base}{path}"), Connection::Shared).await;
                let request = request.map_err(|why| anyhow!(why))?.bearer_auth(token).header(header::ACCEPT, accept);
                let request = request.header(header::CONTENT_TYPE, "application/json").body(json);
                let answer = request.send().await.map_err(&lost)?;
                let mut head = Response::new(());
                (*head.status_mut(), *head.headers_mut()) = (answer.status(), answer.headers().clone());
                head.map(|()| answer.bytes_stream().map_err(lost).boxed())
            }
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = whole(response.into_body()).await?;
        let foreign = |_| {
            let said = one_line(&String::from_utf8_lossy(&body), 200);
            Problem::new(status, "unexpected_answer", format!("the server answered {status} {said}"))
        };
        Err(parse::<Problem>(&body).unwrap_or_else(foreign).into())
    }
}

/// Whether the same request may work later, as when a server restarts.
pub fn is_passing(error: &anyhow::Error) -> bool {
    error.is::<Unreachable>() || error.downcast_ref::<Problem>().is_some_and(|p| matches!(p.status, 429 | 502..=504))
}

/// Whether the API refused with one of these codes.
pub fn has_code(error: &anyhow::Error, codes: &[&str]) -> bool {
    error.downcast_ref::<Problem>().is_some_and(|problem| codes.contains(&problem.code.as_str()))
}

pub async fn whole(mut chunks: Chunks) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// No body reads as null, so a 204 gives `None` or `()`.
async fn read_json<T: DeserializeOwned>(response: Response<Chunks>) -> anyhow::Result<T> {
    let body = whole(response.into_body()).await?;
    parse(if body.is_empty() { b"null" } else { &body })
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> anyhow::Result<T> {
    from_stored(&String::from_utf8_lossy(json)).context("the answer is not what this version of loopgate expects")
}
