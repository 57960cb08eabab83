# Runs setpoint controllers as a Pod would: with no kubeconfig, and a token in the usual place of a mount namespace.

up --controllers scheduler
"$SETPOINT" controllers --print-rbac | kubectl apply -f - >/dev/null
mkdir account
kubectl -n kube-system create token setpoint-controllers >account/token
kubectl config view --raw -o jsonpath='{.clusters[0].cluster.certificate-authority-data}' | base64 -d >account/ca.crt
server=$(kubectl config view -o jsonpath='{.clusters[0].cluster.server}')
start controllers env -u KUBECONFIG KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT="${server##*:}" \
  unshare --map-root-user --mount sh -c 'mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
    cp -r account /var/run/secrets/kubernetes.io/serviceaccount && exec "$0" controllers --secure-port 0' "$SETPOINT"
kubectl create deployment web --image nginx:1.25
expect 'successfully rolled out' kubectl rollout status deployment/web --timeout "${patience}s"
echo "the controllers found their cluster from inside a Pod"
