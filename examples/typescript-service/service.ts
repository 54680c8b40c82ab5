// Migrates rows in batches as a worker, and drops the old table only once that is approved.
// Its client is generated from the OpenAPI document. It needs LOOPGATE_URL and LOOPGATE_TOKEN.

import { randomUUID } from "node:crypto";
import createClient from "openapi-fetch";
import type { components, paths } from "./loopgate.js";

type Job = components["schemas"]["Job"];
type Reply = Record<string, unknown>;

const api = createClient<paths>({
  baseUrl: process.env.LOOPGATE_URL ?? "http://127.0.0.1:7700",
  headers: { Authorization: `Bearer ${process.env.LOOPGATE_TOKEN}` },
});
api.use({
  async onResponse({ request, response }): Promise<void> {
    if (!response.ok) throw new Error(`${request.url}: ${await response.text()}`);
  },
});

/** Names both the worker and the recipient of wakes. */
const name = `migrator-${randomUUID()}`;
let rowsLeft = 250;

function perform({ request }: Job): Reply {
  switch (request.phase) {
    case "act": {
      const moved = Math.min(rowsLeft, 100);
      rowsLeft -= moved;
      return { observation: { moved } };
    }
    case "verify":
      return { goal_met: rowsLeft === 0, detail: `${rowsLeft} rows left` };
    case "finish":
      console.log("dropped the old table");
      return { observation: "dropped" };
    default:
      throw new Error(`no hook for ${request.phase}`);
  }
}

/** These jobs are quick. One that may outlast its lease also posts to `/work/{receipt}/heartbeat`. */
async function work(): Promise<never> {
  for (;;) {
    const { data: job } = await api.POST("/work/claim", { body: { worker: name, wait: "30s" } });
    if (job) await api.POST("/work/{receipt}/reply", { params: { path: { receipt: job.receipt } }, body: perform(job) });
  }
}

/** Answers by a rule. A real service might ask whoever is on call. */
async function decide({ key, kind }: components["schemas"]["Decision"], id: string): Promise<void> {
  const decision = kind === "finish" && rowsLeft === 0 ? "approve" : "reject";
  await api.POST("/runs/{id}/decisions/{key}", { params: { path: { id, key } }, body: { decision } });
  console.log(`${key}: ${decision}`);
}

/** Handles wakes until the run has ended, and says whether it succeeded. */
async function follow(id: string): Promise<boolean> {
  for (;;) {
    const claimed = await api.POST("/wakes/claim", { body: { recipient: name, limit: 1, wait: "30s" } });
    const wake = claimed.data?.items[0];
    if (!wake?.receipt) continue;
    const { data: run } = await api.GET("/runs/{id}", { params: { path: { id } } });
    if (run?.pending) await decide(run.pending, id);
    // Confirmed only once it is handled, so that a crash brings it back.
    await api.POST("/wakes/confirm", { body: { receipts: [wake.receipt] } });
    if (run && wake.kind === "loop_done") {
      console.log(`${run.status} after ${run.iterations} iterations`);
      return run.status === "succeeded";
    }
  }
}

const hook = { worker: name };
const { data: started } = await api.POST("/runs", {
  body: { id: name, goal: "Move every row", act: hook, verify: hook, finish: hook, notify: { recipient: name } },
});
console.log("started", started?.url);
process.exit((await Promise.race([follow(name), work()])) ? 0 : 1);
