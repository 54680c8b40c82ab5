//! An HTTP server on loopback that stands in for a hook or a wake's receiver.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Received {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub json: Value,
}

pub struct Mock {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Mock {
    /// `answer` may block.
    pub fn start<R: IntoResponse>(answer: impl Fn(&Received) -> R + Send + Sync + 'static) -> Mock {
        Mock::start_at("127.0.0.1:0", answer)
    }

    pub fn start_at<R: IntoResponse>(address: &str, answer: impl Fn(&Received) -> R + Send + Sync + 'static) -> Mock {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let (url, received) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
        let (log, answer) = (received.clone(), Arc::new(answer));
        let handle = async move |uri: Uri, headers: HeaderMap, body: Bytes| -> Response {
            let request = Received {
                path: uri.path().into(),
                headers,
                json: serde_json::from_slice(&body).unwrap_or_default(),
                body,
            };
            log.lock().unwrap().push(request.clone());
            tokio::task::spawn_blocking(move || answer(&request).into_response()).await.unwrap()
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Mock { url, received, runtime: Some(runtime) }
    }

    /// What was posted to `path` so far.
    pub fn received(&self, path: &str) -> Vec<Received> {
        self.received.lock().unwrap().iter().filter(|request| request.path == path).cloned().collect()
    }

    /// A hook that posts to `path`.
    pub fn hook(&self, path: &str) -> Value {
        serde_json::json!({"http": format!("{}{path}", self.url)})
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}
