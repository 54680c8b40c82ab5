//! Tasks from a Markdown checklist, as people type one.

use std::collections::HashMap;

use super::{Batch, Task, slug};
use crate::domain::checks::pattern;
use crate::domain::input::{Invalid, require};
use crate::domain::spec::HookKind;
use crate::domain::spec::forms::OneOrMany;
use crate::domain::text;

const MAX_SLUG: usize = 40;
/// About as many as fit in one request.
const MAX_ITEMS: usize = 25_000;

struct Item<'a> {
    line: usize,
    indent: usize,
    /// Counts the lists of the file. A heading or a paragraph ends one.
    list: usize,
    /// `None` if it has no box.
    ticked: Option<bool>,
    title: &'a str,
    notes: Vec<&'a str>,
    /// It only names the boxes that are indented below it.
    is_heading: bool,
}

/// Each item of a list is a task, and they run from the top down. Ticked ones are done. If the file has boxes, a
/// list without any is prose.
pub fn read(markdown: &str) -> Result<Batch, Invalid> {
    let markdown = markdown.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut items = items(&markdown);
    require(items.len() <= MAX_ITEMS, "", "a checklist holds at most 25,000 items")?;
    let mut boxed: Vec<usize> = items.iter().filter(|item| item.ticked.is_some()).map(|item| item.list).collect();
    boxed.dedup();
    items.retain(|item| {
        !item.is_heading && !item.title.is_empty() && (boxed.is_empty() || boxed.binary_search(&item.list).is_ok())
    });

    let (mut batch, mut seen) = (Batch::default(), HashMap::new());
    for (place, item) in items.iter().enumerate() {
        let (mut task, is_named) = item.task();
        task.priority = 0.0 - place as f64;
        if !is_named && seen.get(&task.id).is_some_and(|(_, summary)| *summary != task.summary) {
            task.id = format!("{}-{}", task.id, short_hash(task.summary.as_deref().unwrap_or_default()));
        }
        if let Some((first, _)) = seen.insert(task.id.clone(), (item.line, task.summary.clone())) {
            let message = format!(
                "line {}: duplicate id `{}`, as on line {first}; reword one, or indent `id: NAME` below it",
                item.line, task.id
            );
            return Err(Invalid::new("", message));
        }
        batch.done.extend((item.ticked == Some(true)).then(|| task.id.clone()));
        batch.tasks.push(task);
    }
    Ok(batch)
}

fn items(markdown: &str) -> Vec<Item<'_>> {
    let (mut items, mut list) = (Vec::<Item>::new(), 0);
    // What ends the code, comment or front matter that the line is in.
    let mut closer = None;
    let has_front_matter = pattern!(r"\A---\s*\n[\w-]+:(?s:.*?)\n---").is_match(markdown);
    let mut follows_item = false;
    for (index, line) in markdown.lines().enumerate() {
        let content = line.trim();
        let blank = &line[..line.len() - line.trim_start().len()];
        let indent = blank.chars().map(|space| if space == '\t' { 4 } else { 1 }).sum::<usize>();
        let is_literal = match closer {
            Some(end) => {
                closer = closer.filter(|_| !(content.starts_with(end) || content.ends_with(end)));
                true
            }
            None => {
                closer = opens_block(content).or((index == 0 && has_front_matter).then_some("---"));
                closer.is_some()
            }
        };
        let item = if is_literal { None } else { Item::of(content, index + 1, indent, list) };
        let above = items.last_mut().filter(|above| above.list == list);
        let wraps = std::mem::replace(&mut follows_item, false);
        match (above, item) {
            (_, None) if content.is_empty() => {}
            (Some(above), Some(item)) if indent > above.indent + 1 => match (above.ticked, item.ticked) {
                (None, Some(_)) | (Some(true), Some(false)) => {
                    above.is_heading = above.ticked.is_none();
                    items.push(item);
                    follows_item = true;
                }
                _ => above.notes.push(line),
            },
            (_, Some(item)) => {
                items.push(item);
                follows_item = true;
            }
            (Some(above), None) if indent > above.indent => above.notes.push(line),
            (Some(above), None) if wraps && !is_literal && content.starts_with(char::is_lowercase) => {
                above.notes.push(line);
                follows_item = true;
            }
            (_, None) => list += 1,
        }
        if items.len() > MAX_ITEMS {
            break;
        }
    }
    items
}

fn opens_block(content: &str) -> Option<&'static str> {
    let blocks = [("```", "```"), ("~~~", "~~~"), ("<!--", "-->")];
    let stays_open = |(start, end): &(&str, &str)| content.strip_prefix(start).is_some_and(|rest| !rest.contains(end));
    blocks.into_iter().find(stays_open).map(|(_, end)| end)
}

