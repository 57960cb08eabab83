package limits

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
)

// The decoders allow 10,000 levels. Computing the managedFields of such an object takes gigabytes, and once it
// is stored, no list that holds it can be encoded.
const (
	maxObjectDepth = 250
	// maxBodyDepth leaves room for managedFields, which repeat an object's shape a few levels down.
	maxBodyDepth = maxObjectDepth + 10
)

func nestedTooDeeply() error {
	return apierrors.NewBadRequest(fmt.Sprintf("the object is nested too deeply: the limit is %d levels", maxObjectDepth))
}

// checkNesting refuses JSON that is nested too deeply. The JSON need not be well-formed.
func checkNesting(body []byte) error {
	depth, quoted := 0, false
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case c == '"':
			quoted = !quoted
		case quoted:
			if c == '\\' {
				i++
			}
		case c == '{' || c == '[':
			depth++
			if depth > maxBodyDepth {
				return nestedTooDeeply()
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return nil
}

// nestingLimit checks a custom resource as it would be stored, since shallow patches can build a deep one.
type nestingLimit struct{}

func (nestingLimit) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

func (nestingLimit) Validate(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	custom, ok := request.GetObject().(runtime.Unstructured)
	if !ok {
		return nil
	}
	for name, value := range custom.UnstructuredContent() {
		if name != "metadata" && 1+depthOf(value) > maxObjectDepth {
			return nestedTooDeeply()
		}
	}
	return nil
}

// depthOf counts the levels of decoded JSON.
func depthOf(value any) int {
	deepest := 0
	switch value := value.(type) {
	case map[string]any:
		for _, child := range value {
			deepest = max(deepest, depthOf(child))
		}
	case []any:
		for _, child := range value {
			deepest = max(deepest, depthOf(child))
		}
	default:
		return 0
	}
	return 1 + deepest
}
