package apiserver_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/apiserver/auth/rbac"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func rbacObject(kind, name, fields string) string {
	return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {name: %q}, %s}`, kind, name, fields)
}

func bindingFields(roleKind, role, userName string) string {
	return fmt.Sprintf(`roleRef: {kind: %s, name: %q}, subjects: [{kind: User, name: %q}]`, roleKind, role, userName)
}

// grant gives a user rules, through a Role in the default namespace or through a ClusterRole.
func grant(c *clustertest.Cluster, roleKind, userName, rules string) {
	c.Create(rbacObject(roleKind, userName, "rules: ["+rules+"]"))
	c.Create(rbacObject(roleKind+"Binding", userName, bindingFields(roleKind, userName, userName)))
}

// ask takes resource attributes in YAML, or a path to get.
func ask(t *testing.T, client kubernetes.Interface, question string) authorizationv1.SubjectAccessReviewStatus {
	t.Helper()
	review := &authorizationv1.SelfSubjectAccessReview{}
	if strings.HasPrefix(question, "/") {
		review.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Verb: "get", Path: question}
	} else {
		must(t, yaml.UnmarshalStrict([]byte("{"+question+"}"), &review.Spec.ResourceAttributes))
	}
	review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
	must(t, err)
	return review.Status
}

func TestRulesAllowWhatTheyListAndNoMore(t *testing.T) {
	const replicaSets, cache = "system:serviceaccount:kube-system:replicaset-controller", "system:serviceaccount:kube-system:shared-cache"
	tests := []struct {
		user, question string
		want           bool
	}{
		{"local", `verb: get, resource: pods, namespace: default`, true},
		{"local", `verb: get, resource: pods, namespace: kube-system`, false},
		{"local", `verb: get, resource: pods`, false},
		{"local", `verb: list, resource: pods, namespace: default`, false},
		{"local", `verb: get, resource: pods, group: apps, namespace: default`, false},
		{"local", `verb: get, resource: pods, subresource: log, namespace: default`, false},
		{"local", `verb: get, resource: secrets, name: mine, namespace: default`, true},
		{"local", `verb: get, resource: secrets, name: yours, namespace: default`, false},
		{"local", `verb: list, resource: secrets, namespace: default`, false},
		{"global", `verb: update, group: apps, resource: deployments, subresource: scale, namespace: any`, true},
		{"global", `verb: update, group: apps, resource: deployments, namespace: any`, false},
		{"global", `verb: get, resource: pods, subresource: log`, false},
		{"global", `/logs/a`, true},
		{"global", `/logs`, false},
		{"view", `verb: list, resource: pods, namespace: default`, true},
		{"view", `verb: get, resource: secrets, namespace: default`, false},
		{"edit", `verb: create, group: apps, resource: deployments, namespace: default`, true},
		{"edit", `verb: create, group: rbac.authorization.k8s.io, resource: roles, namespace: default`, false},
		{"admin", `verb: create, group: rbac.authorization.k8s.io, resource: roles, namespace: default`, true},
		{"admin", `verb: list, resource: pods, namespace: default`, true},
		{"cluster-admin", `verb: delete, resource: nodes`, false},
		{"cluster-admin", `/metrics`, false},
		{replicaSets, `verb: create, resource: pods, namespace: default`, true},
		{replicaSets, `verb: get, resource: secrets, namespace: default`, false},
		{replicaSets, `verb: delete, group: apps, resource: replicasets, namespace: default`, false},
		{cache, `verb: watch, resource: pods`, true},
		{cache, `verb: create, resource: events, namespace: default`, false},
	}
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		grant(c, "Role", "local",
			`{verbs: [get], apiGroups: [""], resources: [pods]}, {verbs: ["*"], apiGroups: [""], resources: [secrets], resourceNames: [mine]}`)
		grant(c, "ClusterRole", "global",
			`{verbs: ["*"], apiGroups: ["*"], resources: ["*/scale", "pods/*"]}, {verbs: [get], nonResourceURLs: ["/logs/*"]}`)
		for _, role := range []string{"view", "edit", "admin", "cluster-admin"} {
			c.Create(rbacObject("RoleBinding", role, bindingFields("ClusterRole", role, role)))
		}
		for _, test := range tests {
			if got := ask(t, c.As(test.user), test.question); got.Allowed != test.want {
				t.Errorf("%s, %s: %+v", test.user, test.question, got)
			}
		}
	})
}

func TestChangedBindingsAndRolesHoldAtOnce(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		expect := func(name, reason string) {
			t.Helper()
			_, err := c.As(name).CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
			got := ask(t, c.As(name), `verb: list, resource: pods, namespace: default`)
			if got.Reason != reason || (err == nil) != strings.Contains(reason, "allowed") {
				t.Errorf("%s: reason %q and error %v, want %q", name, got.Reason, err, reason)
			}
		}
		grant(c, "Role", "ann", `{verbs: [list], apiGroups: [""], resources: [pods]}`)
		expect("ann", `RBAC: allowed by RoleBinding "ann/default" of Role "ann" to User "ann"`)
		binding := clustertest.Edit(c, "ann", func(b *rbacv1.RoleBinding) {
			b.Subjects = slices.Repeat([]rbacv1.Subject{{Kind: "ServiceAccount", Name: "bot"}}, 2)
		})
		const bot = "system:serviceaccount:default:bot"
		expect("ann", "")
		expect(bot, `RBAC: allowed by RoleBinding "ann/default" of Role "ann" to ServiceAccount "bot/default"`)
		c.Delete(clustertest.Get[*rbacv1.Role](c, "ann"))
		expect(bot, `RBAC: role.rbac.authorization.k8s.io "ann" not found`)
		c.Delete(binding)
		expect(bot, "")
	})
}

func TestNobodyGrantsMoreThanTheyHold(t *testing.T) {
	const (
		writing   = `{verbs: [create, patch, get], apiGroups: [rbac.authorization.k8s.io], resources: ["*"]}, {verbs: [get], apiGroups: [""], resources: [pods]}`
		pods      = `rules: [{verbs: [get], apiGroups: [""], resources: [pods]}]`
		secrets   = `rules: [{verbs: [get], apiGroups: [""], resources: [secrets]}]`
		aggregate = `aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}`
		notHeld   = "not currently held"
	)
	many := "[" + strings.Repeat("a,", 2000) + "]"
	tests := []struct{ user, kind, name, fields, want string }{
		{"plain", "Role", "a", pods, ""},
		{"plain", "Role", "a", secrets, `{APIGroups:[""], Resources:["secrets"], Verbs:["get"]}`},
		{"plain", "Role", "b", secrets, notHeld},
		{"plain", "Role", "b", "rules: [{verbs: " + many + ", apiGroups: " + many + ", resources: " + many + "}]",
			"more than 100000 permissions"},
		{"plain", "ClusterRole", "a", aggregate, "cluster-admin privileges"},
		{"plain", "ClusterRole", "system:node", "rules: []", ""},
		{"plain", "ClusterRole", "view", "rules: [], aggregationRule: null", "cluster-admin privileges"},
		{"plain", "RoleBinding", "a", bindingFields("Role", "a", "x"), ""},
		{"plain", "RoleBinding", "b", bindingFields("Role", "later", "x"), "not found"},
		{"plain", "RoleBinding", "b", bindingFields("ClusterRole", "edit", "x"), notHeld},
		{"plain", "ClusterRoleBinding", "cluster-admin", bindingFields("ClusterRole", "cluster-admin", "plain"), notHeld},
		{"binder", "RoleBinding", "b", bindingFields("ClusterRole", "edit", "x"), ""},
		{"binder", "RoleBinding", "c", bindingFields("ClusterRole", "admin", "x"), notHeld},
		{"binder", "Role", "b", secrets, notHeld},
		{"escalator", "Role", "b", secrets, ""},
		{"escalator", "ClusterRole", "a", aggregate, ""},
		{"escalator", "RoleBinding", "c", bindingFields("Role", "b", "x"), notHeld},
	}
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		grant(c, "ClusterRole", "plain", writing)
		grant(c, "ClusterRole", "binder", writing+`, {verbs: [bind], apiGroups: ["*"], resources: [clusterroles], resourceNames: [edit]}`)
		grant(c, "ClusterRole", "escalator", writing+`, {verbs: [escalate], apiGroups: ["*"], resources: ["*"]}`)
		for _, test := range tests {
			err := c.As(test.user).RbacV1().RESTClient().Patch(types.ApplyYAMLPatchType).Param("fieldManager",
				"test").Param("force", "true").
				NamespaceIfScoped(
					"default", !strings.HasPrefix(test.kind, "Cluster")).Resource(strings.ToLower(test.kind) + "s").Name(test.name).
				Body([]byte(rbacObject(test.kind, test.name, test.fields))).Do(t.Context()).Error()
			if !strings.Contains(fmt.Sprint(err), cmp.Or(test.want, "<nil>")) {
				t.Errorf("%s writes %s %s {%.80s}: got %v, want %q", test.user, test.kind, test.name, test.fields, err, test.want)
			}
		}
		for metadata, allowed := range map[string]bool{`{"finalizers":["a.example/b"]}`: true, `{"labels":{"a":"b"}}`: false} {
			_, err := c.As("plain").RbacV1().ClusterRoles().Patch(t.Context(), "cluster-admin",
				types.MergePatchType, []byte(`{"metadata":`+metadata+`}`), metav1.PatchOptions{})
			if (err == nil) != allowed {
				t.Errorf("patching %s: %v", metadata, err)
			}
		}
	})
}

func TestImpersonationAndReviewsOfOthers(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		grant(c, "ClusterRole", "actor", `{verbs: [impersonate], apiGroups: [""], resources: [users], resourceNames: [ann]}`)
		as := func(name string, groups ...string) kubernetes.Interface {
			config := c.InProcess("actor")
			config.Impersonate.UserName, config.Impersonate.Groups = name, groups
			return kubernetes.NewForConfigOrDie(config)
		}
		if got, err := whoAmI(t, as("ann")); err != nil || got.Username != "ann" {
			t.Errorf("as ann: %+v, %v", got, err)
		}
		for _, client := range []kubernetes.Interface{as("bob"), as("ann", user.SystemPrivilegedGroup)} {
			if got, err := whoAmI(t, client); !apierrors.IsForbidden(err) {
				t.Errorf("became %+v, %v", got, err)
			}
		}

		grant(c, "Role", "ann", `{verbs: [get], apiGroups: [""], resources: [pods]}`)
		rules, err := as("ann").AuthorizationV1().SelfSubjectRulesReviews().Create(t.Context(),
			&authorizationv1.SelfSubjectRulesReview{
				Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: "default"},
			}, metav1.CreateOptions{})
		must(t, err)
		if got := rules.Status.ResourceRules; len(got) != 3 || got[2].Resources[0] != "pods" {
			t.Errorf("ann's rules are %+v", got)
		}
		reviews := c.Client.AuthorizationV1()
		spec := authorizationv1.SubjectAccessReviewSpec{
			User: "ann", ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods", Namespace: "default"},
		}
		if got, err := reviews.SubjectAccessReviews().Create(t.Context(),
			&authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{}); err != nil || !got.Status.Allowed {
			t.Errorf("a review gave %+v, %v", got.Status, err)
		}
		if _, err := reviews.SubjectAccessReviews().Create(t.Context(),
			&authorizationv1.SubjectAccessReview{}, metav1.CreateOptions{}); !apierrors.IsInvalid(err) {
			t.Errorf("an empty review gave %v", err)
		}
		local := &authorizationv1.LocalSubjectAccessReview{Spec: spec}
		if got, err := reviews.LocalSubjectAccessReviews("default").Create(t.Context(),
			local, metav1.CreateOptions{}); err != nil || !got.Status.Allowed {
			t.Errorf("a local review gave %+v, %v", got.Status, err)
		}
		if _, err := reviews.LocalSubjectAccessReviews("kube-system").Create(
			t.Context(), local, metav1.CreateOptions{}); !apierrors.IsInvalid(err) {
			t.Errorf("a local review of another namespace gave %v", err)
		}
	})
}

func whoAmI(t *testing.T, client kubernetes.Interface) (authenticationv1.UserInfo, error) {
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(
		t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return review.Status.UserInfo, err
}

func TestARestartRepairsBuiltInRolesAndKeepsTokens(t *testing.T) {
	options := cluster.Options{DataDir: t.TempDir(), Controllers: []string{"none"}}
	session := func(do func(*cluster.Cluster, kubernetes.Interface)) (revision uint64) {
		c, err := cluster.Start(t.Context(), options)
		must(t, err)
		defer func() { must(t, c.Close()) }()
		do(c, kubernetes.NewForConfigOrDie(c.Config()))
		return c.Revision()
	}
	const extra = `"rules":[{"verbs":["get"],"nonResourceURLs":["/extra"]}]`
	tests := []struct {
		role, patch string
		keepsExtra  bool
		repaired    bool
	}{
		{"system:discovery", `{` + extra + `}`, true, true},
		{"system:controller:shared-cache", `{` + extra + `}`, false, true},
		{"system:monitoring", `{"metadata":{"annotations":{"` + rbacv1.AutoUpdateAnnotationKey + `":"false"}},` + extra + `}`, true, false},
	}
	var token string
	session(func(_ *cluster.Cluster, admin kubernetes.Interface) {
		for _, test := range tests {
			_, err := admin.RbacV1().ClusterRoles().Patch(t.Context(), test.role,
				types.MergePatchType, []byte(test.patch), metav1.PatchOptions{})
			must(t, err)
		}
		_, err := admin.RbacV1().ClusterRoleBindings().Patch(t.Context(), "system:basic-user",
			types.MergePatchType, []byte(`{"subjects":null}`), metav1.PatchOptions{})
		must(t, err)
		must(t, admin.RbacV1().ClusterRoles().Delete(t.Context(), "system:basic-user", metav1.DeleteOptions{}))
		must(t, admin.CoreV1().RESTClient().Post().Namespace("default").Resource("serviceaccounts").Body([]byte(botAccount)).
			SetHeader("Content-Type", "application/yaml").Do(t.Context()).Error())
		token = mustIssue(t, admin, "")
	})
	repaired := session(func(c *cluster.Cluster, admin kubernetes.Interface) {
		for _, test := range tests {
			role, err := admin.RbacV1().ClusterRoles().Get(t.Context(), test.role, metav1.GetOptions{})
			must(t, err)
			if text := fmt.Sprint(role.Rules); strings.Contains(text, "/extra") != test.keepsExtra ||
				(len(role.Rules) > 1) != test.repaired {
				t.Errorf("%s has %s", test.role, text)
			}
		}
		_, err := whoAmI(t, kubernetes.NewForConfigOrDie(c.WithToken(token)))
		must(t, err)
	})
	if again := session(func(*cluster.Cluster, kubernetes.Interface) {}); again != repaired {
		t.Errorf("a restart made %d writes", again-repaired)
	}
}

func BenchmarkAuthorize(b *testing.B) {
	policy := rbac.NewPolicy()
	for i := range 10_000 {
		meta := metav1.ObjectMeta{Name: fmt.Sprint(i)}
		policy.Put(&rbacv1.ClusterRole{ObjectMeta: meta, Rules: defaultroles.Everything()}, 0)
		policy.Put(&rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Name: meta.Name}, Subjects: []rbacv1.Subject{{Name: meta.Name}},
		}, 0)
	}
	request := &authorizer.AttributesRecord{User: &user.DefaultInfo{Name: "5000"}, Verb: "create", Resource: "pods", ResourceRequest: true}
	b.ReportAllocs()
	for b.Loop() {
		if decision, _, _ := policy.Authorize(b.Context(), request); decision != authorizer.DecisionAllow {
			b.Fatal(decision)
		}
	}
}
