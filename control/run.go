package control

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/engine"
)

// Options are how controllers run. The zero value works, for a single replica with cluster-wide rights.
type Options struct {
	// Lease switches leader election on. Of the replicas that name the same Lease, one runs its controllers, and the
	// others keep their caches warm.
	Lease types.NamespacedName
	// Namespaces limits the controllers to the namespaced objects in these namespaces, so that [Roles] are enough for
	// them. A list across all namespaces then returns the objects of these. A read from the cache or a write in any
	// other namespace fails the reconcile. Cluster-scoped kinds are not limited, and [AnyKind] is refused. The default
	// is all.
	Namespaces []string
	// Workers is how many objects each controller reconciles at a time. The default is 16.
	Workers int
	// Resync is how often every object is reconciled though nothing has changed. Reading is subscribing, so it is only
	// a safety net. The default is 12 hours.
	Resync time.Duration
	// DryRun, if set, is told what each reconcile would write, and nothing is written: no object, no event, no Lease
	// and no change to an [Outside]. It is not told again while an object's writes stay the same. Writes that would
	// follow from these never show. It is called concurrently.
	DryRun func(DryRunStep)
	// Metrics gets the metrics for as long as Run runs. The default is none.
	Metrics prometheus.Registerer
	// Log defaults to the context's logger, and then to [slog.Default].
	Log *slog.Logger
	// Host is for Setpoint's own commands, which run controllers in the API server's process. Leave it nil.
	Host *engine.Host
}

// A DryRunStep is what one reconcile would have written. It names objects and fields, and holds none of their values:
//
//	Controller string   the controller's name
//	Subject    string   the object that was planned, as in "Deployment default/web"
//	Why        string   that of the plan
//	Writes     []string such as "update ReplicaSet default/web-5d4f: spec.replicas"; after 8, a count of the rest
type DryRunStep = engine.DryRunStep

// Run runs controllers against a cluster, on one shared cache. It returns nil once the context has ended and they have
// stopped. Writes that are in flight then may or may not be stored.
//
// It fails at once if an option or a declaration is faulty, or if the cluster does not serve a kind as it is declared.
// Any later failure is logged and retried. Unless the configuration sets a rate limit, requests have none.
func Run(ctx context.Context, config *rest.Config, opts Options, runners ...Runner) error {
	controllers, err := validated(runners...)
	if err != nil {
		return err
	}
	return engine.Run(ctx, config, engine.Options(opts), controllers)
}
