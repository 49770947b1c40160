// Keeps the page equal to what the server renders for the current URL.
//
// The server sends a page as named parts, and then only the parts that change. A part holds a
// <template data-part> in place of each part inside it. All markup is the server's, which escapes
// what users and members wrote.

const RETRY_MS = 2000;
const SILENCE_MS = 20000; // the server sends a line at least every five seconds
const TYPING_MS = 200;

const byId = (id) => document.getElementById(id);
let parts = new Map();
let connection = new AbortController();

// The token

// localStorage belongs to one port, which a cookie does not, and it reaches new tabs.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    localStorage.setItem("token", token);
    history.replaceState(history.state, "", location.pathname + location.search);
  }
}

// Updating the page in place, so that focus, selection and scrolling stay

function parsed(name) {
  const template = document.createElement("template");
  template.innerHTML = parts.get(name);
  const root = template.content.firstElementChild;
  root.dataset.part = name;
  return root;
}

function expanded(node) {
  if (node.nodeName === "TEMPLATE") node = parsed(node.dataset.part);
  for (const slot of node.querySelectorAll?.("template") ?? []) slot.replaceWith(expanded(slot));
  return node;
}

function patch(live, wanted) {
  if (live.nodeType !== Node.ELEMENT_NODE) {
    if (live.nodeValue !== wanted.nodeValue) live.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of live.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (!wanted.hasAttribute(name) && name !== "open") live.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  if (live.nodeName === "INPUT" && live !== document.activeElement) live.value = wanted.value;
  patchChildren(live, wanted);
}

function patchChildren(live, wanted) {
  const nameOf = (node) => node.dataset?.part;
  const named = new Map([...live.children].filter(nameOf).map((node) => [nameOf(node), node]));
  const unnamed = [...live.childNodes].filter((node) => !nameOf(node));
  const children = [...wanted.childNodes].map((child) => {
    if (nameOf(child)) return named.get(nameOf(child)) ?? expanded(child);
    const old = unnamed.shift();
    if (old?.nodeName !== child.nodeName) return expanded(child);
    patch(old, child);
    return old;
  });
  const kept = new Set(children);
  for (const node of [...live.childNodes]) if (!kept.has(node)) node.remove();
  let next = live.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else live.insertBefore(child, next);
  }
}

function show(changes) {
  for (const [name, markup] of Object.entries(changes)) {
    if (markup === null) parts.delete(name);
    else parts.set(name, markup);
  }
  // The outer parts come first, and may take inner ones off the page.
  for (const live of document.querySelectorAll("[data-part]")) {
    const name = live.dataset.part;
    if (changes[name] && live.isConnected) patch(live, parsed(name));
  }
  document.title = document.querySelector("[data-title]").dataset.title;
  tick();
}

// The connection

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const complete = (rest + read.value).split("\n");
    rest = complete.pop();
    yield* complete;
  }
}

// Follows the current URL. `arrived` is called once its page shows.
async function follow(arrived = () => {}) {
  connection.abort();
  // A browser has six connections for all tabs, so a hidden tab gives its own up.
  if (document.hidden) return;
  const own = (connection = new AbortController());
  let watchdog;
  const heard = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => own.abort(), SILENCE_MS);
  };
  let state = "lost";
  try {
    heard();
    const response = await fetch(`/live${location.pathname}${location.search}`, {
      headers: { Authorization: `Bearer ${localStorage.getItem("token")}` },
      signal: own.signal,
    });
    if (response.status === 401) state = "locked";
    if (response.ok) {
      parts = new Map();
      for await (const line of lines(response)) {
        heard();
        if (!line || own.signal.aborted) continue;
        show(JSON.parse(line));
        document.body.dataset.connection = "live";
        arrived();
        arrived = () => {};
      }
    }
  } catch (error) {
    if (!own.signal.aborted) console.info(error);
  }
  clearTimeout(watchdog);
  if (own !== connection || document.hidden) return;
  document.body.dataset.connection = state;
  if (state === "lost") setTimeout(() => own === connection && follow(arrived), RETRY_MS);
}

// Moving about

function go(url, { replace = false } = {}) {
  const isSameView = url.pathname === location.pathname;
  history.replaceState({ scrollY }, "");
  history[replace ? "replaceState" : "pushState"](null, "", url);
  follow(() => {
    if (url.hash) return byId(url.hash.slice(1))?.scrollIntoView({ block: "nearest" });
    if (isSameView) return;
    scrollTo(0, 0);
    byId("main").focus({ preventScroll: true });
  });
}

function returnToPlace() {
  const top = history.state?.scrollY ?? 0;
  follow(() => scrollTo(0, top));
}

function search(form) {
  const url = new URL(location.pathname, location.origin);
  for (const [name, value] of new FormData(form)) if (value) url.searchParams.append(name, value);
  go(url, { replace: true });
}

// A strip draws one column for each member. Returns the name of the one under the pointer.
function memberAt(strip, event) {
  const members = strip.closest("table").dataset.members.split(" ");
  const { left, width } = strip.getBoundingClientRect();
  return members[Math.floor(((event.clientX - left) / width) * members.length)];
}

async function copy(button) {
  await navigator.clipboard.writeText(button.parentElement.querySelector("code").textContent);
  button.dataset.copied = "";
  byId("spoken").textContent = "Copied";
  setTimeout(() => {
    delete button.dataset.copied;
    byId("spoken").textContent = "";
  }, 1500);
}

// Times, which the browser keeps current so that the server need not resend them

function duration(seconds) {
  const [d, h, m] = [86400, 3600, 60].map((unit) => Math.floor(seconds / unit));
  if (d) return `${d}d`;
  if (h) return `${h}h ${m % 60}m`;
  return m ? `${m}m ${seconds % 60}s` : `${seconds}s`;
}

function tick() {
  for (const time of document.querySelectorAll("time[data-counts]")) {
    const since = Math.round((Date.now() - Date.parse(time.dateTime)) / 1000);
    const isUp = time.dataset.counts === "up";
    const text = duration(Math.max(0, isUp ? since : -since));
    time.textContent = isUp ? `${text.split(" ")[0]} ago` : text;
  }
}

addEventListener("click", (event) => {
  const button = event.target.closest(".command button");
  if (button) return copy(button);
  if (event.target.closest("#skip")) return byId("main").focus();
  const link = event.target.closest("a[href^='/']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const url = new URL(link.href);
  const member = event.target.closest(".strip") && memberAt(event.target.closest(".strip"), event);
  if (member) url.searchParams.set("member", member);
  go(url);
});

addEventListener("pointermove", (event) => {
  const strip = event.target.closest?.(".strip");
  const tip = byId("tip");
  tip.textContent = (strip && memberAt(strip, event)) ?? "";
  tip.style.translate = `calc(${event.clientX}px - 50%) calc(${event.clientY}px - 160%)`;
});

let typing;
addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => target.isConnected && search(target.form), TYPING_MS);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  search(event.target);
});
addEventListener("keydown", (event) => {
  const box = document.querySelector("input[name=q]");
  if (event.key !== "/" || !box || event.target.matches("input")) return;
  event.preventDefault();
  box.focus();
});

addEventListener("popstate", () => {
  takeToken();
  document.activeElement.blur(); // so that a search box takes the URL's value
  returnToPlace();
});
addEventListener("pagehide", () => history.replaceState({ scrollY }, ""));
addEventListener("storage", () => follow()); // another tab has the token of a new launch
document.addEventListener("visibilitychange", () => follow());
setInterval(tick, 1000);

history.scrollRestoration = "manual";
takeToken();
returnToPlace();
