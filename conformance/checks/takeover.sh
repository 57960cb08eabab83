# Passes a settled cluster from upstream's controller manager to Setpoint's and back, both started as kubeadm would.

up_upstream scheduler
kubeadm_flags kube-controller-manager
flags+=(--secure-port 0 --leader-elect-lease-duration 6s --leader-elect-renew-deadline 5s --leader-elect-retry-period 1s --kube-api-qps 1000 --kube-api-burst 1000)

holder() { kubectl -n kube-system get lease kube-controller-manager -o jsonpath='{.spec.holderIdentity}'; }
start_upstream() {
  start "$1" kube-controller-manager "${flags[@]}" --flex-volume-plugin-dir flexvolume
  upstream=$!
}

# state has all that a restarted Pod or a new revision would change.
state() {
  kubectl get pods,replicasets,controllerrevisions,deployments,jobs,endpointslices,persistentvolumeclaims --all-namespaces -o jsonpath='{range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.metadata.deletionTimestamp}{.revision}{.metadata.annotations.deployment\.kubernetes\.io/revision}{"\n"}{end}'
}

# await_rollouts waits for every rollout. It first changes minReadySeconds, so that the leader must reconcile each
# workload.
rounds=0
await_rollouts() {
  rounds=$((1 - rounds))
  local workload
  for workload in deployment/web deployment/scaled statefulset/db daemonset/agent; do
    kubectl patch "$workload" -p "{\"spec\": {\"minReadySeconds\": $rounds}}" >/dev/null
  done
  for workload in deployment/web deployment/scaled statefulset/db daemonset/agent; do
    expect 'roll.*(out|complete)' kubectl rollout status "$workload" --timeout "${patience}s"
  done
  eventually '^$' kubectl get pods -o jsonpath='{.items[*].metadata.deletionTimestamp}'
}

unchanged_since() {
  await_rollouts
  state | diff "$1" - || fail "the hand-over has restarted a Pod, or made a revision"
}

roll() {
  kubectl set image deployment/web statefulset/db daemonset/agent "app=app:$1" >/dev/null
  await_rollouts
}

# dry_run prints what a dry run does until it has looked at everything.
dry_run() {
  start dry-run "$SETPOINT" controllers "${flags[@]}" --dry-run --secure-port "$((${PORT:-16443} + 9))"
  local pid=$!
  eventually '^$' is_idle
  kill "$pid"
  wait "$pid"
  grep -v '^time=' dry-run.log || true
}

metrics() { kubectl --server "https://127.0.0.1:$((${PORT:-16443} + 9))" --insecure-skip-tls-verify get --raw /metrics; }

# is_idle holds once the busiest controllers have all planned something, and no queue has anything left.
is_idle() {
  local now
  now=$(metrics)
  for controller in deployment statefulset daemonset endpointslice horizontalpodautoscaling resourcequota disruption garbagecollector; do
    grep -qE "^setpoint_reconcile_total\{controller=\"$controller\",result=\"success\"\} [1-9]" <<<"$now" || return 1
  done
  ! grep -qE '^workqueue_(depth|unfinished_work_seconds)\{.*\} [0-9.]*[1-9]' <<<"$now"
}

start_upstream upstream
kubectl apply -f "$here/checks/takeover.yaml" >/dev/null
await_rollouts
roll 2
kubectl wait --for condition=Complete job/once --timeout "${patience}s"
kubectl wait --for condition=ScalingActive hpa/scaled --timeout "${patience}s"
eventually 'jws-kubeconfig-abcdef' kubectl -n kube-public get configmap cluster-info -o yaml
state >by-upstream
eventually '^$' dry_run # until upstream's periodic controllers have had their turn
echo "a dry run beside upstream prints nothing"

leader=$(holder)
start setpoint "$SETPOINT" controllers "${flags[@]}"
setpoint=$!
eventually "Standing by.* leader=$leader" cat setpoint.log
kill "$upstream"
eventually 'msg=Leading' cat setpoint.log
unchanged_since by-upstream
echo "Setpoint has taken over $(grep -c '^Pod' by-upstream) Pods, and restarted none"

roll 3
kubectl rollout undo deployment/web statefulset/db daemonset/agent --to-revision 1 >/dev/null # to one of upstream's
await_rollouts
expect '^3 3 3$' echo "$(state | grep -c '^ReplicaSet web-') $(state | grep -c '^ControllerRevision db-') $(state | grep -c '^ControllerRevision agent-')"
roll 4
state >by-setpoint
leader=$(holder)
start_upstream upstream-again
eventually 'attempting to acquire' cat upstream-again.log
expect "^$leader\$" holder
kill "$setpoint"
wait "$setpoint"
unchanged_since by-setpoint
echo "upstream has taken them back, and restarted none"

# With no controller running, a dry run has something to print, and must not carry it out.
kill "$upstream"
wait "$upstream" || true
kubectl scale deployment/web --replicas 4 >/dev/null
expect 'deployment: Deployment default/web.*update ReplicaSet default/web-[a-z0-9]+: .*spec\.replicas' dry_run
state | diff by-setpoint - || fail "the dry run has written"
