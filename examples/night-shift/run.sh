#!/bin/sh
# A night's work in a scratch repository: two tasks land, one is parked, and one is blocked by it.
# With a real agent, replace --act with `--agent claude`.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$(dirname "$0")" "$scratch/project"
cd "$scratch/project"
git init -q
git add .
git -c user.name=example -c user.email=example@example.com commit -qm "Start the project"

# shellcheck disable=SC2016 # The check's own shell expands $script.
loopgate --data "$scratch/data" queue run TODO.md --name tonight \
  --act 'sh agent.sh' --verify 'for script in *.sh; do sh -n "$script" || exit 1; done' \
  --max-iterations 2 --max-attempts 2 --retry-after 0 --cost-budget 1 --until 07:00 ||
  [ $? -eq 5 ] # A parked task waits for a person.
git --no-pager log --stat --format=%s HEAD..loopgate/tonight
