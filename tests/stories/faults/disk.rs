//! A disk that takes no more, as a limit on the size of files makes it.
#![cfg(target_os = "linux")]

use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::support::{Home, full_disk};

#[test]
fn nothing_starts_unrecorded_on_a_full_disk_and_runs_go_on_once_there_is_room() {
    let home = Home::on_sqlite();
    let server = home.serve_with(|serve| _ = serve.stderr(Stdio::null()));
    let (id, usual) = (Pid::from_child(&server.child), getrlimit(Resource::Fsize));
    let limit = |current| _ = prlimit(Some(id), Resource::Fsize, Rlimit { current, ..usual }).unwrap();
    full_disk::story(&home, &server, || limit(Some(0)), || limit(usual.current));
}
