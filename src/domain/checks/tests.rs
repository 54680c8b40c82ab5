use super::*;

fn scan(stdout: &str, stderr: &str) -> Scan {
    let mut scanner = Scanner::default();
    for (stream, text) in [stdout, stderr].into_iter().enumerate() {
        text.as_bytes().chunks(4093).for_each(|chunk| scanner.feed(stream, chunk));
    }
    scanner.finish()
}

#[test]
fn short_output_is_kept_whole_without_colour() {
    assert_eq!(scan("", ""), Scan::default());
    assert_eq!(scan("\x1b[31mred\x1b[0m\r\n10%\r100%\n", "né\0e").detail, "red\n100%\nnée");
}

#[test]
fn a_failure_is_found_in_the_middle_of_a_chatty_log() {
    let chatter: String = (0..2000).map(|n| format!("WARN retry {n} after a connection error\n")).collect();
    let failure =
        "thread 'weeks' panicked at src/lib.rs:9:5:\nassertion `left == right` failed\n  left: 52\n right: 53\n";
    let compiler = "error[E0308]: mismatched types\n --> src/date.rs:4:9\n";
    let found = scan(&format!("{chatter}{failure}{chatter}the end\n"), &format!("{chatter}{compiler}{chatter}"));
    for part in [failure, compiler, "the end"] {
        assert!(found.detail.contains(part), "{part} is missing from {}", found.detail);
    }
    assert!(found.detail.len() <= 16 * 1024);
}

#[test]
fn the_detail_is_not_padded_with_tests_that_passed() {
    let failure = "___ test_weeks ___\n    weeks = 52\n>   assert weeks == 53\n1 failed in 1s";
    let detail = scan(&format!("{}{failure}", "t.py::test_day PASSED\n".repeat(2000)), "").detail;
    assert!(detail.ends_with(failure) && detail.len() <= 4096);
}

#[test]
fn the_detail_is_bounded_whatever_the_output() {
    for line in ["🦀".repeat(30_000), "E   é\n".repeat(9000), "error: x\n".repeat(5000), "\n".repeat(70_000)] {
        let detail = scan(&format!("{line}last"), &line).detail;
        assert!(detail.len() <= 16 * 1024 && detail.contains("last"));
    }
}

#[test]
fn only_a_missing_runner_counts_as_one() {
    for missing in [
        "/usr/bin/python3: No module named pytest",
        "sh: 1: jest: not found",
        "make: pytest: No such file or directory",
        "error: no such command: `nextest`",
    ] {
        assert!(scan("", missing).runner_missing, "{missing}");
    }
    for own in ["E   ModuleNotFoundError: No module named 'dates'", "/usr/bin/python3: No module named dates"] {
        assert!(!scan("", own).runner_missing, "{own}");
    }
    assert!(!scan("sh: 1: node: not found\n1 failed in 0.1s", "").runner_missing);
}

#[test]
fn noise_is_dropped_and_the_failure_is_not() {
    let run = |pid, time, left| {
        without_noise(&format!(
            "2027-01-02T10:00:{pid}Z pid={pid} thread 'a' ({pid}) panicked at /tmp/.tmp{pid}/x\nleft: {left}\n\
             1 failed in {time}s\n✕ adds ({pid} ms)\n<Date at 0x7f00aa{pid}00>"
        ))
    };
    assert_eq!(run(11, "0.12", 52), run(47, "10.5", 52));
    assert_ne!(run(11, "0.12", 52), run(11, "0.12", 53));
    assert_eq!(without_noise("test a ... ok\ntest b ... FAILED"), without_noise("test b ... FAILED\ntest a ... ok"));
}

#[test]
fn junit_cases_are_counted_and_named() {
    let xml = r#"<?xml version="1.0"?><testsuites tests="99"><testsuite>
        <testcase classname="t" name="a &amp; b"/>
        <testcase classname="t" name="c"><failure message="no">trace</failure></testcase>
        <testcase classname="t" name="d"><skipped/></testcase></testsuite></testsuites>"#;
    let report = read_junit(xml.as_bytes()).unwrap();
    assert_eq!(report.counts, TestCounts { passed: 1, failed: 1, skipped: 1 });
    assert!(report.passed.contains("t::a & b") && report.failed.contains("t::c"));
    let pytest = read_junit(&include_bytes!("../../../tests/runner-output/pytest.xml")[..]).unwrap();
    assert_eq!(pytest.counts, TestCounts { passed: 2, failed: 1, skipped: 1 });
    assert!(read_junit(xml.split_inclusive("/>").next().unwrap().as_bytes()).is_err(), "it is cut short");
    assert!(read_junit("<a></b>".as_bytes()).is_err());
}

