package authorization

import (
	"errors"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// addSelectors gives the authorizer the selectors of a review, and says which of them it could not read. A requirement
// can only narrow a request, so leaving one out never allows more.
func addSelectors(to *authorizer.AttributesRecord, asked *authorizationv1.ResourceAttributes) (problems []string) {
	report := func(name string, understood int, err error) {
		switch {
		case err == nil:
		case understood > 0:
			problems = append(problems, "spec.resourceAttributes."+name+" partially ignored due to parse error")
		default:
			problems = append(problems, "spec.resourceAttributes."+name+" ignored due to parse error")
		}
	}
	if s := asked.FieldSelector; s != nil {
		requirements, err := fieldRequirements(s)
		to.FieldSelectorRequirements = requirements
		report("fieldSelector", len(requirements), err)
	}
	if s := asked.LabelSelector; s != nil {
		requirements, err := labelRequirements(s)
		to.LabelSelectorRequirements = requirements
		report("labelSelector", len(requirements), err)
	}
	return problems
}

func fieldRequirements(s *authorizationv1.FieldSelectorAttributes) (understood fields.Requirements, err error) {
	if s.RawSelector != "" {
		selector, err := fields.ParseSelector(s.RawSelector)
		if err != nil {
			return nil, err
		}
		return selector.Requirements(), nil
	}
	operators := map[metav1.FieldSelectorOperator]selection.Operator{
		metav1.FieldSelectorOpIn: selection.Equals, metav1.FieldSelectorOpNotIn: selection.NotEquals,
	}
	for _, r := range s.Requirements {
		if operator, known := operators[r.Operator]; known && len(r.Values) == 1 {
			understood = append(understood, fields.Requirement{Field: r.Key, Operator: operator, Value: r.Values[0]})
		} else {
			err = errors.New("a field can only be compared with one value")
		}
	}
	return understood, err
}

func labelRequirements(s *authorizationv1.LabelSelectorAttributes) (understood labels.Requirements, err error) {
	if s.RawSelector != "" {
		return labels.ParseToRequirements(s.RawSelector)
	}
	for i := range s.Requirements {
		selector, unreadable := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: s.Requirements[i : i+1]})
		if unreadable != nil {
			err = unreadable
			continue
		}
		one, _ := selector.Requirements()
		understood = append(understood, one...)
	}
	return understood, err
}
