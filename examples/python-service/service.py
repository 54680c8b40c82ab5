"""Scales a service up until it is fast enough, and asks before it goes past three replicas.

It serves the run's hooks over HTTP, starts the run, polls its wakes and answers its decisions.
It needs only Python 3.11, LOOPGATE_URL and LOOPGATE_TOKEN.
"""

import json
import os
import secrets
import sys
import threading
import urllib.request
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

TARGET_MS = 200
FREE_REPLICAS = 3
BUDGETED_REPLICAS = 5
HOOK_KEY = secrets.token_hex()


class Fleet:
    """Stands in for what the loop works on. Each method is a hook."""

    def __init__(self) -> None:
        self.replicas = 1

    def gather(self, _request: Json) -> Json:
        wanted = self.replicas + 1
        return {"action": {"replicas": wanted}, "irreversible": wanted > FREE_REPLICAS}

    def act(self, request: Json) -> Json:
        self.replicas = request["action"]["replicas"]
        return {"observation": f"scaled to {self.replicas}"}

    def verify(self, _request: Json) -> Json:
        latency = 800 // self.replicas
        return {"goal_met": latency <= TARGET_MS, "detail": f"p99 is {latency} ms"}


FLEET = Fleet()
HOOKS = {"gather": FLEET.gather, "act": FLEET.act, "verify": FLEET.verify}


class HookHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        if not secrets.compare_digest(self.headers.get("X-Key", "").encode(), HOOK_KEY.encode()):
            self.send_error(HTTPStatus.FORBIDDEN)
            return
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps(HOOKS[request["phase"]](request)).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


def post(path: str, body: Json) -> Json:
    headers = {"Authorization": f"Bearer {os.environ['LOOPGATE_TOKEN']}"}
    request = urllib.request.Request(os.environ["LOOPGATE_URL"] + path, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=70) as response:
        answer: Json = json.load(response)
    return answer


def decide(run_id: str, question: Json) -> None:
    """Answers by a rule. A real service might ask whoever is on call."""
    affordable = question["kind"] == "action" and question["action"]["replicas"] <= BUDGETED_REPLICAS
    decision = "approve" if affordable else "reject"
    post(f"/runs/{run_id}/decisions/{question['key']}", {"decision": decision, "note": "by the replica budget"})
    print(f"{question['key']}: {decision} {json.dumps(question['action'])}")


def follow(recipient: str) -> Json:
    """Handles wakes until the run has ended, and says how it did."""
    while True:
        for wake in post("/wakes/claim", {"recipient": recipient, "limit": 1, "wait": "30s"})["items"]:
            if wake["kind"] == "decision_request":
                decide(wake["run_id"], wake["payload"])
            # Confirmed only once it is handled, so that a crash brings it back.
            post("/wakes/confirm", {"receipts": [wake["receipt"]]})
            if wake["kind"] == "loop_done":
                ending: Json = wake["payload"]
                return ending


def main() -> int:
    server = HTTPServer(("127.0.0.1", 0), HookHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    hook = {"http": f"http://127.0.0.1:{server.server_port}/", "headers": {"X-Key": HOOK_KEY}}
    recipient = f"scaler-{secrets.token_hex(4)}"
    spec = {"goal": f"Bring p99 down to {TARGET_MS} ms", "notify": {"recipient": recipient}}
    print("started", post("/runs", spec | dict.fromkeys(HOOKS, hook))["url"])
    ending = follow(recipient)
    print(f"{ending['status']} after {ending['iterations']} iterations")
    return 0 if ending["status"] == "succeeded" else 1


if __name__ == "__main__":
    sys.exit(main())
