//! What stories share: a private home, the real binary, an API client and a mock for HTTP hooks.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part of it")]

mod database;
pub mod full_disk;
mod home;
mod mock;
mod project;
mod server;
mod terminal;
mod tether;

use std::time::{Duration, Instant};

pub use self::database::Database;
pub use self::home::Home;
pub use self::mock::{Mock, Received};
pub use self::project::{assert_succeeded, assert_tamper};
pub use self::server::{Api, Reply, Server};
pub use self::terminal::open_terminal;
pub use self::tether::Tether;

pub const TOKEN: &str = "test-token";

/// Waits until `probe` gives something. The limit is only there to end a broken test.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Where a server can come back after a kill. It is below the ports that the system hands out, so nothing else takes it.
pub fn lasting_address() -> String {
    // It never listens, since a child that another test is starting would keep the socket for a moment.
    let is_free = |address: &String| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).and_then(|()| socket.bind(address.parse().unwrap())).is_ok()
    };
    eventually("a port is free", || Some(format!("127.0.0.1:{}", fastrand::u16(10_000..20_000))).filter(is_free))
}

/// Asserts that `actual` has every field of `expected`, at any depth.
#[track_caller]
pub fn assert_has(actual: &serde_json::Value, expected: serde_json::Value) {
    fn has(actual: &serde_json::Value, expected: &serde_json::Value) -> bool {
        match (expected.as_object(), expected.as_array(), expected.as_f64()) {
            (Some(fields), ..) => {
                fields.iter().all(|(name, value)| actual.get(name).is_some_and(|actual| has(actual, value)))
            }
            (_, Some(items), _) => actual
                .as_array()
                .is_some_and(|all| all.len() == items.len() && all.iter().zip(items).all(|(a, b)| has(a, b))),
            (.., Some(number)) => actual.as_f64() == Some(number),
            _ => actual == expected,
        }
    }
    assert!(has(actual, &expected), "expected {expected}\nin {actual:#}");
}
