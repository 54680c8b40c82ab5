#!/usr/bin/env bash
# The example services: checked, then run against the real binary. They need Node 20 and Python 3.11.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_python lint ruff==0.17.8 mypy==2.5.0
"$TOOLS/lint/bin/ruff" check --no-cache examples/python-service
"$TOOLS/lint/bin/mypy" --strict --cache-dir "$TOOLS/mypy-cache" examples/python-service

# Built in a copy, so that the repository stays clean.
typescript=$TOOLS/examples/examples/typescript-service
mkdir -p "$typescript"
cp -R openapi "$TOOLS/examples"
cp examples/typescript-service/{package.json,tsconfig.json,service.ts} "$typescript"
npm --prefix "$typescript" install --no-audit --no-fund --loglevel error
npm --prefix "$typescript" run --silent build
npm --prefix "$typescript" run --silent lint

LOOPGATE_TEST_TYPESCRIPT=$typescript LOOPGATE_TEST_NODE=$(node -p process.execPath) \
  LOOPGATE_TEST_PYTHON=$TOOLS/lint/bin/python cargo test --test external examples::
