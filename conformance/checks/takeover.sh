# Passes a settled cluster from upstream's controller manager and scheduler to Setpoint's and back, all started as kubeadm would.

up_upstream
hasty=(--secure-port 0 --leader-elect-lease-duration 6s --leader-elect-renew-deadline 5s --leader-elect-retry-period 1s --kube-api-qps 1000 --kube-api-burst 1000)
kubeadm_flags kube-scheduler
scheduler_flags=("${flags[@]}" "${hasty[@]}")
kubeadm_flags kube-controller-manager
flags+=("${hasty[@]}")

holder() { kubectl -n kube-system get lease "${1:-kube-controller-manager}" -o jsonpath='{.spec.holderIdentity}'; }
is_replaced() { [[ $(holder "$1") != @("$2"|"") ]]; }
start_upstream() {
  start "$1" kube-controller-manager "${flags[@]}" --flex-volume-plugin-dir flexvolume
  upstream=($!)
  start "$1-scheduler" kube-scheduler "${scheduler_flags[@]}"
  upstream+=($!)
}

# state has all that a restarted Pod, a new revision, a detached volume or a reallocated device would change.
state() {
  kubectl get pods,replicasets,controllerrevisions,deployments,jobs,endpointslices,persistentvolumeclaims,volumeattachments --all-namespaces -o jsonpath='{range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.metadata.deletionTimestamp}{.revision}{.metadata.annotations.deployment\.kubernetes\.io/revision}{.status.resourceClaimStatuses}{"\n"}{end}'
  kubectl get resourceclaims -o jsonpath='{range .items[*]}{.kind} {.metadata.uid} {.metadata.resourceVersion}{"\n"}{end}'
  attached
}

attached() {
  kubectl get nodes -o go-template='{{range $node := .items}}{{range .status.volumesAttached}}Attached {{.name}} {{$node.metadata.name}}{{"\n"}}{{end}}{{end}}' | sort
}

devices() { kubectl get resourceclaims -o jsonpath='{range .items[*]}{.status.allocation.devices.results[*].device}{"\n"}{end}' | sort | paste -sd ' '; }

# train waits until so many Pods run, each on a device of its own.
train() {
  kubectl scale deployment/train --replicas "$1" >/dev/null
  expect 'rolled out' kubectl rollout status deployment/train --timeout "${patience}s"
  eventually "^gpu-.( gpu-.){$(($1 - 1))}\$" devices
  expect '^$' uniq -d <(devices | tr ' ' '\n')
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
  state | diff "$1" - || fail "the hand-over has restarted a Pod, made a revision, or moved a volume or a device"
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
  for controller in attachdetach deployment statefulset daemonset endpointslice horizontalpodautoscaling resourcequota disruption garbagecollector; do
    grep -qE "^setpoint_reconcile_total\{controller=\"$controller\",result=\"success\"\} [1-9]" <<<"$now" || return 1
  done
  ! grep -qE '^workqueue_(depth|unfinished_work_seconds)\{.*\} [0-9.]*[1-9]' <<<"$now"
}

start_upstream upstream
kubectl apply -f "$here/checks/takeover.yaml" >/dev/null
await_rollouts
roll 2
train 2
expect 'rolled out' kubectl rollout status deployment/inline --timeout "${patience}s"
kubectl wait --for condition=Complete job/once --timeout "${patience}s"
kubectl wait --for condition=ScalingActive hpa/scaled --timeout "${patience}s"
eventually 'jws-kubeconfig-abcdef' kubectl -n kube-public get configmap cluster-info -o yaml
state >by-upstream
expect '^3 4 2$' echo "$(grep -c '^VolumeAttachment' by-upstream) $(grep -c '^Attached' by-upstream) $(grep -c '^ResourceClaim' by-upstream)"
eventually '^$' dry_run # until upstream's periodic controllers have had their turn
echo "a dry run beside upstream prints nothing"

leader=$(holder)
start setpoint "$SETPOINT" controllers "${flags[@]}"
setpoint=($!)
start setpoint-scheduler "$SETPOINT" scheduler "${scheduler_flags[@]}"
setpoint+=($!)
eventually "Standing by.* leader=$leader" cat setpoint.log
kill "${upstream[@]}"
eventually 'msg=Leading' cat setpoint.log
eventually 'msg=Leading' cat setpoint-scheduler.log
unchanged_since by-upstream
echo "Setpoint has taken over $(grep -c '^Pod' by-upstream) Pods with their volumes and devices, and disturbed none"

train 3 # which takes the one device that is free
roll 3
kubectl rollout undo deployment/web statefulset/db daemonset/agent --to-revision 1 >/dev/null # to one of upstream's
await_rollouts
expect '^3 3 3$' echo "$(state | grep -c '^ReplicaSet web-') $(state | grep -c '^ControllerRevision db-') $(state | grep -c '^ControllerRevision agent-')"
roll 4
state >by-setpoint
leader=$(holder)
scheduler=$(holder kube-scheduler)
start_upstream upstream-again
eventually 'attempting to acquire' cat upstream-again.log
expect "^$leader\$" holder
kill "${setpoint[@]}"
wait "${setpoint[@]}"
eventually '^$' is_replaced kube-scheduler "$scheduler"
unchanged_since by-setpoint
echo "upstream has taken them back, and disturbed none"

# With no controller running, a dry run has something to print, and must not carry it out.
kill "${upstream[@]}"
wait "${upstream[@]}" || true
kubectl scale deployment/web --replicas 4 >/dev/null
expect 'deployment: Deployment default/web.*update ReplicaSet default/web-[a-z0-9]+: .*spec\.replicas' dry_run
state | diff by-setpoint - || fail "the dry run has written"
