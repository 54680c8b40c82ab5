//! A loopback proxy to the test's database, which cuts connections.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use url::Url;

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Passed,
    /// The database never gets it.
    CutBefore,
    /// The database acts on it, and the answer is lost.
    CutAfter,
}

type Rule = Box<dyn FnMut(&[u8]) -> Fate + Send>;

pub struct Proxy {
    /// The database's URL by way of the proxy.
    pub url: String,
    rule: Arc<Mutex<Rule>>,
    cuts: Arc<AtomicUsize>,
}

impl Proxy {
    pub fn to(database: &str) -> Proxy {
        let (listener, mut url) = (TcpListener::bind("127.0.0.1:0").unwrap(), Url::parse(database).unwrap());
        let port = url.port().unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let pass: Rule = Box::new(|_| Fate::Passed);
        let proxy = Proxy { url: format!("{url}?sslmode=disable"), rule: Arc::new(pass.into()), cuts: Arc::default() };
        let (rule, cuts) = (proxy.rule.clone(), proxy.cuts.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (rule, cuts) = (rule.clone(), cuts.clone());
                std::thread::spawn(move || relay(client, port, &rule, &cuts));
            }
        });
        proxy
    }

    /// Decides the fate of all that is sent to the database from now on.
    pub fn decide(&self, rule: impl FnMut(&[u8]) -> Fate + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn cuts(&self) -> usize {
        self.cuts.load(Ordering::Relaxed)
    }
}

fn relay(mut client: TcpStream, port: u16, rule: &Mutex<Rule>, cuts: &AtomicUsize) -> std::io::Result<()> {
    let mut database = TcpStream::connect(("127.0.0.1", port))?;
    client.set_nodelay(true).and(database.set_nodelay(true))?;
    let (mut answers, mut back) = (database.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || {
        _ = std::io::copy(&mut answers, &mut back);
        _ = back.shutdown(Shutdown::Both);
    });
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let fate = rule.lock().unwrap()(&buffer[..length]);
        if fate != Fate::Passed {
            cuts.fetch_add(1, Ordering::Relaxed);
            _ = client.shutdown(Shutdown::Both);
        }
        if fate != Fate::CutBefore {
            database.write_all(&buffer[..length])?;
        }
        if fate != Fate::Passed {
            break;
        }
    }
    database.shutdown(Shutdown::Write)
}
