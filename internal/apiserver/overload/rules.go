package overload

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/ptr"
)

// Rules are a cluster's FlowSchemas and priority levels at one moment. They never change.
type Rules struct {
	schemas []schema // in the order in which they are tried
	levels  []*level
	shares  int64 // of all levels
}

type schema struct {
	*flowcontrolv1.FlowSchema
	level *level
}

type level struct {
	*flowcontrolv1.PriorityLevelConfiguration
	rules                   *Rules
	shares, lendablePercent int64
}

// NewRules keeps the objects, which must be valid and must not be changed. It leaves out each FlowSchema whose level
// does not exist.
func NewRules(schemas []*flowcontrolv1.FlowSchema, levels []*flowcontrolv1.PriorityLevelConfiguration) *Rules {
	r, byName := &Rules{}, map[string]*level{}
	for _, configuration := range levels {
		var shares, lendable *int32
		if limited := configuration.Spec.Limited; limited != nil {
			shares, lendable = limited.NominalConcurrencyShares, limited.LendablePercent
		} else if exempt := configuration.Spec.Exempt; exempt != nil {
			shares, lendable = exempt.NominalConcurrencyShares, exempt.LendablePercent
		}
		l := &level{configuration, r, int64(ptr.Deref(shares, 0)), int64(ptr.Deref(lendable, 0))}
		r.levels, r.shares, byName[l.Name] = append(r.levels, l), r.shares+l.shares, l
	}
	for _, s := range schemas {
		if l := byName[s.Spec.PriorityLevelConfiguration.Name]; l != nil {
			r.schemas = append(r.schemas, schema{s, l})
		}
	}
	slices.SortFunc(r.schemas, func(a, b schema) int {
		return cmp.Or(cmp.Compare(a.Spec.MatchingPrecedence, b.Spec.MatchingPrecedence), cmp.Compare(a.Name, b.Name))
	})
	return r
}

// SetHeaders tells the client which FlowSchema and level its request has. They are given by their UIDs, since the
// client may have no right to know their names.
func (r *Rules) SetHeaders(ctx context.Context, info *request.RequestInfo, header http.Header) {
	if matched := r.match(chargedUser(ctx), info); matched != nil {
		header.Set(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID, string(matched.UID))
		header.Set(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID, string(matched.level.UID))
	}
}

// match returns nil only while the FlowSchema or the level catch-all is missing.
func (r *Rules) match(requester user.Info, info *request.RequestInfo) *schema {
	for i, s := range r.schemas {
		for _, rule := range s.Spec.Rules {
			if hasSubject(rule.Subjects, requester) && covers(rule, info) {
				return &r.schemas[i]
			}
		}
	}
	return nil
}

// A flow is the requests that take turns with other flows for the seats of a level.
type flow struct{ schema, distinguisher string }

func (s *schema) flowOf(userName string, info *request.RequestInfo) flow {
	switch method := s.Spec.DistinguisherMethod; {
	case method == nil:
		return flow{schema: s.Name}
	case method.Type == flowcontrolv1.FlowDistinguisherMethodByUserType:
		return flow{s.Name, userName}
	}
	return flow{s.Name, info.Namespace}
}

const wildcard = "*"

func hasSubject(subjects []flowcontrolv1.Subject, requester user.Info) bool {
	return slices.ContainsFunc(subjects, func(subject flowcontrolv1.Subject) bool {
		switch {
		case subject.User != nil:
			return subject.User.Name == wildcard || subject.User.Name == requester.GetName()
		case subject.Group != nil:
			return subject.Group.Name == wildcard || slices.Contains(requester.GetGroups(), subject.Group.Name)
		case subject.ServiceAccount != nil:
			account, isAccount := strings.CutPrefix(requester.GetName(), serviceaccount.ServiceAccountUsernamePrefix)
			namespace, name, _ := strings.Cut(account, serviceaccount.ServiceAccountUsernameSeparator)
			return isAccount && namespace == subject.ServiceAccount.Namespace &&
				(subject.ServiceAccount.Name == wildcard || subject.ServiceAccount.Name == name)
		}
		return false
	})
}

func covers(rule flowcontrolv1.PolicyRulesWithSubjects, info *request.RequestInfo) bool {
	if !info.IsResourceRequest {
		return slices.ContainsFunc(rule.NonResourceRules, func(rule flowcontrolv1.NonResourcePolicyRule) bool {
			return lists(rule.Verbs, info.Verb) &&
				slices.ContainsFunc(rule.NonResourceURLs, func(pattern string) bool { return coversPath(pattern, info.Path) })
		})
	}
	resource := info.Resource
	if info.Subresource != "" {
		resource += "/" + info.Subresource
	}
	return slices.ContainsFunc(rule.ResourceRules, func(rule flowcontrolv1.ResourcePolicyRule) bool {
		inScope := info.Namespace == "" && rule.ClusterScope || info.Namespace != "" && lists(rule.Namespaces, info.Namespace)
		return inScope && lists(rule.Verbs, info.Verb) && lists(rule.APIGroups, info.APIGroup) && lists(rule.Resources, resource)
	})
}

func lists(values []string, value string) bool {
	return slices.Contains(values, wildcard) || slices.Contains(values, value)
}

// coversPath takes a pattern for the paths below it too, with or without a wildcard.
func coversPath(pattern, path string) bool {
	rest, found := strings.CutPrefix(path, strings.TrimSuffix(strings.TrimSuffix(pattern, wildcard), "/"))
	return pattern == wildcard || path == pattern || found && strings.HasPrefix(rest, "/")
}
