package engine

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// Options are control.Options, which describes them.
type Options struct {
	Lease      types.NamespacedName
	Namespaces []string
	Workers    int
	Resync     time.Duration
	DryRun     func(DryRunStep)
	Metrics    prometheus.Registerer
	Log        *slog.Logger
	Host       *Host
}

// A Host is what Setpoint's own commands add to the public options. Each field is optional. Whoever gives a Host
// answers for the server, so Run does not compare the controllers' declarations with discovery.
type Host struct {
	// Writer returns the credentials with which a controller writes.
	Writer func(controller, component string) *rest.Config
	// FastPath returns the in-process writer of a component that writes as a field manager.
	FastPath func(component, manager string) apiclient.FastPath
	// Settings override the Options for single controllers, by name.
	Settings map[string]Settings

	// Local fills the cache from a store in the same process.
	Local cache.LocalFeed
	// LocalLags says that other servers write to that store too. Local is then current only up to the latest request.
	LocalLags bool
	// Unserved are resources that controllers declare, and that the cluster does not serve in that version.
	// They read as empty. A catalog has them in the version that is served, if any.
	Unserved sets.Set[schema.GroupVersionResource]
	// CacheOpened is called once, with a function that lists the declared resources that have not been read yet.
	CacheOpened func(unsynced func() []string)
}

// Settings are how one controller runs. A zero field leaves it to the Options.
type Settings struct {
	// Election is the one that it must win, together with all controllers that have the same.
	Election *leaderelection.Candidate
	Workers  int
	Resync   time.Duration
}

func (o Options) validate(controllers []Controller) error {
	switch {
	case o.Workers < 0:
		return fmt.Errorf("the option Workers is %d: it must be positive, or 0 for the default", o.Workers)
	case o.Resync < 0:
		return fmt.Errorf("the option Resync is %v: it must be positive, or 0 for the default", o.Resync)
	}
	for _, namespace := range o.Namespaces {
		if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
			return fmt.Errorf("the option Namespaces has %q, which is not a namespace's name: %s", namespace, problems[0])
		}
	}
	for _, c := range controllers {
		if len(o.Namespaces) > 0 && c.Uses.HasAnyKind() {
			return fmt.Errorf("the controller %s uses AnyKind, which cannot be limited by the option Namespaces", c.Name)
		}
	}
	return nil
}
