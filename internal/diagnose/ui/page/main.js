// Starts the web UI. The view and the selection are kept in the URL's fragment, so that they survive a reload.

const views = {
  workloads: { heading: "Actual / desired", nothing: "No workloads yet." },
  nodes: { heading: "Pods / room", nothing: "No nodes." },
  unsettled: { heading: "", nothing: "Everything is settled." },
  controllers: {},
};

const cluster = new Cluster();
const controllers = new Controllers();
const tree = new Tree(select);
const panel = new Panel(jumpTo);
let view;
let rowsUpdate = { version: 0, loading: true };
let survey; // undefined until the first answer

const words = () => byId("filter").value.toLowerCase().split(/[\s/]+/).filter(Boolean);

function draw() {
  if (view === "controllers") return controllers.draw(words());
  const all = cluster[view]();
  const branches = words().length > 0 ? narrowed(all, words()) : all;
  tree.set(branches);
  const isLoading = view === "unsettled" ? !survey : rowsUpdate.loading;
  const gaps = view === "unsettled" && survey?.problem;
  byId("nothing").hidden = branches.length > 0;
  byId("nothing").textContent = isLoading ? "Loading…" : all.length > 0 ? "Nothing matches the filter." : gaps ? "" : views[view].nothing;
}

function drawProblems() {
  const unseen = survey?.value?.unseen ?? [];
  const more = unseen.length > 2 ? `; and ${unseen.length - 2} more` : "";
  const gaps = survey?.problem ?? (unseen.length > 0 && `This may be incomplete: ${unseen.slice(0, 2).join("; ")}${more}`);
  const problems = [...(rowsUpdate.problems ?? []), view === "unsettled" && gaps].filter(Boolean);
  show(byId("problems"), [...new Set(problems)], (all) => all.map((problem) => el("p", {}, problem)));
}

function remember() {
  history.replaceState(null, "", `#${new URLSearchParams({ view, ...panel.ref })}`);
}

function select(ref) {
  panel.follow(ref);
  remember();
}

function jumpTo(ref) {
  select(ref);
  tree.reveal(ref);
  byId("tree").focus();
}

function turnTo(name) {
  view = byId("objects").dataset.view = name;
  for (const button of document.querySelectorAll("nav button")) button.setAttribute("aria-current", button.dataset.view === view);
  byId("controllers").hidden = view !== "controllers";
  byId("objects").hidden = byId("panel").hidden = view === "controllers";
  byId("count-heading").textContent = views[view].heading;
  tree.begin();
  draw();
  drawProblems();
  remember();
  if (panel.ref) tree.reveal(panel.ref);
  if (view === "controllers") controllers.refresh().then(draw);
  byId(view === "controllers" ? "controllers" : "tree").focus();
}

async function refreshRows() {
  const { value, problem } = await ask("/rows", { after: rowsUpdate.version });
  const wasLoading = rowsUpdate.loading;
  rowsUpdate = value ?? { ...rowsUpdate, problems: [problem] };
  drawProblems();
  // Even if nothing has changed, the tree is drawn again to update the ages.
  if (!value || !(cluster.take(value) || wasLoading)) return tree.draw();
  draw();
  if (wasLoading && panel.ref) tree.reveal(panel.ref);
  const where = value.namespace ? `namespace ${value.namespace}` : "all namespaces";
  const counts = [counted(cluster.ofKind("Pod").length, "Pod"), counted(cluster.ofKind("Node").length, "node")];
  byId("scope").textContent = [value.server, where, ...counts].join(" · ");
}

async function refreshSurvey() {
  survey = await ask("/unsettled");
  cluster.takeSurvey(survey.value ?? {});
  const findings = cluster.groups.flatMap((group) => group.findings);
  const badge = byId("unsettled-count");
  badge.hidden = findings.length === 0;
  badge.textContent = number(findings.length);
  badge.dataset.state = findings.map((finding) => finding.state).reduce(worst, "Settled");
  draw();
  drawProblems();
}

for (const button of document.querySelectorAll("nav button")) button.addEventListener("click", () => turnTo(button.dataset.view));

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

const remembered = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
panel.follow(remembered.kind && remembered.name ? refOf(remembered) : undefined);
turnTo(Object.hasOwn(views, remembered.view) ? remembered.view : "workloads");
repeat(200, refreshRows);
repeat(2000, refreshSurvey);
repeat(1000, () => view === "controllers" && controllers.refresh().then(draw));
