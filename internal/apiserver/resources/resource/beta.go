package resource

import (
	resourcev1alpha3 "k8s.io/api/resource/v1alpha3"
	resourcev1beta1 "k8s.io/api/resource/v1beta1"
	resourcev1beta2 "k8s.io/api/resource/v1beta2"
	"k8s.io/apimachinery/pkg/conversion"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	beta1 "k8s.io/dynamic-resource-allocation/api/v1beta1"
	beta2 "k8s.io/dynamic-resource-allocation/api/v1beta2"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// GroupV1beta1 is served at /apis/resource.k8s.io/v1beta1.
var GroupV1beta1 = registry.Group{
	Version:     resourcev1beta1.SchemeGroupVersion,
	AddToScheme: resourcev1beta1.AddToScheme,
	Kinds: []registry.Declaration{
		version(classes,
			beta1.Convert_v1beta1_DeviceClass_To_v1_DeviceClass,
			beta1.Convert_v1_DeviceClass_To_v1beta1_DeviceClass),
		version(claims,
			beta1.Convert_v1beta1_ResourceClaim_To_v1_ResourceClaim,
			beta1.Convert_v1_ResourceClaim_To_v1beta1_ResourceClaim),
		version(claimTemplates,
			beta1.Convert_v1beta1_ResourceClaimTemplate_To_v1_ResourceClaimTemplate,
			beta1.Convert_v1_ResourceClaimTemplate_To_v1beta1_ResourceClaimTemplate),
		version(resourceSlices,
			beta1.Convert_v1beta1_ResourceSlice_To_v1_ResourceSlice,
			beta1.Convert_v1_ResourceSlice_To_v1beta1_ResourceSlice),
	},
}

// GroupV1beta2 is served at /apis/resource.k8s.io/v1beta2.
var GroupV1beta2 = registry.Group{
	Version:     resourcev1beta2.SchemeGroupVersion,
	AddToScheme: resourcev1beta2.AddToScheme,
	Kinds: []registry.Declaration{
		version(classes,
			beta2.Convert_v1beta2_DeviceClass_To_v1_DeviceClass,
			beta2.Convert_v1_DeviceClass_To_v1beta2_DeviceClass),
		version(claims,
			beta2.Convert_v1beta2_ResourceClaim_To_v1_ResourceClaim,
			beta2.Convert_v1_ResourceClaim_To_v1beta2_ResourceClaim),
		version(claimTemplates,
			beta2.Convert_v1beta2_ResourceClaimTemplate_To_v1_ResourceClaimTemplate,
			beta2.Convert_v1_ResourceClaimTemplate_To_v1beta2_ResourceClaimTemplate),
		version(resourceSlices,
			beta2.Convert_v1beta2_ResourceSlice_To_v1_ResourceSlice,
			beta2.Convert_v1_ResourceSlice_To_v1beta2_ResourceSlice),
		version(taintRules,
			beta2.Convert_v1beta2_DeviceTaintRule_To_v1_DeviceTaintRule,
			beta2.Convert_v1_DeviceTaintRule_To_v1beta2_DeviceTaintRule),
	},
}

// GroupV1alpha3 is served at /apis/resource.k8s.io/v1alpha3. The library no longer has its other kinds.
var GroupV1alpha3 = registry.Group{
	Version:     resourcev1alpha3.SchemeGroupVersion,
	AddToScheme: resourcev1alpha3.AddToScheme,
	Kinds:       []registry.Declaration{registry.Alias[*resourcev1alpha3.DeviceTaintRule, *taintRule]{}},
}

// objectOf is a pointer to the API type T.
type objectOf[T any] interface {
	*T
	registry.Object
}

// version serves a kind as another type too, by the library's conversions, which use no scope and cannot fail. The beta
// versions have the same defaults as v1.
func version[T, Hub any, TObject objectOf[T], HubObject objectOf[Hub]](
	kind *registry.Kind[HubObject],
	toHub func(TObject, HubObject, conversion.Scope) error, fromHub func(HubObject, TObject, conversion.Scope) error,
) *registry.Version[TObject, HubObject] {
	v := &registry.Version[TObject, HubObject]{
		Fields: map[string]string{},
		ToHub: func(obj TObject) HubObject {
			hub := HubObject(new(Hub))
			utilruntime.Must(toHub(obj, hub, nil))
			return hub
		},
		FromHub: func(hub HubObject) TObject {
			obj := TObject(new(T))
			utilruntime.Must(fromHub(hub, obj, nil))
			return obj
		},
	}
	for label := range kind.Fields {
		v.Fields[label] = label
	}
	if kind.Default != nil {
		v.Default = func(obj TObject) {
			hub := v.ToHub(obj)
			kind.Default(hub)
			utilruntime.Must(fromHub(hub, obj, nil))
		}
	}
	return v
}
