// Package quantitycel makes CEL's functions quantity and isQuantity refuse huge numbers.
package quantitycel

import (
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/setpoint/setpoint/internal/api/quantity"
)

// Limit must be called before any code that compiles CEL, the libraries' included. The first call is costly.
//
// The libraries take no environment from their caller for the rules of CRDs, the conditions of webhooks or the
// selectors of devices. They all start from one that is cached for the process, so Limit replaces that one.
func Limit() { limit() }

var limit = sync.OnceFunc(func() {
	text := []*cel.Type{cel.StringType}
	base := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
	limited, err := base.Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0),
		EnvOptions: []cel.EnvOption{ // an overload replaces the one with the same ID
			cel.Function("quantity",
				cel.Overload("string_to_quantity", text, apiservercel.QuantityType, cel.UnaryBinding(parse))),
			cel.Function("isQuantity", cel.Overload("is_quantity_string", text, cel.BoolType, cel.UnaryBinding(parses))),
		},
	})
	utilruntime.Must(err)
	*base = *limited
})

func parse(arg ref.Val) ref.Val {
	text, ok := arg.Value().(string)
	if !ok {
		return types.MaybeNoSuchOverloadErr(arg)
	}
	parsed, err := quantity.Parse(text)
	if err != nil {
		return types.WrapErr(err)
	}
	return apiservercel.Quantity{Quantity: &parsed}
}

func parses(arg ref.Val) ref.Val { return types.Bool(!types.IsError(parse(arg))) }
