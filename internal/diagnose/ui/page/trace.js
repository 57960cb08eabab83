// Draws the trace of the selected object. It is cut into runs, each of which begins with a person's change. That change
// stays in sight, and most of what follows from it is folded.

const mostWrites = 8;
// The latest run shows its first and its last steps. Earlier runs show none, unless they are this short.
const firstSteps = 4;
const lastSteps = 3;
const shortRun = 2;
// One click loads this many changes at most.
const changesPerLoad = 1000;

const clock = new Intl.DateTimeFormat("en", {
  hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3, hourCycle: "h23",
});

function drawWrite({ text, fields = [], moreFields }) {
  return el("div", {}, text,
    fields.map(({ path, from, to }) => el("div", { class: "field" }, `${path} `, from ? `${from} → ` : "= ", el("b", {}, to ?? "unset"))),
    moreFields && el("div", { class: "field" }, `and ${moreFields} more`));
}

function drawStep(step) {
  const classes = ["step", step.isOutside && "outside", step.isByPerson && "person"].filter(Boolean);
  const element = el("li", { class: classes.join(" "), "data-number": step.number },
    el("time", { datetime: step.time, title: step.time }, clock.format(new Date(step.time))),
    el("span", { class: "number" }, String(step.number)),
    el("div", {},
      el("strong", {}, step.actor), step.occasion && el("span", { class: "faint" }, `, ${step.occasion}`),
      step.why && el("div", { class: "faint" }, step.why),
      step.writes.slice(0, mostWrites).map(drawWrite),
      step.writes.length > mostWrites && el("div", { class: "faint" }, `and ${step.writes.length - mostWrites} more`)));
  const light = (on) => () => step.causes?.forEach((cause) =>
    byId("trace").querySelector(`[data-number="${cause}"]`)?.classList.toggle("lit", on));
  element.addEventListener("mouseenter", light(true));
  element.addEventListener("mouseleave", light(false));
  return element;
}

// runsOf returns {key, person, omitted, steps, reach} for each run. Its omitted changes come before its steps, and reach
// is the number of changes from the first of them to the end of the trace.
function runsOf(steps) {
  const runs = [{ key: 0, omitted: 0, steps: [] }];
  for (const step of steps) {
    runs.at(-1).omitted += step.omittedBefore ?? 0;
    if (step.isByPerson) runs.push({ key: step.revision, person: step, omitted: 0, steps: [] });
    else runs.at(-1).steps.push(step);
  }
  let later = 0;
  for (const run of runs.toReversed()) {
    run.reach = later + run.omitted + run.steps.reduce((sum, step) => sum + step.writes.length, 0);
    later = run.reach + 1;
  }
  return runs.filter((run) => run.person || run.omitted > 0 || run.steps.length > 0);
}

// A Timeline is the trace of one object, with what the user has loaded and unfolded of it.
class Timeline {
  #element = byId("trace");
  #ref;
  #signal;
  #answer = {};
  #limit = 0; // the default
  #unfolded = new Set(); // keys of runs
  #scrolledTo = 0; // The timeline follows the latest run until the user scrolls away from here.

  constructor(ref, signal) {
    this.#ref = ref;
    this.#signal = signal;
    show(this.#element, null, () => faint("…"));
  }

  async refresh() {
    const limit = this.#limit;
    const had = this.#answer.problem ? undefined : this.#answer.value;
    const since = had?.limit >= limit ? { epoch: had.epoch, next: had.next } : {};
    const answer = await ask("/trace", { ...this.#ref, limit, ...since }, this.#signal);
    if (this.#signal.aborted || limit !== this.#limit || answer.value?.unchanged) return;
    if (answer.problem && had && freshness.isLost) return;
    this.#answer = answer;
    const trace = this.#element;
    const follows = Math.abs(trace.scrollTop - this.#scrolledTo) < lineHeight ||
      (this.#unfolded.size === 0 && trace.scrollHeight - trace.scrollTop - trace.clientHeight < lineHeight);
    this.#draw();
    if (!follows) return;
    trace.scrollTop = trace.querySelector("ol:last-of-type")?.offsetTop ?? 0;
    this.#scrolledTo = trace.scrollTop;
  }

  #draw() {
    const focused = this.#element.contains(document.activeElement) && document.activeElement.dataset.run;
    show(this.#element, [this.#answer, [...this.#unfolded]], ([{ value, problem }]) => {
      if (problem) return faint(sentence(problem));
      const runs = runsOf(value.steps ?? []);
      const begins = `The record begins at ${new Date(value.recordedSince).toLocaleString()}`;
      return [
        faint(runs.length > 0 ? `${begins}.` : `${begins}, and has no change of it.`),
        value.hidden > 0 && faint(`Not shown: ${counted(value.hidden, "change")} of objects that you are not allowed to get.`),
        ...runs.map((run) => this.#drawRun(run, run === runs.at(-1))),
      ];
    });
    if (focused) (this.#element.querySelector(`[data-run="${focused}"]`) ?? this.#element).focus({ preventScroll: true });
  }

  #drawRun(run, isLatest) {
    const { key, person, omitted, steps } = run;
    const button = (text, onclick) => el("li", { class: "more" }, el("button", { class: "link", "data-run": key, onclick }, text));
    const first = isLatest && omitted === 0 ? firstSteps : 0;
    const last = isLatest ? lastSteps : 0;
    const folded = steps.length - first - last;
    const isUnfolded = this.#unfolded.has(key);
    const { limit, maxLimit } = this.#answer.value;
    const gap = omitted > 0 && (limit < maxLimit ? button(`Load ${counted(omitted, "earlier change")}`, () => this.#load(run))
      : el("li", { class: "more faint" }, `${counted(omitted, "change")}, too far back to load`));
    if (folded <= shortRun) return el("ol", {}, person && drawStep(person), gap, steps.map(drawStep));
    const toggle = button(`${isUnfolded ? "Fold" : "Show"} ${counted(folded, "step")}`, () => this.#unfold(key, !isUnfolded));
    return el("ol", {}, person && drawStep(person), gap, steps.slice(0, first).map(drawStep), toggle,
      steps.slice(isUnfolded ? first : first + folded).map(drawStep));
  }

  #unfold(key, on) {
    this.#unfolded[on ? "add" : "delete"](key);
    this.#scrolledTo = NaN;
    this.#draw();
  }

  #load({ key, reach }) {
    const { limit, maxLimit } = this.#answer.value;
    this.#limit = Math.min(Math.max(reach, limit + 1), limit + changesPerLoad, maxLimit);
    this.#unfold(key, true);
    this.refresh();
  }
}
