# Replays the requests whose answers were recorded from upstream. Each set has its own score.

go -C "$here/apidiff" build -o "$PWD/apidiff" .
short=()
for answers in "$here"/cases/*/answers.jsonl.gz; do
  set=$(basename "$(dirname "$answers")")
  printf '\nThe %s cases:\n\n' "$set"
  up_bare
  ./apidiff check -kubeconfig "$KUBECONFIG" -min 99 -v "$answers" || short+=("$set")
  down
done
((${#short[@]} == 0)) || fail "under 99% in: ${short[*]}"
