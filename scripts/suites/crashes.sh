#!/usr/bin/env bash
# The crash test, with a kill at every named commit point. docs/guarantees.md has its variables.
set -euo pipefail

LOOPGATE_CRASH_POINTS=1 cargo test --test stories faults::crashes -- --nocapture
