//! Follows the JSON Lines files in which an agent records its usage while it runs.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use crate::domain::time::Time;

#[derive(Default)]
pub struct SessionFiles {
    started: Time,
    read_up_to: HashMap<PathBuf, u64>,
}

impl SessionFiles {
    pub fn starting_now() -> SessionFiles {
        SessionFiles { started: Timestamp::now().into(), read_up_to: HashMap::new() }
    }

    /// Whether this process wrote `record`, and not an earlier one of the same session.
    pub fn is_new(&self, record: &Value) -> bool {
        let written = record["timestamp"].as_str().and_then(|text| text.parse::<Timestamp>().ok());
        written.is_none_or(|written| Time::from(written) >= self.started)
    }

    pub fn changed_since_start(&self, file: &Path) -> bool {
        let changed = file.metadata().and_then(|metadata| metadata.modified()).ok();
        changed.and_then(|changed| Timestamp::try_from(changed).ok()).is_some_and(|at| Time::from(at) >= self.started)
    }

    /// The records about tokens that `file` has gained. The agent's output is the last word, so errors are no matter.
    pub fn read_on(&mut self, file: &Path) -> Vec<Value> {
        let offset = self.read_up_to.entry(file.into()).or_default();
        let mut records = Vec::new();
        // Opening anything but a plain file could block.
        let grown = file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > *offset);
        let Some(Ok(mut reader)) = grown.then(|| File::open(file).map(BufReader::new)) else { return records };
        let mut line = Vec::new();
        _ = reader.seek(SeekFrom::Start(*offset));
        while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            *offset += line.len() as u64;
            if memchr::memmem::find(&line, b"tokens\"").is_some() {
                records.extend(serde_json::from_slice(&line).ok());
            }
            line.clear();
        }
        records
    }
}

/// What lies `depth` folders below `folder`, last name first. Folders are read only as far as the result is.
pub fn below(folder: &Path, depth: usize) -> Box<dyn Iterator<Item = PathBuf>> {
    let mut entries: Vec<PathBuf> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort_unstable();
    let entries = entries.into_iter().rev();
    if depth == 0 { Box::new(entries) } else { Box::new(entries.flat_map(move |entry| below(&entry, depth - 1))) }
}

pub fn name_holds(path: &Path, part: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(part))
}
