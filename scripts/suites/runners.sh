#!/usr/bin/env bash
# Honest passes with the real pytest, pip, jest, vitest, go and make. It needs Node 20 and Python 3.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_debian make golang-go
need_python runners-python pytest==9.2.0 setuptools==84.2.1
need_node runners-node jest@30.5.2 vitest@4.1.12
mkdir -p "$TOOLS/runners-node/bin"
ln -sf "$(node -p process.execPath)" "$TOOLS/runners-node/bin/node"
ln -sf "$(command -v npm)" "$TOOLS/runners-node/bin/npm"

LOOPGATE_TEST_RUNNERS=$TOOLS cargo test --test external runners::
