# The helper functions of the scripts in checks/. Each script runs in a shell and an empty folder of its own.

# patience bounds every wait, in seconds. Only a failing check uses it up.
patience=120

fail() {
  echo "error: $*" >&2
  exit 1
}

# enter FOLDER keeps the clients away from the user's settings, and ends all programs with the shell.
enter() {
  mkdir "$1"
  cd "$1"
  unset "${!HELM_@}"
  export KUBECONFIG=$1/cluster/kubeconfig KUBECACHEDIR=$1/kubectl KUBERC=off
  export HELM_CACHE_HOME=$1/helm HELM_CONFIG_HOME=$1/helm HELM_DATA_HOME=$1/helm
  clusters=()
  trap leave EXIT
  trap 'exit 1' INT TERM
}

leave() {
  local status=$?
  down
  ((status == 0)) || find . -maxdepth 1 -name '*.log' -exec tail --verbose --lines 20 {} + >&2
}

# start NAME PROGRAM... runs a program in the background, with its output in NAME.log.
start() { "${@:2}" >"$1.log" 2>&1 </dev/null & }

# down ends whatever up and start began.
down() {
  {
    jobs -pr | xargs -r kill -KILL || true # one may have just exited
    wait
  } 2>/dev/null
  local folder
  for folder in "${clusters[@]}"; do
    "$here/reference-cluster" down "$folder"
    rm -rf "$folder"
  done
  clusters=()
}

# up FLAG... starts Setpoint in the folder of $KUBECONFIG, and waits until it is ready.
up() {
  [[ -z ${REFERENCE:-} ]] || fail "this check needs nodes, and the reference has none"
  local folder=${KUBECONFIG%/*}
  clusters+=("$folder")
  start "$folder" "$SETPOINT" up --in-memory --data-dir "$folder" --listen 127.0.0.1:0 "$@"
  eventually '^$' test -f "$KUBECONFIG"
}

# up_bare [FLAG...] starts an API server alone. The flags must suit upstream's too.
up_bare() {
  if [[ -n ${REFERENCE:-} ]]; then
    local port=$((${PORT:-16443} + 3 * ${#clusters[@]}))
    clusters+=("${KUBECONFIG%/*}")
    PORT=$port APISERVER_FLAGS=$* "$here/reference-cluster" up "${KUBECONFIG%/*}" >/dev/null
  else
    up --controllers none --nodes 0 "$@"
  fi
}

# expect PATTERN PROGRAM... demands that a program succeeds, and that its output as a whole has a match.
expect() {
  local output
  output=$("${@:2}" 2>&1) || fail "${*:2}: $output"
  [[ $output =~ $1 ]] || fail "${*:2} printed no match for '$1': $output"
}

# eventually PATTERN PROGRAM... repeats a program until it is as expected.
eventually() {
  local deadline=$((SECONDS + patience))
  until (expect "$@") 2>/dev/null; do
    ((SECONDS < deadline)) || { expect "$@" && return; }
    sleep 0.1
  done
}

# up_upstream [PART...] starts upstream in the folder of $KUBECONFIG, with three simulated nodes.
up_upstream() {
  local folder=${KUBECONFIG%/*} port=$((${PORT:-16443} + 3 * ${#clusters[@]}))
  clusters+=("$folder")
  PORT=$port "$here/reference-cluster" up "$folder" "$@" >/dev/null
  [[ -x simulate ]] || go -C "$here" build -o "$PWD/simulate" ./simulate
  start "$folder-nodes" ./simulate "$KUBECONFIG"
  eventually '^True True True$' kubectl get nodes -o jsonpath='{.items[*].status.conditions[?(@.type=="Ready")].status}'
  eventually 'node-3' kubectl top nodes
}

# kubeadm_flags PROGRAM sets flags to what kubeadm writes for one of upstream's programs, with the files of
# the cluster that up_upstream has started.
kubeadm_flags() {
  local folder=${KUBECONFIG%/*}
  if [[ ! -d kubeadm ]]; then
    mkdir kubeadm
    KUBEADM_INIT_DRYRUN_DIR=$PWD/kubeadm kubeadm init phase control-plane all --dry-run --kubernetes-version "$(kubeadm version -o short)" \
      --apiserver-advertise-address 192.0.2.1 --pod-network-cidr 10.0.0.0/8 >kubeadm.out 2>&1 || fail "kubeadm: $(cat kubeadm.out)"
  fi
  mapfile -t flags < <(find kubeadm -name "$1.yaml" -exec sed -nE \
    "s#/etc/kubernetes/pki/(front-proxy-)?ca\.#$folder/tls.#; s#/etc/kubernetes(/pki)?#$folder#; s/^ +- (--.*)/\1/p" {} +)
  ((${#flags[@]})) || fail "kubeadm wrote no flags for $1"
}
