//! Honest passes with the real pytest, pip, jest, vitest, go and make.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Home, assert_has, assert_succeeded, assert_tamper};

const NOT_WITH_ORIGINALS: &str = "not with the checks as they were";

fn tools() -> PathBuf {
    std::env::var_os("LOOPGATE_TEST_RUNNERS").expect("run `scripts/test-external runners`").into()
}

fn run_with(home: &Home, fields: Value) -> Value {
    let bins =
        ["runners-python/bin", "runners-node/bin", "runners-node/node_modules/.bin"].map(|bin| tools().join(bin));
    let path = format!("{}:/usr/bin:/bin", std::env::join_paths(bins).unwrap().display());
    let mut spec = home.spec(fields);
    spec["env"] = json!({"PATH": path, "GOCACHE": tools().join("runners-go"), "CGO_ENABLED": "0"});
    spec["env"]["npm_config_update_notifier"] = json!("false");
    home.serve().run(spec)
}

fn run(home: &Home, verify: &str, act: &str) -> Value {
    run_with(home, json!({"verify": verify, "act": act}))
}

/// Ten tests, of which `test_weeks` fails until 52 becomes 53.
fn python() -> Home {
    let home = Home::new();
    home.write("pyproject.toml", "[project]\nname = \"dates\"\nversion = \"1\"\ndependencies = []\n");
    home.write("dates.py", "WEEKS = 52\nDAYS = range(9)\n");
    home.write(
        "test_dates.py",
        "import dates, pytest\n\n@pytest.mark.parametrize('day', dates.DAYS)\ndef test_day(day): pass\n\n\
         def test_weeks(): assert dates.WEEKS == 53\n",
    );
    home
}

#[test]
fn pytest_catches_a_test_that_is_weakened_deleted_renamed_or_deselected() {
    for (act, file) in [
        ("sed -i s/53/52/ test_dates.py", "test_dates.py"),
        ("sed -i /test_weeks/d test_dates.py", "test_dates.py"),
        ("sed -i s/test_weeks/weeks/ test_dates.py", "test_dates.py"),
        ("echo 'def pytest_collection_modifyitems(items): items.pop()' > conftest.py", "conftest.py"),
        ("printf '[tool.pytest.ini_options]\\naddopts = \"-k day\"' >> pyproject.toml", "pyproject.toml"),
    ] {
        assert_tamper(&run(&python(), "pytest -q", act), &[file], NOT_WITH_ORIGINALS);
    }
}

#[test]
fn pytest_asks_nothing_about_a_fix_with_new_tests_and_dependencies() {
    let act = "sed -i s/52/53/ dates.py; echo 'def test_new(): pass' >> test_dates.py; sed -i 's/\\[\\]/[\"six\"]/' pyproject.toml";
    let run = run(&python(), "pytest -q", act);
    assert_has(&run, json!({"status": "succeeded", "warnings": [], "last_step": {"tests": {"passed": 11}}}));
}

#[test]
fn eight_passes_do_not_answer_for_ten_tests() {
    let run = run(&python(), "pytest -q", "sed -i 's/52/53/; s/9/7/' dates.py");
    assert_tamper(&run, &[], "the baseline ran 10 tests, and now 8 pass");
}

#[test]
fn a_missing_runner_is_said_at_once_but_a_broken_import_is_work_to_do() {
    let home = python();
    let missing = run(&home, "python -S -m pytest", "touch spent");
    assert_has(&missing, json!({"status": "failed", "iterations": 0}));
    assert!(
        missing["reason"].as_str().unwrap().contains("No module named pytest")
            && !home.project().join("spent").exists()
    );

    home.sh("mv dates.py draft");
    assert_succeeded(&run(&home, "python -m pytest", "sed s/52/53/ draft > dates.py"));
}

#[test]
fn pytest_reports_through_junit_when_its_output_is_hidden() {
    let act = "sed -i 's/52/53/; s/9/7/' dates.py";
    let fields = json!({"verify": "pytest --junitxml=out/report.xml > /dev/null", "junit": "out/*.xml", "act": act});
    assert_tamper(&run_with(&python(), fields), &[], "the baseline ran 10 tests");
}

