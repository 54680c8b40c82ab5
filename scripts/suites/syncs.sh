#!/usr/bin/env bash
# Traces the server's system calls, to show that what must be on disk is.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_debian strace
cargo test --test external syncs::
