#!/usr/bin/env bash
# The sandbox, and a real disk that fills up. Both need user namespaces.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_debian bubblewrap util-linux mount
cargo test --test external confinement::
