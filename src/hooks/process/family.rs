//! Finding and signalling every process that a keeper's hooks started.

use std::collections::HashSet;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

struct Process {
    id: i32,
    parent: i32,
    group: i32,
    session: i32,
}

/// The live processes in a keeper's session or descended from it, parents before their children.
fn members(keeper: i32) -> Vec<Process> {
    let mut others = live_processes();
    others.retain(|process| process.id != keeper);
    let (mut found, mut ids) = (Vec::new(), HashSet::from([keeper]));
    loop {
        let known = found.len();
        found.extend(others.extract_if(.., |process| ids.contains(&process.parent)));
        if found.len() == known {
            found.extend(others.extract_if(.., |process| process.session == keeper));
        }
        if found.len() == known {
            return found;
        }
        ids.extend(found[known..].iter().map(|process| process.id));
    }
}

pub fn is_empty(keeper: i32) -> bool {
    members(keeper).is_empty()
}

/// Signals each member's process group, unless it is in `done`, and returns whether there was any member.
///
/// Whole groups are signalled at once so that a shell cannot see its child die and go on to its next command.
pub fn signal(keeper: i32, signal: Signal, done: &mut HashSet<i32>) -> bool {
    let members = members(keeper);
    for member in &members {
        let alone = member.group == keeper;
        let id = if alone { member.id } else { member.group };
        let Some(target) = Pid::from_raw(id).filter(|_| done.insert(id)) else { continue };
        // A stopped process acts on a signal only once it is continued.
        for signal in [signal, Signal::CONT] {
            _ = if alone { kill_process(target, signal) } else { kill_process_group(target, signal) };
        }
    }
    !members.is_empty()
}

#[cfg(target_os = "linux")]
fn live_processes() -> Vec<Process> {
    let read = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The command's name comes before these fields, and may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<i32>().ok();
        // A process whose first thread has exited shows as a zombie while its other threads run.
        let dead = fields[0] == "Z" && number(17)? <= 1;
        (!dead).then_some(Process { id, parent: number(1)?, group: number(2)?, session: number(3)? })
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

#[cfg(target_os = "macos")]
fn live_processes() -> Vec<Process> {
    let read = |id: i32| {
        let mut info = std::mem::MaybeUninit::<libc::proc_bsdinfo>::zeroed();
        let size = size_of::<libc::proc_bsdinfo>() as i32;
        // SAFETY: the buffer has the size that is passed, and all zeros is a valid value of it.
        let (filled, info) = unsafe {
            (libc::proc_pidinfo(id, libc::PROC_PIDTBSDINFO, 0, info.as_mut_ptr().cast(), size), info.assume_init())
        };
        let session = rustix::process::getsid(Some(Pid::from_raw(id)?)).ok()?.as_raw_pid();
        let process = Process { id, parent: info.pbi_ppid.cast_signed(), group: info.pbi_pgid.cast_signed(), session };
        (filled == size && info.pbi_status != libc::SZOMB).then_some(process)
    };
    // Process ids on macOS stay below 100,000.
    let mut ids = vec![0_i32; 100_000];
    // SAFETY: the buffer has the size that is passed.
    let count = unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), size_of_val(&ids[..]) as i32) };
    ids.into_iter().take(count.max(0) as usize).filter_map(read).collect()
}
