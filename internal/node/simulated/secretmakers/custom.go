package secretmakers

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
)

// outputFields are where custom resources customarily name the Secret that their operator writes. Other fields name
// Secrets that it reads, which somebody else has to make.
var outputFields = []string{
	"spec.secretName", "spec.targetSecretName", "spec.target.name", "spec.destination.name",
	"spec.writeConnectionSecretToRef.name",
}

// objectFor names the custom resource for which the operator would make a Secret, or returns "". A Secret that looks
// misspelt must be named exactly.
func (o operator) objectFor(v control.View, namespace, secret string, misspelt bool) string {
	for _, kind := range v.Catalog().Kinds {
		isCustom := strings.Contains(kind.Group, ".") && !strings.HasSuffix(kind.Group, ".k8s.io")
		plural := kind.Resource.Resource
		if !isCustom || !kind.Namespaced || !o.rules.write(kind.Group, plural, plural+"/status") {
			continue
		}
		// Only the metadata is cached. Reading it brings the plan back when an object changes.
		if len(kind.List(v, namespace, labels.Everything())) == 0 {
			continue
		}
		list, err := control.Question[unstructured.UnstructuredList]{Resource: kind.Resource, Namespace: namespace}.Ask(v)
		if err != nil {
			continue
		}
		// An operator needs the right to an object's finalizers in order to make it the owner of others.
		hasChildren := o.rules.write(kind.Group, plural+"/finalizers")
		for _, object := range list.Items {
			if asksFor(&object, secret, hasChildren && !misspelt) {
				return fmt.Sprintf("the %s %s", kind.Kind, object.GetName())
			}
		}
	}
	return ""
}

// asksFor reports whether an object names the Secret as its output. If it names none, its children have its name.
func asksFor(object *unstructured.Unstructured, secret string, hasChildren bool) bool {
	for _, field := range outputFields {
		if name, _, _ := unstructured.NestedString(object.Object, strings.Split(field, ".")...); name != "" {
			return name == secret
		}
	}
	if strings.HasSuffix(object.GetKind(), "Secret") { // it stands for exactly one
		return secret == object.GetName()
	}
	return hasChildren && (secret == object.GetName() || strings.HasPrefix(secret, object.GetName()+"-"))
}

// write reports whether a rule allows changing one of some resources, and names their group. A rule for all groups
// marks a deployment tool, and not the operator of any kind.
func (r rules) write(group string, resources ...string) bool {
	hasAny := func(list []string, wanted ...string) bool {
		return slices.ContainsFunc(list, func(item string) bool { return item == "*" || slices.Contains(wanted, item) })
	}
	return slices.ContainsFunc(r, func(rule rbacv1.PolicyRule) bool {
		return slices.Contains(rule.APIGroups, group) && hasAny(rule.Resources, resources...) &&
			hasAny(rule.Verbs, "update", "patch")
	})
}
