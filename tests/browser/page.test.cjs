// People's stories, in a real browser.

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { once } = require("node:events");
const http = require("node:http");
const { after, before, test } = require("node:test");
const axe = require("axe-core");
const { PHONE, Server, TOKEN, launch, visit } = require("./rig.cjs");

const PASS = { replies: [{ goal_met: true }] };
const gated = (id, action = "deploy") => ({ id, gather: { replies: [{ action, irreversible: true }] }, verify: PASS });
const cardOf = (page, id) => page.locator(`[id="runs/${id}/decisions/gate-0"]`);
const button = (scope, name) => scope.getByRole("button", { name });
const unfold = (scope, name) => scope.locator("summary", { hasText: name }).first().click();

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

/** `tell` gets a server, and a way to open its views. */
function story(name, tell) {
  test(name, async () => {
    const [server, pages] = [await new Server().start(), []];
    const open = async (view, options) => pages[pages.push(await visit(browser, server, view, options)) - 1];
    try {
      await tell(server, open);
      assert.deepEqual(pages.flatMap((page) => page.faults), []);
    } finally {
      await Promise.all(browser.contexts().map((context) => context.close()));
      await server.remove();
    }
  });
}

story("each of the four answers can be given on a phone", async (server, open) => {
  for (const id of ["a", "e", "r", "s"]) await server.run({ ...gated(id), stop: { max_iterations: 1 } });
  const page = await open("/", { viewport: PHONE });
  assert.match(await page.title(), /^\(4\) Inbox/);
  const approve = await button(cardOf(page, "a"), "Approve").boundingBox();
  assert.ok(approve.y + approve.height < PHONE.height, "the first answer needs no scrolling");

  await button(cardOf(page, "a"), "Approve").press("Enter");
  await cardOf(page, "a").getByText("Approved by admin").waitFor();
  await cardOf(page, "a").locator(".status.succeeded").waitFor();
  await unfold(cardOf(page, "e"), "Edit");
  await cardOf(page, "e").locator("[name=edit]").fill("deploy\n--canary");
  await cardOf(page, "e").getByRole("button", { name: "Approve", disabled: true }).waitFor();
  await button(cardOf(page, "e"), "Go on with this").click();
  await cardOf(page, "e").getByText("Edited by admin").waitFor();
  await unfold(cardOf(page, "r"), "Note");
  await cardOf(page, "r").locator("[name=note]").fill("not at night");
  await button(cardOf(page, "r"), "Reject").click();
  await cardOf(page, "r").getByText("Rejected by admin").waitFor();
  await unfold(cardOf(page, "s"), "Respond");
  await button(cardOf(page, "s"), "Send").click();
  await cardOf(page, "s").getByText("write something first").waitFor();
  await cardOf(page, "s").locator("[name=respond]").fill("use staging");
  await button(cardOf(page, "s"), "Send").click();
  await page.getByText("No question is waiting").waitFor();

  const { items } = await server.call("GET", "/decisions");
  assert.deepEqual(items.map(({ decision, payload, note }) => [decision, payload, note]), [
    ["approve", null, null],
    ["edit", "deploy\n--canary", null],
    ["reject", null, "not at night"],
    ["respond", "use staging", null],
  ]);
  assert.match(await page.title(), /^Inbox/);
});

story("a half-typed answer survives updates, a restart, and someone else's answer", async (server, open) => {
  await server.run(gated("first"));
  await server.run(gated("mine"));
  const page = await open("/");
  await unfold(cardOf(page, "mine"), "Respond");
  await cardOf(page, "mine").locator("[name=respond]").pressSequentially("wait for");
  await server.call("POST", "/runs/first/decisions/gate-0", { decision: "approve" });
  await server.run(gated("later"));
  await cardOf(page, "later").waitFor();
  await page.keyboard.type(" the");

  await server.stop();
  await page.getByText("Reconnecting").waitFor();
  await server.start();
  await server.run(gated("after-restart"));
  await cardOf(page, "after-restart").waitFor();
  await page.keyboard.type(" freeze");
  assert.equal(await cardOf(page, "mine").locator("[name=respond]").inputValue(), "wait for the freeze");
  assert.equal(await page.locator("#connection").textContent(), "");

  await server.call("POST", "/runs/mine/decisions/gate-0", { decision: "reject" });
  await cardOf(page, "mine").getByText("Rejected by admin").waitFor();
  await server.run(gated("last"));
  await cardOf(page, "last").waitFor();
  assert.ok(await cardOf(page, "mine").getByText("wait for the freeze").isVisible());
});

