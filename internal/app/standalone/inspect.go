package standalone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/base/version"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// An inspection is what one look at the cluster has found.
type inspection struct {
	// features are those of the server's version.
	features features.Set
	// unserved are the resources that the controllers cache, and that the cluster lacks in that version.
	unserved sets.Set[schema.GroupVersionResource]
	// tooNew is the refusal of a server that is newer than our types.
	tooNew error
	// unmet is the refusal of a cluster that needs something that this process would keep from running.
	unmet error
	// standingBy says that another process holds the Lease that an unmet need is about.
	standingBy bool
}

// An inspector finds out whether this process can safely run its controllers against the cluster.
type inspector struct {
	Options
	discovery *discovery.DiscoveryClient
	objects   *dynamic.DynamicClient
}

func (o Options) newInspector() (*inspector, error) {
	config := o.Tuning.Limit(o.Cluster)
	config.WarningHandler, config.Timeout = rest.NoWarnings{}, time.Minute
	discoverer, discovererErr := discovery.NewDiscoveryClientForConfig(config)
	objects, objectsErr := dynamic.NewForConfig(config)
	return &inspector{o, discoverer, objects}, errors.Join(discovererErr, objectsErr)
}

// served has the versions of each resource, the server's preferred one first.
type served map[schema.GroupResource][]string

func (s *inspector) inspect(ctx context.Context) (found inspection, err error) {
	server, err := s.discovery.ServerVersionWithContext(ctx)
	if err != nil {
		return found, err
	}
	found.features = features.OfServer(server, s.Gates)
	if version.IsNewer(server) {
		found.tooNew = fmt.Errorf("the cluster runs Kubernetes %q, and this Setpoint knows the API only up to 1.%s: "+
			"its updates would strip the newer fields, so use a newer Setpoint", server.GitVersion, version.Kubernetes().Minor)
		if s.DryRun == nil {
			return found, nil
		}
	}
	versions, err := s.discover(ctx)
	if err != nil {
		return found, err
	}
	var requirements []requirement
	found.unserved, requirements = s.unserved(versions)
	for _, d := range append(requirements, s.requirements()...) {
		if d.controller == migrator && version.IsSetpoint(server) { // which carries out migrations by itself
			continue
		}
		shown, err := s.search(ctx, d.need, versions)
		if err != nil {
			return found, fmt.Errorf("cannot tell whether the cluster needs %s: %w", d.controller, err)
		}
		if shown != "" {
			found.refuse(d.election, fmt.Errorf("the cluster needs %s, as %s shows: without it %s. %s", d.controller,
				shown, d.otherwise, d.remedy))
		}
	}
	return found, s.checkLease(ctx, &found)
}

func (s *inspection) refuse(about *leaderelection.Candidate, err error) {
	s.unmet, s.standingBy = errors.Join(s.unmet, err), s.standingBy || about != nil && about.StandsBy()
}

// discover ignores groups that do not answer. They are aggregated, and no controller declares their kinds.
func (s *inspector) discover(ctx context.Context) (served, error) {
	_, lists, err := s.discovery.ServerGroupsAndResourcesWithContext(ctx)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	for group := range failed {
		partial = partial && !scheme.Scheme.IsGroupRegistered(group.Group)
	}
	if err != nil && !partial {
		return nil, err
	}
	versions := served{}
	for _, list := range lists {
		group, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue
		}
		for _, r := range list.APIResources {
			resource := group.WithResource(r.Name).GroupResource()
			versions[resource] = append(versions[resource], group.Version)
		}
	}
	return versions, nil
}

// unserved also returns a requirement for each controller that cannot see objects that the cluster may have in another version.
func (s *inspector) unserved(versions served) (unserved sets.Set[schema.GroupVersionResource], requirements []requirement) {
	unserved = sets.New[schema.GroupVersionResource]()
	for _, c := range s.Controllers {
		var unseen []evidence
		missing := sets.New[schema.GroupVersionResource]()
		for _, runner := range c.Runners {
			_, uses := runner.Describe()
			readsAnyVersion := slices.ContainsFunc(uses,
				func(a control.Access) bool { return a.Resource == control.AnyKind.Resource })
			for _, access := range uses {
				r := access.Resource
				if !slices.Contains(access.Verbs, "watch") || r == control.AnyKind.Resource ||
					slices.Contains(versions[r.GroupResource()], r.Version) {
					continue
				}
				unserved.Insert(r.GroupVersionResource)
				if !readsAnyVersion && !missing.Has(r.GroupVersionResource) {
					missing.Insert(r.GroupVersionResource)
					unseen = append(unseen, anyOf(r.GroupResource()))
				}
			}
		}
		if len(unseen) > 0 {
			requirements = append(requirements, requirement{
				need{c.Name, "nothing looks after such objects", unseen}, s.Elections.Of(c),
				"Setpoint's reads only the stable version of that kind, which is not served. " + leaveToUpstream(c.Name),
			})
		}
	}
	return unserved, requirements
}

