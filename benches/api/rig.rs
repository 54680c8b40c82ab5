//! The server under test, a client for it, and a stand-in for users' HTTP hooks.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result};
use axum::routing::post;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

const TOKEN: &str = "benchmark";

/// An act's reply, with an observation of 200 bytes.
pub fn act_reply() -> Value {
    json!({"observation": hex::encode((0..100).map(|_| fastrand::u8(..)).collect::<Vec<_>>()), "tokens": 10})
}

pub fn noop_spec(iterations: u64) -> Value {
    json!({"act": {"replies": [act_reply()]}, "verify": {"replies": [{"goal_met": false}]}, "stop": {"max_iterations": iterations}})
}

/// The binary on a data folder. `LOOPGATE_BENCH_BINARY` names another build to compare with, and
/// `LOOPGATE_DATABASE_URL` is passed on.
pub fn loopgate(data: &Path) -> Command {
    let mut command =
        Command::new(std::env::var("LOOPGATE_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_loopgate").into()));
    command.env("LOOPGATE_DATA", data).env("LOOPGATE_TOKEN", TOKEN).kill_on_drop(true);
    command
}

pub struct Server {
    pub data: PathBuf,
    child: Child,
    url: String,
    client: Client,
}

impl Server {
    pub async fn start(data: &Path) -> Result<Server> {
        loopgate::hooks::client::choose_cryptography();
        let client = Client::builder().no_proxy().tls_certs_only([]).build()?;
        let mut child = loopgate(data)
            .args(["serve", "--listen", "127.0.0.1:0"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        let line = lines.next_line().await?.context("the server did not start")?;
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        Ok(Server { data: data.into(), child, url: line.trim_start_matches("listening on ").into(), client })
    }

    pub async fn stop(mut self) -> Result<()> {
        rustix::process::kill_process(self.pid()?, rustix::process::Signal::TERM)?;
        anyhow::ensure!(self.child.wait().await?.success(), "the server did not stop cleanly");
        Ok(())
    }

    fn pid(&self) -> Result<rustix::process::Pid> {
        self.child.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed())).context("the server has exited")
    }

    /// One of the server's files under /proc, such as `status`.
    pub fn proc(&self, file: &str) -> Result<String> {
        Ok(std::fs::read_to_string(format!("/proc/{}/{file}", self.pid()?.as_raw_nonzero()))?)
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.pid()?.as_raw_nonzero()))?.count())
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    pub fn status_mib(&self, field: &str) -> Result<f64> {
        let status = self.proc("status")?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<f64>().ok());
        Ok(kib.context("no such field")? / 1024.0)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(TOKEN)
    }

    async fn send(request: RequestBuilder) -> Result<Value> {
        let response = request.send().await?;
        anyhow::ensure!(response.status().is_success(), "{}: {}", response.url().clone(), response.text().await?);
        Ok(response.json().await?)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Self::send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        Self::send(self.request(Method::POST, path).json(body)).await
    }

    /// Creates a run, and gives it once it is paused or has ended.
    pub async fn run(&self, spec: &Value) -> Result<Value> {
        let mut run = self.post("/runs?wait=60", spec).await?;
        while matches!(run["status"].as_str(), Some("queued" | "running")) {
            run = self.get(&format!("/runs/{}?wait=60", run["id"].as_str().unwrap_or_default())).await?;
        }
        Ok(run)
    }

    /// Runs `count` specs, `at_once` at a time. Gives the iterations that the server says it recorded.
    pub async fn run_many(&self, count: u64, at_once: usize, spec: impl Fn(u64) -> Value) -> Result<u64> {
        let runs = stream::iter(0..count).map(async |n| self.run(&spec(n)).await).buffer_unordered(at_once);
        runs.try_fold(0, async |sum, run| Ok(sum + run["iterations"].as_u64().unwrap_or(0))).await
    }
}

/// Serves `/act` and `/verify`; `/timed`, an act that reports when it was called; and `/gather/N`,
/// which proposes nothing until iteration N, and from then on an action that needs approval.
pub async fn hook_server() -> Result<(String, mpsc::UnboundedReceiver<Instant>)> {
    let (report, calls) = mpsc::unbounded_channel();
    let reply: &'static str = act_reply().to_string().leak();
    let gather = async |axum::extract::Path(first): axum::extract::Path<u64>,
                        axum::Json(request): axum::Json<Value>| {
        if request["iteration"].as_u64() < Some(first) {
            r#"{"action":null}"#
        } else {
            r#"{"action":"deploy","irreversible":true}"#
        }
    };
    let router = axum::Router::new()
        .route("/gather/{first}", post(gather))
        .route("/act", post(async move |_: bytes::Bytes| reply))
        .route("/verify", post(async |_: bytes::Bytes| r#"{"goal_met":false}"#))
        .route(
            "/timed",
            post(async move |_: bytes::Bytes| report.send(Instant::now()).map(|()| reply).unwrap_or_default()),
        );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok((url, calls))
}

pub fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

pub fn bytes_in(folder: &Path) -> Result<u64> {
    std::fs::read_dir(folder)?.try_fold(0, |sum, entry| {
        let entry = entry?;
        Ok(sum + if entry.file_type()?.is_dir() { bytes_in(&entry.path())? } else { entry.metadata()?.len() })
    })
}
