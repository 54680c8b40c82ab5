//! The `stop` table. Its order is the order in which conditions are tested.

use std::num::{NonZeroU32, NonZeroU64};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use super::forms::{FlagOr, OrOff};
use crate::domain::input::{Invalid, require};
use crate::domain::reflexion::{Plateau, Threshold};
use crate::domain::time::Period;

/// Declares each condition once: its key, its value and its documentation.
macro_rules! conditions {
    ($($(#[$doc:meta])* $variant:ident($key:ident: $value:ty as $shape:ty),)*) => {
        #[derive(Debug, Clone, PartialEq)]
        pub enum Condition {
            $($(#[$doc])* $variant(OrOff<$value>),)*
        }

        impl Condition {
            pub fn key(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($key),)*
                }
            }
        }

        impl Stop {
            $(pub fn $key(&self) -> Option<&$value> {
                self.0.iter().find_map(|condition| match condition {
                    Condition::$variant(value) => value.on(),
                    _ => None,
                })
            })*
        }

        /// Limits, tested before each iteration in the order written. `false` turns a default off.
        #[derive(ToSchema)]
        #[serde(deny_unknown_fields)]
        #[expect(dead_code, reason = "only its schema is used")]
        pub struct StopShape {
            $($(#[$doc])* #[schema(inline, required = false)] pub $key: $shape,)*
        }

        #[derive(Deserialize)]
        #[serde(field_identifier, rename_all = "snake_case")]
        enum Key {
            $($variant,)*
        }

        fn read_condition<'de, A: MapAccess<'de>>(key: Key, table: &mut A) -> Result<Condition, A::Error> {
            match key {
                $(Key::$variant => table.next_value().map(Condition::$variant),)*
            }
        }

        impl Serialize for Stop {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut table = serializer.serialize_map(Some(self.0.len()))?;
                for condition in &self.0 {
                    match condition {
                        $(Condition::$variant(value) => table.serialize_entry(condition.key(), value)?,)*
                    }
                }
                table.end()
            }
        }
    };
}

conditions! {
    /// This many iterations. Default: 10; it cannot be turned off.
    MaxIterations(max_iterations: NonZeroU64 as u64),
    /// This many failed acts in a row. Default: 3.
    ActFailures(act_failures: NonZeroU32 as FlagOr<u32>),
    /// This many acts in a row left the workspace in a state it had been in. Default: 2 with `watch`, else 3 with an agent.
    Stalled(stalled: NonZeroU32 as FlagOr<u32>),
    /// This many tokens. Default: 5,000,000 with an agent.
    TokenBudget(token_budget: NonZeroU64 as FlagOr<u64>),
    /// This many US dollars.
    CostBudget(cost_budget: f64 as FlagOr<f64>),
    /// This much active time.
    Timeout(timeout: Period as FlagOr<Period>),
    /// A value keeps coming back.
    NoProgress(no_progress: NoProgress as FlagOr<NoProgress>),
    /// One step used more than this many tokens.
    StepTokens(step_tokens: NonZeroU64 as FlagOr<u64>),
    /// Ask a person whether to go on, every this many iterations.
    EscalateAfter(escalate_after: NonZeroU64 as FlagOr<u64>),
    /// Under `optimize`: this many steps in a row without a gain. Default: `optimize.patience`.
    Patience(patience: NonZeroU32 as FlagOr<u32>),
    /// In `reflexion.stop`: this many episodes. Default: 5; it cannot be turned off.
    MaxEpisodes(max_episodes: NonZeroU64 as u64),
    /// In `reflexion.stop`: the scores at which the run has succeeded. Default: one score of 1.
    RubricThreshold(rubric_threshold: Threshold as FlagOr<Threshold>),
    /// In `reflexion.stop`: the best score has stopped rising.
    ScorePlateau(score_plateau: Plateau as FlagOr<Plateau>),
    /// In `reflexion.stop`: this many lessons stored.
    ReflectionBudget(reflection_budget: NonZeroU64 as FlagOr<u64>),
    /// In `reflexion.stop`: this many rubrics proposed.
    EvaluatorUpdateBudget(evaluator_update_budget: NonZeroU64 as FlagOr<u64>),
}

impl Condition {
    /// Whether it belongs in `reflexion.stop` alone.
    pub fn counts_episodes(&self) -> bool {
        use Condition::{EvaluatorUpdateBudget, MaxEpisodes, ReflectionBudget, RubricThreshold, ScorePlateau};
        matches!(
            self,
            MaxEpisodes(_) | RubricThreshold(_) | ScorePlateau(_) | ReflectionBudget(_) | EvaluatorUpdateBudget(_)
        )
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NoProgress {
    /// How many of the last steps to look at, at most 1,000.
    pub window: usize,
    /// How often one value must occur among them.
    pub repeat: usize,
    /// A JSON Pointer into the step. Default: `/observation`.
    #[serde(default = "NoProgress::default_key")]
    pub key: String,
}

impl NoProgress {
    fn default_key() -> String {
        "/observation".into()
    }

    fn validate(&self) -> Result<(), Invalid> {
        require((1..=1000).contains(&self.window), "window", "must be between 1 and 1000")?;
        require((1..=self.window).contains(&self.repeat), "repeat", "must be between 1 and `window`")?;
        let field = self.key.strip_prefix('/').and_then(|path| path.split('/').next());
        let known =
            ["observation", "action", "detail", "score", "components", "failed", "goal_met", "tokens", "cost_usd"];
        require(
            field.is_some_and(|field| known.contains(&field)),
            "key",
            "must point into the step, like \"/observation\", \"/action\" or \"/detail\"",
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stop(pub Vec<Condition>);

schema_of!(Stop as StopShape);

impl Stop {
    /// Adds a condition at the end, unless its key is already set.
    pub fn set_default(&mut self, condition: Condition) {
        if !self.0.iter().any(|held| held.key() == condition.key()) {
            self.0.push(condition);
        }
    }

    /// Takes on `other`'s values. Keys that were set keep their place in the order.
    pub fn merge(&mut self, other: Stop) {
        for condition in other.0 {
            match self.0.iter_mut().find(|held| held.key() == condition.key()) {
                Some(held) => *held = condition,
                None => self.0.push(condition),
            }
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let always_on = !self.0.contains(&Condition::MaxIterations(OrOff::Off));
        require(always_on, "max_iterations", "cannot be turned off, because every loop must stop; raise it instead")?;
        require(self.cost_budget().is_none_or(|usd| *usd > 0.0), "cost_budget", "must be above 0")?;
        require(self.timeout().is_none_or(|limit| !limit.0.is_zero()), "timeout", "must be longer than 0")?;
        self.no_progress().map_or(Ok(()), |rule| rule.validate().map_err(|e| e.under("no_progress")))
    }
}

impl<'de> Deserialize<'de> for Stop {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;

        impl<'de> Visitor<'de> for InOrder {
            type Value = Stop;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a table of limits, such as {max_iterations = 5}")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Stop, A::Error> {
                let mut conditions = Vec::new();
                while let Some(key) = table.next_key()? {
                    conditions.push(read_condition(key, &mut table)?);
                }
                Ok(Stop(conditions))
            }
        }

        deserializer.deserialize_map(InOrder)
    }
}