impl<'a> Item<'a> {
    fn of(content: &'a str, line: usize, indent: usize, list: usize) -> Option<Item<'a>> {
        if pattern!(r"^(?:[-*_]\s*){3,}$").is_match(content) {
            return None;
        }
        let boxed = pattern!(r"^(?:(?:[-*+•–]|[0-9]{1,9}[.)])\s*)?\[\s*([xX✓✔]?)\s*\]([^(].*)?$").captures(content);
        let (ticked, title) = match boxed {
            Some(found) => (Some(!found[1].is_empty()), found.get(2)),
            None => (None, pattern!(r"^(?:[-*+•–]|[0-9]{1,9}[.)])(\s.*)?$").captures(content)?.get(1)),
        };
        let title = title.map_or("", |title| title.as_str().trim());
        Some(Item { line, indent, list, ticked, title, notes: Vec::new(), is_heading: false })
    }

    /// Its task, and whether a note gave the id.
    fn task(&self) -> (Task, bool) {
        let (mut task, mut name) = (Task::named(""), None);
        let (mut notes, mut checks) = (Vec::new(), Vec::new());
        for note in &self.notes {
            let field = pattern!(r"^(?:[-*+]\s+)?(?i:(id|depends[_ ]on|verify)):\s*(.+)$").captures(note.trim());
            let field = field.as_ref().map(|found| (found[1].to_ascii_lowercase(), &found[2]));
            let plain = |text: &str| text.trim().trim_matches('`').to_owned();
            match field.as_ref().map(|(key, value)| (key.as_str(), *value)) {
                Some(("id", id)) => name = Some(plain(id)),
                // Without backticks it is a remark, such as "verify: by hand".
                Some(("verify", command)) if pattern!("^`[^`]+`$").is_match(command) => {
                    checks.push(HookKind::Shell(plain(command)).into());
                }
                Some(("verify", _)) | None => notes.push(note.trim_end()),
                Some((_, ids)) => task.depends_on.extend(ids.split(',').map(plain).filter(|id| !id.is_empty())),
            }
        }
        let margin = notes.iter().map(|note| note.chars().take_while(|c| c.is_whitespace()).count()).min();
        let notes = notes.iter().map(|note| note.chars().skip(margin.unwrap_or(0)).collect::<String>());
        let summary = format!("{}\n\n{}", self.title, notes.collect::<Vec<_>>().join("\n"));
        task.summary = Some(summary.trim_end().into());
        task.verify = (!checks.is_empty()).then_some(OneOrMany::Many(checks));
        task.id = name.clone().unwrap_or_else(|| id_for(self.title));
        (task, name.is_some())
    }
}

/// An id that depends on the title alone, so that it survives edits to the rest of the file.
pub fn id_for(title: &str) -> String {
    let words = slug(title, char::is_alphanumeric);
    match text::head(&words, MAX_SLUG) {
        "" => short_hash(title),
        whole if whole == words => words,
        start => format!("{}-{}", start.rsplit_once('-').map_or(start, |(whole, _)| whole), short_hash(&words)),
    }
}

fn short_hash(words: &str) -> String {
    text::fingerprint(&words.into())[..4].into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ids(markdown: &str) -> Vec<String> {
        read(markdown).unwrap().tasks.into_iter().map(|task| task.id).collect()
    }

    #[test]
    fn a_checklist_as_people_type_it_reads_as_a_clean_one() {
        let clean = read("- [ ] Fix the parser\n  Weeks too.\n- [x] Add docs\n- [ ] Größe prüfen\n").unwrap();
        assert_eq!(clean.done, ["add-docs"]);
        assert_eq!(clean.tasks[0].summary.as_deref(), Some("Fix the parser\n\nWeeks too."));
        for typed in [
            "\u{feff}# Tonight\r\n\r\n* [ ] Fix the parser \r\n\r\n\tWeeks too.\r\n* [X] Add docs\r\n\r\n* [ ] Größe prüfen",
            "Tonight\n=======\n1. [ ] Fix the parser\n   Weeks too.\n2) [x] Add docs\n10. Größe prüfen\n",
            "  -[] Fix the parser\r    Weeks too.\r  -  [ x ]  Add docs\r   + [ ]Größe prüfen\r  - [ ]\r",
            "---\ntags:\n- a\n---\n[ ] Fix the parser\n  Weeks too.\n[x] Add docs\n* * *\n- [ ] Größe prüfen\n## Notes\n- be kind",
            "- Code\n  - [ ] Fix the parser\n    Weeks too.\n```\n- [ ] no\n```\n<!--\n- [ ] no\n-->\n- [x] Add docs\n  - [ ] Größe prüfen",
        ] {
            assert_eq!(read(typed).unwrap(), clean, "{typed}");
        }
    }

    #[test]
    fn notes_may_give_an_id_dependencies_and_a_check() {
        let tasks = read("- One\n  id: a\n- Two\n  - depends_on: a, `b`\n  verify: `make two`\n  Verify: by eye")
            .unwrap()
            .tasks;
        assert_eq!((&*tasks[0].id, &tasks[1].depends_on[..]), ("a", &["a".to_owned(), "b".into()][..]));
        assert_eq!(tasks[1].verify.as_ref().unwrap()[0].command(), Some("make two"));
        assert_eq!(tasks[1].summary.as_deref(), Some("Two\n\nVerify: by eye"));
    }

    #[test]
    fn like_titles_get_distinct_ids_and_equal_ones_are_refused() {
        let found = ids("- Port to C\n- Port to C++\n- [x](https://example.com) is a link");
        assert!(found[0] == "port-to-c" && found[1].starts_with("port-to-c-") && found.len() == 3, "{found:?}");
        assert!(read("- a\n\n- a").unwrap_err().message.starts_with("line 3: duplicate id `a`, as on line 1"));
    }

    #[test]
    fn too_many_items_are_refused() {
        assert!(read(&"-\n".repeat(MAX_ITEMS + 1)).unwrap_err().message.contains("at most 25,000"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_text_panics_or_gives_a_duplicate(
            markdown in r"([ \t\u{a0}\u{3000}]{0,5}(- |\* |1\. |```|<!--|-->|---|# )?(\[[ xX]?\] ?)?(id: |verify: |depends_on:)?(\PC{0,6}|[aİ`,]{0,50})(\n|\r\n|\r)){0,12}"
        ) {
            if let Ok(batch) = read(&markdown) {
                prop_assert!(super::super::check_distinct(&batch.tasks).is_ok());
            }
        }
    }
}
