//! Bounds the memory that requests in flight can take, and keeps room for decisions.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::Semaphore;

use super::problem::{Problem, Result};
use crate::domain::input::MAX_BYTES;

/// Long polls count, so this is far above what the store can serve at once.
const MAX_REQUESTS: usize = 8192;
/// A body takes several times its size while it is parsed and stored.
const BODY_BYTES: usize = 4 * MAX_BYTES;
/// Bodies up to this size are bounded by the number of requests alone.
const SMALL_BODY: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Admission {
    requests: Semaphore,
    body_bytes: Semaphore,
}

impl Default for Admission {
    fn default() -> Self {
        Admission { requests: Semaphore::new(MAX_REQUESTS), body_bytes: Semaphore::new(BODY_BYTES) }
    }
}

pub async fn admit(
    State(admission): State<Arc<Admission>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response> {
    let overloaded = || {
        Problem::new(StatusCode::TOO_MANY_REQUESTS, "overloaded", "too many requests are in flight; try again shortly")
    };
    // An answer is what ends other requests' waiting, so it does not count among them.
    let is_answer = request.method() == Method::POST && route.as_str().ends_with("/decisions/{key}");
    let _request = (!is_answer).then(|| admission.requests.try_acquire()).transpose().map_err(|_| overloaded())?;
    let bytes = match request.body().size_hint().upper().unwrap_or(MAX_BYTES as u64) {
        // A body past the limit is refused unread.
        bytes if bytes <= SMALL_BODY || bytes > MAX_BYTES as u64 => None,
        bytes => {
            let room = admission.body_bytes.acquire_many(u32::try_from(bytes).unwrap_or(u32::MAX));
            Some(tokio::time::timeout(PATIENCE, room).await.map_err(|_| overloaded())?)
        }
    };
    let mut response = std::pin::pin!(next.run(request));
    if let Some(_bytes) = bytes {
        // What is still going on by then is waiting, as `?wait` does, and has let go of its body.
        if let Ok(response) = tokio::time::timeout(PATIENCE / 4, &mut response).await {
            return Ok(response);
        }
    }
    Ok(response.await)
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::routing::get;
    use axum::{Router, middleware};
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_full_server_refuses_all_but_answers_and_says_when_to_retry() {
        let admission = Arc::new(Admission::default());
        let router = Router::new()
            .route("/runs/{id}/decisions/{key}", get(async || ()).post(async || ()))
            .route_layer(middleware::from_fn_with_state(admission.clone(), admit));
        let send = async |method: Method| {
            let request = Request::builder().method(method).uri("/runs/r/decisions/gate-0");
            router.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
        };

        let in_flight = admission.requests.try_acquire_many(MAX_REQUESTS as u32).unwrap();
        let refused = send(Method::GET).await;
        assert_eq!(refused.status(), StatusCode::TOO_MANY_REQUESTS);
        assert!(refused.headers().contains_key("retry-after"));
        assert_eq!(send(Method::POST).await.status(), StatusCode::OK);
        drop(in_flight);
        assert_eq!(send(Method::GET).await.status(), StatusCode::OK);
    }
}
