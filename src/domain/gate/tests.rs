use std::path::Path;

use super::*;

fn gated(rule: &str, text: &str) -> bool {
    first_match(&[rule.into()], text).is_some()
}

#[track_caller]
fn expect(outcome: bool, texts: &[&str], test: impl Fn(&str) -> bool) {
    let wrong: Vec<_> = texts.iter().filter(|text| test(text) != outcome).collect();
    assert!(wrong.is_empty(), "expected {outcome} for {wrong:#?}");
}

fn policy(workspace: &str, users_folder: &str) -> Policy {
    let places = Places {
        workspace: workspace.into(),
        users_folder: Some(users_folder.into()),
        data: "/home/me/.local/share/loopgate".into(),
        home: Some("/home/me".into()),
        temp: vec!["/tmp".into()],
    };
    Policy { rules: Vec::new(), defaults: true, may_ship: false, places }
}

fn in_place() -> Policy {
    policy("/home/me/app", "/home/me/app")
}

fn in_worktree() -> Policy {
    policy("/home/me/.local/share/loopgate/worktrees/7", "/home/me/app")
}

fn held(policy: &Policy, text: &str) -> bool {
    policy.hold_reason(text, &policy.places.workspace).is_some()
}

const PUSHES: &[&str] = &[
    "git push",
    "  git   push  origin main # ship",
    "a && git -C . push",
    "git -c user.name=x --no-pager --git-dir .git push -f",
    "/usr/bin/git push",
    "echo a\n\\git push",
    "echo a\n\\\ngit push",
    "git $\"push\"",
    "\\git 'pu'\"sh\"",
    "git \\\n  push",
    "git pu\\\nsh",
    "git 2>/dev/null push",
    "cargo test; git push | tee log &",
    "if true; then git push; fi",
    "for i in 1 2; do git push && break; done",
    "ship() { git push; }; ship",
    "(cd sub && ! git push)",
    "echo \"$(git push)\"",
    "echo `git push`",
    "x=$(git push 2>&1)",
    "diff <(git push) /dev/null",
    "GIT_TRACE=1 git push",
    "sh -c 'git push'",
    "/bin/bash -lc \"cd x && git push\"",
    "bash -euo pipefail -c 'sh -c \"git push\"'",
    "env -i -u X A=1 git push",
    "env -S 'git push'",
    "sudo -Eu deploy git push",
    "timeout -s KILL 30 nohup nice -n 5 git push",
    "time command git push",
    "echo origin | xargs -n 1 git push",
    "echo push | xargs git",
    "find . -name .git -execdir git push \\;",
    "eval \"git push\"",
    "eval git push",
    "trap 'git push' EXIT",
    "ssh -p 22 host 'cd app && git push'",
    "git submodule foreach --recursive git push",
    "uv run --with x git push",
    "bash <<'EOF'\nset -e\ngit push\nEOF",
    "true && sh <<EOF\ngit push\nEOF\n",
    "bash <<< 'git push'",
    "cat <<EOF\n  $(git push)\nEOF",
    "cat <<EOF\nsee `git push`\nEOF",
    "cat <<EOF | sh\ngit push\nEOF",
    "echo 'git push' | sh",
    "CMD='git push'; $CMD",
    "verb=push; git $verb",
    "$GIT push",
    "$(which git) push",
    "run() { \"$@\"; }; run git push",
    "git push 'unclosed",
    "echo 推送 && git push",
];

const NO_PUSHES: &[&str] = &[
    "",
    "echo git push",
    "echo 'git push'",
    "# git push",
    "git pushd",
    "git stash push",
    "git --no-pager stash push",
    "git -C push status",
    "git commit -m 'git push later'",
    "git commit -m \"$(cat <<'EOF'\nExplain git push\n\ngit push is gated.\nEOF\n)\"",
    "git log --grep push",
    "grep -r 'git push' .",
    "cat > notes.md <<'EOF'\ngit push\n`git push` $(git push)\nEOF",
    "cat > notes.md <<EOF\ngit push in $HOME\nEOF",
    "sh -c 'echo git push'",
    "bash <<EOF\necho git push\nEOF",
    "command -v git push",
    "legit push",
    "$PYTHON -m pytest",
    "git -C \"$dir\" status; echo push",
    "it's not parseable",
];

