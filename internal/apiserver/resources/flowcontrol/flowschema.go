package flowcontrol

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	defaultPrecedence = 1000
	wildcard          = "*"
	none              = "<none>"
)

type flowSchema = *flowcontrolv1.FlowSchema

var flowSchemas = &registry.Kind[flowSchema]{
	Resource:      "flowschemas",
	ClusterScoped: true,
	Default: func(schema flowSchema) {
		schema.Spec.MatchingPrecedence = cmp.Or(schema.Spec.MatchingPrecedence, defaultPrecedence)
	},
	PrepareCreate: func(ctx context.Context, schema flowSchema) {
		// The server's own schemas follow their levels, so a start need not write each of them twice.
		if _, sent := request.UserFrom(ctx); !sent {
			setDangling(schema, false)
		}
	},
	Generation: func(schema, old flowSchema) bool { return !equality.Semantic.DeepEqual(schema.Spec, old.Spec) },
	Validate:   check.Rules(validateFlowSchema),
	Status: &registry.Status[flowSchema]{
		Prepare: keepMetadata[flowSchema],
		Ignores: []string{"metadata"},
		Validate: check.UpdateRules(func(at check.Field, schema, _ flowSchema) {
			seen := check.Unique[flowcontrolv1.FlowSchemaConditionType]{}
			for at, condition := range check.Each(at.Child("status", "conditions"), schema.Status.Conditions) {
				seen.Add(at.Child("type"), condition.Type)
				at.Child("type").Require(condition.Type != "")
			}
		}),
	},
	Columns: []registry.Column[flowSchema]{
		registry.Text("PriorityLevel", "The level that its requests belong to.", func(schema flowSchema) string {
			return schema.Spec.PriorityLevelConfiguration.Name
		}),
		registry.Number("MatchingPrecedence", "Of the schemas that match, the lowest counts.",
			func(schema flowSchema) int32 { return schema.Spec.MatchingPrecedence }).Typed("string"),
		registry.Text("DistinguisherMethod", "How its requests are divided into flows.", func(schema flowSchema) string {
			if schema.Spec.DistinguisherMethod == nil {
				return none
			}
			return string(schema.Spec.DistinguisherMethod.Type)
		}),
		registry.Age[flowSchema](),
		registry.Text("MissingPL", "Whether its level does not exist.", func(schema flowSchema) string {
			if i := slices.IndexFunc(schema.Status.Conditions, isDangling); i >= 0 {
				return string(schema.Status.Conditions[i].Status)
			}
			return "?"
		}),
	},
	Routes: func(s *registry.Storage[flowSchema]) registry.Routes {
		return registry.Routes{"": tabledByPrecedence{s}}
	},
	Start: func(ctx context.Context, s *registry.Storage[flowSchema]) error {
		return s.Ensure(ctx, builtInSchemas(s.Env)...)
	},
	Manager: specManager,
	Essential: []types.NamespacedName{
		{Name: flowcontrolv1.FlowSchemaNameExempt}, {Name: flowcontrolv1.FlowSchemaNameCatchAll},
	},
}

func validateFlowSchema(at check.Field, schema flowSchema) {
	at, spec := at.Child("spec"), &schema.Spec
	precedence := at.Child("matchingPrecedence")
	check.Range(precedence, spec.MatchingPrecedence, 1, flowcontrolv1.FlowSchemaMaxMatchingPrecedence)
	precedence.Must(spec.MatchingPrecedence != 1 || schema.Name == flowcontrolv1.FlowSchemaNameExempt,
		spec.MatchingPrecedence, "only the schema named 'exempt' may have matchingPrecedence 1")
	if method := spec.DistinguisherMethod; method != nil {
		check.OneOf(at.Child("distinguisherMethod", "type"), method.Type,
			flowcontrolv1.FlowDistinguisherMethodByNamespaceType, flowcontrolv1.FlowDistinguisherMethodByUserType)
	}
	at.Child("priorityLevelConfiguration", "name").Need(spec.PriorityLevelConfiguration.Name, check.DNSSubdomain)
	for at, rule := range check.Each(at.Child("rules"), spec.Rules) {
		validateRule(at, rule)
	}
	for _, mandatory := range bootstrap.MandatoryFlowSchemas {
		if schema.Name == mandatory.Name {
			at.Must(equality.Semantic.DeepEqual(*spec, mandatory.Spec), *spec, fixedSpec(schema.Name))
		}
	}
}

