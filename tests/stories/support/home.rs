//! A temporary folder with a user's home, loopgate's data and a project.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use super::{Database, Server, TOKEN};

pub struct Home {
    folder: tempfile::TempDir,
    /// Set when the stories are told on PostgreSQL.
    pub database: Option<Database>,
}

impl Home {
    pub fn new() -> Home {
        Home::with(std::env::var("LOOPGATE_TEST_POSTGRES").ok().as_deref().map(Database::create))
    }

    /// For a story about SQLite itself.
    pub fn on_sqlite() -> Home {
        Home::with(None)
    }

    pub fn with(database: Option<Database>) -> Home {
        let home = Home { folder: tempfile::tempdir().unwrap(), database };
        fs::create_dir(home.project()).unwrap();
        fs::create_dir(home.path("home")).unwrap();
        home
    }

    /// A path beside the project, for files that are not part of it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn data(&self) -> PathBuf {
        self.path("data")
    }

    pub fn project(&self) -> PathBuf {
        self.path("project")
    }

    /// Writes a file of the project.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.project().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// A file of the project, or nothing if it is missing.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.project().join(name)).unwrap_or_default()
    }

    /// A program in the project, in a cleared environment. `PATH` holds only the folder `bin` beside
    /// the project and the system's tools, so no agent of the developer's is found.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.project()).stdin(Stdio::null());
        command
            .env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()))
            .env("HOME", self.path("home"))
            .env("USER", "tester");
        command
    }

    /// The real binary, on this home's data.
    pub fn loopgate(&self) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_loopgate"));
        command.env("LOOPGATE_DATA", self.data()).env("LOOPGATE_TOKEN", TOKEN);
        command.envs(self.database.iter().map(|database| ("LOOPGATE_DATABASE_URL", &database.url)));
        command
    }

    pub fn cli(&self, args: &[&str]) -> Output {
        self.loopgate().args(args).output().unwrap()
    }

    /// Runs a script in the project, and gives its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut shell = self.program("/bin/sh");
        for role in ["AUTHOR", "COMMITTER"] {
            shell.env(format!("GIT_{role}_NAME"), "tester").env(format!("GIT_{role}_EMAIL"), "tester@example.com");
        }
        let output = shell.args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "`{script}` failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }

    pub fn serve(&self) -> Server {
        self.serve_with(|_| {})
    }

    /// `adjust` may add flags and variables.
    pub fn serve_with(&self, adjust: impl FnOnce(&mut Command)) -> Server {
        let mut command = self.loopgate();
        command.arg("serve").env("LOOPGATE_LISTEN", "127.0.0.1:0").env("LOOPGATE_LOG_LEVEL", "warn");
        adjust(&mut command);
        Server::start(command)
    }

    /// `address` is a [`lasting_address`](super::lasting_address).
    pub fn serve_at(&self, address: &str) -> Server {
        self.serve_with(|serve| _ = serve.args(["--listen", address]))
    }
}
