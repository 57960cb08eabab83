# Restores a backup into upstream's etcd, and has upstream's API server read it.

up
kubectl create deployment web --image nginx:1.25
kubectl expose deployment web --port 80
kubectl create ingress web --rule 'example.com/*=web:80'
kubectl apply -f - <<'YAML'
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec: {group: example.com, scope: Cluster, names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}
YAML
echo '{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "first"}}' >widget.json
eventually 'created' kubectl create -f widget.json
expect 'successfully rolled out' kubectl rollout status deployment/web --timeout "${patience}s"
objects() { kubectl get nodes,pods,deployments,services,endpoints,ingresses,widgets -o jsonpath='{.items[*].metadata.uid}' 2>/dev/null; }
eventually '^(\S+ ){10}\S+$' objects
saved=$(objects)
"$SETPOINT" backup cluster.tar.gz
down

etcd=http://127.0.0.1:$((${PORT:-16443} + 1))
start etcd etcd --data-dir etcd --listen-client-urls "$etcd" --advertise-client-urls "$etcd" --listen-peer-urls http://127.0.0.1:0
eventually 'Restored' "$SETPOINT" restore cluster.tar.gz --etcd-servers "$etcd"
ETCD=true REFERENCE=1 up_bare # which starts no etcd of its own, and so finds this one on its port
eventually "^$saved\$" objects
echo "upstream's API server serves the restored objects"