func fixedSpec(name string) string {
	return fmt.Sprintf("spec of '%s' must equal the fixed value", name)
}

func validateRule(at check.Field, rule flowcontrolv1.PolicyRulesWithSubjects) {
	at.Child("subjects").Require(len(rule.Subjects) > 0)
	for at, subject := range check.Each(at.Child("subjects"), rule.Subjects) {
		validateSubject(at, subject)
	}
	if len(rule.ResourceRules)+len(rule.NonResourceRules) == 0 {
		at.Required("at least one of resourceRules and nonResourceRules has to be non-empty")
	}
	for at, rule := range check.Each(at.Child("resourceRules"), rule.ResourceRules) {
		validateVerbs(at.Child("verbs"), rule.Verbs)
		listsNames(at.Child("apiGroups"), rule.APIGroups)
		listsNames(at.Child("resources"), rule.Resources)
		if (len(rule.Namespaces) > 0 || !rule.ClusterScope) && listsNames(at.Child("namespaces"), rule.Namespaces) {
			for at, namespace := range check.Each(at.Child("namespaces"), rule.Namespaces) {
				at.Is(namespace, check.DNSLabel)
			}
		}
	}
	for at, rule := range check.Each(at.Child("nonResourceRules"), rule.NonResourceRules) {
		validateVerbs(at.Child("verbs"), rule.Verbs)
		if listsNames(at.Child("nonResourceURLs"), rule.NonResourceURLs) {
			for at, path := range check.Each(at.Child("nonResourceURLs"), rule.NonResourceURLs) {
				at.Is(path, urlPattern)
			}
		}
	}
}

// listsNames checks a list that holds either names or only the wildcard, and reports whether it holds names.
func listsNames(at check.Field, list []string) bool {
	if !slices.Contains(list, wildcard) {
		return at.Require(len(list) > 0)
	}
	at.Must(len(list) == 1, list, "if '*' is present, must not specify other values")
	return false
}

var knownVerbs = []string{"create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"}

func validateVerbs(at check.Field, verbs []string) {
	unknown := func(verb string) bool { return !slices.Contains(knownVerbs, verb) }
	if listsNames(at, verbs) && slices.ContainsFunc(verbs, unknown) {
		at.Add(field.NotSupported(at.Path, verbs, knownVerbs))
	}
}

func urlPattern(path string) []string {
	switch {
	case !strings.HasPrefix(path, "/"):
		return []string{"must start with a slash"}
	case strings.Contains(path, " "):
		return []string{"must not contain white space"}
	case strings.Contains(path, "//"):
		return []string{"must not contain a double slash"}
	case strings.Contains(strings.TrimSuffix(path, "/*"), wildcard):
		return []string{"can have a wildcard only as its last segment"}
	}
	return nil
}

func validateSubject(at check.Field, subject flowcontrolv1.Subject) {
	if !check.OneOf(at.Child("kind"), subject.Kind,
		flowcontrolv1.SubjectKindGroup, flowcontrolv1.SubjectKindServiceAccount, flowcontrolv1.SubjectKindUser) {
		return
	}
	// A member must be there for its own kind of subject, and for no other.
	has := func(name string, kind flowcontrolv1.SubjectKind, set bool) bool {
		if kind == subject.Kind {
			return at.Child(name).Require(set)
		}
		at.Child(name).ForbidIf(set, fmt.Sprintf("%s is forbidden when subject kind is not '%s'", name, kind))
		return false
	}
	if account := subject.ServiceAccount; has("serviceAccount", flowcontrolv1.SubjectKindServiceAccount, account != nil) {
		if account.Name != wildcard {
			at.Child("serviceAccount", "name").Need(account.Name, check.DNSSubdomain)
		}
		at.Child("serviceAccount", "namespace").Need(account.Namespace, check.DNSLabel)
	}
	if has("user", flowcontrolv1.SubjectKindUser, subject.User != nil) {
		at.Child("user", "name").Require(subject.User.Name != "")
	}
	if has("group", flowcontrolv1.SubjectKindGroup, subject.Group != nil) {
		at.Child("group", "name").Require(subject.Group.Name != "")
	}
}