story("a run is started from the form, watched, steered and restored", async (server, open) => {
  const workdir = server.project({ "notes.txt": "one old line\n" });
  const go = `${server.folder}/go`;
  const page = await open("/ui/new");
  await page.locator("[name=verify]").fill("false");
  await page.locator("[name=agent]").selectOption("");
  await page.locator("[name=act]").fill(`echo it 'begins'; until test -f ${go}; do sleep 0.05; done; echo it 'ends'; echo one new line >notes.txt`);
  await page.locator("[name=workdir]").fill(workdir);
  await page.locator("[name=worktree]").uncheck();
  await page.locator("[name=max_iterations]").fill("0");
  await button(page, "Start the run").click();
  await page.locator("[name=max_iterations][aria-invalid] + .refusal").waitFor();
  await page.locator("[name=max_iterations]").fill("1");
  await page.locator("#curl-command", { hasText: '"max_iterations": 1' }).waitFor();
  await button(page, "Start the run").click();

  const output = page.locator("#step-0-output");
  await output.getByText("it begins").waitFor();
  await page.locator("#guide-text").fill("try harder");
  await button(page, "Add guidance").click();
  await page.locator("blockquote", { hasText: "try harder" }).waitFor();
  await button(page, "Pause").click();
  await button(page, "Resume").click();
  fs.writeFileSync(go, "");
  await output.getByText("it ends").waitFor();
  await page.locator("#step-0 .added mark", { hasText: "new" }).waitFor();
  await button(page, "Restore the start").click();
  await button(page, "Undo").waitFor();
  assert.equal(fs.readFileSync(`${workdir}/notes.txt`, "utf8"), "one old line\n");
  // The next act must block, or the run could end by itself before it is cancelled.
  fs.rmSync(go);
  await button(page, "Five more iterations").click();
  await page.locator("#step-1").waitFor();
  await button(page, "Cancel the run").click();
  await page.locator("#standing .cancelled").waitFor();
});

story("a named loop is started, and a queue's proposal is changed", async (server, open) => {
  await server.call("PUT", "/loops/l", { spec: { verify: PASS } });
  await server.call("PUT", "/queues/q", { spec: { verify: PASS } });
  await server.call("POST", "/queues/q/tasks", { tasks: [{ id: "first" }, { id: "second" }, { id: "third/3" }] });
  const page = await open("/ui/loops/l");
  await page.locator("[name=input]").fill('{"n": 1}');
  await page.locator("[name=id]").fill("mine");
  await button(page, "Start the run").click();
  await page.locator("#standing .succeeded").waitFor();
  assert.deepEqual((await server.rested("mine")).spec.input, { n: 1 });

  await page.goto(`${server.url}/ui/queues/q`);
  await unfold(page, "Edit");
  await page.getByLabel("The task to start").selectOption("second");
  await button(page, "Go on with this").click();
  await page.locator("#column-Done", { hasText: "second" }).waitFor();
  // The next proposal moves the board, so it must be in place before the click.
  await page.locator('[id="queues/q/decisions/discovery-1"]').waitFor();
  await button(page.locator(".task", { hasText: "third/3" }), "Cancel").click();
  await button(page.locator("#column-Cancelled"), "Retry").click();
  await page.locator("#column-Ready", { hasText: "third/3" }).waitFor();
});

story("a link to a decision survives pasting a token", async (server) => {
  const { url } = await server.run(gated("r"));
  const page = await browser.newPage();
  await page.goto(`${url}/decisions/gate-0`);
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await page.getByText("does not know that token").waitFor();
  await page.getByLabel("Token").fill(TOKEN);
  await page.keyboard.press("Enter");
  await button(page, "Approve").waitFor();
  assert.equal(page.url(), `${url}/decisions/gate-0`);
  assert.equal(await page.evaluate(() => document.cookie), "");
});

