# Runs controller-runtime's own suites, unchanged, and demands the counts that upstream gets.

versions() { awk '$2 ~ /^v[0-9]/ { print $1, $2 }' "$1" | sort; }

# The suites must use the libraries that Setpoint is built with.
expect '^$' awk '$2 != $3' <(join <(versions "$here/../go.mod") <(versions "$here/clients/go.mod"))

if [[ -n ${REFERENCE:-} ]]; then
  KUBEBUILDER_ASSETS=$("$here/upstream-programs")
else
  KUBEBUILDER_ASSETS=$(XDG_CACHE_HOME=$PWD "$SETPOINT" envtest)
fi
export KUBEBUILDER_ASSETS

# suite PACKAGE SPECS SELECTION... runs the specs that each set of flags selects, all sets at once.
suite() {
  local package=sigs.k8s.io/controller-runtime/pkg/$1 sources selection flags part
  local -A parts=()
  sources=$(go -C "$here/clients" list -f '{{.Dir}}' "$package")
  go -C "$here/clients" test -c -vet=off -o "$PWD/$1.test" "$package"
  for selection in "${@:3}"; do
    read -ra flags <<<"$selection"
    part=$1-${#parts[@]}
    start "$part" env -C "$sources" "$PWD/$1.test" -test.timeout 10m -ginkgo.no-color "${flags[@]}"
    parts[$part]=$!
  done
  for part in "${!parts[@]}"; do
    wait "${parts[$part]}" || fail "$package: $(cat "$part.log")"
  done
  expect "^$2\$" awk '/^SUCCESS! -- [0-9]+ Passed/ { passed += $3 } END { print passed }' "$1"-?.log
  echo "$package: $2 specs passed${USE_EXISTING_CLUSTER:+ on an existing cluster}"
}

suite client 312 -ginkgo.focus=.
suite builder 72 -ginkgo.focus=.
suite manager 107 -ginkgo.focus=.

# This suite spends four minutes waiting for informers, which poll, so it runs in parts.
namespaces=Multi-Namespace shared=without.global.DeepCopy
# These specs start an informer and expect that it has not synced yet. A quick server can win that race.
racy=cancelled
suite cache 276 \
  "-ginkgo.focus=$namespaces -ginkgo.skip=$racy" \
  "-ginkgo.focus=$shared -ginkgo.skip=$racy" \
  "-ginkgo.skip=$namespaces|$shared|$racy" \
  "-ginkgo.focus=$racy -ginkgo.flake-attempts=3"

# As under envtest: with no controllers, no namespace gets the default account that Pods would need.
up_bare --disable-admission-plugins=ServiceAccount
USE_EXISTING_CLUSTER=true suite client 312 -ginkgo.focus=.
