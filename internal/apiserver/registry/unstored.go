package registry

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Unstored declares resources that are answered and not kept, such as reviews.
type Unstored func(env *Env) Routes

func (Unstored) register(*runtime.Scheme, schema.GroupVersion) error { return nil }

func (u Unstored) open(env *Env, _ schema.GroupVersion) (Routes, error) { return u(env), nil }
