//! Connecting, migrating, and what is refused.

use serde_json::json;

use super::cluster::Cluster;
use super::{counting, serve_apart};
use crate::support::{Home, assert_has};

fn refusal(home: &Home, url: &str) -> String {
    let output = home.loopgate().env("LOOPGATE_DATABASE_URL", url).args(["serve", "--listen", "127.0.0.1:0"]).output();
    let output = output.unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn servers_that_start_together_migrate_once_and_a_newer_database_is_refused() {
    let cluster = Cluster::create();
    let home = &cluster.home();
    let servers = std::thread::scope(|scope| {
        ["a", "b", "c", "d"]
            .map(|name| scope.spawn(move || serve_apart(home, name, "1m")))
            .map(|start| start.join().unwrap())
    });
    servers.iter().for_each(|server| assert_has(&server.run(counting(2)), json!({"iterations": 2})));

    let database = home.database.as_ref().unwrap();
    let known = database.sql("SELECT MAX(version)::TEXT FROM _sqlx_migrations").remove(0);
    database.sql(&format!("UPDATE _sqlx_migrations SET version = 9000 WHERE version = {known}"));
    let said = refusal(home, &database.url);
    assert!(said.contains("version 9000") && said.contains(&format!("up to {known}")), "{said}");

    database.sql("DELETE FROM _sqlx_migrations WHERE version = 9000");
    assert!(refusal(home, &database.url).contains("an older loopgate is using it"));
}

#[test]
fn tls_is_verified_and_the_password_is_never_shown() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let database = home.database.as_ref().unwrap();
    let unknown_signer = format!("{}?sslmode=verify-full", database.url.replace("127.0.0.1", "localhost"));
    let trusted = format!("{unknown_signer}&sslrootcert={}", cluster.authority().display());
    let (wrong_name, wrong_password) = (trusted.replace("localhost", "127.0.0.1"), trusted.replace('@', "x@"));
    let by_the_system = unknown_signer.replace("sslmode=verify-full", "sslrootcert=system");
    let untrusted = [unknown_signer, wrong_name, by_the_system].map(|url| (url, "certificate"));
    for (url, cause) in untrusted.into_iter().chain([(wrong_password, "password")]) {
        let said = refusal(&home, &url);
        assert!(said.contains(cause) && !said.contains(&cluster.password()), "{said}");
    }

    let server = home.serve_with(|command| {
        command.env("LOOPGATE_DATABASE_URL", &trusted);
    });
    let run = server.run(json!({"verify": "env"}));
    let output = server.get(&format!("/runs/{}/steps/baseline/output", run["id"].as_str().unwrap())).text;
    let help = String::from_utf8(home.cli(&["serve", "--help"]).stdout).unwrap();
    assert!(output.contains("LOOPGATE_RUN_ID") && help.contains("--database-url"));
    assert!(!(output + &help).contains(&cluster.password()));
    let encrypted = "SELECT DISTINCT ssl::TEXT FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'loopgate'";
    assert_eq!(database.sql(encrypted), ["true"]);
}

#[test]
fn a_dump_made_as_backup_advises_restores_runs_and_their_output() {
    let cluster = Cluster::create();
    let (home, restored) = (cluster.home(), cluster.home());
    let server = home.serve();
    let run = server.run(json!({"id": "kept", "goal": "g", "verify": "echo said", "finish": "true"}));
    let advice = home.cli(&["backup", "copy"]);
    assert!(!advice.status.success() && String::from_utf8_lossy(&advice.stderr).contains("pg_dump --format=custom"));
    let [from, to] = [&home, &restored].map(|home| &home.database.as_ref().unwrap().url);
    home.sh(&format!("pg_dump --format=custom {from} > dump; pg_restore --exit-on-error --dbname {to} dump"));

    let server = restored.serve();
    assert!(server.get("/runs/kept/steps/baseline/output").text.contains("said\n"));
    assert_has(&server.answer(&run, "approve", json!(null)), json!({"status": "succeeded"}));
    assert_has(&server.run(counting(2)), json!({"iterations": 2}));
}

#[test]
fn a_run_never_finds_the_files_of_another_database_or_of_a_forgotten_run() {
    let cluster = Cluster::create();
    let (home, other) = (cluster.home(), cluster.home());
    let first_here = json!({"verify": "! test -e mark && touch mark", "stop": {"max_iterations": 1}});
    let database = home.database.as_ref().unwrap();
    for url in ["", &other.database.as_ref().unwrap().url, &database.url] {
        let server = home.serve_with(|command| {
            command.env("LOOPGATE_DATABASE_URL", url);
        });
        assert_has(&server.run(first_here.clone()), json!({"status": "succeeded"}));
    }
    // As after restoring a dump from before that run.
    database
        .sql("TRUNCATE runs, run_specs, events; SELECT setval('runs_pk_seq', last_value - 1)::TEXT FROM runs_pk_seq");
    assert_has(&home.serve().run(first_here), json!({"status": "succeeded"}));
}

#[test]
fn a_database_that_cannot_hold_all_text_is_refused() {
    let cluster = Cluster::create();
    let home = cluster.home();
    home.database.as_ref().unwrap().sql("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'");
    let said = refusal(&home, &format!("{}/latin", cluster.url));
    assert!(said.contains("encoding is LATIN1"), "{said}");
}
