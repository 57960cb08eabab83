// Package host is what Setpoint's own commands give to controllers beyond the public options. It reaches
// control.Run in the context, so that none of it is public API.
package host

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/engine/consult"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// A Host gives each controller credentials of its own. All other fields are optional.
type Host struct {
	// Writer returns the credentials with which a controller writes.
	Writer func(controller, component string) *rest.Config
	// Settings are by the name of the controller.
	Settings map[string]Settings

	// Local spares the cache the API.
	Local LocalFeed
	// LocalLags says that other servers write to the store too. Local is then current only up to the latest request.
	LocalLags bool
	// FastPath returns the one of a component that writes as a field manager.
	FastPath func(component, manager string) FastPath

	// Unserved are resources that controllers declare, and that the cluster does not serve in that version.
	// They read as empty. A catalog has them in the version that is served, if any.
	Unserved sets.Set[schema.GroupVersionResource]

	// DryRun hears of each step, and none is taken.
	DryRun func(Step)
	// Consult is given a way to ask the controllers for their opinions. They do not run.
	Consult func(consult.Panel)
	// Caching is told, once, how to ask which of the declared resources are not cached yet.
	Caching func(missing func() []string)
}

// A FastPath makes some writes with less work. If it has not taken one, nothing has been stored.
// Nobody may change the result, which is nil where the server would answer with a Status.
type FastPath func(context.Context, inprocess.TypedWrite) (stored runtime.Object, taken bool, err error)

// Settings are how one controller runs. A zero field has the default.
type Settings struct {
	// Election is the one that it must win, together with all that have the same.
	Election *leaderelection.Candidate
	// Workers is how many objects it plans and writes for at a time.
	Workers int
	// Resync is how often it plans every object though nothing has changed.
	Resync time.Duration
}

// A Step is what one pass writes. It names objects and fields, and holds no field's value.
type Step struct {
	Controller string
	// Subject is the object that was planned, as in "Deployment default/web".
	Subject string
	Why     string
	// Writes are such as "update ReplicaSet default/web-5d4f: spec.replicas".
	Writes []string
}

// A LocalFeed fills a cache straight from a store. It returns false for a resource that it does not
// hold, which is then listed and watched through the API.
type LocalFeed func(resource schema.GroupResource, into inprocess.Subscriber) (stop func(), ok bool)

type key struct{}

// With returns a context that carries h.
func With(ctx context.Context, h Host) context.Context { return context.WithValue(ctx, key{}, h) }

// From returns the context's Host, or the zero one.
func From(ctx context.Context) (h Host, found bool) {
	h, found = ctx.Value(key{}).(Host)
	return h, found
}
