# Runs conformance/scenarios in real time: on Setpoint, on upstream's API server with Setpoint's controllers and
# scheduler, and on upstream alone.

go -C "$here" test -c -o "$PWD/scenarios" ./scenarios

# play NAME FLAG... prints how a run went, and all that its failed and skipped scenarios said.
play() {
  local status=0
  SCENARIOS_KUBECONFIG=$KUBECONFIG ./scenarios -test.v -test.parallel 32 -test.timeout 10m "${@:2}" >"$1.out" || status=$?
  grep -vE '^(=== | *--- PASS|PASS$)' "$1.out" || true
  echo "$1: $(grep -c '^--- PASS' "$1.out") of $(grep -c '^--- ' "$1.out") scenarios passed"
  return $status
}

# start_profiles NAME COMMAND... starts a second scheduler, which has the profiles that some scenarios name.
start_profiles() {
  cat "$here/scenarios/testdata/profiles.yaml" - <<<"clientConnection: {kubeconfig: $KUBECONFIG}" >"$1.yaml"
  start "$@" --config "$1.yaml" --secure-port 0
}
export SCENARIOS_PROFILES=1

# Nodes get a range of each family, and legacy tokens are cleaned up at once. Upstream's cleaner is started by its scenario.
pod_ranges=--cluster-cidr=10.0.0.0/8,fd00:10:64::/51
clean_up=--legacy-service-account-token-clean-up-period=1s

# Upstream 1.34 has device taints behind a gate, and its controller for them reads an alpha API.
export GATES=DRADeviceTaints=true APISERVER_FLAGS=--runtime-config=resource.k8s.io/v1alpha3=true

# The runs mostly wait for timers, so they go side by side.
if [[ -z ${REFERENCE:-} ]]; then
  up --service-cluster-ip-range 10.96.0.0/16,fd00:10:96::/112 "$clean_up"
  start_profiles setpoint-profiles "$SETPOINT" scheduler
  play setpoint >setpoint.txt &
  on_setpoint=$!

  # As kubeadm would start them, and with no rights but those that upstream gives its own programs.
  export KUBECONFIG=$PWD/hosting/kubeconfig
  up_upstream
  for program in kube-controller-manager kube-scheduler; do
    ln -s "$SETPOINT" "$program"
    kubeadm_flags "$program"
    [[ $program == kube-scheduler ]] || flags+=("$pod_ranges" "$clean_up")
    start "$program" "./$program" "${flags[@]}" --secure-port 0 --feature-gates "$GATES"
  done
  start_profiles stand-in-profiles "$SETPOINT" scheduler
  play stand-in >stand-in.txt &
  on_stand_in=$!
fi

export KUBECONFIG=$PWD/upstream/kubeconfig
# The manager exits if a node has a range outside --cluster-cidr, and simulated nodes choose their own.
TUNED=1 MANAGER_FLAGS="--allocate-node-cidrs $pod_ranges" up_upstream controllers scheduler
start_profiles upstream-profiles kube-scheduler
export SCENARIOS_UPSTREAM=1
# Upstream's parts read through caches that can lag, so it gets a second try. Setpoint gets none.
play upstream ||
  { failed=$(awk '/^--- FAIL/ { print $3 }' upstream.out | paste -sd '|') && [[ -n $failed ]] && ! grep -q '^panic' upstream.out &&
    play upstream-again -test.run "^($failed)\$"; } ||
  fail "some scenarios failed on upstream"

if [[ -z ${REFERENCE:-} ]]; then
  wait "$on_setpoint" || fail "some scenarios failed on Setpoint: $(cat setpoint.txt)"
  wait "$on_stand_in" || fail "some scenarios failed with Setpoint's controllers on upstream: $(cat stand-in.txt)"
  cat setpoint.txt stand-in.txt
  ! grep -h -m 5 'is forbidden: User' kube-controller-manager.log kube-scheduler.log || fail "upstream's roles do not suffice"
fi
