"""Schemathesis hooks: no generated text reaches the server as a command, a URL or a path."""

from typing import Any

import schemathesis

# One reply that suits every phase. It never passes, so that runs also meet their limits.
CANNED = {"replies": [{"action": "step", "goal_met": False, "approved": True, "score": 0}]}
HOOKS = {"verify", "act", "gather", "review", "finish", "setup", "discover"}
HOOKS |= {"measure", "reflect", "evaluator", "propose_rubric"}
PLACES = {"url", "workdir", "lessons_page", "sandbox"}
# These would be refused without a `workdir`, and few specs would be left to run.
WORKSPACE = {"watch", "protect", "junit", "worktree", "copy", "optimize"}
# A table can also be written as a list of its values, which would hide a hook's name.
TABLES = {"spec", "reflexion"}
LISTS_OF_TABLES = {"tasks", "candidates"}


def table(value: Any) -> Any:
    return [] if isinstance(value, list) else defused(value)


def field(name: str, value: Any) -> Any:
    if name in HOOKS:
        return CANNED
    if name in TABLES:
        return table(value)
    if name in LISTS_OF_TABLES and isinstance(value, list):
        return [table(item) for item in value]
    return "0s" if name == "wait" else defused(value)


def defused(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: field(name, item) for name, item in value.items() if name not in PLACES | WORKSPACE}
    if isinstance(value, list):
        return [defused(item) for item in value]
    return b"\xff" if isinstance(value, bytes) else value


@schemathesis.hook
def before_call(_context: schemathesis.HookContext, case: schemathesis.Case, _kwargs: dict[str, Any]) -> None:
    case.body = table(case.body)
    if case.media_type:
        case.media_type = "application/json"
    # A request that is held open would only use up the time.
    for name in ("wait", "follow"):
        if case.query:
            case.query.pop(name, None)
