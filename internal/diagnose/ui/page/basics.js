// Helpers that all parts of the web UI use.

const byId = (id) => document.getElementById(id);

// el makes an element. A string among its children is inserted as text, without characters that change the writing
// direction.
function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice("on".length), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean).map((child) => (typeof child === "string" ? plain(child) : child)));
  return element;
}

const plain = (text) => text.replace(/[\n\t]/g, " ").replace(/[\p{Cc}\p{Bidi_Control}]/gu, "\ufffd");

const shown = new WeakMap();

// show redraws an element only when its data has changed, so that focus and selected text stay.
function show(element, data, draw) {
  const text = JSON.stringify(data);
  if (shown.get(element) === text) return;
  shown.set(element, text);
  element.replaceChildren(...[draw(data)].flat().filter(Boolean));
}

const token = new URLSearchParams(location.search).get("token");

// ask requests a route of the server, and returns {value} or {problem}.
async function ask(route, params = {}, signal = undefined) {
  try {
    const response = await fetch(`${route}?${new URLSearchParams({ ...params, token })}`, { signal });
    return response.ok ? await response.json() : { problem: await response.text() };
  } catch {
    return { problem: "setpoint ui has stopped" };
  }
}

const alarm = new EventTarget();

// wakeAll makes each repeated work run again at once, or as soon as it has ended.
const wakeAll = () => alarm.dispatchEvent(new Event("wake"));

// repeat calls work until the signal aborts. The slower the work, the longer the pauses, which spares a large
// cluster.
async function repeat(restAtLeast, work, signal) {
  while (!signal?.aborted) {
    const { promise: rested, resolve: wake } = Promise.withResolvers();
    alarm.addEventListener("wake", wake);
    const began = performance.now();
    if (!document.hidden) await work();
    setTimeout(wake, Math.max(restAtLeast, Math.min((restAtLeast / 200) * (performance.now() - began), 10 * restAtLeast)));
    await rested;
    alarm.removeEventListener("wake", wake);
  }
}

const refOf = ({ group = "", kind, namespace = "", name }) => ({ group, kind, namespace, name });
const keyOf = (object) => Object.values(refOf(object)).join("/");
const number = (n) => n.toLocaleString("en");
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

function age(sinceMilliseconds) {
  const seconds = Math.max(0, (Date.now() - sinceMilliseconds) / 1000);
  const [unit, size] = [["d", 86400], ["h", 3600], ["m", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return Math.floor(seconds / size) + unit;
}

const verdicts = { Settled: "settled", Progressing: "under way", Stuck: "stuck", Failed: "failed", Unknown: "cannot tell" };
const badness = (state) => ["Settled", "Unknown", "Progressing", "Stuck", "Failed"].indexOf(state);
const worst = (a, b) => (badness(b) > badness(a) ? b : a);
const faint = (text) => el("p", { class: "faint" }, text);
const sentence = (text) => text[0].toUpperCase() + text.slice(1);
const mark = (state) => el("span", { class: "mark", "data-state": state, role: "img", "aria-label": verdicts[state] });
