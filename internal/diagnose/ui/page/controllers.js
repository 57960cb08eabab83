// How each controller is doing.

class Controllers {
  #loads = [];
  #problem;
  #readAt;

  async refresh() {
    const { value, problem } = await ask("/controllers");
    const before = new Map(this.#loads.map((load) => [load.name, load]));
    const seconds = (performance.now() - this.#readAt) / 1000;
    const rate = (load, of) => (before.has(load.name) ? Math.max(0, load[of] - before.get(load.name)[of]) / seconds : 0);
    this.#loads = (value ?? []).map((load) => ({ ...load, passRate: rate(load, "passes"), errorRate: rate(load, "errors") }));
    this.#problem = problem;
    this.#readAt = performance.now();
  }

  draw(words) {
    const loads = this.#loads.filter(({ name }) => words.every((word) => name.includes(word)));
    const interest = (load) => (load.errors > 0 ? 2 : Math.sign(load.passes)); // by nothing that would make the lines jump
    loads.sort((a, b) => interest(b) - interest(a));
    show(byId("controllers"), [loads, this.#problem], () => (this.#problem ? el("p", { class: "hint" }, sentence(this.#problem)) : drawLoads(loads)));
  }
}

function drawLoads(loads) {
  const figure = (n, state) => (n > 0 ? el("td", { "data-state": state }, number(Math.ceil(n))) : el("td", { class: "faint" }, "0"));
  const headings = ["Controller", "Queue depth", "Passes a second", "Errors a second", "Passes", "Errors"];
  return el("table", {},
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, loads.map((load) => el("tr", {},
      el("th", { scope: "row" }, load.name),
      figure(load.depth, "Progressing"), figure(load.passRate), figure(load.errorRate, "Stuck"), figure(load.passes), figure(load.errors, "Stuck")))));
}
