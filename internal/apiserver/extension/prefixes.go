package extension

import (
	"bytes"
	"context"
	"encoding/json"
	"path"

	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	servicev1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/setpoint/setpoint/internal/storage/store"
)

// keptUnderGroup has the only built-in resources whose keys begin with their group, as those of custom resources do.
// The keys of all others begin with a word without a dot, which no CRD's group can be.
var keptUnderGroup = []schema.GroupVersionResource{
	crdv1.SchemeGroupVersion.WithResource("customresourcedefinitions"), servicev1.SchemeGroupVersion.WithResource("apiservices"),
}

func groupPrefix(resource schema.GroupResource) string {
	return path.Join("/", resource.Group, resource.Resource)
}

// customPrefix keeps the objects of a CRD that is named like a built-in resource apart from that resource's.
// No CRD's plural has a dot, so the suffix leads to no other collision.
func customPrefix(resource schema.GroupResource) string {
	for _, builtIn := range keptUnderGroup {
		if resource == builtIn.GroupResource() {
			return groupPrefix(resource) + ".custom"
		}
	}
	return groupPrefix(resource)
}

// MoveMisplaced moves such objects to their own prefix if they are stored among the built-in ones, where upstream and
// the first release of Setpoint put them. It must come before New.
func MoveMisplaced(ctx context.Context, stored *store.Store) error {
	for _, builtIn := range keptUnderGroup {
		resource := builtIn.GroupResource()
		err := stored.Move(ctx, groupPrefix(resource)+"/", customPrefix(resource)+"/", func(data []byte) bool {
			// A built-in object is protobuf, or JSON that begins with its kind. A custom one has its keys sorted.
			var meta metav1.TypeMeta
			return !bytes.HasPrefix(data, []byte(`{"kind":`)) && json.Unmarshal(data, &meta) == nil &&
				meta.GroupVersionKind().Group == builtIn.Group && meta.GroupVersionKind().Version != builtIn.Version
		})
		if err != nil {
			return err
		}
	}
	return nil
}
