//! A running `loopgate serve`, and a client for it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{TOKEN, eventually};

/// It is killed when dropped.
pub struct Server {
    pub child: Child,
    pub api: Api,
}

impl Server {
    pub fn start(mut command: Command) -> Server {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let url =
            lines.find_map(|line| line.strip_prefix("listening on ").map(String::from)).expect("the server starts");
        std::thread::spawn(move || lines.count());
        Server { child, api: Api { url, token: TOKEN.into() } }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// As `kill -9` does.
    pub fn kill(self) {}

    pub fn terminate(mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.child.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl std::ops::Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: reqwest::header::HeaderMap,
    pub text: String,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Reply {
    pub fn of(request: RequestBuilder) -> Reply {
        let response = request.send().unwrap();
        let (status, headers, text) =
            (response.status().as_u16(), response.headers().clone(), response.text().unwrap());
        Reply { status, headers, json: loopgate::domain::input::from_stored(&text).unwrap_or_default(), text }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }
}

impl Api {
    pub fn with_token(&self, token: &str) -> Api {
        Api { url: self.url.clone(), token: token.into() }
    }

    /// A request with no credentials.
    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        static CLIENT: LazyLock<Client> = LazyLock::new(|| {
            loopgate::hooks::client::choose_cryptography();
            // A port may be taken over by another test's server, so no connection is kept.
            let client =
                Client::builder().no_proxy().pool_max_idle_per_host(0).redirect(reqwest::redirect::Policy::none());
            client.tls_certs_only([]).timeout(Duration::from_secs(120)).build().unwrap()
        });
        CLIENT.request(method, format!("{}{path}", self.url))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.token)
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::POST, path).json(&body))
    }

    pub fn put(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::PUT, path).json(&body))
    }

    pub fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, path))
    }

    /// The items of a list's first page.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).expect(200)["items"].as_array().unwrap().clone()
    }

    /// Creates a run, and gives its id.
    #[track_caller]
    pub fn start(&self, spec: Value) -> String {
        self.post("/runs", spec).expect(201)["id"].as_str().unwrap().into()
    }

    /// The run, once it is paused or has ended.
    #[track_caller]
    pub fn rest(&self, id: &str) -> Value {
        let at_rest = |run: &Value| !["queued", "running", "waiting"].contains(&run["status"].as_str().unwrap());
        eventually(&format!("run {id} rests"), || {
            Some(self.get(&format!("/runs/{id}?wait=10s")).expect(200)).filter(at_rest)
        })
    }

    /// Creates a run, and gives it once it is paused or has ended.
    #[track_caller]
    pub fn run(&self, spec: Value) -> Value {
        self.rest(&self.start(spec))
    }

    pub fn decide(&self, id: &str, key: &str, decision: &str, payload: Value) -> Reply {
        self.post(&format!("/runs/{id}/decisions/{key}"), json!({"decision": decision, "payload": payload}))
    }

    /// Answers a paused run's decision, and gives the run once it rests again.
    #[track_caller]
    pub fn answer(&self, run: &Value, decision: &str, payload: Value) -> Value {
        let (id, key) = (
            run["id"].as_str().unwrap(),
            run["pending"]["key"].as_str().unwrap_or_else(|| panic!("nothing is pending in {run:#}")),
        );
        self.decide(id, key, decision, payload).expect(200);
        self.rest(id)
    }
}
