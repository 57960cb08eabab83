package resourcequota

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/quota"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Before 1.34, ResourceClaims are served only in an alpha or beta version, of which the cache has just the metadata.
// That is enough to trigger reconciles, since a claim's spec never changes. The reconcile then lists the specs from the
// API server.

// oldClaims is a list of ResourceClaims in any version, with only the fields that quota needs.
type oldClaims struct {
	Items []struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Devices struct {
				Requests []oldRequest `json:"requests"`
			} `json:"devices"`
		} `json:"spec"`
	} `json:"items"`
}

// An oldRequest has, up to v1beta1, the fields of Exactly beside its name.
type oldRequest struct {
	resourcev1.DeviceRequest      `json:",inline"`
	resourcev1.ExactDeviceRequest `json:",inline"`
}

func needsOldClaims(kind control.Kind[control.Object], names []corev1.ResourceName) bool {
	return kind.GroupResource() == quota.ResourceClaims && kind.Version != kinds.ResourceClaims.Version &&
		slices.ContainsFunc(names, func(name corev1.ResourceName) bool {
			return strings.HasSuffix(string(name), corev1.ResourceClaimsPerClass)
		})
}

func askOldClaims(v control.View, resource control.Resource, namespace string) (claims []control.Object, err error) {
	list, err := control.Question[oldClaims]{Resource: resource, Namespace: namespace}.Ask(v)
	if err != nil {
		return nil, err
	}
	for _, old := range list.Items {
		claim := &resourcev1.ResourceClaim{ObjectMeta: old.Metadata}
		for _, request := range old.Spec.Devices.Requests {
			if request.DeviceClassName != "" {
				request.Exactly = &request.ExactDeviceRequest
			}
			claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, request.DeviceRequest)
		}
		claims = append(claims, claim)
	}
	return claims, nil
}
