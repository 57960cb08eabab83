package flowcontrol

import (
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// builtInLevels returns upstream's mandatory and suggested levels, which must not be changed.
func builtInLevels() []priorityLevel {
	return slices.Concat(bootstrap.MandatoryPriorityLevelConfigurations, bootstrap.SuggestedPriorityLevelConfigurations)
}

// builtInSchemas is builtInLevels for FlowSchemas.
func builtInSchemas(env *registry.Env) []flowSchema {
	schemas := slices.Concat(bootstrap.MandatoryFlowSchemas, bootstrap.SuggestedFlowSchemas)
	if env.Features.Enabled(features.LegacyFlowSchemas) {
		return append(schemas, legacySchemas()...)
	}
	return schemas
}

// legacySchemas were suggested while leaders could still hold Endpoints and ConfigMaps as their locks.
func legacySchemas() []flowSchema {
	manager := flowcontrolv1.Subject{
		Kind: flowcontrolv1.SubjectKindUser, User: &flowcontrolv1.UserSubject{Name: user.KubeControllerManager},
	}
	locks := []flowcontrolv1.ResourcePolicyRule{
		lockRule(corev1.GroupName, "endpoints", "configmaps"), lockRule(coordinationv1.GroupName, "leases"),
	}
	return []flowSchema{
		suggestedSchema("workload-leader-election", "leader-election", 200, locks, systemAccount(wildcard)),
		suggestedSchema("endpoint-controller", "workload-high", 150,
			[]flowcontrolv1.ResourcePolicyRule{lockRule(corev1.GroupName, "endpoints")},
			manager, systemAccount("endpoint-controller"), systemAccount("endpointslicemirroring-controller")),
	}
}

func lockRule(group string, resources ...string) flowcontrolv1.ResourcePolicyRule {
	return flowcontrolv1.ResourcePolicyRule{
		Verbs: []string{"get", "create", "update"}, APIGroups: []string{group}, Resources: resources,
		Namespaces: []string{wildcard},
	}
}

func systemAccount(name string) flowcontrolv1.Subject {
	return flowcontrolv1.Subject{
		Kind:           flowcontrolv1.SubjectKindServiceAccount,
		ServiceAccount: &flowcontrolv1.ServiceAccountSubject{Namespace: metav1.NamespaceSystem, Name: name},
	}
}

func suggestedSchema(
	name, level string, precedence int32, rules []flowcontrolv1.ResourcePolicyRule, subjects ...flowcontrolv1.Subject,
) flowSchema {
	return &flowcontrolv1.FlowSchema{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{flowcontrolv1.AutoUpdateAnnotationKey: "true"}},
		Spec: flowcontrolv1.FlowSchemaSpec{
			PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: level},
			MatchingPrecedence:         precedence,
			DistinguisherMethod:        &flowcontrolv1.FlowDistinguisherMethod{Type: flowcontrolv1.FlowDistinguisherMethodByUserType},
			Rules:                      []flowcontrolv1.PolicyRulesWithSubjects{{Subjects: subjects, ResourceRules: rules}},
		},
	}
}
