# Plays conformance/scenarios in real time, on Setpoint and on upstream's API server, controllers and scheduler.

go -C "$here" test -c -o "$PWD/scenarios" ./scenarios
go -C "$here" build -o "$PWD/simulate" ./simulate

# play NAME FLAG... prints how a run went, and all that its failed and skipped scenarios said.
play() {
  local status=0
  SCENARIOS_KUBECONFIG=$KUBECONFIG ./scenarios -test.v -test.parallel 32 -test.timeout 10m "${@:2}" >"$1.out" || status=$?
  grep -vE '^(=== | *--- PASS|PASS$)' "$1.out" || true
  echo "$1: $(grep -c '^--- PASS' "$1.out") of $(grep -c '^--- ' "$1.out") scenarios passed"
  return $status
}

# Both runs mostly wait for timers, so they go side by side.
if [[ -z ${REFERENCE:-} ]]; then
  up
  play setpoint >setpoint.txt &
  on_setpoint=$!
fi

export KUBECONFIG=$PWD/upstream/kubeconfig
clusters+=("${KUBECONFIG%/*}")
# The manager exits if a node has a range outside --cluster-cidr, and simulated nodes choose their own.
TUNED=1 MANAGER_FLAGS="--allocate-node-cidrs --cluster-cidr 10.0.0.0/8" \
  "$here/reference-cluster" up "${KUBECONFIG%/*}" controllers scheduler >/dev/null
start simulate ./simulate "$KUBECONFIG"
eventually '^True True True$' kubectl get nodes -o jsonpath='{.items[*].status.conditions[?(@.type=="Ready")].status}'
eventually 'node-3' kubectl top nodes
export SCENARIOS_UPSTREAM=1
# Upstream's parts read through caches that can lag, so it gets a second try. Setpoint gets none.
play upstream ||
  { failed=$(awk '/^--- FAIL/ { print $3 }' upstream.out | paste -sd '|') && [[ -n $failed ]] && ! grep -q '^panic' upstream.out &&
    play upstream-again -test.run "^($failed)\$"; } ||
  fail "some scenarios failed on upstream"

if [[ -z ${REFERENCE:-} ]]; then
  wait "$on_setpoint" || fail "some scenarios failed on Setpoint: $(cat setpoint.txt)"
  cat setpoint.txt
fi
