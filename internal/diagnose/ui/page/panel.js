// The side panel, which explains the selected object and shows its trace.

const spell = ({ kind, name }) => `${kind.toLowerCase()}/${name}`;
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

class Panel {
  ref;
  #following;
  #onPick;
  #blameOf;

  // blameOf returns the survey's finding of an object that is the cause of a problem.
  constructor(onPick, blameOf) {
    this.#onPick = onPick;
    this.#blameOf = blameOf;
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
    this.forgetVerdict();
    const timeline = new Timeline(ref, signal);
    // The delay avoids requests for the lines that a held arrow key passes over.
    const keyRepeat = 80;
    setTimeout(() => {
      repeat(1000, () => this.#refreshWhy(ref, signal), signal);
      repeat(1000, () => timeline.refresh(), signal);
    }, keyRepeat);
  }

  forgetVerdict() {
    show(byId("why"), null, () => faint("…"));
  }

  async #refreshWhy(ref, signal) {
    let answer = await ask("/why", ref, signal);
    const why = byId("why");
    if (signal.aborted || (answer.problem && freshness.isLost && why.querySelector(".verdict"))) return;
    // An object can be in order by itself and still hold up another, as a quota does.
    const blame = this.#blameOf(ref);
    if (blame && answer.value?.state === "Settled") answer = { value: { ...answer.value, findings: [blame] } };
    const focused = why.contains(document.activeElement) && document.activeElement.textContent;
    const since = answer.value?.findings[0].since;
    show(why, { ...answer, lasted: since && age(Date.parse(since)) }, (data) => drawWhy(data, this.#onPick));
    [...why.querySelectorAll("button")].find((button) => button.textContent === focused)?.focus();
  }
}
