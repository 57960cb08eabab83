package flowcontrol

import (
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/api/flowcontrol/v1beta3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// GroupV1beta3 is served at /apis/flowcontrol.apiserver.k8s.io/v1beta3.
var GroupV1beta3 = registry.Group{
	Version:     v1beta3.SchemeGroupVersion,
	AddToScheme: v1beta3.AddToScheme,
	Kinds:       []registry.Declaration{priorityLevelsV1beta3, flowSchemasV1beta3},
}

var flowSchemasV1beta3 = &registry.Version[*v1beta3.FlowSchema, flowSchema]{
	Default: func(schema *v1beta3.FlowSchema) {
		if schema.Spec.MatchingPrecedence == 0 {
			schema.Spec.MatchingPrecedence = defaultPrecedence
		}
	},
	ToHub:   func(schema *v1beta3.FlowSchema) flowSchema { return recode(schema, &flowcontrolv1.FlowSchema{}) },
	FromHub: func(schema flowSchema) *v1beta3.FlowSchema { return recode(schema, &v1beta3.FlowSchema{}) },
}

// In v1beta3 a level without shares gets the default, so an annotation says that zero is meant.
const zeroIsMeant = v1beta3.PriorityLevelPreserveZeroConcurrencySharesKey

var priorityLevelsV1beta3 = &registry.Version[*v1beta3.PriorityLevelConfiguration, priorityLevel]{
	Default: func(level *v1beta3.PriorityLevelConfiguration) {
		limited := level.Spec.Limited
		if limited != nil && limited.NominalConcurrencyShares == 0 && !metav1.HasAnnotation(level.ObjectMeta, zeroIsMeant) {
			limited.NominalConcurrencyShares = defaultShares
		}
		hub := recode(level, &flowcontrolv1.PriorityLevelConfiguration{})
		defaultPriorityLevel(hub)
		level.Spec = recode(hub, &v1beta3.PriorityLevelConfiguration{}).Spec
	},
	ToHub: func(level *v1beta3.PriorityLevelConfiguration) priorityLevel {
		delete(level.Annotations, zeroIsMeant)
		return recode(level, &flowcontrolv1.PriorityLevelConfiguration{})
	},
	FromHub: func(hub priorityLevel) *v1beta3.PriorityLevelConfiguration {
		level := recode(hub, &v1beta3.PriorityLevelConfiguration{})
		if limited := level.Spec.Limited; limited != nil && limited.NominalConcurrencyShares == 0 {
			metav1.SetMetaDataAnnotation(&level.ObjectMeta, zeroIsMeant, "")
		}
		return level
	},
}

type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// recode converts between the two versions, which are the same in protobuf.
func recode[To message](from message, to To) To {
	data, err := from.Marshal()
	utilruntime.Must(err)
	utilruntime.Must(to.Unmarshal(data))
	return to
}