story("a server on another port gets nothing that signs it in, while links, files and signing out work", async (server, open) => {
  await server.run({ id: "r", act: "echo printed", verify: PASS });
  await server.call("PUT", "/queues/q", { spec: { verify: PASS } });
  await server.call("POST", "/queues/q/tasks", { tasks: [{ id: "t" }] });
  await server.call("POST", "/queues/q/decisions/discovery-0", { decision: "approve" });
  const page = await open("/");
  const neighbour = http.createServer((request, response) => response.end(request.headers.cookie)).listen(0, "127.0.0.1");
  await once(neighbour, "listening");
  const cookie = await (await page.goto(`http://127.0.0.1:${neighbour.address().port}/`)).text();
  neighbour.close().closeAllConnections();
  assert.match(cookie, /loopgate_session=/);
  assert.equal(await page.evaluate(() => localStorage.length), 0);
  assert.equal((await fetch(`${server.url}/runs`, { headers: { cookie } })).status, 401);

  await page.goto(`${server.url}/ui/runs/r`);
  await page.locator("#step-0").evaluate((step) => (step.open = true));
  const [text] = await Promise.all([page.context().waitForEvent("page"), page.getByRole("link", { name: "as text" }).first().click()]);
  await text.getByText("printed").waitFor();
  await text.close();
  await page.goto(`${server.url}/ui/queues/q`);
  const [ledger] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "as CSV" }).click()]);
  assert.equal(ledger.suggestedFilename(), "q-ledger.csv");
  assert.match(fs.readFileSync(await ledger.path(), "utf8"), /"task"/);

  await page.locator(".viewer").click();
  await button(page, "Sign out").click();
  await button(page, "Sign in").waitFor();
});

story("every view shows markup as text, fits a phone, and passes axe in both themes", async (server, open) => {
  const markup = `"'></textarea></pre><x-evil><img src=x>`;
  const env = { MARKUP: markup };
  const workdir = server.project({ "<x-evil>.txt": "old\n" });
  const act = 'echo "$MARKUP" | tee "<x-evil>.txt"';
  const verify = 'echo "$MARKUP"; test "$LOOPGATE_ITERATION" = 1';
  const common = { goal: markup, input: markup, labels: { note: markup }, env };
  await server.run({ id: "r", ...common, workdir, act, verify, finish: `# ${markup}\ntrue` });
  await server.call("POST", "/runs/r/guidance", { text: markup });
  await server.run(gated("g", { [markup]: markup }));
  await server.call("POST", "/runs/g/decisions/gate-0", { decision: "edit", payload: markup, note: markup });
  await server.run({ id: "x", ...common, verify: { replies: [{ goal_met: false, detail: markup, escalate: markup }] } });
  const failing = { replies: [{ goal_met: false, detail: markup, score: 0.5 }] };
  await server.run({ id: "o", ...common, verify: failing, stop: { max_iterations: 1 }, reflexion: { stop: { max_episodes: 2 } } });
  await server.call("PUT", "/queues/q", { spec: { verify: PASS } });
  await server.call("POST", "/queues/q/tasks", { tasks: [{ id: markup, summary: markup }, { id: "b", depends_on: [markup] }] });
  await server.call("PUT", "/loops/l", { spec: { ...common, verify: PASS } });
  await server.call("POST", "/wakes", { kind: "note", recipient: "default", payload: { markup } });

  const page = await open("/", { viewport: PHONE });
  const views = "/ /ui/runs /ui/runs/r /ui/runs/r/diff /ui/runs/g/decisions/gate-0 /ui/runs/o /ui/queues/q /ui/wakes /ui/new /ui/loops/l";
  for (const view of [...views.split(" "), "/ui/queues", "/ui/account", "signed out"]) {
    if (view === "signed out") {
      // A live view reloads itself when its session ends, which would cut the next visit short.
      await page.goto("about:blank");
      await page.context().clearCookies();
    }
    await page.goto(server.url + (view.startsWith("/") ? view : "/"));
    await page.locator("nav, #gate:not([hidden])").first().waitFor();
    await page.evaluate(() => document.querySelectorAll("details").forEach((details) => (details.open = true)));
    if (view === "/ui/runs/r") {
      for (const pane of ["output", "prompt", "diff"]) await page.locator(`#step-0-${pane}`, { hasText: markup }).waitFor();
    }
    assert.equal(await page.locator("x-evil, main img").count(), 0, view);
    assert.equal((await page.locator("main").textContent()).includes("<x-evil>"), views.split(" ").includes(view), view);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${view} is too wide`);
    await page.evaluate(axe.source);
    for (const [colorScheme, only] of [["light", {}], ["dark", { runOnly: ["color-contrast"] }]]) {
      await page.emulateMedia({ colorScheme });
      const { violations } = await page.evaluate((only) => axe.run({ resultTypes: ["violations"], ...only }), only);
      assert.deepEqual(violations.map(({ id, nodes }) => `${view} ${colorScheme} ${id}: ${nodes[0].html}`), []);
    }
  }
});
