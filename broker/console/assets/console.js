// The broker renders all markup. This script keeps a page up to date, posts its forms, and drives
// searches and acts step by step. What it writes itself, it writes as text.

const REFRESH_MS = 2000;
const REFRESH_TIMEOUT_MS = 10000;
/** The broker's own figures are younger than this, however large the cluster. */
const STALE_MS = 25000;
const PAGE_ROWS = 50;
const MAX_ROWS = 1000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
/** @param {number} value */
const number = (value) => value.toLocaleString("en");
/** @param {number} count @param {string | undefined} noun */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// ---- Requests

class Refusal extends Error {
  /** @param {string} message @param {number} status 0 without an answer. */
  constructor(message, status) {
    super(message.charAt(0).toUpperCase() + message.slice(1) + (message.endsWith(".") ? "" : "."));
    this.status = status;
  }
}

/** @param {unknown} error */
const refusal = (error) =>
  error instanceof Refusal ? error : new Refusal("The broker does not answer", 0);

/** @param {string} address @param {RequestInit} options */
async function request(address, options) {
  const response = await fetch(address, { headers: { "X-Guichet-Console": "1" }, ...options });
  const text = await response.text();
  if (!response.ok) throw new Refusal(text || response.statusText, response.status);
  return text;
}

/** @param {string} path @param {Record<string, string>} fields */
async function post(path, fields) {
  return JSON.parse((await request(path, { method: "POST", body: new URLSearchParams(fields) })) || "{}");
}

// ---- Keeping the page up to date

const ageMs = () => document.querySelector("main")?.dataset.ageMs;
const freshness = { readAt: Date.now() - Number(ageMs() ?? 0), trouble: "", round: 0 };

/**
 * Makes a node like another in place, so that focus, selection and scrolling stay.
 * @param {ChildNode} node @param {ChildNode} wanted
 */
function morph(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  const isAlike = node instanceof Element && wanted instanceof Element;
  if (!isAlike || node.nodeName !== wanted.nodeName || node.id !== wanted.id) {
    return node.replaceWith(wanted);
  }
  if (node.hasAttribute("data-keep")) return;
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const [old, next] = [[...node.childNodes], [...wanted.childNodes]];
  next.forEach((child, index) => (old[index] ? morph(old[index], child) : node.append(child)));
  old.slice(next.length).forEach((child) => child.remove());
}

async function refresh() {
  const round = ++freshness.round;
  try {
    const text = await request(location.href, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) });
    if (round !== freshness.round) return;
    const page = new DOMParser().parseFromString(text, "text/html");
    morph(byId("main"), /** @type {HTMLElement} */ (page.getElementById("main")));
    Object.assign(freshness, { readAt: Date.now() - Number(ageMs() ?? 0), trouble: "" });
  } catch (error) {
    const { status, message } = refusal(error);
    // The session, the right or the queue is gone, and the broker has a page that says so.
    if ([401, 403, 404].includes(status) && !document.querySelector("dialog[open]")) location.reload();
    freshness.trouble = message;
  }
  showFreshness();
}

function showFreshness() {
  const [isLive, age] = [ageMs() !== undefined, Date.now() - freshness.readAt];
  const isStale = freshness.trouble !== "" || (isLive && age > STALE_MS);
  const time = `${new Date(freshness.readAt).toISOString().slice(11, 19)} UTC`;
  const state = isStale ? "stale" : isLive && age < 4 * REFRESH_MS ? "live" : "still";
  byId("pulse").className = state;
  byId("pulse").textContent = { stale: "Stale", live: "Live", still: `As of ${time}` }[state];
  const warning = isStale ? `These figures are from ${time}. ${freshness.trouble}` : "";
  if (byId("stale").textContent !== warning) byId("stale").textContent = warning;
  byId("stale").hidden = !isStale;
  document.body.classList.toggle("stale", isStale);
}

async function keepFresh() {
  showFreshness();
  if (ageMs() === undefined) return;
  setInterval(showFreshness, 1000);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  for (;;) {
    await sleep(REFRESH_MS);
    if (!document.hidden) await refresh();
  }
}

// ---- Forms

let toastTimer = 0;

