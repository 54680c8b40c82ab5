//! Bounded parts of output of any length.

use crate::domain::call::KEPT_OUTPUT;
use crate::domain::text;

/// The end of a stream.
pub struct Tail {
    limit: usize,
    bytes: Vec<u8>,
    dropped: usize,
}

impl Tail {
    pub fn new(limit: usize) -> Tail {
        Tail { limit, bytes: Vec::new(), dropped: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > 2 * self.limit {
            self.dropped += self.bytes.drain(..self.bytes.len() - self.limit).len();
        }
    }

    /// How many bytes were left out, and the rest, which starts on a character.
    pub fn kept(&self) -> (usize, &[u8]) {
        let mut start = self.bytes.len().saturating_sub(self.limit);
        if self.dropped + start > 0 {
            start = text::next_character(&self.bytes, start);
        }
        (self.dropped + start, &self.bytes[start..])
    }
}

/// Both ends of a stream, for an observation.
pub struct Excerpt {
    head: Vec<u8>,
    tail: Tail,
}

impl Default for Excerpt {
    fn default() -> Self {
        Excerpt { head: Vec::new(), tail: Tail::new(KEPT_OUTPUT) }
    }
}

impl Excerpt {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(KEPT_OUTPUT - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.push(tail);
    }

    /// At most 16 KiB. Any gap between the two parts lies in what the clip removes.
    pub fn text(&self) -> String {
        text::clip(&String::from_utf8_lossy(&[&self.head, self.tail.kept().1].concat()), KEPT_OUTPUT).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_the_clip_of_the_whole_text() {
        for count in [0, 1, 1638, 1639, 3276, 3277, 9000] {
            let whole = format!("a{}z", "测试🦀".repeat(count));
            let mut excerpt = Excerpt::default();
            whole.as_bytes().chunks(4099).for_each(|chunk| excerpt.push(chunk));
            assert_eq!(excerpt.text(), text::clip(&whole, KEPT_OUTPUT));
        }
    }
}
