// Draws the tree of branches. Only the visible lines are in the document, so its size does not depend on the
// cluster's.

const lineHeight = 28;
const spareLines = 8;
// More Pods than this are drawn as shares of a bar.
const mostCells = 24;
// So many characters at the end of a name are never cut.
const keptEnding = 8;

function cells({ pods = [], count }) {
  const lacking = count.isRoom || count.of !== "available" ? 0 : Math.max(0, count.desired - pods.length);
  const states = pods.toSorted((a, b) => badness(a) - badness(b));
  if (states.length + lacking <= mostCells) {
    return [...states, ...Array(lacking).fill("Unknown")].map((state) => el("i", { "data-state": state }));
  }
  const shares = [...Map.groupBy(states, (state) => state)].map(([state, all]) => [state, all.length]);
  const rest = count.isRoom ? (count.desired ?? 0) - pods.length : lacking;
  return [...shares, ["Unknown", rest]].filter(([, n]) => n > 0)
    .map(([state, n]) => el("i", { "data-state": state, "--share": n, "--width": "3px" }));
}

// A name that is too long is cut in the middle, because the names of siblings differ only at their end.
function nameCell({ ref, name, alike }) {
  if (!ref) return el("span", { class: "name", title: plain(name) }, el("span", {}, name)); // a heading
  const characters = [...name];
  const ending = characters.splice(-keptEnding).join("") + (alike ? ` and ${number(alike)} more` : "");
  return el("span", { class: "name", title: plain(name) }, el("span", {}, characters.join("")), el("span", {}, ending));
}

function countCell(branch) {
  const { count } = branch;
  if (!count) return el("span", { class: "faint" }, branch.aside);
  const figures = number(count.actual) + (count.desired === undefined ? "" : ` / ${number(count.desired)}`);
  return el("span", { class: "count", title: `${figures} ${count.of}` },
    el("span", { class: "figures" }, figures), el("span", { class: "cells", "aria-hidden": true }, cells(branch)));
}

class Tree {
  #element = byId("tree");
  #branches = [];
  #lines = [];
  #drawn = new Map(); // by key
  #folds = new Map(); // what the user has opened or closed, by key
  #picked; // a key
  #onPick;
  #made = 0;

  constructor(onPick) {
    this.#onPick = onPick;
    document.documentElement.style.setProperty("--line-height", `${lineHeight}px`);
    this.#element.addEventListener("scroll", () => this.draw());
    this.#element.addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(() => this.draw()).observe(this.#element);
  }

  set(branches) {
    this.#branches = branches;
    this.#lines = [];
    const add = (siblings, parent) => siblings.forEach((branch, place) => {
      const open = branch.children.length > 0 ? this.#folds.get(branch.key) ?? branch.open : undefined;
      const line = { branch, parent, open, place, siblings: siblings.length, depth: parent ? parent.depth + 1 : 0 };
      this.#lines.push(line);
      if (open) add(branch.children, line);
    });
    add(branches);
    byId("lines").style.height = `${this.#lines.length * lineHeight}px`;
    this.draw();
  }

  // begin resets the folds and the scroll position, for a new view or filter.
  begin() {
    this.#folds.clear();
    this.#element.scrollTop = 0;
  }

