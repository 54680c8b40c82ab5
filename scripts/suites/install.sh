#!/usr/bin/env bash
# Installs the packaged crate outside the checkout, and runs the README's commands with that binary.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_debian curl make
checkout=$PWD target=${CARGO_TARGET_DIR:-$PWD/target} work=$(mktemp -d)
trap 'kill "${server:-}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT

cargo package --quiet --locked --no-verify --allow-dirty
tar -xzf "$target"/package/loopgate-*.crate -C "$work"
# A debug build in the shared folder, since a release build takes longer than all the tests.
cargo install --quiet --locked --debug --path "$work"/loopgate-* --root "$work" --target-dir "$target"

# In place of Claude Code: it does some work, and prints what the real program once printed.
cat >"$work/bin/claude" <<AGENT
#!/bin/sh
cat >/dev/null
touch done "change-\$\$"
cat "$checkout/tests/agents/transcripts/claude/success.jsonl"
AGENT
chmod +x "$work/bin/claude"
mkdir "$work/home" "$work/project"
cd "$work/project"
as_user=(env -i HOME="$work/home" TMPDIR="$work/home" PATH="$work/bin:/usr/bin:/bin")
printf 'test:\n\ttest -f done\n' >Makefile
echo '- [ ] Finish the work' >TODO.md
"${as_user[@]}" sh -c 'git init -q && git add . && git -c user.name=tester -c user.email=tester@example.com commit -qm start'

"${as_user[@]}" loopgate serve --listen 127.0.0.1:0 >"$work/out" 2>/dev/null &
server=$!
until url=$(grep -om1 'http://[0-9.:]*' "$work/out"); do
  kill -0 "$server"
  sleep 0.05
done

# shellcheck disable=SC2016 # The backticks are Markdown's.
sed -n '/^## Try it/,/^## Speed/p' "$checkout/README.md" | sed -n '/^```sh/,/^```/{/^```/!p}' |
  sed "s|http://127.0.0.1:7700|$url|" >"$work/readme.sh"
"${as_user[@]}" sh -e "$work/readme.sh" </dev/null >"$work/said" 2>&1 || { cat "$work/said"; exit 1; }
grep -q '"key":"finish-0"' "$work/said"
[[ -e 'done' && -z $(git status --porcelain) && $(git branch | wc -l) -ge 3 ]]
"${as_user[@]}" curl -fsS -H "Authorization: Bearer $("${as_user[@]}" loopgate token)" "$url/" >"$work/page"
grep -q 'echo shipped' "$work/page"
echo "the installed binary ran the README's commands and served the page"
