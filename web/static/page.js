// Keeps a view live, sends its forms in place, and fetches output and diffs once they are unfolded.
// The server renders all markup. An element with `data-own` has content that updates leave alone.

const RETRY_MS = 1500;
const HIDDEN_POLL_MS = 20_000;
/** How long answers take no click after the cards have moved, so that a tap cannot land on another question. */
const SETTLE_MS = 700;
const OUTPUT_KEPT = 200_000;
// eslint-disable-next-line no-control-regex
const TERMINAL_ESCAPES = /\u001b\[[0-9;?]*[A-Za-z]/g;

/** @type {(root: ParentNode, selector: string) => HTMLElement[]} */
const all = (root, selector) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);
/** @type {(tag: string, className: string, text: string) => HTMLElement} */
const create = (tag, className, textContent) => Object.assign(document.createElement(tag), { className, textContent });
/** @type {(response: Response) => Promise<Document>} */
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
/** @type {(node: Node) => string} */
const keyOf = (node) => (node instanceof Element && node.getAttribute("id")) || "";
/** @type {(root: ParentNode) => string[]} */
const drafts = (root) =>
  [...root.querySelectorAll("textarea")].filter((box) => box.value !== box.defaultValue).map((box) => box.value);

// The session

/** Unlike the cookie, which every port of this host receives, the storage is this page's alone. */
const SESSION_KEY = "loopgate-session-key";

/** `fetch`, with the half of the session that the browser does not send by itself. @type {(address: string, options?: RequestInit) => Promise<Response>} */
const call = (address, options = {}) =>
  fetch(address, { ...options, headers: { ...options.headers, [SESSION_KEY]: localStorage.getItem(SESSION_KEY) ?? "" } });

/** A navigation carries no key, so it gets the sign-in form. This puts the view in its place, or else shows the form. */
async function enter() {
  const gate = document.getElementById("gate");
  if (!gate) return;
  const response = localStorage.getItem(SESSION_KEY) ? await call(location.href).catch(() => undefined) : undefined;
  if (!response || response.status === 401) return void (gate.hidden = false);
  const page = await parse(response);
  document.title = page.title;
  document.body.replaceWith(page.body);
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

/** Follows a link to the API, which wants the key too. @type {(event: MouseEvent) => Promise<void>} */
async function openFile(event) {
  const link = event.target instanceof Element && event.target.closest("a[data-file]");
  if (!(link instanceof HTMLAnchorElement) || event.button > 1) return;
  event.preventDefault();
  const file = await call(link.href).then((response) => (response.ok ? response.blob() : undefined), () => undefined);
  if (!file) return tellConnection("That could not be fetched. Reload, and try again.");
  const copy = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file) });
  if (link.download) copy.download = link.download;
  else copy.target = "_blank";
  copy.click();
}

// Updating in place

/** Nodes that stay although the server no longer sends them. @type {WeakSet<Node>} */
const kept = new WeakSet();

/** Makes `shown` match `fresh`, and keeps focus, typing, scrolling and what is unfolded. @type {(shown: Node, fresh: Node) => void} */
function morph(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  const own = (/** @type {Element} */ element) => element.matches("[data-own], textarea");
  if (own(shown) && own(fresh)) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || shown.getAttribute(name) === value) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  morphChildren(shown, fresh);
}