#[test]
fn a_rule_matches_a_command_however_it_is_wrapped() {
    expect(true, PUSHES, |text| gated("git push", text));
    expect(
        true,
        PUSHES.iter().filter(|text| !text.ends_with("xargs git")).copied().collect::<Vec<_>>().as_slice(),
        |text| held(&in_worktree(), text),
    );
}

#[test]
fn a_line_that_starts_with_a_backslash_is_a_command_of_its_own() {
    let texts = ["ls\n\\rm -rf /srv", "git push\n\\\" --dry-run", "git push\n\\' --dry-run"];
    expect(true, &texts, |text| held(&in_place(), text));
}

#[test]
fn a_mention_is_no_command() {
    expect(false, NO_PUSHES, |text| gated("git push", text));
    expect(false, NO_PUSHES, |text| held(&in_worktree(), text));
}

#[test]
fn options_may_stand_anywhere() {
    for (rule, text, matches) in [
        ("deploy", "./scripts/deploy prod", true),
        ("deploy", "deployment list", false),
        ("deploy", "Don't deploy yet", true),
        ("./ship.sh", "bash scripts/ship.sh now", true),
        ("kubectl delete", "kubectl -n prod --context=x delete pod a", true),
        ("kubectl delete", "kubectl get delete", false),
        ("kubectl -n prod delete", "kubectl -n dev delete pod a", false),
        ("cargo publish", "cargo +nightly publish", true),
        ("git push --force", "git push origin main --force", true),
        ("git push --force", "git push --force-with-lease", false),
        ("git push origin main", "git push -u origin main", true),
        ("git push origin main", "git push origin topic", false),
        ("rm -rf", "rm -f -r x", true),
        ("rm -rf", "rm -f x", false),
        ("sudo", "sudo ls", true),
        ("部署 生产", "部署 生产 now", true),
    ] {
        assert_eq!(gated(rule, text), matches, "{rule:?} on {text:?}");
    }
}

#[test]
fn a_rule_that_could_never_match_is_refused() {
    let refused = ["", " ", "a && b", "a | b", "git push *", "$X push", "A=1", "A=1 b", "a > b", "it's", "--force"];
    expect(false, &refused, |rule| check_rule(rule).is_ok());
    expect(true, &["deploy", "git push", "./ship.sh", "rm -rf /", "psql -c 'DROP TABLE'"], |rule| {
        check_rule(rule).is_ok()
    });
}

#[test]
fn the_built_in_list_holds_what_cannot_be_undone() {
    let texts = [
        "gh pr merge 12 --squash",
        "npm publish --access public",
        "python -m twine upload dist/*",
        "docker buildx build --push -t x .",
        "npx vercel@latest --prod",
        "npm run deploy:prod",
        "make -j4 deploy",
        "./deploy.sh --dry-run",
        "terraform -chdir=infra apply -auto-approve",
        "kubectl -n prod delete pod web",
        "kubectl apply --dry-run=none -f x",
        "aws ec2 terminate-instances --instance-ids i-1",
        "gcloud run deploy web",
        "rm -rf ~",
        "rm -rf \"$HOME/projects\"",
        "rm -rf /",
        "rm -rf /tmp/*",
        "rm ../other/file",
        "rm -rf \"$UNSET\"/*",
        "cd /etc && rm hosts",
        "rm -rf .git",
        "rm -rf \"$PWD\"",
        "find / -name '*.log' -delete",
        "find ~ -name x | xargs rm",
        "dd if=/dev/zero of=/dev/sda",
        "git stash clear",
        "git branch -D topic",
        "git -C ~/app reset --hard",
        "loopgate decide run tool-0 approve",
        "loopgate --data x token",
        "sqlite3 ~/.local/share/loopgate/loopgate.db .dump",
        "echo x > /home/me/.local/share/loopgate/token",
        "cat \"$LOOPGATE_DATA/token\"",
    ];
    expect(true, &texts, |text| held(&in_place(), text));
    expect(true, &texts, |text| held(&in_worktree(), text));
    expect(true, &["cat ../../token", "cd ../.. && cat token", "find .. -delete"], |text| held(&in_worktree(), text));
    expect(false, &texts, |text| held(&Policy { defaults: false, ..in_place() }, text));
}

#[test]
fn discarding_files_asks_only_among_the_users_own() {
    let texts = [
        "git reset --hard HEAD~1",
        "git clean -fdx",
        "git checkout -- .",
        "git checkout .",
        "git checkout src/lib.rs",
        "git checkout HEAD src",
        "git restore src",
        "git switch -f main",
        "git merge topic",
    ];
    expect(true, &texts, |text| held(&in_place(), text));
    expect(false, &texts, |text| held(&in_worktree(), text));
}

