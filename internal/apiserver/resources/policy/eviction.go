package policy

import (
	policyv1 "k8s.io/api/policy/v1"
	policyv1beta1 "k8s.io/api/policy/v1beta1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
)

// addToScheme adds the one type of v1beta1 that lives on: clients still post its Eviction to Pods.
func addToScheme(scheme *runtime.Scheme) error {
	if err := policyv1.AddToScheme(scheme); err != nil {
		return err
	}
	scheme.AddKnownTypes(policyv1beta1.SchemeGroupVersion, &policyv1beta1.Eviction{})
	return scheme.AddConversionFunc(&policyv1beta1.Eviction{}, &policyv1.Eviction{}, func(in, out any, _ conversion.Scope) error {
		old := in.(*policyv1beta1.Eviction).DeepCopy()
		*out.(*policyv1.Eviction) = policyv1.Eviction{ObjectMeta: old.ObjectMeta, DeleteOptions: old.DeleteOptions}
		return nil
	})
}
