// Decides whether what the page shows is current, and says so if it is not.
//
// It is current while setpoint ui answers, and reports no outage of its own. After an outage the warning stays until a
// survey has run that began once the rows were current again, because the marks come from both.

// An outage that is shorter than this, such as that of a watch that is renewed, is not shown.
const briefOutage = 2000;
// The page allows setpoint ui this long for an answer.
const longestSilence = 4000;

class Freshness {
  // outage is {reason, since, endedAt, isShown}, with times by the browser's clock.
  #outage;
  #heardAt = Date.now();
  #onRecovery;

  constructor(onRecovery) {
    this.#onRecovery = onRecovery;
    setInterval(() => this.#draw(), 250);
    // A hidden tab asks nothing, so what it has is as old as its last answer.
    document.addEventListener("visibilitychange", () => {
      this.#draw();
      wakeAll();
    });
  }

  get isLost() {
    return Boolean(this.#outage?.isShown);
  }

  // takeRows takes each answer for the rows.
  takeRows({ value, problem }) {
    this.#draw(); // The answer may end a silence that no timer has seen, as after the machine has slept.
    if (problem) {
      this.#lose(problem, this.#heardAt);
    } else if (value.outage) {
      this.#lose(value.outage.reason, Date.now() - value.outage.milliseconds);
    } else if (this.#outage && !this.#outage.endedAt) {
      this.#outage = this.isLost ? { ...this.#outage, reason: "the cluster is being read again", endedAt: Date.now() } : undefined;
      if (this.isLost) this.#onRecovery();
      wakeAll();
    }
    this.#heardAt = Date.now();
    this.#draw();
  }

  takeSurvey(beganAt) {
    if (beganAt >= this.#outage?.endedAt) this.#outage = undefined;
    this.#draw();
  }

  #lose(reason, since) {
    this.#outage = { since, ...this.#outage, reason, endedAt: undefined };
  }

  #draw() {
    if (Date.now() - this.#heardAt > longestSilence) this.#lose("there is no news from setpoint ui", this.#heardAt);
    const outage = this.#outage;
    if (outage && Date.now() - outage.since >= briefOutage) outage.isShown = true;
    document.body.classList.toggle("outdated", this.isLost);
    document.title = this.isLost ? "Not current · Setpoint" : "Setpoint";
    // The age is apart from the alert, which a screen reader would otherwise repeat each second.
    byId("outage").hidden = !this.isLost;
    if (!this.isLost) return;
    show(byId("outage-reason"), outage.reason, (reason) => plain(`Not current: ${reason.trim().replace(/\.$/, "")}.`));
    show(byId("outage-age"), age(outage.since), (lasted) => `This is how things stood ${lasted} ago.`);
  }
}