/** @param {HTMLElement} place @param {string} message @param {boolean} isError @param {string} [link] */
function tell(place, message, isError, link) {
  place.textContent = message;
  place.classList.toggle("trouble", isError);
  if (link) place.append(" ", Object.assign(document.createElement("a"), { href: link, text: "View it" }));
  if (place.id !== "toast") return;
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => place.replaceChildren(), isError ? 12000 : 4000);
}

/** Unlike a reload, it counts as coming from this site, and so carries the session's cookie. */
const reopen = () => location.replace(location.origin + location.pathname + location.search);

/** @type {WeakSet<HTMLFormElement>} */
const submitting = new WeakSet();

/** @param {HTMLFormElement} form */
async function submit(form) {
  if (submitting.has(form)) return;
  submitting.add(form);
  const place = form.querySelector("output") ?? byId("toast");
  try {
    const fields = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));
    const { message, link } = await post(form.action, fields);
    if (form.dataset.then === "reload") return reopen();
    tell(place, message, false, link);
    await refresh();
  } catch (error) {
    tell(place, refusal(error).message, true);
  } finally {
    submitting.delete(form);
  }
}

let filterTimer = 0;

/** @param {HTMLInputElement} input */
function filterByName(input) {
  const address = new URL(location.href);
  address.searchParams.set("q", input.value);
  address.searchParams.delete("page");
  history.replaceState(null, "", address);
  refresh();
}

// ---- Searching

/** @typedef {{rows: string, matched: number, examined: number, counted: ?string, rest: ?string}} Found */

/** The list of jobs or letters, and how far its search has come. */
class Results {
  /** @param {HTMLElement} section */
  constructor(section) {
    this.section = section;
    this.table = /** @type {HTMLTableElement} */ (section.querySelector("table"));
    /** Where listing goes on. @type {?string} */
    this.rest = null;
    /** All matches, once that is known. @type {?number} */
    this.total = null;
    this.round = 0;
    byId("more").onclick = () => this.search(true);
    byId("count").onclick = () => this.search(false);
    byId("halt").onclick = () => this.rest && this.pause("You stopped the search.");
    section.onchange = ({ target }) => {
      if (target instanceof HTMLInputElement && target.id === "tick-all") {
        for (const box of this.boxes()) box.checked = target.checked;
      }
      this.labelButtons();
    };
    this.restart();
  }

  get listed() {
    return this.table.tBodies[0].rows.length;
  }

  boxes() {
    return [...this.table.tBodies[0].querySelectorAll("input")];
  }

  ticked() {
    return this.boxes().filter((box) => box.checked).map((box) => box.value);
  }

  labelButtons() {
    const count = this.ticked().length;
    for (const label of this.section.querySelectorAll(".scope")) {
      label.textContent = count ? `${count} selected` : (this.section.dataset.scope ?? "");
    }
  }

  restart() {
    this.table.tBodies[0].replaceChildren();
    for (const box of this.table.querySelectorAll("input")) box.checked = false;
    [this.rest, this.total] = [this.section.dataset.selection ?? null, null];
    this.labelButtons();
    this.search(true);
  }

  /** @param {boolean} isListing It lists one more page, or else counts all the rest. */
  async search(isListing) {
    const [round, goal] = [++this.round, this.listed + PAGE_ROWS];
    let [selection, matched, examined] = [this.rest, this.listed, 0];
    try {
      while (selection && !(isListing && matched >= goal)) {
        this.show(`Searching… ${number(matched)} found, ${number(examined)} examined`, true);
        const limit = String(isListing ? goal - matched : 0);
        /** @type {Found} */
        const found = await post("/search", { selection, limit, query: location.search.slice(1) });
        if (round !== this.round) return;
        [selection, matched, examined] = [found.rest, matched + found.matched, examined + found.examined];
        if (isListing) this.rest = selection;
        this.table.tBodies[0].insertAdjacentHTML("beforeend", found.rows);
      }
      if (!selection) this.total = matched;
      this.pause("");
    } catch (error) {
      if (round === this.round) this.pause(refusal(error).message);
    }
  }

  /** @param {string} cause Of an early end. */
  pause(cause) {
    this.round++;
    const { listed, total } = this;
    const noun = this.section.dataset.noun;
    let summary = `The first ${counted(listed, noun)}. There may be more.`;
    if (total !== null) summary = (total > listed ? `${number(listed)} of ` : "") + counted(total, noun);
    else if (listed === 0) summary = "The search is not complete.";
    this.show(`${cause} ${summary}`.trim(), false);
  }

