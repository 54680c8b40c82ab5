use ::http::{HeaderMap, StatusCode};
use axum::Router;
use axum::routing::post;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use super::*;

type Seen = Arc<Mutex<Vec<(HeaderMap, String)>>>;

/// Answers with each status in turn, the last repeating. A 200 carries `body`; the others quote the request's headers.
async fn endpoint(statuses: &[u16], body: &str) -> (String, Seen) {
    let (seen, statuses, body) = (Seen::default(), statuses.to_vec(), body.to_owned());
    let record = seen.clone();
    let answer = async move |headers: HeaderMap, request: String| {
        let mut seen = record.lock();
        let status = StatusCode::from_u16(statuses[seen.len().min(statuses.len() - 1)]).unwrap();
        let body = if status == 200 { body } else { format!("{headers:?}") };
        seen.push((headers, request));
        (status, [("retry-after", "0"), ("location", "/")], body)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, Router::new().route("/", post(answer))).await });
    (url, seen)
}

#[tokio::test]
async fn a_request_is_sent_again_only_when_that_is_safe() {
    let bench = Bench::new();
    for (phase, idempotent, status, sent, known) in [
        (Phase::Act, false, 504, 1, false),
        (Phase::Act, false, 408, 1, false),
        (Phase::Finish, false, 500, 1, false),
        (Phase::Act, false, 307, 1, false),
        (Phase::Act, false, 422, 1, true),
        (Phase::Act, false, 429, 4, true),
        (Phase::Act, true, 504, 4, false),
        (Phase::Verify, false, 503, 4, false),
        (Phase::Verify, false, 404, 1, true),
    ] {
        let (url, seen) = endpoint(&[status], "").await;
        let (error, was_known) = bench.failure(phase, json!({"http": url, "idempotent": idempotent})).await;
        assert_eq!((seen.lock().len(), was_known), (sent, known), "{phase:?} {status}: {error}");
        assert!(error.contains(&status.to_string()));
        assert!(seen.lock().iter().all(|(headers, _)| headers["idempotency-key"] == "demo.1"));
    }
}

#[tokio::test]
async fn a_refusal_after_an_unknown_attempt_is_still_unknown() {
    let (url, _) = endpoint(&[504, 409], "").await;
    assert!(!Bench::new().failure(Phase::Act, json!({"http": url, "idempotent": true})).await.1);
}

#[tokio::test]
async fn a_retry_that_succeeds_is_signed_and_gives_the_reply() {
    let (url, seen) = endpoint(&[429, 200], r#"{"goal_met": true, "tokens": 9}"#).await;
    let secret = "whsec_bG9vcGdhdGUgdGVzdCBrZXkgMDEyMzQ1Njc4OQ==";
    assert_eq!(Bench::new().call(Phase::Verify, json!({"http": url, "secret": secret})).await.usage.tokens, 9);
    for (headers, body) in seen.lock().iter() {
        standardwebhooks::Webhook::new(secret).unwrap().verify(body.as_bytes(), headers).unwrap();
    }
}

#[tokio::test]
async fn a_malformed_or_oversized_reply_is_not_retried_and_leaves_the_outcome_unknown() {
    for (body, fault) in [("<html>".into(), "not valid JSON"), (" ".repeat(5 << 20), "4 MiB"), ("[]".into(), "object")]
    {
        let (url, seen) = endpoint(&[200], &body).await;
        let (error, known) = Bench::new().failure(Phase::Act, json!({"http": url, "idempotent": true})).await;
        assert!(!known && error.contains(fault) && seen.lock().len() == 1, "{error}");
    }
}

#[tokio::test]
async fn no_connection_is_known_but_a_broken_or_silent_one_is_not() {
    let bench = Bench::new();
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    let (error, known) = bench.failure(Phase::Act, json!({"http": url, "retries": 1})).await;
    assert!(known && error.contains("no connection") && error.contains("tried 2 times"), "{error}");

    let listener = socket.listen(8).unwrap();
    let hang_up = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };
    let ((error, known), _) = tokio::join!(bench.failure(Phase::Act, json!({"http": url})), hang_up);
    assert!(!known && error.contains("broke"), "{error}");

    for limit in ["timeout", "idle_timeout"] {
        assert!(matches!(bench.call(Phase::Act, json!({"http": url, limit: 0.05})).await.end, CallEnd::Cut { .. }));
    }
}

#[tokio::test]
async fn no_secret_reaches_an_error() {
    let (url, seen) = endpoint(&[401], "").await;
    let headers = json!({"authorization": "Bearer spelt-out", "x-key": {"env": "CARGO_PKG_DESCRIPTION"}});
    let (error, _) = Bench::new().failure(Phase::Act, json!({"http": url + "?key=in-query", "headers": headers})).await;
    assert_eq!(seen.lock()[0].0["x-key"], env!("CARGO_PKG_DESCRIPTION"));
    assert!(error.contains("x-key"), "{error}");
    assert!(["spelt-out", "in-query", env!("CARGO_PKG_DESCRIPTION")].iter().all(|secret| !error.contains(secret)));
}
