// A server of the real binary in a temporary folder, and a browser to look at it.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const readline = require("node:readline");
const { chromium } = require("playwright-core");

const TOKEN = "test-token";
const PHONE = { width: 375, height: 740 };

class Server {
  folder = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "loopgate-page-")));

  /** After a stop it comes back at the same address. */
  async start() {
    const env = { PATH: "/usr/bin:/bin", HOME: this.folder, LOOPGATE_DATA: `${this.folder}/data`, LOOPGATE_TOKEN: TOKEN };
    const listen = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const args = ["serve", "--listen", listen, "--log-level", "error"];
    this.child = spawn(process.env.LOOPGATE_BINARY, args, { env, stdio: ["ignore", "pipe", "inherit"] });
    const [line] = await once(readline.createInterface(this.child.stdout), "line");
    this.url = line.replace("listening on ", "");
    return this;
  }

  async stop() {
    this.child.kill("SIGKILL");
    await once(this.child, "exit");
  }

  async remove() {
    await this.stop();
    fs.rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }

  async call(method, route, body) {
    const headers = { authorization: `Bearer ${TOKEN}`, connection: "close" };
    const response = await fetch(this.url + route, { method, headers, body: JSON.stringify(body) });
    const reply = await response.json();
    assert.ok(response.ok, JSON.stringify(reply));
    return reply;
  }

  /** Starts a run, and gives it once it rests. */
  run(spec) {
    return this.call("POST", "/runs?wait=60s", spec);
  }

  rested(id) {
    return this.call("GET", `/runs/${id}?wait=60s`);
  }

  /** A new folder with these files. */
  project(files) {
    const folder = fs.mkdtempSync(`${this.folder}/project-`);
    for (const [name, content] of Object.entries(files)) fs.writeFileSync(path.join(folder, name), content);
    return folder;
  }
}

function launch() {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  return chromium.launch({ executablePath: process.env.CHROMIUM, args });
}

/** A new tab that has followed a one-time link. `faults` gathers its script errors and policy violations. */
async function visit(browser, server, view, options = {}) {
  const page = await (await browser.newContext(options)).newPage();
  page.setDefaultTimeout(60_000);
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security") && page.faults.push(message.text()));
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto((await server.call("POST", "/sign-in-links", { path: view })).url);
  await page.locator("nav").waitFor();
  await page.waitForLoadState();
  return page;
}

module.exports = { PHONE, Server, TOKEN, launch, visit };
