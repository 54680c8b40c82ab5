#!/usr/bin/env bash
# The crash test, with a kill at every named commit point. docs/guarantees.md has its variables.
set -euo pipefail

cargo test --features crash-points --test stories faults::crashes -- --nocapture
