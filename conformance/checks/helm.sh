# Installs, upgrades, rolls back and uninstalls the chart that "helm create" writes.

wait=(--wait --timeout "${patience}s")
pods() { kubectl -n demo get pods -o jsonpath='{range .items[*]}{.spec.containers[0].image} {.status.phase};{end}'; }
objects() { kubectl -n demo get deploy,rs,pods,svc,sa,ing,hpa -l app.kubernetes.io/instance=web -o name | sort | xargs; }

up
helm create web >/dev/null

expect 'STATUS: deployed' helm -n demo install web ./web --create-namespace --set image.tag=1.25,service.type=LoadBalancer "${wait[@]}"
expect '^nginx:1.25 Running;$' pods
expect '^deployment.apps/web pod/web-\S+ replicaset.apps/web-\S+ service/web serviceaccount/web$' objects
address=$(kubectl -n demo get service web -o jsonpath='{.spec.clusterIP}')
expect '^[0-9]+(\.[0-9]+){3}$' echo "$address"
balancer() { kubectl -n demo get service web -o jsonpath='{.status.loadBalancer.ingress[*].ip}'; }
expect '^198\.19\.[0-9]+\.[0-9]+$' balancer

expect 'REVISION: 2' helm -n demo upgrade web ./web --set image.tag=1.26,replicaCount=3,ingress.enabled=true "${wait[@]}"
expect '^3 3$' kubectl -n demo get deploy web -o jsonpath='{.status.updatedReplicas} {.status.availableReplicas}'
eventually '^(nginx:1.26 Running;){3}$' pods # --wait does not wait for the old Pod to go
expect 'ingress.networking.k8s.io/web' objects
expect '^$' balancer # the chart's own type is ClusterIP

expect 'Rollback was a success' helm -n demo rollback web 1 "${wait[@]}"
eventually '^nginx:1.25 Running;$' pods
expect '^$' kubectl -n demo get ingress -o name
expect '^198\.19\.' balancer
expect "^$address\$" kubectl -n demo get service web -o jsonpath='{.spec.clusterIP}'
expect 'superseded.*superseded.*deployed.*Rollback to 1' helm -n demo history web

expect 'release "web" uninstalled' helm -n demo uninstall web "${wait[@]}"
eventually '^$' objects
expect '^$' kubectl -n demo get secrets -l owner=helm -o name
echo "Helm installed, upgraded, rolled back and uninstalled the chart"
