package registry

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/features"
)

// Unstored declares resources that are answered and not kept, such as reviews.
type Unstored func(env *Env) Routes

func (Unstored) register(*runtime.Scheme, schema.GroupVersion, features.Set) error { return nil }

func (u Unstored) open(env *Env, _ schema.GroupVersion) (Routes, error) { return u(env), nil }
