//! The database's address, which may hold a password.

use std::convert::Infallible;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, ensure};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

/// Any text is taken, and checked on use, because an argument parser repeats what it refuses.
#[derive(Clone)]
pub struct DatabaseUrl(String);

impl FromStr for DatabaseUrl {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(DatabaseUrl(text.into()))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DatabaseUrl(…)")
    }
}

impl DatabaseUrl {
    pub fn is_blank(&self) -> bool {
        self.0.trim().is_empty()
    }

    pub(super) fn options(&self) -> anyhow::Result<PgConnectOptions> {
        const FORM: &str = "the database URL must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
            with any of / ? # @ in the password percent-encoded";
        /// The driver would pass over any other, and a misspelt `sslmode` must not go unnoticed.
        const PARAMETERS: &str =
            "sslmode sslrootcert sslcert sslkey host hostaddr port dbname user password application_name options";

        let mut url = Url::parse(self.0.trim()).context(FORM)?;
        // To libpq a `+` is itself, and not a space.
        url.set_query(url.query().map(|query| query.replace('+', "%2B")).as_deref());
        // A password that was cut short leaves its rest where messages would show it.
        let is_whole = !url.path().contains('@') && url.fragment().is_none();
        ensure!(matches!(url.scheme(), "postgres" | "postgresql") && is_whole, FORM);
        ensure!(
            url.query_pairs().all(|(name, _)| PARAMETERS.split(' ').any(|known| known == name)),
            "the database URL has an unknown parameter; the known ones are: {PARAMETERS}"
        );
        let options = with_tls_of_libpq(url).context("the database URL is not valid")?;
        let name = options.get_application_name().unwrap_or("loopgate").to_owned();
        Ok(options.application_name(&name).statement_cache_capacity(512).disable_statement_logging())
    }
}

/// libpq gives `sslrootcert` two meanings that the driver does not know. Only the default across a network differs from its.
fn with_tls_of_libpq(mut url: Url) -> sqlx::Result<PgConnectOptions> {
    let (authorities, others): (Vec<_>, Vec<_>) =
        url.query_pairs().into_owned().partition(|(name, _)| name == "sslrootcert");
    let given = |parameter: &str, variable: &str| {
        let in_url = others.iter().rfind(|(name, _)| name == parameter).map(|(_, value)| value.clone());
        in_url.or_else(|| std::env::var(variable).ok())
    };
    let (mode, address) = (given("sslmode", "PGSSLMODE"), given("hostaddr", "PGHOSTADDR"));
    url.query_pairs_mut().clear().extend_pairs(others);
    let mut options = PgConnectOptions::from_url(&url)?;
    let is_near = options.get_socket().is_some() || is_this_machine(address.as_deref().unwrap_or(options.get_host()));
    if mode.is_none() && !is_near {
        // Whoever can pose as the database can have commands run, and libpq's default checks nothing.
        options = options.ssl_mode(PgSslMode::VerifyFull);
    }
    Ok(match (authorities.last().map(|(_, file)| file.as_str()), options.get_ssl_mode()) {
        (None, _) => options,
        (Some("system"), _) => options.ssl_mode(PgSslMode::VerifyFull),
        (Some(file), PgSslMode::Require) => options.ssl_root_cert(file).ssl_mode(PgSslMode::VerifyCa),
        (Some(file), _) => options.ssl_root_cert(file),
    })
}

fn is_this_machine(host: &str) -> bool {
    let is_loopback = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    host.starts_with('/') || host == "localhost" || is_loopback
}

/// Where the database is, for messages.
pub(super) fn describe(options: &PgConnectOptions) -> String {
    let host = options.get_socket().map_or(options.get_host().into(), |socket| socket.to_string_lossy());
    let tls = if matches!(options.get_ssl_mode(), PgSslMode::VerifyFull) { " with sslmode=verify-full" } else { "" };
    format!("{host}:{}/{}{tls}", options.get_port(), options.get_database().unwrap_or(options.get_username()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_shows_the_password() {
        for text in [
            "postgres://me:hunter2@db/loops",
            "postgres://db/loops?password=hunter2",
            "postgres://me:1/hunter2@db/loops",
            "postgres://me:1#hunter2@db/loops",
            "postgres://me:1?hunter2@db/loops",
            "postgres://me:hunter2/x@db/loops",
            "postgres://me:hunter2@db/loops?sslmode=never",
            "postgres://db/loops?sslpassword=hunter2",
            "mysql://me:hunter2@db/loops",
            "host=db password=hunter2",
        ] {
            let url = DatabaseUrl(text.into());
            let shown = url.options().map_or_else(|error| format!("{error:#}"), |options| describe(&options));
            assert!(!format!("{shown} {url:?}").contains("hunter2"), "{shown}");
        }
    }

    #[test]
    fn a_database_across_a_network_must_prove_who_it_is() {
        for (place, is_checked) in [
            ("db.example.com/loops", true),
            ("localhost/loops?hostaddr=192.0.2.1", true),
            ("db.example.com/loops?sslmode=disable", false),
            ("localhost/loops", false),
            ("[::1]/loops", false),
            ("/loops?host=/run/postgresql", false),
        ] {
            let mode = DatabaseUrl(format!("postgres://{place}")).options().unwrap().get_ssl_mode();
            assert_eq!(matches!(mode, PgSslMode::VerifyFull), is_checked, "{place}");
        }
    }

    #[test]
    fn parameters_mean_what_they_mean_to_libpq() {
        let options = |query: &str| DatabaseUrl(format!("postgres://db/loops?{query}")).options().unwrap();
        assert_eq!(options("user=a+b%20c").get_username(), "a+b c");
        assert!(matches!(options("sslmode=require").get_ssl_mode(), PgSslMode::Require));
        assert!(matches!(options("sslmode=require&sslrootcert=ca.crt").get_ssl_mode(), PgSslMode::VerifyCa));
        assert!(matches!(options("sslrootcert=system").get_ssl_mode(), PgSslMode::VerifyFull));
    }
}
