package properties_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAutoscalerPDBAndQuotaFollowADeployment(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		awaitReplicas := func(replicas int32) {
			clustertest.Await(c, "web", func(d *appsv1.Deployment) bool {
				return *d.Spec.Replicas == replicas && rolledOut(d)
			})
			clustertest.Await(c, "web", func(b *policyv1.PodDisruptionBudget) bool {
				return b.Status.ExpectedPods == replicas && b.Status.DisruptionsAllowed == 1
			})
			clustertest.Await(c, "web", func(q *corev1.ResourceQuota) bool {
				return q.Status.Used.Pods().Value() == int64(replicas)
			})
		}
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: web}, spec: {hard: {pods: 20}}}`)
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web},
			spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}}`)
		c.Create(webDeployment)
		c.Create(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
			spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, minReplicas: 5, maxReplicas: 6}}`)
		awaitReplicas(5)
		clustertest.Edit(c, "web", func(hpa *autoscalingv2.HorizontalPodAutoscaler) {
			hpa.Spec.MinReplicas, hpa.Spec.MaxReplicas = nil, 2
		})
		awaitReplicas(2)

		marked := func(pod *corev1.Pod) bool {
			return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
			})
		}
		name := clustertest.AwaitCount[*corev1.Pod](c, "app=web", 2)[0].Name
		clustertest.EditStatus(c, name, func(pod *corev1.Pod) {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
				LastTransitionTime: metav1.NewTime(time.Now().Add(-time.Hour)),
			})
		})
		clustertest.Await(c, name, func(pod *corev1.Pod) bool { return !marked(pod) })
	})
}

func TestANamespaceGetsItsCredentials(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`)
		c.Namespace = "demo"
		clustertest.Await(c, "default", func(*corev1.ServiceAccount) bool { return true })
		published := func(m *corev1.ConfigMap) bool { return m.Data["ca.crt"] != "" }
		clustertest.Await(c, "kube-root-ca.crt", published)
		clustertest.Edit(c, "kube-root-ca.crt", func(m *corev1.ConfigMap) { m.Data = nil })
		clustertest.Await(c, "kube-root-ca.crt", published)

		account := c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`)
		c.Create(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
			metadata: {name: bot, annotations: {kubernetes.io/service-account.name: bot}}}`)
		clustertest.Await(c, "bot", func(s *corev1.Secret) bool { return len(s.Data["token"]) > 0 })
		c.Delete(account)
		clustertest.AwaitGone[*corev1.Secret](c, "bot")
	})
}

func TestAKubeletGetsItsCertificateThroughAnAggregatedRole(t *testing.T) {
	type request = *certificatesv1.CertificateSigningRequest
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: joiner},
			aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: joiner}}]}}`)
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
			metadata: {name: part, labels: {part-of: joiner}},
			rules: [{apiGroups: [certificates.k8s.io],
			resources: [certificatesigningrequests, certificatesigningrequests/nodeclient], verbs: [create]}]}`)
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: joiner},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: joiner},
			subjects: [{kind: User, name: joiner}]}`)
		clustertest.Await(c, "joiner", func(role *rbacv1.ClusterRole) bool { return len(role.Rules) == 1 })

		manifest, _ := c.SigningRequest("kubelet",
			`signerName: kubernetes.io/kube-apiserver-client-kubelet, usages: [digital signature, client auth]`,
			x509.CertificateRequest{Subject: pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes"}}})
		c.Impersonate("joiner").Create(manifest)
		clustertest.Await(c, "kubelet", func(r request) bool { return len(r.Status.Certificate) > 0 })
		clustertest.EditStatus(c, "kubelet", func(r request) {
			r.Status.Conditions = append(r.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
				Type: certificatesv1.CertificateFailed, Status: corev1.ConditionTrue,
				LastUpdateTime: metav1.NewTime(time.Now().Add(-time.Hour)),
			})
		})
		clustertest.AwaitGone[request](c, "kubelet")
	})
}

func TestBootstrapTokensSignUntilTheyExpire(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		token := func(id, more string) {
			c.Create(`{apiVersion: v1, kind: Secret, type: bootstrap.kubernetes.io/token,
				metadata: {namespace: kube-system, name: bootstrap-token-` + id + `},
				stringData: {token-id: ` + id + `, token-secret: 0123456789abcdef, ` + more + `}}`)
		}
		signedBy := func(ids ...string) {
			clustertest.Await(c, "kube-public/cluster-info", func(info *corev1.ConfigMap) bool {
				return len(info.Data) == 1+len(ids) &&
					!slices.ContainsFunc(ids, func(id string) bool { return info.Data["jws-kubeconfig-"+id] == "" })
			})
		}
		token("always", `usage-bootstrap-signing: "true"`)
		token("silent", `usage-bootstrap-authentication: "true"`)
		token("a5mins",
			`usage-bootstrap-signing: "true", expiration: "`+time.Now().Add(5*time.Minute).Format(time.RFC3339)+`"`)
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-public, name: cluster-info},
			data: {kubeconfig: text, jws-kubeconfig-former: x}}`)
		signedBy("always", "a5mins")
		clustertest.AwaitGone[*corev1.Secret](c, "kube-system/bootstrap-token-a5mins")
		signedBy("always")
		clustertest.Get[*corev1.Secret](c, "kube-system/bootstrap-token-silent")
	})
}
