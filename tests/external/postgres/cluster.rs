//! A PostgreSQL of one test's own, which it may stop.

use std::path::PathBuf;
use std::process::{Command, Output};

use crate::support::{Database, Home};

pub struct Cluster {
    folder: tempfile::TempDir,
    pub url: String,
}

impl Cluster {
    pub fn create() -> Cluster {
        let mut cluster = Cluster { folder: tempfile::tempdir().unwrap(), url: String::new() };
        // No test cuts the power, so the system's cache is as good as the disk.
        cluster.url = cluster.run(&["create", "fsync=off"]);
        cluster
    }

    pub fn home(&self) -> Home {
        Home::with(Some(Database::create(&self.url)))
    }

    pub fn authority(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    pub fn password(&self) -> String {
        url::Url::parse(&self.url).unwrap().password().unwrap().into()
    }

    /// A command of `scripts/postgres`, and its settings.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        let output = self.script(words);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    fn script(&self, words: &[&str]) -> Output {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres"));
        script.arg(words[0]).arg(self.folder.path()).args(&words[1..]).output().unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.script(&["crash"]);
    }
}
