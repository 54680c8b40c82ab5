#!/usr/bin/env bash
# The web page in Chromium, and the lints of its script. It needs Node 20; CHROMIUM may name the browser.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

[[ -n ${CHROMIUM:-} ]] || command -v chromium >/dev/null || need_debian chromium
need_node browser playwright-core@1.66.1 axe-core@4.14.1 eslint@10.17.0 @eslint/js@10.0.1 typescript@7.1.2
export NODE_PATH=$TOOLS/browser/node_modules

"$NODE_PATH/.bin/eslint" --config tests/browser/eslint.config.cjs web tests/browser
"$NODE_PATH/.bin/tsc" --allowJs --checkJs --noEmit --strict --target esnext --lib esnext,dom web/static/page.js

# As the tests build it, so that nothing is compiled a second time.
cargo test --quiet --no-run --test stories
CHROMIUM=${CHROMIUM:-$(command -v chromium)} LOOPGATE_BINARY=${CARGO_TARGET_DIR:-$PWD/target}/debug/loopgate \
  node --test tests/browser/page.test.cjs