/** @type {(shown: Element, fresh: Element) => void} */
function morphChildren(shown, fresh) {
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  const present = [...shown.childNodes].filter((node) => !kept.has(node) || (keyOf(node) && keys.has(keyOf(node))));
  const byKey = new Map(present.map((node) => [keyOf(node), node]));
  /** @type {(node: Node) => string} */
  const kindOf = (node) => node.nodeName + (node instanceof Element && node.hasAttribute("data-own") ? "!" : "");
  const spare = present.filter((node) => !keyOf(node));
  const pairs = wanted.map((node) => {
    const index = spare.findIndex((old) => kindOf(old) === kindOf(node));
    const match = keyOf(node) ? byKey.get(keyOf(node)) : index < 0 ? undefined : spare.splice(index, 1)[0];
    return { node, match };
  });
  const matched = new Set(pairs.map(({ match }) => match));
  present.filter((node) => !matched.has(node)).forEach((node) => node.remove());

  // Elements that are in order stay where they are, since moving one would take its focus away.
  /** @type {ChildNode | undefined} */
  let previous;
  for (const { node, match } of pairs) {
    const next = match ?? node;
    const follows = match && (!previous || previous.compareDocumentPosition(match) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!follows || !(match instanceof Element)) {
      const place = previous ? previous.nextSibling : shown.firstChild;
      if (place !== next) shown.insertBefore(next, place);
    }
    if (match) morph(match, node);
    previous = next;
  }
}

/** The card's own view. @type {(card: HTMLElement) => Promise<Document>} */
const pageOf = async (card) => parse(await call(`/ui/${card.id}`));

/** Shows how a decision was settled, in its card's place. @type {(card: HTMLElement, page: Document, unsent: string[]) => void} */
function settle(card, page, unsent) {
  const settled = page.getElementById(card.id);
  if (settled) morph(card, settled.cloneNode(true));
  kept.add(card);
  for (const text of unsent) {
    const note = create("div", "notice", "It was settled before you sent this:");
    note.append(create("pre", "", text));
    kept.add(card.appendChild(note));
  }
}

/** @type {(page: Document) => Promise<void>} */
async function show(page) {
  const cards = () => all(document, ".decision.pending");
  const before = new Map(cards().map((card) => [card, card.getBoundingClientRect().top]));
  for (const card of before.keys()) {
    if (page.getElementById(card.id)?.matches(".pending") || drafts(card).length === 0) continue;
    settle(card, await pageOf(card), drafts(card));
  }
  for (const card of all(document, ".settled:has(.queued, .running, .waiting)").slice(-5)) {
    if (!page.getElementById(card.id)) settle(card, await pageOf(card), []);
  }
  document.title = page.title;
  for (const id of ["top", "main"]) {
    const [shown, fresh] = [document.getElementById(id), page.getElementById(id)];
    if (shown && fresh) morphChildren(shown, fresh);
  }
  const moved = cards().filter((card) => Math.abs(card.getBoundingClientRect().top - (before.get(card) ?? -1e6)) > 8);
  if (before.size > 0 && moved.length > 0) holdAnswers();
  enliven();
}

function holdAnswers() {
  document.body.classList.add("settling");
  setTimeout(() => document.body.classList.remove("settling"), SETTLE_MS);
}

// Staying live

/** @type {AbortController | undefined} */
let stream;
let timer = 0;
/** Updates and forms take turns, so that an older view never replaces a newer one. */
let turn = Promise.resolve();
let isQueued = false;

/** @type {(task: () => Promise<void>) => Promise<void>} */
const inTurn = (task) => (turn = turn.then(task, task));

/** @type {(text: string) => void} */
function tellConnection(text) {
  for (const line of all(document, "#connection")) if (line.textContent !== text) line.textContent = text;
}

async function refresh() {
  if (isQueued) return;
  isQueued = true;
  await inTurn(async () => {
    isQueued = false;
    const response = await call(location.href, { signal: AbortSignal.timeout(15_000) });
    if (response.ok) {
      tellConnection("");
      await show(await parse(response));
    } else if (response.status >= 500) {
      throw new Error(response.statusText);
    } else if (drafts(document).length === 0) {
      location.reload();
    } else {
      tellConnection("This view is gone, or you were signed out. Copy your text, then reload.");
    }
  }).catch(() => tellConnection("Reconnecting… If the command that served this page has ended, run: loopgate open"));
}

