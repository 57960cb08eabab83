# Lets upstream's controller manager and scheduler run a rollout, with Setpoint's own switched off.

rollout() { kubectl -n demo rollout status deploy/web --timeout "${patience}s"; }
pods() { kubectl -n demo get pods -o jsonpath='{range .items[*]}{.spec.containers[0].image} {.status.phase};{end}'; }

# repeated_errors LOG prints each place in a program's source that logged an error or a warning more
# than once, with its last message. A lost race for an object is how controllers work, on upstream too.
repeated_errors() {
  awk '/^[EWF][0-9]+ / && !/the object has been modified/ { count[$4]++; last[$4] = $0 }
    END { for (place in count) if (count[place] > 1) print count[place] " times: " last[place] }' "$1"
}

up --controllers none
kubectl create namespace demo
kubectl -n demo create deployment web --image nginx:1.25 --replicas 3
kubectl -n demo expose deployment web --port 80
expect '^$' kubectl -n demo get replicasets -o name # so whatever follows is upstream's work

start controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --flex-volume-plugin-dir flexvolume
start scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0
expect 'successfully rolled out' rollout
expect '^(nginx:1.25 Running;){3}$' pods

kubectl -n demo set image deploy/web nginx=nginx:1.26
expect 'successfully rolled out' rollout
eventually '^(nginx:1.26 Running;){3}$' pods
eventually '^true true true$' kubectl -n demo get endpointslices -o jsonpath='{.items[*].endpoints[*].conditions.ready}'
eventually 'Successfully assigned demo/web-' kubectl -n demo get events --field-selector reason=Scheduled
expect '^\S+ \S+$' kubectl -n kube-system get lease kube-controller-manager kube-scheduler -o jsonpath='{.items[*].spec.holderIdentity}'

# The garbage collector and the namespace controller go through every kind in discovery.
kubectl -n demo delete deployment web --timeout "${patience}s"
eventually '^$' kubectl -n demo get replicasets,pods -o name
kubectl delete namespace demo --timeout "${patience}s"

expect '^3$' wc -l < <(jobs -pr) # none has exited
for log in controllers.log scheduler.log; do
  grep -H '^[EWF][0-9]' "$log" || true # for the reader
  expect '^$' repeated_errors "$log"
done
echo "upstream's controllers and scheduler ran the rollout"
