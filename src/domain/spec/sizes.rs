//! How long a spec's lists and patterns may be. Checked first, since compiling them is what costs.

use super::{HookKind, Spec};
use crate::domain::input::{Invalid, require};

impl Spec {
    pub(super) fn validate_sizes(&self) -> Result<(), Invalid> {
        for (field, length) in [("verify", self.verify.len()), ("act", self.acts().len())] {
            require(length <= 1000, field, "holds at most 1,000 hooks")?;
        }
        for (field, hook) in self.hooks() {
            let fits = !matches!(&hook.kind, HookKind::Replies(replies) if replies.len() > 10_000);
            require(fits, field, "holds at most 10,000 `replies`; the last one repeats")?;
        }
        for (field, globs) in self.globs() {
            check_patterns(field, globs)?;
        }
        check_patterns("gate.on", &self.gate.on)?;
        let pattern = self.optimize.as_ref().and_then(|optimize| optimize.pattern.as_ref());
        require(pattern.is_none_or(|pattern| pattern.len() <= 1024), "optimize.pattern", "holds at most 1,024 bytes")
    }
}

fn check_patterns(field: &str, patterns: &[String]) -> Result<(), Invalid> {
    let fits = patterns.len() <= 1000 && patterns.iter().all(|pattern| pattern.len() <= 1024);
    require(fits, field, "holds at most 1,000 patterns, each of at most 1,024 bytes")
}
