//! A bounded store of lessons.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::input::{Invalid, check_name, require};
use crate::domain::text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct MemoryRules {
    /// Runs that name the same memory share its lessons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// How many lessons are held. Default: 8.
    pub max_lessons: usize,
    /// The longest lesson, in code points. Default: 512.
    pub max_chars: usize,
    /// The most that a prompt is given. Default: 4,096.
    pub max_bytes: usize,
}

impl Default for MemoryRules {
    fn default() -> Self {
        MemoryRules { name: None, max_lessons: 8, max_chars: 512, max_bytes: 4096 }
    }
}

impl MemoryRules {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        self.name.as_deref().map_or(Ok(()), |name| check_name("name", name))?;
        require((1..=1000).contains(&self.max_lessons), "max_lessons", "must be between 1 and 1,000")?;
        require((1..=16_384).contains(&self.max_chars), "max_chars", "must be between 1 and 16,384")?;
        require((1..=1 << 20).contains(&self.max_bytes), "max_bytes", "must be between 1 and 1,048,576")
    }

    /// As much of a lesson as is kept.
    pub fn cut(&self, lesson: &str) -> String {
        lesson.chars().take(self.max_chars).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Lesson {
    /// The same for lessons that differ only in case and white space.
    pub id: String,
    pub text: String,
    /// 1 for a lesson that cites a step of a backed episode.
    pub support: f64,
    /// The run in which it was learned.
    pub run_id: String,
    pub episode: u64,
    /// The step that it cites, and that step's signature.
    pub iteration: u64,
    pub provenance: String,
    /// Its episode's place among all that the memory has seen.
    pub memory_episode: u64,
}

impl Lesson {
    pub fn id_of(lesson: &str) -> String {
        text::fingerprint(&text::one_line(lesson, lesson.len()).to_lowercase().into())
    }

    fn rank(&self, other: &Lesson) -> Ordering {
        self.support.total_cmp(&other.support).then(self.memory_episode.cmp(&other.memory_episode))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Memory {
    /// How many episodes it has seen, in all its runs.
    pub episodes: u64,
    /// Oldest first.
    pub lessons: Vec<Lesson>,
}

/// What an episode leaves in a named memory.
#[derive(Debug, Clone)]
pub struct Deposit {
    pub name: String,
    pub max_lessons: usize,
    pub lesson: Option<Lesson>,
}

impl Memory {
    pub fn holds(&self, id: &str) -> bool {
        self.lessons.iter().any(|held| held.id == id)
    }

    /// Counts an episode, and stores its lesson.
    pub fn close_episode(&mut self, lesson: Option<&Lesson>, max_lessons: usize) {
        if let Some(lesson) = lesson {
            self.store(Lesson { memory_episode: self.episodes, ..lesson.clone() }, max_lessons);
        }
        self.episodes += 1;
    }

    /// Says whether the lesson was new. It may still be the one that is evicted.
    pub(super) fn store(&mut self, lesson: Lesson, max_lessons: usize) -> bool {
        if self.holds(&lesson.id) {
            return false;
        }
        self.lessons.push(lesson);
        while self.lessons.len() > max_lessons {
            let lowest = self.lessons.iter().enumerate().min_by(|(_, a), (_, b)| a.rank(b));
            self.lessons.remove(lowest.map_or(0, |(position, _)| position));
        }
        true
    }

    /// One line for each lesson that fits, best supported and newest first.
    pub fn render(&self, max_bytes: usize) -> String {
        let mut ranked: Vec<&Lesson> = self.lessons.iter().collect();
        ranked.sort_by(|a, b| a.rank(b));
        let mut lines = String::new();
        for lesson in ranked.into_iter().rev() {
            let start = if lines.is_empty() { "- " } else { "\n- " };
            let line = format!("{start}{}", text::one_line(&lesson.text, lesson.text.len()));
            if lines.len() + line.len() <= max_bytes {
                lines.push_str(&line);
            }
        }
        lines
    }
}
