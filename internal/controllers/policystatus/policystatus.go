// Package policystatus implements the controller that type-checks the expressions of each ValidatingAdmissionPolicy
// against the schemas of the kinds that it matches. What it finds is only reported, and does not affect admission.
package policystatus

import (
	"fmt"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"github.com/setpoint/setpoint/control"
)

type policy = admissionregistrationv1.ValidatingAdmissionPolicy

const name = "validatingadmissionpolicy-status-controller"

// Controller fills in status.typeChecking, once for each generation of a policy. It asks for schemas only then.
var Controller = control.Controller[*policy]{
	Identity: control.Identity{Name: name, Component: name},
	For:      control.ClusterScoped[*policy](admissionregistrationv1.SchemeGroupVersion, "validatingadmissionpolicies"),
	When:     func(p *policy) bool { return p.Generation > p.Status.ObservedGeneration },
	Plan:     plan,
}

func plan(v control.View, checked *policy) (p control.Plan[*policy]) {
	served, err := askAbout(v, &checked.Spec)
	if err != nil {
		p.Why = "the schemas of its kinds cannot be read: " + err.Error()
		return p
	}
	checker := validating.TypeChecker{SchemaResolver: served, RestMapper: served.mapper}
	warnings := checker.Check(checked)
	p.Status = &policy{Status: admissionregistrationv1.ValidatingAdmissionPolicyStatus{
		TypeChecking: &admissionregistrationv1.TypeChecking{ExpressionWarnings: warnings},
		Conditions:   checked.Status.Conditions,
	}}
	p.Why = fmt.Sprintf("%d of its expressions do not fit the kinds that it matches", len(warnings))
	return p
}
