# Replays the requests whose answers were recorded from upstream. Each profile has its own server and its own score.
# With REFERENCE=1 only the profiles of the installed release are run.

go -C "$here/apidiff" build -o "$PWD/apidiff" .
profiles=() runs=()
while read -r profile release flags; do
  read -ra flags <<<"$flags"
  export KUBECONFIG=$PWD/$profile/kubeconfig
  if [[ -z ${REFERENCE:-} ]]; then
    up_bare --kubernetes-version "${release%.*}" "${flags[@]}"
  elif [[ $(kube-apiserver --version) == *"v$release"* ]]; then
    AUTHORIZATION=RBAC up_bare "${flags[@]}" # as in ../record
  else
    continue
  fi
  # Side by side, since the sequences spend much of their time in pauses.
  GOGC=400 ./apidiff check -kubeconfig "$KUBECONFIG" -profile "$profile" -min 99.5 -min-sequences 98 -v \
    "$here/cases/answers.jsonl.gz" >"$profile.out" 2>&1 </dev/null &
  profiles+=("$profile") runs+=($!)
done < <(grep -v '^#' "$here/cases/profiles")
((${#profiles[@]})) || fail "no profile is of $(kube-apiserver --version)"

short=()
for i in "${!profiles[@]}"; do
  wait "${runs[i]}" || short+=("${profiles[i]}")
  printf '\nThe profile %s:\n\n' "${profiles[i]}"
  cat "${profiles[i]}.out"
done
((${#short[@]} == 0)) || fail "under 99.5% (98% in sequences), or with other resources than upstream: ${short[*]}"
