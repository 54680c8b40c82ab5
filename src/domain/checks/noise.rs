//! What differs between two runs of one failure.

use super::pattern;

/// The text without times, process and thread ids, addresses and temporary paths.
pub fn without_noise(text: &str) -> String {
    let noise = pattern!(concat!(
        // A temporary path, up to the end of the word: any of its parts may be random.
        r#"(?:/private)?(?:/var/folders|/var/tmp|/tmp|/dev/shm)/[^ \t\n'"`:,)\]]*"#,
        r"|[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ][0-9:.,]+(?:Z|[+-][0-9:]{4,5})?",
        r"|(?-u:\b)[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?",
        r"| *\(?(?-u:\b)(?:[0-9]+[hm] ?)*[0-9]+(?:\.[0-9]+)? ?(?:ns|µs|us|ms|s|secs?|seconds?)(?-u:\b)\)?",
        r"|duration_ms:? [0-9.]+|\(cached\)",
        r"|(?i-u:\b(?:pid|tid|ppid|process|thread|goroutine|threadid))[ :=#(-]+[0-9]+",
        r"|' \([0-9]+\) panicked|\(node:[0-9]+\)|==[0-9]+==|\[gw[0-9]+\]|0x[0-9a-fA-F]{8,}",
    ));
    let text = noise.replace_all(text, "");
    // Tests that run side by side are listed in the order in which they end.
    let mut lines: Vec<_> = text.split('\n').collect();
    let is_result = |line: &str| line.starts_with("test ") && line.contains(" ... ");
    lines.chunk_by_mut(|a, b| is_result(a) && is_result(b)).for_each(<[_]>::sort_unstable);
    lines.join("\n")
}