function connect() {
  stream?.abort();
  clearTimeout(timer);
  const address = document.body.dataset.live;
  if (!address) return;
  /** @type {(delay: number) => void} */
  const lookAfter = (delay) => void (timer = setTimeout(() => refresh().then(connect), delay));
  // A browser has six connections for each server, so a hidden tab gives its own up, and only keeps its count.
  if (document.hidden) return lookAfter(HIDDEN_POLL_MS);
  const { signal } = (stream = new AbortController());
  const lost = () => signal.aborted || lookAfter(RETRY_MS);
  listen(address, signal).then(lost, lost);
}

/** Looks again whenever the stream says anything. An `EventSource` could not send the key. @type {(address: string, signal: AbortSignal) => Promise<void>} */
async function listen(address, signal) {
  const response = await call(address, { signal });
  const reader = response.ok ? response.body?.getReader() : undefined;
  while ((await reader?.read())?.value) refresh();
}

// What is fetched once it is unfolded

/** How many bytes each log has shown, and how to stop it. @type {Map<HTMLElement, {offset: number, stop?: AbortController}>} */
const logs = new Map();
/** @type {WeakSet<HTMLElement>} */
const fetched = new WeakSet();
/** @type {(element: HTMLElement) => boolean} */
const isInSight = (element) => !document.hidden && element.isConnected && !element.closest("details:not([open])");

/** @type {(pane: HTMLElement) => Promise<void>} */
async function followOutput(pane) {
  const log = logs.get(pane) ?? { offset: 0 };
  if (log.stop) return;
  logs.set(pane, log);
  log.stop = new AbortController();
  try {
    const response = await call(`${pane.dataset.output}?follow=true&offset=${log.offset}`, { signal: log.stop.signal });
    const [reader, decoder] = [response.ok ? response.body?.getReader() : undefined, new TextDecoder()];
    for (let chunk; (chunk = (await reader?.read())?.value); ) {
      log.offset += chunk.length;
      const isAtEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 24;
      const text = decoder.decode(chunk, { stream: true }).replace(TERMINAL_ESCAPES, "");
      if ((pane.textContent ?? "").length + text.length <= OUTPUT_KEPT) pane.append(text);
      else pane.textContent = `[…]\n${(pane.textContent + text).slice(-OUTPUT_KEPT / 2)}`;
      if (isAtEnd) pane.scrollTop = pane.scrollHeight;
    }
  } catch {
    // The next update goes on from `offset`.
  } finally {
    log.stop = undefined;
  }
}

/** @type {(pane: HTMLElement) => Promise<void>} */
async function fetchOnce(pane) {
  if (fetched.has(pane)) return;
  fetched.add(pane);
  const response = await call(pane.dataset.diff ?? pane.dataset.text ?? "").catch(() => undefined);
  if (!response?.ok) fetched.delete(pane);
  if (!response) return;
  if (pane.dataset.diff) pane.replaceChildren(...all(await parse(response), ".diff, #problem"));
  else pane.textContent = response.ok ? await response.text() : "None has been kept.";
}

function enliven() {
  for (const [pane, log] of logs) if (!isInSight(pane)) log.stop?.abort();
  for (const pane of logs.keys()) if (!pane.isConnected) logs.delete(pane);
  all(document, "[data-output]").filter(isInSight).forEach(followOutput);
  all(document, "[data-diff], [data-text]").filter(isInSight).forEach(fetchOnce);
  for (const time of document.querySelectorAll("time")) time.title = new Date(time.dateTime).toLocaleString();
  // While an edit or a reply is open, Approve would run the action as it was.
  for (const button of all(document, ".choice")) {
    button.toggleAttribute("disabled", Boolean(button.parentElement?.querySelector(".typed[open]")));
  }
}

// Forms

/** @type {(address: string, fields: FormData) => Promise<Response>} */
function post(address, fields) {
  const body = new URLSearchParams([...fields].map(([name, value]) => [name, String(value)]));
  return call(address, { method: "POST", body, headers: { Accept: "application/problem+json" } });
}

