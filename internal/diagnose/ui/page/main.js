// Starts the web UI. The view and the selection are kept in the URL's fragment, so that a reload, a link and the
// Back button lead to them.

const views = {
  workloads: { heading: "Actual / desired", nothing: "No workloads yet." },
  nodes: { heading: "Pods / room", nothing: "No nodes." },
  unsettled: { heading: "", nothing: "Everything is settled." },
  controllers: {},
};

const cluster = new Cluster();
const controllers = new Controllers();
const tree = new Tree(select);
const panel = new Panel(jumpTo, (ref) => cluster.blameOf(ref));
const freshness = new Freshness(() => panel.forgetVerdict());
let view;
let rowsUpdate = { version: 0, loading: true };
let survey; // the last that has succeeded: {unseen, beganAt}
let surveyProblem;

// A survey that is older than this is said to be.
const oldSurvey = 30_000;

const words = () => byId("filter").value.toLowerCase().split(/[\s/]+/).filter(Boolean);

function draw() {
  if (view === "controllers") return controllers.draw(words());
  const all = cluster[view]();
  const branches = words().length > 0 ? narrowed(all, words()) : all;
  tree.set(branches);
  byId("nothing").hidden = branches.length > 0;
  byId("nothing").textContent = all.length > 0 ? "Nothing matches the filter." : whyEmpty();
  const isPartOfNodes = view === "nodes" && rowsUpdate.namespace;
  byId("count-heading").textContent = isPartOfNodes ? `Pods of ${rowsUpdate.namespace} / room` : views[view].heading;
}

function whyEmpty() {
  if (view !== "unsettled") {
    const isForbidden = rowsUpdate.forbidden?.includes(view === "nodes" ? "nodes" : "pods");
    return rowsUpdate.loading ? "Loading…" : isForbidden ? "Nothing that you may see." : views[view].nothing;
  }
  if (surveyProblem) return "";
  return !survey ? "Loading…" : survey.unseen.length > 0 ? "All that can be seen is settled." : views[view].nothing;
}

// surveyGaps says what the marks lack because of the survey, which alone knows what is stuck.
function surveyGaps() {
  if (freshness.isLost || rowsUpdate.outage || (rowsUpdate.forbidden?.includes("pods") && view !== "unsettled")) return "";
  const asOf = survey ? `What is marked as stuck is from ${age(survey.beganAt)} ago` : "What is stuck is not known";
  if (surveyProblem) return `${asOf}: ${surveyProblem}`;
  if (Date.now() - survey?.beganAt > oldSurvey) return `${asOf}.`;
  const unseen = view === "unsettled" ? survey?.unseen ?? [] : [];
  const more = unseen.length > 2 ? `; and ${unseen.length - 2} more` : "";
  return unseen.length > 0 ? `This may be incomplete: ${unseen.slice(0, 2).join("; ")}${more}` : "";
}

function drawProblems() {
  show(byId("problems"), [rowsUpdate.limits, surveyGaps()].filter(Boolean), (all) => all.map((problem) => el("p", {}, problem)));
}

// remember puts the view and the selection into the URL. Only a step gets an entry in the history, so that Back need not
// pass through each line that an arrow key has.
function remember({ isStep }) {
  const fragment = `#${new URLSearchParams({ view, ...panel.ref })}`;
  if (fragment !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", fragment);
}

function select(ref, { byClick = false }) {
  panel.follow(ref);
  remember({ isStep: byClick });
}

function jumpTo(ref) {
  select(ref, { byClick: true });
  tree.reveal(ref);
  byId("tree").focus();
}

function turnTo(name, { isStep = true } = {}) {
  view = byId("objects").dataset.view = name;
  for (const button of document.querySelectorAll("nav button")) button.setAttribute("aria-current", button.dataset.view === view);
  byId("controllers").hidden = view !== "controllers";
  byId("objects").hidden = byId("panel").hidden = view === "controllers";
  tree.begin();
  draw();
  drawProblems();
  remember({ isStep });
  tree.reveal(panel.ref);
  if (view === "controllers") controllers.refresh().then(draw);
  byId(view === "controllers" ? "controllers" : "tree").focus();
}

function followLocation() {
  const named = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  panel.follow(named.kind && named.name ? refOf(named) : undefined);
  turnTo(Object.hasOwn(views, named.view) ? named.view : "workloads", { isStep: false });
  if (panel.ref && !tree.reveal(panel.ref)) { // The filter may hide it.
    byId("filter").value = "";
    draw();
    tree.reveal(panel.ref);
  }
}

async function refreshRows() {
  const answer = await ask("/rows", { after: rowsUpdate.version });
  const value = answer.problem ? undefined : answer.value;
  const before = rowsUpdate;
  rowsUpdate = value ?? rowsUpdate;
  if (value && cluster.overtakes(value, panel.ref)) wakeAll();
  const hasChanged = value && (cluster.take(value) || before.loading || before.limits !== value.limits);
  // Even if nothing has changed, the tree is drawn again to update the ages.
  if (hasChanged) draw();
  else tree.draw();
  if (hasChanged && before.loading && panel.ref) tree.reveal(panel.ref);
  if (hasChanged || before.server !== rowsUpdate.server) drawScope();
  freshness.takeRows(answer);
  drawProblems();
}

function drawScope() {
  const { server, namespace, forbidden = [] } = rowsUpdate;
  const counts = [["Pod", "Pod", "pods"], ["Node", "node", "nodes"]].filter(([, , resource]) => !forbidden.includes(resource))
    .map(([kind, noun]) => counted(cluster.ofKind(kind).length, noun));
  byId("scope").textContent = [server, namespace ? `namespace ${namespace}` : "all namespaces", ...counts].join(" · ");
}

// refreshSurvey keeps the last findings if it gets none, since without them a stuck object would look well.
async function refreshSurvey() {
  const beganAt = Date.now();
  const isFirst = !survey;
  const { value, problem } = await ask("/unsettled");
  surveyProblem = problem;
  if (!problem) {
    survey = { unseen: value.unseen ?? [], beganAt };
    cluster.takeSurvey(value);
  }
  const findings = cluster.groups.flatMap((group) => group.findings);
  const badge = byId("unsettled-count");
  badge.hidden = findings.length === 0;
  badge.textContent = number(findings.length);
  badge.dataset.state = findings.map((finding) => finding.state).reduce(worst, "Settled");
  draw();
  if (isFirst && survey && panel.ref) tree.reveal(panel.ref);
  freshness.takeSurvey(beganAt);
  drawProblems();
}

for (const button of document.querySelectorAll("nav button")) button.addEventListener("click", () => turnTo(button.dataset.view));

window.addEventListener("hashchange", followLocation);

byId("filter").addEventListener("input", () => {
  tree.begin();
  draw();
});

byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
});

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.target === byId("filter")) {
    if (["Enter", "ArrowDown"].includes(event.key) || (event.key === "Escape" && !event.target.value)) byId("tree").focus();
  } else if (event.key === "/") {
    event.preventDefault();
    byId("filter").select();
  } else if (/^[1-4]$/.test(event.key)) {
    turnTo(Object.keys(views)[event.key - 1]);
  }
});

followLocation();
repeat(200, refreshRows);
repeat(2000, refreshSurvey);
repeat(1000, () => view === "controllers" && controllers.refresh().then(draw));
