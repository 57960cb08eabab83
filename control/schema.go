package control

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/engine"
)

// Resources asks discovery for the resources and subresources of a group version, in the way of [Question.Ask]. It
// needs no declaration. The error is NotFound if the group version is not served.
func (v View) Resources(version schema.GroupVersion) ([]metav1.APIResource, error) {
	body, err := v.reconcile.AskDiscovery(version)
	served, err := engine.Decode[metav1.APIResourceList](Resource{GroupVersionResource: version.WithResource("")}, body, err)
	if err != nil {
		return nil, err
	}
	return served.APIResources, nil
}

// OpenAPI asks for the OpenAPI v3 document of a group version, as [View.Resources] does for its resources. The JSON must
// not be changed.
func (v View) OpenAPI(version schema.GroupVersion) ([]byte, error) {
	return v.reconcile.AskOpenAPI(version)
}
