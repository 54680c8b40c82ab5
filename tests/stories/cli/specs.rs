//! Spec files and flags: `check`, `init` and `schema`.

use serde_json::{Value, json};

use super::{assert_in_order, exits, typed};
use crate::support::{Home, assert_has};

#[test]
fn an_error_points_at_its_line_and_nothing_is_stored() {
    let home = Home::new();
    let cases = [
        (
            "a.toml",
            "\u{feff}verify = 'x'\r\n[stop]\r\nmax_iteration = 3\r\n",
            "did you mean `max_iterations`",
            "a.toml:3:1",
        ),
        ("b.TOML", "goal = '先'\nverify = ['x', ' ']", "blank", "b.TOML:2:16"),
        ("c.toml", "verify = 'x'\n[stop]\ngoal = 'g'", "belongs at the top", "c.toml:3:1"),
        ("d.toml", "\nverify = 'x", "not valid TOML", "d.toml:2:"),
        ("e.JSON", "{\"verify\": \"x\",\n \"stop\": {\"timeout\": \"soon\"}}", "not a duration", "e.JSON:2:22"),
        ("f", "{\"verify\": \"x\",\n \"act\": {\"agnt\": 1}}", "did you mean `agent`", "f:2:10"),
        ("g.json", "{\n\"verify\": }", "not valid JSON", "g.json:2:11"),
        ("h.toml", "", "h.toml: verify", "is required"),
    ];
    for (file, text, cause, place) in cases {
        home.write(file, text);
        for command in ["check", "run"] {
            assert_in_order(&typed(&home, &format!("{command} {file}"), 64).err, &[cause, place]);
        }
    }
    home.write("wide.toml", "\u{feff}verify = 'x'".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    home.write("fine.toml", "verify = 'x'");
    let refusals = [
        ("check wide.toml", "save it as UTF-8"),
        ("check /dev/zero", "4 MiB"),
        ("check nowhere.toml", "cannot read nowhere.toml"),
        ("check fine.toml --workdir nowhere", "--workdir: there is no folder"),
        ("run fine.toml --goal ' '", "--goal: is blank"),
        ("run fine.toml -n -1", "--max-iterations"),
        ("run fine.toml --log fine.toml", "overwrite the spec"),
        ("run fine.toml --model small", "--agent"),
        ("run --verfy x", "--verify"),
        ("run", "loopgate init"),
    ];
    for (line, cause) in refusals {
        assert_in_order(&typed(&home, line, 64).err, &[cause]);
    }
    typed(&home, "check fine.toml", 0);
    assert!(!home.data().exists());
}

#[test]
fn flags_override_the_file_and_its_workdir_starts_at_its_folder() {
    let home = Home::new();
    let spec = "workdir = '.'\nverify = 'x'\nact = {agent = 'codex', timeout = 9}\ngate.on = ['deploy']\n[stop]\ntimeout = 5\nmax_iterations = 3";
    home.write("sub/spec.toml", spec);
    let flags =
        "--verify a --verify b --model s --model l -n 4 --state '*.py' --gate ship --set interval=2m --set env.N=1";
    let ladder =
        json!([{"agent": "codex", "model": "s", "timeout": 9}, {"agent": "codex", "model": "l", "timeout": 9}]);
    assert_has(
        &typed(&home, &format!("check --json --config sub/spec.toml {flags}"), 0).json(),
        json!({"workdir": home.project().join("sub"), "verify": ["a", "b"], "act": ladder, "watch": "*.py", "interval": 120,
               "gate": {"on": ["deploy", "ship"]}, "env": {"N": "1"}, "stop": {"timeout": 5, "max_iterations": 4, "stalled": 2}}),
    );
    home.write("sub/bare.toml", "verify = 'x'");
    assert_has(&typed(&home, "check --json sub/bare.toml", 0).json(), json!({"workdir": home.project()}));
}

#[test]
fn the_plan_gives_the_worst_case_and_names_credentials_without_their_values() {
    let home = Home::new();
    let mut check = home.loopgate();
    check.args(["check", "--agent", "codex", "--verify", "x", "--cost-budget", "2.5"]).env("SHOP_API_KEY", "hunter2");
    let said = exits(0, check.output().unwrap());
    assert_in_order(&said.out, &["token_budget 5000000", "worst case   $2.50", "agent sees   SHOP_API_KEY\n"]);
    assert!(!said.out.contains("hunter2"));
}

#[test]
fn init_knows_each_toolchain_and_never_overwrites() {
    let cases = [
        ("Cargo.toml Cargo.lock package.json", json!("cargo test"), json!("cargo fetch --locked")),
        ("pyproject.toml uv.lock", json!("uv run --frozen pytest -q"), json!("uv sync --frozen")),
        ("test_it.py", json!("python3 -m pytest -q"), Value::Null),
        ("package.json package-lock.json", json!("npm test"), json!("npm ci")),
        ("go.mod go.sum Cargo.toml", json!(["cargo test", "go test -v ./..."]), json!("go mod download")),
        ("README", json!("make test"), Value::Null),
    ];
    for (files, verify, setup) in cases {
        let home = Home::new();
        home.sh(&format!("touch {files}; git init -q; git add .; git commit -qm start"));
        typed(&home, "init", 0);
        let spec = typed(&home, "check --json", 0).json();
        assert_eq!((&spec["verify"], &spec["setup"], &spec["worktree"]), (&verify, &setup, &json!(true)));
    }
    let home = Home::new();
    typed(&home, "init --agent gemini", 0);
    assert!(typed(&home, "init", 1).err.contains("exists"));
    let spec = typed(&home, "check --json", 0).json();
    assert_eq!((&spec["act"]["agent"], &spec["worktree"]), (&json!("gemini"), &Value::Null));
}

#[test]
fn the_schema_stands_alone_and_a_spec_may_name_it() {
    let home = Home::new();
    let said = typed(&home, "schema", 0);
    let schema = said.json();
    assert_has(&schema, json!({"required": ["verify"], "additionalProperties": false}));
    let references: Vec<_> =
        said.out.split("\"$ref\": \"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(!references.is_empty());
    for pointer in references {
        assert!(schema.pointer(pointer).is_some_and(Value::is_object), "{pointer}");
    }
    home.write("spec.json", r#"{"$schema": "schema.json", "verify": "x"}"#);
    typed(&home, "check spec.json", 0);
}
