#!/usr/bin/env bash
# The part of scripts/suites/schema.sh that runs in the sandbox. Arguments go to `schemathesis run`.
set -euo pipefail

export LOOPGATE_DATA=/tmp/data LOOPGATE_TOKEN=test-token
url=http://127.0.0.1:7700
/tmp/loopgate serve --log-level error >/dev/null &
api() { curl -fsS -o /dev/null -H "Authorization: Bearer $LOOPGATE_TOKEN" "$url$1" "${@:2}"; }
api /healthz --retry 30 --retry-connrefused --retry-delay 1 2>/dev/null

# What schemathesis.toml names, so that routes are also tried on things that exist.
fails='"verify": {"replies": [{"goal_met": false, "score": 0.5}]}'
api '/runs?wait=30s' -d "{\"id\": \"known\", $fails, \"stop\": {\"escalate_after\": 1}}"
api '/runs?wait=30s' -d "{\"id\": \"outer\", $fails, \"reflexion\": {\"memory\": {\"name\": \"known\"}}}"
api /loops/known -X PUT -d "{\"spec\": {$fails}, \"schedule\": \"@yearly\"}"
api /queues/known -X PUT -d "{\"spec\": {$fails}}"
api /queues/known/tasks -d '{"tasks": [{"id": "known"}, {"id": "later", "depends_on": ["known"]}]}'
api /recipients/known -X PUT -d '{}'
api /wakes -d '{"id": "known", "kind": "note", "recipient": "known"}'

SCHEMATHESIS_HOOKS=/tmp/schema/harmless.py schemathesis --config-file /tmp/schema/schemathesis.toml \
  run "$url/openapi.json" --header "Authorization: Bearer $LOOPGATE_TOKEN" "$@"
