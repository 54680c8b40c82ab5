//! Which nodes are alive. Each renews one lease, on the database's clock, for all its runs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use sqlx::{PgPool, Row};

use super::connection::{Connection, Mode};
use crate::domain::text;
use crate::store::node::Node;
use crate::store::tenure::{Moment, Tenure};
use crate::store::{Result, RunKey};
use crate::telemetry::metrics::METRICS;

/// No node can renew while the database is down, so each gets a whole lease after a restart.
pub(super) const HAS_LAPSED: &str = "GREATEST(renewed_at, pg_postmaster_start_time()) + lease < clock_timestamp()";

pub struct Lease {
    /// A connection of its own, so that no load can keep a renewal waiting.
    pool: PgPool,
    length: Duration,
    serves: bool,
    /// Its file lock tells the processes beside it of its death long before the lease does.
    pub process: Node,
    /// The start of the ids of the nodes whose file locks this one can see.
    machine: String,
    tenure: RwLock<Arc<Tenure>>,
    /// The servers that renew on time, in order.
    servers: RwLock<Vec<String>>,
}

impl Lease {
    /// It holds nothing until it has joined.
    pub fn new(pool: PgPool, length: Duration, serves: bool, data: &Path, host: &str) -> std::io::Result<Lease> {
        // A copy of the data folder has the same host id, but not the same locks.
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let (name, data_name) = (super::machine_name(), data.to_string_lossy());
        let machine = format!("{name}.{}/", &text::fingerprint(&[host, &boot, &data_name].into())[..8]);
        let tenure = RwLock::new(Arc::new(Tenure::leased("".into(), Moment::now(), Duration::ZERO)));
        Ok(Lease { pool, length, serves, process: Node::join(data)?, machine, tenure, servers: RwLock::default() })
    }

    pub fn tenure(&self) -> Arc<Tenure> {
        self.tenure.read().clone()
    }

    fn connection(&self) -> Connection {
        Connection::new(&self.pool, Mode::Repeatable).answering_within(self.length / 3)
    }

    /// Begins a tenure under a new id.
    pub async fn join(&self) -> Result<()> {
        const JOIN: &str = "INSERT INTO nodes VALUES ($1, $2, make_interval(secs => $3)) ON CONFLICT (id) DO NOTHING";
        let (id, asked) = (format!("{}{}/{:08x}", self.machine, self.process.id, fastrand::u32(..)), Moment::now());
        self.connection().run(|| sqlx::query(JOIN).bind(&id).bind(self.serves).bind(self.length.as_secs_f64())).await?;
        // The last fifth is for its hooks to die in, before another node may take their runs.
        *self.tenure.write() = Arc::new(Tenure::leased(id.into(), asked, self.length * 4 / 5));
        Ok(())
    }

    /// Renews the lease, and joins again whenever it is lost, for as long as it is polled.
    pub async fn keep(&self) {
        loop {
            let tenure = self.tenure();
            let lapsing = async {
                while tenure.holds() {
                    tokio::time::sleep(tenure.time_left().min(Duration::from_secs(1))).await;
                }
            };
            tokio::select! {
                () = lapsing => {}
                () = self.renew_while_known(&tenure) => tenure.lost.cancel(),
            }
            METRICS.leases_lost.inc();
            tracing::warn!(node = &*tenure.node, "lost the lease on the database; ending this process's hooks");
            while self.join().await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            tracing::info!(node = &*self.tenure().node, "joined again");
            _ = self.connection().run(|| retire(&tenure)).await;
        }
    }

    async fn renew_while_known(&self, tenure: &Tenure) {
        const RENEW: &str = "UPDATE nodes SET renewed_at = clock_timestamp() WHERE id = $1";
        loop {
            let asked = Moment::now();
            let pause = match self.connection().run(|| sqlx::query(RENEW).bind(&*tenure.node)).await {
                Ok(answer) if answer.changed == 0 => return,
                Ok(_) => {
                    tenure.renew(asked);
                    self.length / 8
                }
                Err(_) => self.length / 50,
            };
            tokio::time::sleep(pause).await;
        }
    }

    /// Whether a node ran beside this one, and it and all its hooks are gone.
    pub fn saw_die(&self, node: &str) -> bool {
        let process = node.strip_prefix(&self.machine).and_then(|rest| rest.split_once('/'));
        process.is_some_and(|(process, _)| !self.process.sees_alive(process))
    }

    /// The nodes that are alive. The others are struck out first, after which they cannot renew.
    pub async fn living(&self, conn: &mut Connection) -> Result<Vec<String>> {
        let list = format!(
            "SELECT id, {HAS_LAPSED}, serves AND renewed_at + lease / 2 > clock_timestamp() FROM nodes ORDER BY id"
        );
        let (mut living, mut servers) = (Vec::new(), Vec::new());
        for row in conn.run(|| sqlx::query(sqlx::AssertSqlSafe(&*list))).await?.rows {
            let (id, lapsed, serves): (String, bool, bool) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            let died = self.saw_die(&id);
            if lapsed || died {
                let strike = format!("DELETE FROM nodes WHERE id = $1 AND ($2 OR {HAS_LAPSED})");
                if conn.run(|| sqlx::query(sqlx::AssertSqlSafe(&*strike)).bind(&id).bind(died)).await?.changed > 0 {
                    continue;
                }
            }
            servers.extend(serves.then(|| id.clone()));
            living.push(id);
        }
        *self.servers.write() = servers;
        Ok(living)
    }

    pub fn has_peers(&self) -> bool {
        let tenure = self.tenure();
        self.servers.read().iter().any(|server| **server != *tenure.node)
    }

    /// Runs are dealt out by key, so servers agree on whose each is without talking.
    pub fn is_dealt(&self, run: RunKey) -> bool {
        let servers = self.servers.read();
        // Mixed, so that a client that alternates long and short runs does not load one server.
        let place = fastrand::Rng::with_seed(run.cast_unsigned()).usize(..servers.len().max(1));
        servers.get(place).is_none_or(|server| **server == *self.tenure().node)
    }

    pub async fn leave(&self) -> Result<()> {
        let tenure = self.tenure();
        self.process.leave();
        self.connection().run(|| sqlx::query("DELETE FROM nodes WHERE id = $1").bind(&*tenure.node)).await.map(drop)
    }
}

/// A former id is dealt no more runs. Its row stays until it lapses, while its drivers hand back theirs.
fn retire(tenure: &Tenure) -> super::Statement<'_> {
    sqlx::query("UPDATE nodes SET serves = FALSE WHERE id = $1").bind(&*tenure.node)
}