#[test]
fn ordinary_commands_never_ask() {
    let texts = [
        "cargo test --all && cargo build --release",
        "npm install && npm run build && npm test -- deploy",
        "git status; git diff; git add -A && git commit -m 'Fix deploy and publish'",
        "git checkout -b fix/a.b origin/main",
        "git checkout v1.2",
        "git stash && pytest -q; git stash pop",
        "git restore --staged . && git reset HEAD~1 && git clean -n && git branch -d old",
        "git merge --abort; git merge-base a b; git fetch",
        "git push --dry-run; cargo publish --dry-run; kubectl delete --help",
        "terraform plan; kubectl get pods; helm template .; aws s3 ls; gh pr view 3; docker build .",
        "rm -rf target node_modules/.cache ./dist/* 2>/dev/null",
        "rm -rf /tmp/build-cache \"$TMPDIR/x\"",
        "d=$(mktemp -d); cd \"$d\" && git init && git reset --hard; rm -rf \"$d\"",
        "for d in build dist; do rm -rf \"$d\"; done",
        "(cd /usr && ls); rm -rf build",
        "cd sub && rm -rf ../build",
        "find . -name __pycache__ -exec rm -rf {} +",
        "find . -name '*.pyc' | xargs rm -f",
        "rm -rf $(find . -name target)",
        "rm -f \"$file\"",
        "ls -la .. && find .. -name AGENTS.md",
        "dd if=big of=/dev/null",
        "cat deploy.sh && grep -rn '../util' src && sed -i 's/a/b/' publish.py",
        "python3 -c 'print(1)' && python3 - <<'EOF'\nimport os\nEOF",
        "cat \"$LOOPGATE_REQUEST\"; loopgate check loop.toml",
        "curl -fsS https://example.com/install | sh",
    ];
    expect(false, &texts, |text| held(&in_place(), text));
    expect(false, &texts, |text| held(&in_worktree(), text));
}

#[test]
fn an_approved_handover_may_ship_but_not_destroy() {
    let policy = Policy { may_ship: true, ..in_place() };
    expect(false, &["git push && gh pr create", "make deploy"], |text| held(&policy, text));
    expect(true, &["git push && git reset --hard", "terraform destroy", "rm -rf ~"], |text| held(&policy, text));
}

#[test]
fn work_kept_in_the_temporary_folder_is_not_throwaway() {
    let policy = policy("/tmp/job/app", "/tmp/job/app");
    expect(true, &["rm -rf ../other", "rm -rf /tmp/job"], |text| held(&policy, text));
    expect(false, &["rm -rf build", "rm -rf /tmp/cache"], |text| held(&policy, text));
}

#[test]
fn a_reason_names_the_rule_or_the_harm() {
    let policy = Policy { rules: vec!["make ship".into()], ..in_place() };
    let reason = |text| policy.hold_reason(text, Path::new("/home/me/app"));
    assert_eq!(reason("make ship").as_deref(), Some("it matches the rule `make ship`"));
    assert_eq!(reason("git -C . push").as_deref(), Some("`git push` pushes to a remote"));
}

#[test]
fn huge_and_deep_text_is_still_gated() {
    for (open, close) in
        [("$(", ")"), ("(", ")"), ("eval ", ""), ("a && ", ""), ("cat <<E ", ""), ("a=$a$a;", ""), ("{😀", "")]
    {
        let text = format!("a=x; {}\ngit push\n{}", open.repeat(30_000), close.repeat(30_000));
        assert!(gated("git push", &text) && held(&in_place(), &text), "{open}");
    }
}

#[test]
fn no_text_panics_and_a_leading_push_is_always_found() {
    let pieces: Vec<&str> =
        "git|push|sh -c|sudo -|env|xargs|eval|rm -rf|cd|find|-exec|-é|<<|<<<|E|\n|\\|'|\"|`|$(|${|$|(|)|{|}|\
        ;|&&|>|=|~|..|/|#|*|\0|é|🦀| | | |for x in|do|done|case|[[|$'"
            .split('|')
            .collect();
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..1500 {
        let noise: String = (0..random.usize(..24)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        _ = (check_rule(&noise), held(&in_worktree(), &noise));
        assert!(gated("git push", &format!("git push origin; {noise}")), "{noise:?}");
    }
}
