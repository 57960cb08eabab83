package limits

import (
	"context"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiserver/pkg/admission"

	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Admission returns the limits that need the decoded object. They bound the cost of validating it, so they must come
// after every plugin that can change it.
func Admission(cache registry.Cache) admission.Interface {
	return admission.NewChainHandler(nestingLimit{}, metadataLimits{}, customErrorLimit{cache}, crdRuleLimit{})
}

// crdRuleLimit limits CEL's quantity functions before a CRD is validated, because that runs the CRD's rules on its
// defaults.
type crdRuleLimit struct{}

func (crdRuleLimit) Handles(admission.Operation) bool { return true }

func (crdRuleLimit) Admit(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	if request.GetResource().Group == apiextensions.GroupName {
		quantitycel.Limit()
	}
	return nil
}