// search names an object that shows a need, or returns "".
func (s *inspector) search(ctx context.Context, n need, versions served) (shown string, err error) {
	errFound := errors.New("found")
	for _, e := range n.evidence {
		if len(versions[e.resource]) == 0 {
			continue
		}
		var options metav1.ListOptions
		if e.name != "" {
			options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, e.name).String()
		}
		objects := s.objects.Resource(e.resource.WithVersion(versions[e.resource][0])).Namespace(e.namespace)
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return objects.List(ctx, options)
		})
		err := pages.EachListItem(ctx, options, func(item runtime.Object) (err error) {
			obj, counts := item.(*unstructured.Unstructured), true
			if e.counts != nil {
				counts, err = e.counts(obj)
			}
			if counts {
				shown, err = fmt.Sprintf("the %s %q", obj.GetKind(), path.Join(obj.GetNamespace(), obj.GetName())), errFound
			}
			return err
		})
		if errors.Is(err, errFound) {
			return shown, nil
		} else if err != nil {
			return "", err
		}
	}
	return "", nil
}

// checkLease refuses to stand by for kube-controller-manager with only a few controllers. Whoever moves one
// controller over and forgets to name another Lease would lose all others at the next failover.
func (s *inspector) checkLease(ctx context.Context, found *inspection) error {
	candidate := s.Elections.Manager
	if len(s.Unmentioned) == 0 || candidate == nil || !s.replacesManager() {
		return nil
	}
	leases := s.objects.Resource(coordinationv1.SchemeGroupVersion.WithResource("leases")).Namespace(candidate.Lease.Namespace)
	lease, err := leases.Get(ctx, candidate.Lease.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil && isSetByUpstream(lease, "holderIdentity") {
		found.refuse(candidate, fmt.Errorf("the Lease %s is kube-controller-manager's, and taking it would stop %s. "+
			"Name another Lease with --leader-elect-resource-name, or switch each of these off with -NAME in --controllers",
			candidate.Lease, strings.Join(s.Unmentioned, ", ")))
	}
	return err
}

// A requirement is a need that this process would leave unmet if the cluster has it, with the advice for that case.
type requirement struct {
	need
	election *leaderelection.Candidate // nil if there is none
	remedy   string
}

// replacesManager reports whether the process takes kube-controller-manager's Lease, or all its work without one.
func (o Options) replacesManager() bool {
	if o.Elections.Manager == nil {
		return o.HasWildcard
	}
	return o.Elections.Manager.Lease == builtin.ManagerLease &&
		slices.ContainsFunc(o.Controllers, func(c builtin.Controller) bool { return c.Name != builtin.Scheduler })
}

// requirements returns none for a process with a Lease of its own, which keeps no other program from running.
func (o Options) requirements() (requirements []requirement) {
	runs := func(name string) bool {
		return slices.ContainsFunc(o.Controllers, func(c builtin.Controller) bool { return c.Name == name })
	}
	if !o.replacesManager() {
		return requirements
	}
	e := o.Elections.Manager
	for _, n := range managerNeeds() {
		lacking, unimplemented := o.MissingFlags[n.controller], builtin.IsUnimplemented(n.controller)
		switch {
		case runs(n.controller) || o.SwitchedOff.Has(n.controller):
		case unimplemented:
			requirements = append(requirements, requirement{n, e, "Setpoint has none. " + leaveToUpstream(n.controller)})
		case lacking != "" || o.HasWildcard:
			remedy := fmt.Sprintf("Give %s, or switch it off with -%s in --controllers",
				cmp.Or(lacking, "its name in --controllers"), n.controller)
			requirements = append(requirements, requirement{n, e, remedy})
		}
	}
	return requirements
}

func leaveToUpstream(controller string) string {
	if controller == builtin.Scheduler {
		return "Keep kube-scheduler until the cluster serves it"
	}
	return fmt.Sprintf("Leave it to a kube-controller-manager with another Lease, and add -%s to --controllers", controller)
}
