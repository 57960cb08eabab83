package simulated_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const held = "Pending web=ContainerCreating"

func mounting(secret string) string {
	return fmt.Sprintf(`volumes: [{name: v, secret: {secretName: %s, items: [{key: k, path: k}]}}],
		containers: [{name: web, image: nginx, volumeMounts: [{name: v, mountPath: /v}]}]`, secret)
}

// grantSecrets lets an account of the default namespace create Secrets there.
func grantSecrets(c *clustertest.Cluster, account string) {
	c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: maker},
		rules: [{apiGroups: [""], resources: [secrets], verbs: [create]}]}`)
	c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: maker},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: maker},
		subjects: [{kind: ServiceAccount, name: ` + account + `}]}`)
}

const maker = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: maker}}`

func TestAHookThatIsGoneStillStandsInForItsSecret(t *testing.T) {
	clustertest.Run(t, standingIn, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(maker)
		createPod(c, "premature", web, "restartPolicy: Never, serviceAccountName: maker")
		c.Advance(10 * time.Second)
		grantSecrets(c, "maker")
		createPod(c, "early", mounting("tls"))
		createPod(c, "unauthorized", web, "restartPolicy: Never")
		createPod(c, "tokenless", web, "restartPolicy: Never, serviceAccountName: maker, automountServiceAccountToken: false")
		createPodWith(c, "failed", "exit-code=1", web, "restartPolicy: Never, serviceAccountName: maker")
		c.Advance(5 * time.Second)
		expect(t, "after tasks that cannot have made it", describe(c, "early"), held)

		createPod(c, "hook", web, "restartPolicy: Never, serviceAccountName: maker")
		c.Advance(5 * time.Second)
		c.Delete(clustertest.Get[*corev1.Pod](c, "hook"))
		c.Delete(clustertest.Get[*rbacv1.Role](c, "maker"))
		c.StopControllers()
		c.StartControllers()
		createPod(c, "late", `containers: [{name: web, image: nginx, envFrom: [{secretRef: {name: password}}]}]`)
		createPod(c, "configured", `containers: [{name: web, image: nginx, envFrom: [{configMapRef: {name: settings}}]}]`)
		expect(t, "one that was waiting", describe(c, "early"), up)
		expect(t, "a later one", describe(c, "late"), up)
		expect(t, "one without its ConfigMap", describe(c, "configured"), "Pending web=CreateContainerConfigError")
		expectEvents(t, c, "late", `AssumedSecret: The Secret "password" is assumed to exist, because the simulated Pod hook ran`)

		c.Create(realNode)
		createPod(c, "beside", mounting("tls"))
		expect(t, "beside a real node", describe(c, "beside"), held)
	})
}

func TestAnOperatorStandsInForTheSecretsOfItsNamespace(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, standingIn, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(maker)
		c.Create(`{apiVersion: v1, kind: Secret, metadata: {name: empty}}`)
		c.Create(`{apiVersion: v1, kind: Secret, metadata: {name: written}, stringData: {other: a}}`)
		c.Create(`{apiVersion: v1, kind: Secret, metadata: {name: empti}, stringData: {k: a}}`)
		c.Create(`{apiVersion: v1, kind: Secret, metadata: {name: db-0}, stringData: {k: a}}`)
		wanted := map[string]string{
			"missing": up, "empty": up, "written": held, "written-ca": up, "db-1": up,
			"writtn": held, "wirtten": held, "wrotten": held, "writtens": held,
		}
		for name := range wanted {
			createPod(c, name, mounting(name))
		}
		createPod(c, "stuck", mounting("missing"), "serviceAccountName: maker")
		grantSecrets(c, "maker")
		expect(t, "while no Pod with the right runs", describe(c, "stuck"), held)

		createPod(c, "operator", web, "serviceAccountName: maker")
		for name, want := range wanted {
			expect(t, name, describe(c, name), want)
		}
	})
}

func TestARightThatEveryAccountHasIsNoEvidence(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, standingIn, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: all},
			rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]}`)
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: permissive},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: all},
			subjects: [{kind: Group, name: "system:serviceaccounts"}]}`)
		createPod(c, "server", web)
		createPod(c, "task", web, "restartPolicy: Never")
		createPod(c, "user", mounting("tls"))
		c.Advance(5 * time.Second)
		expect(t, "the Pod", describe(c, "user"), held)
	})
}

func TestAnOperatorElsewhereStandsInOnlyForWhatItsResourcesAskFor(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, standingIn, func(t *testing.T, c *clustertest.Cluster) {
		for kind, plural := range map[string]string{"Badge": "badges", "Database": "databases", "Monitor": "monitors"} {
			c.Create(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.example.com},
				spec: {group: example.com, scope: Namespaced, names: {plural: %[1]s, kind: %s}, versions: [{name: v1, served: true,
					storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, plural, kind))
		}
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: operator},
			rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}, {apiGroups: [example.com], verbs: [update],
				resources: [badges, badges/finalizers, databases, databases/finalizers, monitors]}]}`)
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: operator},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator},
			subjects: [{kind: Group, name: "system:serviceaccounts:kube-public"}]}`)
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: operator, namespace: kube-public}, spec: {` + web + `}}`)
		c.Create(`{apiVersion: v1, kind: Secret, metadata: {name: db-admin}}`)
		c.Create(`{apiVersion: v1, kind: Secret, metadata: {name: web-tlz}}`)
		wanted := map[string]string{
			"web-tls": up, "web-tsl": held, "web": held, "db-app": up, "db-admn": held, "probe-token": held, "other": held,
		}
		for name := range wanted {
			createPod(c, name, mounting(name))
		}
		expect(t, "before anything asks for it", describe(c, "web-tls"), held)
		c.Create(`{apiVersion: example.com/v1, kind: Badge, metadata: {name: web}, spec: {secretName: web-tls}}`)
		c.Create(`{apiVersion: example.com/v1, kind: Database, metadata: {name: db}}`)
		c.Create(`{apiVersion: example.com/v1, kind: Monitor, metadata: {name: probe}}`)
		for name, want := range wanted {
			expect(t, name, describe(c, name), want)
		}
		expectEvents(t, c, "web-tls", `AssumedSecret: The Secret "web-tls" is assumed to exist, because the Badge web asks for it`)
	})
}