  /** @param {string} status @param {boolean} isBusy */
  show(status, isBusy) {
    byId("found").textContent = status;
    this.section.ariaBusy = String(isBusy);
    this.table.hidden = this.listed === 0;
    byId("none").hidden = this.total !== 0;
    byId("halt").hidden = !isBusy;
    byId("count").hidden = isBusy || this.total !== null;
    const pager = /** @type {HTMLElement} */ (byId("more").parentElement);
    pager.hidden = !this.rest || this.listed >= MAX_ROWS || (isBusy && this.listed === 0);
    for (const button of this.section.querySelectorAll("[data-action]")) {
      button.toggleAttribute("disabled", this.listed === 0 && !isBusy);
    }
  }
}

// ---- Acting

/** @type {Record<string, {verb: string, now?: string, done: string, effect: string, style: string}>} */
const ACTS = {
  redrive: {
    verb: "Redrive", done: "Redrove", style: "primary",
    effect: "Each goes back to this queue with a fresh count of tries.",
  },
  discard: {
    verb: "Discard", done: "Discarded", style: "danger solid",
    effect: "A letter that is discarded no longer counts, and cannot be redriven.",
  },
  "run-now": {
    verb: "Run", now: " now", done: "Released", style: "primary",
    effect: "Each stops waiting for its time. Only delayed jobs are counted.",
  },
  cancel: {
    verb: "Cancel", done: "Cancelled", style: "danger solid",
    effect: "Each is settled without being done, and gets no dead letter. One that a worker holds is left.",
  },
};

/** @param {Event} event */
const preventDefault = (event) => event.preventDefault();

/** Counts, asks, and then acts on just the offsets that it counted. */
class Act {
  /** @param {string} action @param {string} selection @param {() => void} afterwards */
  constructor(action, selection, afterwards) {
    this.action = action;
    this.words = ACTS[action];
    this.dialog = /** @type {HTMLDialogElement} */ (byId("act"));
    this.progress = /** @type {HTMLProgressElement} */ (this.dialog.querySelector("progress"));
    [this.isStopped, this.isRunning, this.hasRun] = [false, false, false];
    byId("act-close").onclick = () => (this.isRunning ? (this.isStopped = true) : this.dialog.close());
    this.dialog.oncancel = (event) => {
      if (this.isRunning) event.preventDefault();
      this.isStopped = true;
    };
    this.dialog.onclose = () => {
      this.isStopped = true;
      if (this.hasRun) afterwards();
    };
    this.dialog.onsubmit = preventDefault;
    this.show("counting", "Counting…", "");
    this.dialog.showModal();
    this.count(selection).catch((error) => {
      if (!this.isStopped) this.show("ended", "Nothing was done", refusal(error).message);
    });
  }

  /** @param {number} count */
  some(count) {
    return counted(count, this.dialog.dataset.noun);
  }

  /** @param {"counting" | "asking" | "running" | "ended"} stage @param {string} title @param {string} detail */
  show(stage, title, detail) {
    byId("act-title").textContent = title;
    byId("act-detail").textContent = detail;
    byId("act-close").textContent = { counting: "Back", asking: "Back", running: "Stop", ended: "Close" }[stage];
    byId("act-confirm").hidden = byId("act-pace").hidden = stage !== "asking";
    this.progress.hidden = stage === "asking" || stage === "ended";
    if (stage === "counting") this.progress.removeAttribute("value");
  }

  /** @param {?string} selection */
  async count(selection) {
    let total = 0;
    /** @type {string[]} */
    const parts = [];
    while (selection) {
      /** @type {Found} */
      const found = await post("/search", { selection, action: this.action });
      if (this.isStopped) return;
      if (found.counted && found.matched) parts.push(found.counted);
      [selection, total] = [found.rest, total + found.matched];
      this.show("counting", "Counting…", `${this.some(total)} so far.`);
    }
    const { verb, now = "", effect, style } = this.words;
    if (total === 0) return this.show("ended", "Nothing to do", "None matches any more.");
    this.show("asking", `${verb} ${this.some(total)}${now}?`, effect);
    Object.assign(byId("act-confirm"), { textContent: `${verb} ${this.some(total)}`, className: style });
    const pace = /** @type {HTMLInputElement} */ (this.dialog.querySelector("input"));
    [pace.value, byId("act-pace").hidden] = ["", total === 1];
    this.dialog.onsubmit = (event) => {
      event.preventDefault();
      this.dialog.onsubmit = preventDefault;
      this.run(parts, total, pace.valueAsNumber || 0);
    };
  }

