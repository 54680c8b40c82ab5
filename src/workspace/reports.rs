//! The JUnit XML files that verify writes.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Workspace, disk};
use crate::domain::checks::{TestReport, read_junit};
use crate::domain::files::Place;

impl Workspace {
    /// Deletes the reports, so that an old one is never taken for the next verify's.
    pub fn clear_reports(&self, place: &Place) -> Result<()> {
        self.reports(&place.dir)?.iter().try_for_each(|report| disk::remove(report))
    }

    /// The sum of the reports; `None` if there are none.
    pub fn read_reports(&self, place: &Place) -> Result<Option<TestReport>> {
        let mut sum = None;
        for path in self.reports(&place.dir)? {
            let read = || anyhow::Ok(read_junit(BufReader::new(File::open(&path)?))?);
            let report = read().with_context(|| format!("cannot read the JUnit report {}", path.display()))?;
            sum.get_or_insert_with(TestReport::default).merge(report);
        }
        Ok(sum)
    }

    /// The files that `junit` names and that are reports: a wide glob must not cost the user their `pom.xml`.
    pub(super) fn reports(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for pattern in self.spec.junit.as_deref().unwrap_or_default() {
            let pattern = Path::new(&glob::Pattern::escape(&dir.to_string_lossy())).join(pattern);
            found.extend(glob::glob(&pattern.to_string_lossy())?.flatten().filter(|path| is_report(path)));
        }
        found.sort();
        found.dedup();
        Ok(found)
    }
}

fn is_report(path: &Path) -> bool {
    let mut head = Vec::new();
    let root = crate::domain::checks::pattern!(r"(?s)^[^<]*(?:(?:<\?.*?\?>|<!.*?>)[^<]*)*<testsuites?[\s>/]");
    path.is_file()
        && File::open(path).and_then(|file| file.take(2048).read_to_end(&mut head)).is_ok()
        && root.is_match(&String::from_utf8_lossy(&head))
}
