//! Servers on one store that die and come back, and a client that keeps trying.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::Value;

use crate::support::{Api, Home, Server, TOKEN, eventually};

pub struct Cluster {
    servers: Vec<Mutex<Option<Server>>>,
    database_url: Option<String>,
}

impl Cluster {
    /// Two servers on a data folder, or three on a PostgreSQL database.
    pub fn start(home: &Home, database_url: Option<String>) -> Cluster {
        let size = if database_url.is_some() { 3 } else { 2 };
        let cluster = Cluster { servers: (0..size).map(|_| Mutex::default()).collect(), database_url };
        (0..size).for_each(|index| cluster.revive(home, index));
        cluster
    }

    pub fn size(&self) -> usize {
        self.servers.len()
    }

    pub fn kill(&self, index: usize) {
        self.servers[index].lock().unwrap().take().unwrap().kill();
    }

    /// Freezes a server for about its lease, which it may or may not lose.
    pub fn freeze(&self, index: usize, rng: &mut fastrand::Rng) {
        let signal = |signal| self.servers[index].lock().unwrap().as_ref().unwrap().signal(signal);
        signal(rustix::process::Signal::STOP);
        std::thread::sleep(Duration::from_millis(rng.u64(2_000..5_000)));
        signal(rustix::process::Signal::CONT);
    }

    pub fn revive(&self, home: &Home, index: usize) {
        let server = Server::start(self.command(home, index));
        *self.servers[index].lock().unwrap() = Some(server);
    }

    /// Runs a server in a dead one's place until it has killed itself at `point`.
    pub fn crash_at(&self, home: &Home, index: usize, point: &str) {
        eventually(&format!("a server dies at {point}"), || {
            let mut child =
                self.command(home, index).env("LOOPGATE_CRASH_AT", point).stdout(Stdio::piped()).spawn().unwrap();
            // It may reach the point before it listens, while it takes over runs.
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
            let url = lines.find_map(|line| line.strip_prefix("listening on ").map(String::from)).unwrap_or_default();
            *self.servers[index].lock().unwrap() = Some(Server { child, api: Api { url, token: TOKEN.into() } });
            // Only a server that is stopping hands its runs back.
            let mut stop_at = point.ends_with("loop_release").then(|| Instant::now() + Duration::from_millis(500));
            let status = eventually(&format!("the server reaches {point}"), || {
                let mut server = self.servers[index].lock().unwrap();
                let server = server.as_mut().unwrap();
                let status = server.child.try_wait().unwrap();
                if status.is_none() && stop_at.take_if(|at| *at <= Instant::now()).is_some() {
                    server.signal(rustix::process::Signal::TERM);
                }
                status
            });
            self.kill(index);
            assert!(status.success() || status.signal() == Some(libc::SIGKILL), "at {point}: {status}");
            (!status.success()).then_some(())
        });
    }

    fn command(&self, home: &Home, index: usize) -> Command {
        let mut command = home.loopgate();
        command.args(["serve", "--listen", "127.0.0.1:0"]).env("LOOPGATE_LOG_LEVEL", "error");
        if let Some(url) = &self.database_url {
            let data = home.path(&format!("data{index}"));
            command.env("LOOPGATE_DATABASE_URL", url).env("LOOPGATE_DATA", data).args(["--lease", "3s"]);
        }
        command
    }

    /// Sends a request to any server, again and again until one answers. Gives the status and the body.
    pub fn send(&self, method: Method, path: &str, body: &Value) -> (u16, Value) {
        eventually(&format!("a server answers {method} {path}"), || {
            let api = self.servers[fastrand::usize(..self.size())].lock().unwrap().as_ref()?.api.clone();
            let request = api.request(method.clone(), path);
            let response = if body.is_null() { request } else { request.json(body) }.send().ok()?;
            let is_outage = response.status() == 503 && self.database_url.is_some();
            Some((response.status().as_u16(), response.json::<Value>().ok()?))
                .filter(|(_, body)| !is_outage && body["code"] != "shutting_down")
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.send(Method::GET, path, &Value::Null);
        assert_eq!(status, 200, "GET {path}: {body}");
        body
    }
}
