#!/usr/bin/env bash
# Checks /metrics with Debian's promtool.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

# Unpacked, because installing the package would start a Prometheus server.
promtool=$TOOLS/prometheus/usr/bin/promtool
if [[ ! -x $promtool ]]; then
  (
    cd "$TOOLS"
    apt-get download -qq prometheus || { as_root apt-get update -qq && apt-get download -qq prometheus; }
    dpkg-deb --extract prometheus_*.deb prometheus
    rm prometheus_*.deb
  )
fi
LOOPGATE_TEST_PROMTOOL=$promtool cargo test --test external metrics::
