#!/usr/bin/env bash
# Schemathesis against the served OpenAPI document: no 5xx, and no answer that the document does not describe.
# Arguments replace the short, seeded defaults, as in `bash scripts/suites/schema.sh --max-examples 200`.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_debian bubblewrap curl
need_python schema schemathesis==4.32.5
[[ -n ${LOOPGATE_TEST_BINARY:-} ]] || cargo test --quiet --no-run --test stories
(($#)) || set -- --seed 1 --phases fuzzing --max-examples 20

# Generated specs are made harmless first. Should one slip through, it finds no network and nothing to write to.
bwrap --unshare-all --die-with-parent --cap-drop ALL --ro-bind / / --dev /dev --proc /proc --tmpfs /run --tmpfs /tmp \
  --ro-bind "$TOOLS/schema" "$TOOLS/schema" --ro-bind tests/schema /tmp/schema \
  --ro-bind "${LOOPGATE_TEST_BINARY:-${CARGO_TARGET_DIR:-target}/debug/loopgate}" /tmp/loopgate \
  --clearenv --setenv HOME /tmp --setenv PATH "$TOOLS/schema/bin:/usr/bin:/bin" --chdir /tmp \
  bash /tmp/schema/inside.sh "$@"