  // reveal selects the branch of an object and scrolls to it. It reports whether this view has one.
  reveal(ref) {
    const wanted = ref && keyOf(ref);
    const leadsThere = (branch) => {
      if (branch.ref && keyOf(branch.ref) === wanted) return Boolean((this.#picked = branch.key));
      return branch.children.some(leadsThere) && Boolean(this.#folds.set(branch.key, true));
    };
    this.#picked = undefined;
    const found = this.#branches.some(leadsThere);
    this.set(this.#branches);
    this.#scrollToPicked();
    return found;
  }

  draw() {
    const first = Math.max(0, Math.floor(this.#element.scrollTop / lineHeight) - spareLines);
    const inSight = this.#lines.slice(first, first + Math.ceil(this.#element.clientHeight / lineHeight) + 2 * spareLines);
    const before = this.#drawn;
    this.#drawn = new Map(inSight.map((line) => [line.branch.key, before.get(line.branch.key) ?? this.#newElement(line.branch.key)]));
    for (const [key, element] of before) {
      if (!this.#drawn.has(key)) element.remove();
    }
    let next = null; // an element that stays in the document slides to its new place
    for (const [i, line] of [...inSight.entries()].reverse()) {
      const element = this.#drawn.get(line.branch.key);
      this.#fill(element, line, first + i);
      if (!element.isConnected || element.nextSibling !== next) byId("lines").insertBefore(element, next);
      next = element;
    }
    this.#element.setAttribute("aria-activedescendant", this.#drawn.get(this.#picked)?.id ?? "");
  }

  #newElement(key) {
    // A click would be lost if the line were redrawn, as for its age, while the button is down.
    const onmousedown = (event) => {
      if (event.button !== 0) return;
      const line = this.#lines.find(({ branch }) => branch.key === key);
      if (event.target.matches(".fold") || event.detail === 2 || !line.branch.ref) this.#fold(line, !line.open);
      this.#pick(line, { byClick: true });
    };
    return el("div", { id: `line-${this.#made++}`, class: "line", role: "treeitem", onmousedown });
  }

  #fill(element, { branch, open, depth, place, siblings }, index) {
    const attributes = {
      "data-state": branch.state, "aria-level": depth + 1, "aria-posinset": place + 1, "aria-setsize": siblings,
      "aria-selected": branch.key === this.#picked, "aria-expanded": open,
    };
    for (const [name, value] of Object.entries(attributes)) {
      if (value === undefined) element.removeAttribute(name);
      else element.setAttribute(name, value);
    }
    element.style.translate = `0 ${index * lineHeight}px`;
    const lasted = branch.since ? age(branch.since) : "";
    show(element, [branch.state, branch.name, branch.alike, branch.status, branch.count, branch.aside, branch.pods, depth, lasted], () => [
      el("span", { class: "title", "--depth": depth },
        el("span", { class: "fold" }), mark(branch.state), branch.kind && el("span", { class: "kind" }, branch.kind),
        nameCell(branch)),
      countCell(branch),
      el("span", { class: "status", title: plain(branch.status) }, branch.status),
      el("span", {}, lasted),
    ]);
  }

  #fold(line, open) {
    this.#folds.set(line.branch.key, open);
    this.set(this.#branches);
  }

  #pick(line, how = {}) {
    if (!line) return;
    this.#picked = line.branch.key;
    this.#scrollToPicked();
    this.#onPick(line.branch.ref, how);
  }

  #indexOfPicked() {
    return this.#lines.findIndex(({ branch }) => branch.key === this.#picked);
  }

  #scrollToPicked() {
    const top = this.#indexOfPicked() * lineHeight;
    const { scrollTop, clientHeight } = this.#element;
    if (top >= 0) this.#element.scrollTop = Math.max(Math.min(scrollTop, top), top + lineHeight - clientHeight);
    this.draw();
  }

  #press(event) {
    const at = this.#indexOfPicked();
    const line = this.#lines[at];
    const page = Math.floor(this.#element.clientHeight / lineHeight) - 1;
    const goTo = (index) => this.#pick(this.#lines[Math.max(0, Math.min(index, this.#lines.length - 1))]);
    const toggle = () => line && this.#fold(line, !line.open);
    const action = {
      ArrowDown: () => goTo(at + 1), ArrowUp: () => goTo(at - 1), PageDown: () => goTo(at + page), PageUp: () => goTo(at - page),
      Home: () => goTo(0), End: () => goTo(Infinity), Enter: toggle, " ": toggle,
      ArrowRight: () => (line?.open === false ? toggle() : (!line || line.open) && goTo(at + 1)),
      ArrowLeft: () => (line?.open ? toggle() : this.#pick(line?.parent)),
    }[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }
}
