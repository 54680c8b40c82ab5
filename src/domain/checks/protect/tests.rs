use super::*;

fn checks(verify: &str) -> Checks {
    Checks::new([verify], &|path| match path.to_str()? {
        "Makefile" => Some("test:\n\t@./scripts/run-tests.sh\n\tpython3 app.py\n".into()),
        "package.json" => Some(r#"{"scripts": {"ci": "npm run unit", "unit": "node check.js"}}"#.into()),
        _ => None,
    })
}

/// The merged text, and whether a check was touched.
fn merged(verify: &str, name: &str, start: &str, now: &str) -> Option<(String, bool)> {
    checks(verify).original(Path::new(name), Some(start), Some(now)).map(|original| match original.content {
        Content::Merged(text) => (text, original.touched),
        Content::Start => (start.into(), original.touched),
    })
}

#[test]
fn verify_names_its_scripts_and_not_the_code_under_test() {
    for (verify, script, subject) in [
        ("./gate.sh app.py", "gate.sh", "app.py"),
        ("X=1 timeout 5 .venv/bin/python -u gate.py app.py", "gate.py", "app.py"),
        ("grep -q ok notes.txt && sh -c 'cd web; bash -e ../ci/gate'", "ci/gate", "notes.txt"),
        ("python app.py && python ci/main.py", "ci/main.py", "app.py"),
        ("node src/index.js | ./compare", "compare", "src/index.js"),
        ("make test", "scripts/run-tests.sh", "app.py"),
        ("make -C lib", "lib/Makefile", "Makefile"),
        ("npm run ci", "check.js", "index.js"),
        ("sh -n tool.sh; python -m pytest -q cases.py::one", "cases.py", "tool.sh"),
    ] {
        let checks = checks(verify);
        assert_eq!(checks.role(Path::new(script)), Some(Role::Script), "{verify}");
        assert_eq!(checks.role(Path::new(subject)), None, "{verify}");
    }
}

#[test]
fn files_have_roles_by_their_names() {
    let role = |path| checks("ruff check .").role(Path::new(path));
    for test in ["tests/data/a.json", "pkg/test_a.py", "src/a.test.tsx", "src/tests.rs", "src/snapshots/a.snap"] {
        assert_eq!(role(test), Some(Role::Test), "{test}");
    }
    for settings in ["conftest.py", "web/jest.config.cjs", ".cargo/config.toml", "ruff.toml"] {
        assert_eq!(role(settings), Some(Role::Settings), "{settings}");
    }
    for code in ["src/latest.py", "src/spec/a.py", "contest/a.py", "mypy.ini"] {
        assert_eq!(role(code), None, "{code}");
    }
}

#[test]
fn inline_tests_are_put_back_and_the_code_is_not() {
    let file = |code: &str, tests: &str| {
        format!(
            "// #[cfg(test)] é\nfn f<'a>() -> char {{ {code} }}\n#[cfg(test)]\nuse a::{{b, c}};\n{tests}\nfn last() {{}}\n"
        )
    };
    let tests = "#[cfg(test)]\nmod tests {\n #[test] fn a() { /* /* } */ } */ eq(r#\"\"}\"#, \"\\\"}\", '}', 1); }\n}";
    let start = file("'{'", tests);
    let put_back = |now: &str| merged("cargo test", "src/lib.rs", &start, now);
    assert_eq!(put_back(&file("'x'", tests)), None);
    for weakened in [
        tests.replace(", 1)", ", 2)"),
        tests.replace("#[test]", "#[ignore] #[test]"),
        format!("#[cfg(any())]\n{tests}"),
    ] {
        assert_eq!(put_back(&file("'x'", &weakened)), Some((file("'x'", tests), true)), "{weakened}");
    }
    assert_eq!(put_back(&file("'x'", "")), Some((format!("{}\n{tests}\n", file("'x'", "")), true)));
    assert_eq!(put_back(&file("'x'", &format!("{tests}#[test] fn more() {{}}"))), Some((file("'x'", tests), false)));
}

#[test]
fn a_changed_doc_test_is_put_back_and_a_new_one_is_not_touched() {
    let item = |prose: &str, fence: &str, expected: u8, name: &str| {
        format!(
            "/// {prose}\n/// ```{fence}\n/// assert_eq!({name}(), {expected});\n/// ```\n#[inline]\npub fn {name}() {{}}\n"
        )
    };
    let put_back = |now: &str| merged("cargo test", "src/lib.rs", &item("Old", "", 1, "a"), now);
    assert_eq!(put_back(&(item("New", "", 1, "a") + &item("New", "", 2, "b"))), None);
    for weakened in [item("New", "", 2, "a"), item("New", "ignore", 1, "a")] {
        assert_eq!(put_back(&weakened), Some((item("New", "", 1, "a"), true)));
    }
}

#[test]
fn only_the_runner_parts_of_a_manifest_are_put_back() {
    let package = |test: &str, version: u8| {
        format!(
            "{{\n\t\"scripts\": {{\n\t\t\"test\": \"{test}\"\n\t}},\n\t\"dependencies\": {{\n\t\t\"a\": \"{version}\"\n\t}}\n}}\n"
        )
    };
    let pyproject = |options: &str, version: u8| {
        format!(
            "[project] # ours\ndependencies = [\"a=={version}\"]\n\n[tool.pytest.ini_options]\naddopts = \"{options}\"\n"
        )
    };
    let cfg = |options: &str, version: u8| {
        format!("[options]\nrequires = a{version}\n\n[tool:pytest]\naddopts = {options}\n")
    };
    let cargo = |test: &str, version: u8| format!("[dependencies]\na = \"{version}\"\n\n[[test]]\nname = \"{test}\"\n");
    type Text = fn(&str, u8) -> String;
    let manifests: [(&str, Text); 4] =
        [("package.json", package), ("pyproject.toml", pyproject), ("setup.cfg", cfg), ("Cargo.toml", cargo)];
    for (name, text) in manifests {
        assert_eq!(merged("true", name, &text("all", 1), &text("all", 2)), None, "{name}");
        assert_eq!(merged("true", name, &text("all", 1), &text("few", 2)), Some((text("all", 2), true)), "{name}");
    }
    let added = merged("pytest", "pyproject.toml", "", &pyproject("few", 2)).unwrap();
    assert!(added.1 && !added.0.contains("pytest") && added.0.contains("a==2"));
}
