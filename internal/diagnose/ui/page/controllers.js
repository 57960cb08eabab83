// The view that shows each controller's queue depth, reconciles and errors.

class Controllers {
  #loads = [];
  #problem;
  #readAt;

  async refresh() {
    const { value, problem } = await ask("/controllers");
    const before = new Map(this.#loads.map((load) => [load.name, load]));
    const seconds = (performance.now() - this.#readAt) / 1000;
    const rate = (load, of) => (before.has(load.name) ? Math.max(0, load[of] - before.get(load.name)[of]) / seconds : 0);
    this.#loads = (value ?? []).map((load) => ({ ...load, reconcileRate: rate(load, "reconciles"), errorRate: rate(load, "errors") }));
    this.#problem = problem;
    this.#readAt = performance.now();
  }

  draw(words) {
    const loads = this.#loads.filter(({ name }) => words.every((word) => name.includes(word)));
    // The order ignores the rates, because they would make the lines jump.
    const interest = (load) => (load.errors > 0 ? 2 : Math.sign(load.reconciles));
    loads.sort((a, b) => interest(b) - interest(a));
    show(byId("controllers"), [loads, this.#problem],
      () => (this.#problem ? el("p", { class: "hint" }, sentence(this.#problem)) : drawLoads(loads)));
  }
}

function drawLoads(loads) {
  const figure = (n, state) => (n > 0 ? el("td", { "data-state": state }, number(Math.ceil(n))) : el("td", { class: "faint" }, "0"));
  const headings = ["Controller", "Queue depth", "Reconciles a second", "Errors a second", "Reconciles", "Errors"];
  return el("table", {},
    el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
    el("tbody", {}, loads.map((load) => el("tr", {},
      el("th", { scope: "row" }, load.name),
      figure(load.depth, "Progressing"), figure(load.reconcileRate), figure(load.errorRate, "Stuck"),
      figure(load.reconciles), figure(load.errors, "Stuck")))));
}
