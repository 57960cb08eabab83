// Builds the tree that each view lists, from the rows and from the report of what is unsettled.
//
// A node of that tree is a branch: {key, ref, kind, name, alike, state, status, since, count, pods, aside, children, open}.

// Pods start collapsed in a cluster of more than fewPods, and so do the children of an owner of more than
// fewSiblings.
const fewPods = 200;
const fewSiblings = 12;

// Numbers in names sort as numbers.
const orderOf = (row) => `${row.namespace ?? ""} ${row.name} ${row.kind}`.replace(/\d+/g, (digits) => digits.padStart(10, "0"));
const inOrder = (a, b) => (a.order < b.order ? -1 : a.order > b.order ? 1 : 0);

function tally(workloads, others) {
  const unsettled = ["Failed", "Stuck", "Progressing"]
    .map((state) => [workloads.filter((each) => each.state === state).length, verdicts[state]]);
  const parts = unsettled.filter(([n]) => n > 0).map(([n, verdict]) => `${number(n)} ${verdict}`);
  if (others.length > 0) parts.push(`${counted(others.length, "other object")} unsettled`);
  return [counted(workloads.length, "workload"), ...parts].join(", ");
}

class Cluster {
  rows = new Map();
  groups = [];
  #unjudged = [];
  #findings = new Map(); // by key
  #clusterOwners = new Set(); // keys

  // take applies an update of the rows, and reports whether anything has changed.
  take({ whole, rows = [], gone = [] }) {
    if (whole) this.rows.clear();
    for (const uid of gone) this.rows.delete(uid);
    for (const row of rows) this.rows.set(row.uid, { ...row, key: keyOf(row), order: orderOf(row) });
    return whole || rows.length + gone.length > 0;
  }

  // overtakes reports whether an update makes a verdict doubtful: that of the selected object, or a workload's of being
  // stuck. Pods do not count, because thousands of them would leave the survey no rest.
  overtakes({ rows = [] }, selected) {
    return rows.some((row) => {
      if (row.state === this.rows.get(row.uid)?.state) return false;
      const isHeld = row.kind !== "Pod" && ["Stuck", "Failed"].includes(this.#findings.get(keyOf(row))?.state);
      return (isHeld && row.state === "Settled") || (selected && keyOf(row) === keyOf(selected));
    });
  }

  takeSurvey({ groups = [], unjudged = [], clusterOwners = [] }) {
    this.groups = groups;
    this.#unjudged = unjudged;
    this.#clusterOwners = new Set(clusterOwners.map(keyOf));
    this.#findings.clear();
    const note = (finding) => {
      const known = this.#findings.get(keyOf(finding));
      if (!known || badness(finding.state) >= badness(known.state)) this.#findings.set(keyOf(finding), finding);
      for (const name of finding.alikeNames ?? []) note({ ...refOf(finding), name, state: finding.state });
      finding.waitingFor?.forEach(note);
    };
    [...clusterOwners.filter((owner) => owner.state), ...unjudged, ...groups.flatMap((group) => group.findings)].forEach(note);
  }

  blameOf(ref) {
    const found = this.#findings.get(keyOf(ref));
    return found?.cause ? found : undefined;
  }

  ofKind(kind) {
    return [...this.rows.values()].filter((row) => row.kind === kind);
  }

  #branch(row) {
    const key = row.key ?? keyOf(row);
    const found = this.#findings.get(key);
    // Only the report knows whether an object is stuck. In all else the row is more recent.
    const isHeld = found && found.state !== "Progressing";
    return {
      key, ref: refOf(row), kind: row.kind, name: row.name, order: row.order ?? orderOf(row),
      state: isHeld && row.state ? worst(row.state, found.state) : row.state ?? found?.state ?? "Unknown",
      status: row.status ?? found?.summary ?? "", since: row.created && row.created * 1000, count: row.count, aside: row.node, children: [],
    };
  }

