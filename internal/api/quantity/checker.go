package quantity

import (
	"cmp"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
)

// A Checker checks documents before a scheme's decoders get them. Those decode into the kind that a document names,
// whichever kind the caller expects, so both are checked.
type Checker struct {
	byKind func() map[string][]knownType
}

type knownType struct {
	apiVersion string
	goType     reflect.Type
}

// NewChecker returns the Checker for a scheme, which must not change any more.
func NewChecker(scheme *runtime.Scheme) *Checker {
	return &Checker{sync.OnceValue(func() map[string][]knownType {
		byKind := map[string][]knownType{}
		for gvk, goType := range scheme.AllKnownTypes() {
			byKind[gvk.Kind] = append(byKind[gvk.Kind], knownType{gvk.GroupVersion().String(), goType})
		}
		return byKind
	})}
}

// JSON checks an object or a merge patch as every version of the expected kind, and of the kind that it names.
func (c *Checker) JSON(document []byte, expectedKind string) error {
	if !MayBeIn(document) {
		return nil
	}
	candidates := c.byKind()[expectedKind]
	if named, err := json.DefaultMetaFactory.Interpret(document); err == nil && named.Kind != expectedKind {
		candidates = slices.Concat(candidates, c.byKind()[named.Kind])
	}
	for _, t := range candidates {
		if err := shapeOf(t.goType).checkJSON(document); err != nil {
			return err
		}
	}
	return nil
}

// Protobuf checks an object in its envelope. It also refuses a message that is malformed on the way to a quantity.
func (c *Checker) Protobuf(body []byte, expectedKind string) error {
	e, err := openEnvelope(body)
	if err != nil {
		return err
	}
	candidates := c.byKind()[string(e.kind)]
	if len(e.kind) == 0 {
		candidates = c.byKind()[expectedKind]
	}
	for _, t := range candidates {
		if t.apiVersion == string(e.apiVersion) {
			return shapeOf(t.goType).checkProtobuf(e.message)
		}
	}
	for _, t := range candidates { // the decoder may fill in the version
		err = cmp.Or(err, shapeOf(t.goType).checkProtobuf(e.message))
	}
	return err
}
