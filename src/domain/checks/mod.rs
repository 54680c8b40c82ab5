//! Reading a check's output: what failed, and how many tests ran.

mod excerpt;
mod junit;
mod noise;
pub mod protect;
mod report;
mod runners;
mod scanner;
#[cfg(test)]
mod tests;

pub use self::excerpt::headline;
pub use self::junit::read_junit;
pub use self::noise::without_noise;
pub use self::report::{TestCounts, TestReport};
pub use self::scanner::{Scan, Scanner};

/// A regular expression that is compiled when it is first needed.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("the pattern is a tested constant"));
        &*PATTERN
    }};
}
pub(crate) use pattern;