  /** @param {string[]} parts What was counted. @param {number} total @param {number} pace Each second, or 0. */
  async run(parts, total, pace) {
    let selection = parts.shift();
    this.isRunning = this.hasRun = true;
    addEventListener("beforeunload", preventDefault);
    byId("act-close").focus();
    /** @type {Map<string, number>} */
    const passedOver = new Map();
    let [done, passed, trouble, isUnsure] = [0, 0, "", false];
    while (selection && !this.isStopped) {
      Object.assign(this.progress, { max: total, value: done + passed });
      const status = trouble ? `Waiting: ${trouble}` : "Keep this page open until it is done.";
      this.show("running", `${this.words.done} ${number(done)} of ${number(total)}…`, status);
      const began = Date.now();
      try {
        /** @type {{done: number, passedOver: Record<string, number>, rest: ?string}} */
        const step = await post("/act", { selection, action: this.action, limit: String(pace) });
        for (const [cause, count] of Object.entries(step.passedOver)) {
          passedOver.set(cause, (passedOver.get(cause) ?? 0) + count);
          passed += count;
        }
        [selection, done, trouble] = [step.rest ?? parts.shift(), done + step.done, ""];
        if (pace && selection) await sleep(began + (1000 * step.done) / pace - Date.now());
      } catch (error) {
        const { status, message } = refusal(error);
        [trouble, isUnsure] = [message, isUnsure || status === 0 || status >= 500];
        // A step may be repeated, since what it has dealt with is no longer found.
        if (![0, 409, 503].includes(status)) break;
        await sleep(1000);
      }
    }
    removeEventListener("beforeunload", preventDefault);
    this.isRunning = false;
    const notes = [...passedOver].map(([cause, count]) => `${number(count)} left: ${cause}.`);
    if (selection) notes.push(`${trouble || "You stopped it."} Begin again to deal with the rest.`);
    if (isUnsure) notes.push("A step got no answer, so the count may be too low.");
    this.show("ended", `${this.words.done} ${this.some(done)}`, notes.join(" "));
  }
}

// ---- Wiring

const results = document.getElementById("results") && new Results(byId("results"));

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.method === "post") {
    event.preventDefault();
    submit(form);
  }
});

// A search's address is for sharing, and is shorter without its empty fields.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target instanceof HTMLFormElement && target.method === "get") {
    const fields = [...formData];
    fields.forEach(([name]) => formData.delete(name));
    fields.forEach(([name, value]) => value && formData.append(name, value));
  }
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.closest("[data-filter]")) {
    clearTimeout(filterTimer);
    filterTimer = window.setTimeout(() => filterByName(target), 150);
  }
});

document.addEventListener("click", async ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (button?.dataset.action) {
    const around = /** @type {HTMLElement} */ (button.closest("[data-selection]"));
    const selection = results?.ticked().join(",") || (around.dataset.selection ?? "");
    new Act(button.dataset.action, selection, () => {
      results?.restart();
      refresh();
    });
  } else if (button?.hasAttribute("data-copy-link")) {
    try {
      await navigator.clipboard.writeText(location.href);
      tell(byId("toast"), "The link is copied.", false);
    } catch {
      tell(byId("toast"), "The browser refused. Copy the link from its address bar.", true);
    }
  }
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input:not([type=checkbox]), textarea, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  let next;
  if (event.key === "/") {
    next = document.querySelector("[role=search] input:not([type=hidden])");
  } else if (event.key === "j" || event.key === "k") {
    const rows = [...document.querySelectorAll("tbody tr:has(th a)")];
    const at = rows.findIndex((row) => row.contains(document.activeElement));
    next = rows[at + (event.key === "j" ? 1 : -1)]?.querySelector("th a");
  }
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
});

if (document.getElementById("stale")) keepFresh();
// A link from another site comes without the cookie, though there may be a session.
if (document.getElementById("login")) request(location.href, {}).then(reopen, () => {});