  workloads() {
    const branches = new Map();
    for (const row of this.rows.values()) {
      if (row.kind !== "Node") branches.set(row.uid, { ...this.#branch(row), home: row.namespace });
    }
    const roots = [];
    for (const [uid, branch] of [...branches]) {
      const { owner } = this.rows.get(uid);
      if (!owner || this.#ownsItself(uid)) {
        roots.push(branch);
        continue;
      }
      // An owner without a branch is usually a custom resource. It is shown in each namespace in which it owns something.
      const place = branches.has(owner.uid) ? owner.uid : `${owner.uid} ${branch.home}`;
      if (!branches.has(place)) {
        branches.set(place, { ...this.#branch(this.#rowOfOwner(owner)), key: place, home: branch.home });
        roots.push(branches.get(place));
      }
      branches.get(place).children.push(branch);
    }
    const isSmall = this.ofKind("Pod").length <= fewPods;
    const finish = (branch) => {
      const isPast = (child) => child.kind === "ReplicaSet" && child.count?.desired === 0 && child.children.length === 0;
      branch.children = branch.children.filter((child) => !isPast(child)).sort(inOrder);
      branch.children.forEach(finish);
      branch.pods = branch.children.flatMap((child) => (child.kind === "Pod" ? [child.state] : child.pods));
      branch.open = branch.children.length <= fewSiblings && (isSmall || branch.children.every((child) => child.kind !== "Pod"));
    };
    roots.forEach(finish);
    const homes = Map.groupBy(roots.sort(inOrder), (root) => root.home);
    const findings = Map.groupBy(this.groups.flatMap((group) => group.findings), (finding) => finding.namespace);
    return [...homes].map(([name, children]) => {
      const keys = new Set(children.map((child) => keyOf(child.ref)));
      const others = (findings.get(name) ?? []).filter((finding) => !keys.has(keyOf(finding)));
      const branch = this.#branch({ kind: "Namespace", name, state: "Settled", status: tally(children, others) });
      // An owner that has no namespace is not in this one, though its children are.
      const members = children.flatMap((child) => (child.ref.namespace ? [child] : child.children));
      const states = [branch, ...members, ...others].map(({ state }) => state).filter((state) => state !== "Unknown");
      return { ...branch, state: states.reduce(worst), children, open: true };
    }).sort(inOrder);
  }

  #rowOfOwner(owner) {
    const withoutNamespace = { ...owner, namespace: "" };
    return this.rows.get(owner.uid) ?? (this.#clusterOwners.has(keyOf(withoutNamespace)) ? withoutNamespace : owner);
  }

  #ownsItself(uid) {
    const seen = new Set();
    for (let above = this.rows.get(uid).owner; above && !seen.has(above.uid); above = this.rows.get(above.uid)?.owner) {
      if (above.uid === uid) return true;
      seen.add(above.uid);
    }
    return false;
  }

  nodes() {
    const pods = this.ofKind("Pod").filter((pod) => !pod.finished).sort(inOrder);
    const residents = Map.groupBy(pods, (pod) => pod.node ?? "");
    const nodes = new Map(this.ofKind("Node").map((row) => [row.name, row]));
    for (const name of residents.keys()) {
      if (!nodes.has(name)) nodes.set(name, { kind: "Node", name });
    }
    return [...nodes].map(([name, row]) => {
      const children = (residents.get(name) ?? []).map((pod) => ({ ...this.#branch(pod), aside: pod.namespace }));
      const branch = {
        ...this.#branch(row), children, pods: children.map((child) => child.state), open: pods.length <= 3 * fewSiblings,
        count: { actual: children.length, desired: row.count?.desired, of: "Pods", isRoom: true },
      };
      return name ? branch : { ...branch, ref: undefined, kind: "", name: "Without a node", order: "", state: branch.pods.reduce(worst) };
    }).sort(inOrder);
  }

  unsettled() {
    const branchOf = (above) => (finding) => {
      const key = `${above} ${keyOf(finding)}`;
      return {
        key, ref: refOf(finding), kind: finding.kind, state: finding.state, status: finding.summary,
        since: Date.parse(finding.since), open: false,
        name: (finding.namespace ? `${finding.namespace}/` : "") + finding.name, alike: finding.alike,
        children: (finding.waitingFor ?? []).map(branchOf(key)),
      };
    };
    const unjudged = this.#unjudged.length > 0 ? [{ heading: "Cannot tell", findings: this.#unjudged }] : [];
    return [...this.groups, ...unjudged].map(({ heading, findings }) => ({
      key: heading, kind: "", name: heading, status: counted(findings.length, "object"), open: true,
      state: findings.map((finding) => finding.state).reduce(worst), children: findings.map(branchOf(heading)),
    }));
  }
}

// narrowed keeps the branches that match all the words, with their owners and their children.
function narrowed(branches, words) {
  return branches.flatMap((branch) => {
    const text = `${branch.kind} ${branch.name} ${branch.status} ${branch.aside ?? ""} ${verdicts[branch.state]}`.toLowerCase();
    const lacking = words.filter((word) => !text.includes(word));
    if (lacking.length === 0 && branch.kind !== "Namespace") return [branch];
    const children = narrowed(branch.children, branch.kind === "Namespace" ? words.filter((word) => !branch.name.includes(word)) : words);
    return children.length > 0 ? [{ ...branch, children, open: true }] : [];
  });
}