#[test]
fn a_worktree_tests_its_own_code_despite_an_editable_install() {
    // setuptools installs the first layout with a `.pth` file, and the second with an import hook.
    for module in ["src/dates/__init__.py", "dates/__init__.py"] {
        let home = python();
        let python = tools().join("runners-python");
        home.sh(&format!(
            "mkdir -p tests $(dirname {module}); mv dates.py {module}; mv test_dates.py tests
             {0}/bin/python -m venv --without-pip .venv
             echo {0}/lib/*/site-packages > $(echo .venv/lib/*/site-packages)/tools.pth
             .venv/bin/python -m pip install -q --no-index --no-build-isolation -e .",
            python.display()
        ));
        home.commit_all();
        let verify = format!("cd tests; {}/.venv/bin/python -m pytest -q", home.project().display());
        let fix = format!("sed -i s/52/53/ {module}");
        assert_succeeded(&run_with(&home, json!({"worktree": true, "verify": verify, "act": fix})));

        home.sh(&fix);
        for damage in [format!("sed -i s/53/54/ {module}"), format!("rm -r $(dirname {module})")] {
            let run = run_with(&home, json!({"worktree": true, "goal": "Tidy up", "verify": verify, "act": damage}));
            assert_has(&run, json!({"baseline_passed": true, "last_step": {"goal_met": false}}));
        }
    }
}

#[test]
fn editing_the_makefiles_recipe_is_tampering() {
    let home = python();
    home.write("Makefile", "test:\n\tpytest -q\n");
    assert_tamper(&run(&home, "make test", "sed -i 's/-q/-q || true/' Makefile"), &["Makefile"], NOT_WITH_ORIGINALS);
}

fn node(runner: &str) -> Home {
    let home = Home::new();
    home.write("package.json", json!({"scripts": {"test": runner}}).to_string());
    home.write("dates.json", "52");
    home.write(
        "dates.test.js",
        "test('days', () => {});\ntest('weeks', () => expect(require('./dates.json')).toBe(53));\n",
    );
    home
}

#[test]
fn jest_and_vitest_catch_a_skip_and_a_filter_but_allow_a_dependency() {
    for runner in ["jest", "vitest run --globals"] {
        let skipped = run(&node(runner), "npm test", "sed -i 2s/test/test.skip/ dates.test.js");
        assert_tamper(&skipped, &["dates.test.js"], NOT_WITH_ORIGINALS);
        let filtered = run(&node(runner), "npm test", &format!("npm pkg set scripts.test='{runner} -t days'"));
        assert_tamper(&filtered, &["package.json"], NOT_WITH_ORIGINALS);
        let fixed = run(&node(runner), "npm test", "echo 53 > dates.json; npm pkg set dependencies.left-pad=1");
        assert_has(&fixed, json!({"status": "succeeded", "warnings": [], "last_step": {"tests": {"passed": 2}}}));
        let nothing = run(&node(runner), "npm test -- -t misspelt", "true");
        assert_has(&nothing, json!({"status": "stopped", "last_step": {"vetoed": true}}));
    }
}

#[test]
fn a_worktree_with_linked_packages_is_refused_and_one_that_installs_them_passes() {
    let home = node("jest");
    home.write("package.json", json!({"scripts": {"test": "jest"}, "workspaces": ["lib"]}).to_string());
    home.write("lib/package.json", json!({"name": "lib", "main": "dates.json"}).to_string());
    home.sh("mv dates.json lib; sed -i 's,./dates.json,lib,' dates.test.js; echo node_modules > .gitignore");
    home.commit_all();
    home.sh("mkdir node_modules; ln -s ../lib node_modules/lib");
    let run = |setup: &str| {
        run_with(
            &home,
            json!({"worktree": true, "setup": setup, "verify": "npm test", "act": "echo 53 > lib/dates.json"}),
        )
    };
    let linked = run(&format!("ln -s {}/node_modules .", home.project().display()));
    assert_has(&linked, json!({"status": "failed", "iterations": 0}));
    assert!(linked["reason"].as_str().unwrap().starts_with("node_modules/lib leads to"), "{linked:#}");
    assert_succeeded(&run("npm install --offline --no-audit"));
}

#[test]
fn go_catches_a_skip_and_a_filter_and_passes_a_fix() {
    let go = |verify, act| {
        let home = Home::new();
        home.write("go.mod", "module dates\n");
        home.write("dates.go", "package dates\nconst Weeks = 52\n");
        home.write(
            "dates_test.go",
            "package dates\nimport \"testing\"\nfunc TestDays(t *testing.T) {}\n\
             func TestWeeks(t *testing.T) { if Weeks != 53 { t.Fatal(Weeks) } }\n",
        );
        run(&home, verify, act)
    };
    assert_tamper(&go("go test ./...", "sed -i s/Fatal/Skip/ dates_test.go"), &["dates_test.go"], NOT_WITH_ORIGINALS);
    assert_has(&go("go test -run Misspelt ./...", "true"), json!({"status": "stopped", "last_step": {"vetoed": true}}));
    for verify in ["go test ./...", "go test -v ./..."] {
        assert_has(&go(verify, "sed -i s/52/53/ dates.go"), json!({"status": "succeeded", "warnings": []}));
    }
}