/** Puts a refusal beside the field that it names, or else in the form's own place for it. @type {(form: HTMLElement, problem: {detail: string, pointer?: string}) => void} */
function refuse(form, { detail, pointer }) {
  const named = all(form, "[data-pointer]").filter((field) => `${pointer}/`.startsWith(`${field.dataset.pointer}/`));
  const field = named.findLast((field) => field.dataset.pointer && field.checkVisibility()) ?? named.at(-1);
  if (!field) return all(form, ".refusal").forEach((place) => (place.textContent = detail));
  const message = create("span", "refusal beside", detail);
  message.setAttribute("role", "alert");
  field.after(message);
  field.setAttribute("aria-invalid", "true");
  field.closest("details")?.setAttribute("open", "");
  field.focus();
}

/** @type {(form: HTMLFormElement, fields: FormData) => Promise<void>} */
async function send(form, fields) {
  all(form, ".beside").forEach((message) => message.remove());
  all(form, ".refusal").forEach((place) => place.replaceChildren());
  all(form, "[aria-invalid]").forEach((field) => field.removeAttribute("aria-invalid"));
  const response = await post(form.action, fields);
  const card = /** @type {HTMLElement | null} */ (form.closest(".decision"));
  if (!response.ok) {
    refuse(form, await response.json());
    const page = card && response.status === 409 ? await pageOf(card) : undefined;
    if (card && page?.querySelector(".settled")) settle(card, page, drafts(card));
  } else if (form.matches("#sign-in, #sign-out")) {
    localStorage.setItem(SESSION_KEY, await response.text());
    location.reload();
  } else if (card) {
    settle(card, await parse(response), []);
    card.focus({ preventScroll: true });
    card.scrollIntoView({ block: "nearest" });
    holdAnswers();
  } else if (!response.redirected) {
    const text = await response.text();
    all(form, "output").forEach((output) => output.replaceChildren(create("pre", "", text)));
  } else if ("leaves" in form.dataset || new URL(response.url).pathname !== location.pathname) {
    location.assign(response.url);
  } else {
    form.reset();
  }
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy || (submitter?.dataset.confirm && !confirm(submitter.dataset.confirm))) return;
  const fields = new FormData(form, submitter);
  form.ariaBusy = "true";
  const lost = { detail: "the server did not answer, so this may not have arrived; try again" };
  await inTurn(() => send(form, fields)).catch(() => refuse(form, lost));
  form.ariaBusy = null;
  if (document.body.dataset.live && !form.matches("[data-leaves], #new")) await refresh();
});

let previews = Promise.resolve();

/** Shows the curl command for the new run's form. */
function preview() {
  const [form, pane] = [document.forms.namedItem("new"), document.getElementById("curl-command")];
  if (!form || !pane) return;
  const update = async () => {
    const response = await post(pane.dataset.preview ?? "", new FormData(form));
    pane.textContent = response.ok ? await response.text() : (await response.json()).detail;
  };
  previews = previews.then(update).catch(() => {});
}

/** Trades a link's one-time code for a session, and says whether it did. Someone who is signed in already just goes on. */
async function redeemCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return false;
  history.replaceState(null, "", location.pathname + location.search);
  const fields = new FormData();
  fields.set("code", code);
  const [response, form] = [await post("/ui/sign-in", fields), document.getElementById("sign-in")];
  if (response.ok) localStorage.setItem(SESSION_KEY, await response.text());
  else if (form) refuse(form, await response.json());
  return response.ok;
}

document.addEventListener("click", openFile);
document.addEventListener("auxclick", openFile);
document.addEventListener("toggle", enliven, true);
document.addEventListener("input", preview);
document.addEventListener("visibilitychange", () => {
  connect();
  enliven();
});
addEventListener("hashchange", async () => (await redeemCode()) && location.reload());
await redeemCode();
await enter();
enliven();
preview();
connect();

export {};
