#!/usr/bin/env bash
# The four real coding agents, at pinned versions, against a mock model. They need Node 20 and Python 3.
set -euo pipefail
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_debian bubblewrap
need_node agents @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 @google/gemini-cli@0.72.0 opencode-ai@1.19.5
# The tests give the agents a PATH of their own, which holds only this node besides the system's tools.
ln -sf "$(node -p process.execPath)" "$TOOLS/agents/node"

LOOPGATE_TEST_AGENTS=$TOOLS/agents cargo test --test external agents::
