//! What ends a call early: a cancel, the hook's timeout, or the run's.

use std::fmt;

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Call;
use crate::domain::call::CallEnd;
use crate::domain::spec::Hook;
use crate::domain::time::Period;

#[derive(Clone, Copy)]
pub struct Limits<'a> {
    cancel: &'a CancellationToken,
    /// When the run's own `timeout` is reached.
    run_ends: Option<Instant>,
}

/// Which time limit a deadline is.
#[derive(Clone, Copy)]
pub enum Overdue {
    Hook(Period),
    Run,
}

impl fmt::Display for Overdue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Overdue::Hook(limit) => write!(f, "timed out after {limit}"),
            Overdue::Run => f.write_str("timed out: the run's time is up"),
        }
    }
}

pub fn cut(why: impl ToString) -> CallEnd {
    CallEnd::Cut { why: why.to_string(), output: String::new() }
}

impl<'a> Limits<'a> {
    pub fn starting_now(call: &Call<'a>) -> Self {
        Limits { cancel: call.cancel, run_ends: call.allowance.time.map(|time| Instant::now() + time) }
    }

    /// When a hook that starts now must have ended.
    pub fn deadline(&self, hook: &Hook) -> (Instant, Overdue) {
        let own = Instant::now() + hook.time_limit();
        match self.run_ends {
            Some(run_ends) if run_ends < own => (run_ends, Overdue::Run),
            _ => (own, Overdue::Hook(Period(hook.time_limit()))),
        }
    }

    /// Waits for `work`, unless the call is cancelled or the run's time is up first.
    pub async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, CallEnd> {
        let out_of_time = async {
            match self.run_ends {
                Some(run_ends) => sleep_until(run_ends).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.cancel.cancelled() => Err(CallEnd::Interrupted),
            () = out_of_time => Err(cut(Overdue::Run)),
        }
    }
}