#[test]
fn a_pass_is_held_to_the_baseline() {
    let cargo = |tests: &[(&str, &str)]| {
        let count = |word| tests.iter().filter(|(_, verdict)| *verdict == word).count();
        let lines: String = tests.iter().map(|(name, verdict)| format!("test {name} ... {verdict}\n")).collect();
        let (passed, failed, ignored) = (count("ok"), count("FAILED"), count("ignored"));
        scan(&format!("{lines}test result: ok. {passed} passed; {failed} failed; {ignored} ignored;"), "").tests
    };
    let floor = cargo(&[("a", "ok"), ("b", "FAILED")]).unwrap().floor();
    let shortfall = |tests| floor.shortfall(cargo(tests).as_ref()).unwrap_or_default();
    assert_eq!(shortfall(&[("a", "ok"), ("b", "ok"), ("c", "ok")]), "");
    assert_eq!(shortfall(&[("a", "ok"), ("b", "ignored"), ("c", "ok")]), "failed at the baseline and now skipped: b");
    assert_eq!(shortfall(&[("a", "ok"), ("c", "ok")]), "failed at the baseline and now gone: b");
    assert_eq!(shortfall(&[("b", "ok")]), "the baseline ran 2 tests, and now 1 pass");
    assert!(floor.shortfall(None).is_some());
}

/// Real output, for a suite in which `days` and `months` pass, `weeks` fails and `leap` is skipped.
macro_rules! outputs {
    ($($name:literal),*) => {
        [$(($name, scan(include_str!(concat!("../../../tests/runner-output/", $name, ".txt")), ""))),*]
    };
}

#[test]
fn each_runner_is_counted_and_its_failure_named() {
    for (runner, found) in outputs![
        "pytest",
        "pytest-q",
        "pytest-v",
        "unittest",
        "unittest-v",
        "cargo",
        "cargo-q",
        "nextest",
        "jest",
        "jest-v",
        "vitest",
        "vitest-v",
        "node",
        "go-v",
        "go-json"
    ] {
        let report = found.tests.expect(runner);
        assert_eq!(report.counts, TestCounts { passed: 2, failed: 1, skipped: 1 }, "{runner}");
        let failed: Vec<_> = report.failed.iter().map(|name| name.to_lowercase().contains("weeks")).collect();
        assert!(failed == [true] || runner == "node", "{runner}: {report:?}");
        assert!(report.named_passes == 2 || !runner.ends_with("-v"), "{runner}: {report:?}");
        assert!(headline(&found.detail).to_lowercase().contains("weeks") || runner == "go-json", "{runner}");
    }
}

#[test]
fn a_filter_that_matches_nothing_ran_nothing() {
    for (runner, found) in
        outputs!["pytest-none", "unittest-none", "cargo-none", "nextest-none", "jest-none", "vitest-none", "go-none"]
    {
        assert!(found.tests.expect(runner).ran_nothing(), "{runner}");
    }
}

#[test]
fn output_that_only_resembles_a_summary_is_none() {
    for line in ["  3 pending", "# fail 0", "2 errors", "No tests were harmed", "Ran 3 jobs in 2s\nOK"] {
        assert_eq!(scan(line, "").tests, None, "{line}");
    }
    assert_eq!(scan("# tests 2\n# pass  2\n# fail  0", "").tests.unwrap().counts.passed, 2);
}

#[test]
fn passes_that_go_does_not_count_are_no_shortfall() {
    let [baseline, now] = outputs!["go", "go-pass"].map(|(runner, found)| found.tests.expect(runner));
    assert!(baseline.failed.contains("TestWeeks") && !now.ran_nothing());
    assert_eq!(baseline.floor().shortfall(Some(&now)), None);
}
