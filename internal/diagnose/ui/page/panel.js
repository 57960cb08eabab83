// The side panel, which explains the selected object and shows its trace.

const spell = ({ kind, name }) => `${kind.toLowerCase()}/${name}`;
const faint = (text) => el("p", { class: "faint" }, text);
const sentence = (text) => text[0].toUpperCase() + text.slice(1);
const culprits = (finding) => [...(finding.waitingFor ?? []).flatMap(culprits), ...(finding.cause ? [finding] : [])];

function drawWhy({ value: report, problem, lasted }, onPick) {
  if (problem) return faint(sentence(problem));
  const below = ({ notes = [], waitingFor }) => [
    ...notes.map((note) => faint(sentence(note))),
    waitingFor && el("ul", {}, waitingFor.map((awaited) => el("li", {},
      el("p", {},
        el("button", { class: "link", onclick: () => onPick(refOf(awaited)) }, spell(awaited)),
        awaited.alike && ` and ${awaited.alike} more`, ": ", el(awaited.cause ? "strong" : "span", {}, awaited.summary)),
      below(awaited)))),
  ];
  const [finding] = report.findings;
  const verdict = sentence(verdicts[finding.state]) + (finding.state === "Stuck" && lasted ? ` for ${lasted}` : "");
  return [
    el("p", { "data-state": finding.state }, mark(finding.state), el("span", { class: "verdict" }, `${verdict}: `), finding.summary),
    ...below(finding),
    ...[...new Set(culprits(finding).map(({ advice }) => advice))].filter(Boolean).map((advice) => el("p", { class: "advice" }, advice)),
    ...(report.unseen ?? []).map((unseen) => faint(`This may be incomplete: ${unseen}.`)),
  ];
}

const mostWrites = 8;
const clock = new Intl.DateTimeFormat("en", {
  hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3, hourCycle: "h23",
});

function drawWrite({ text, fields = [], moreFields }) {
  return el("div", {}, text,
    fields.map(({ path, from, to }) => el("div", { class: "field" }, `${path} `, from ? `${from} → ` : "= ", el("b", {}, to ?? "unset"))),
    moreFields && el("div", { class: "field" }, `and ${moreFields} more`));
}

function drawStep(step) {
  const element = el("li", { class: step.isOutside ? "step outside" : "step", "data-number": step.number },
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

function drawTrace({ value, problem }) {
  if (problem) return faint(sentence(problem));
  return [
    value.omitted > 0 && faint(`Before these: ${counted(value.omitted, "change")}, which setpoint trace --tail shows.`),
    value.hidden > 0 && faint(`Not shown: ${counted(value.hidden, "change")} of objects that you are not allowed to get.`),
    value.steps ? el("ol", {}, value.steps.map(drawStep)) : faint("The record has no change of it."),
  ];
}

class Panel {
  ref;
  #following;
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
  }

  // follow shows an object and keeps it up to date. It clears the panel if ref is undefined.
  follow(ref) {
    if (ref && this.ref && keyOf(ref) === keyOf(this.ref)) return;
    this.ref = ref;
    this.#following?.abort();
    byId("unselected").hidden = Boolean(ref);
    byId("details").hidden = !ref;
    if (!ref) return;
    const { signal } = (this.#following = new AbortController());
    show(byId("subject"), ref, () => [
      el("span", { class: "faint" }, `${ref.kind} `, ref.namespace && `${ref.namespace}/`), plain(ref.name),
    ]);
    for (const id of ["why", "trace"]) show(byId(id), null, () => faint("…"));
    // The delay avoids requests for the lines that a held arrow key passes over.
    const keyRepeat = 80;
    setTimeout(() => {
      repeat(1000, () => this.#refreshWhy(ref, signal), signal);
      repeat(1000, () => this.#refreshTrace(ref, signal), signal);
    }, keyRepeat);
  }

  async #refreshWhy(ref, signal) {
    const answer = await ask("/why", ref);
    if (signal.aborted) return;
    const why = byId("why");
    const focused = why.contains(document.activeElement) && document.activeElement.textContent;
    const since = answer.value?.findings[0].since;
    show(why, { ...answer, lasted: since && age(Date.parse(since)) }, (data) => drawWhy(data, this.#onPick));
    [...why.querySelectorAll("button")].find((button) => button.textContent === focused)?.focus();
  }

  async #refreshTrace(ref, signal) {
    const answer = await ask("/trace", ref);
    if (signal.aborted) return;
    const trace = byId("trace");
    const atEnd = trace.scrollHeight - trace.scrollTop - trace.clientHeight < lineHeight;
    const isFirst = !trace.querySelector("ol");
    show(trace, answer, drawTrace);
    const latestCause = isFirst && [...trace.querySelectorAll(".outside")].at(-1);
    if (atEnd) trace.scrollTop = latestCause ? latestCause.offsetTop : trace.scrollHeight;
  }
}
