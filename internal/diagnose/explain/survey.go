package explain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

func isListable(served metav1.APIResource) bool {
	return sets.New(served.Verbs...).HasAll("list", "watch")
}

// unsurveyed lists the resources that are numerous and never unsettled.
var unsurveyed = []string{
	"events", "events.events.k8s.io", "leases.coordination.k8s.io", "endpoints", "endpointslices.discovery.k8s.io",
	"ipaddresses.networking.k8s.io",
}

// surveyed returns the collections that a survey lists. For a built-in kind without a meaningful status it asks only
// for metadata, which shows whether a finalizer holds an object.
func (a *analysis) surveyed(namespace string) (all []reader.Collection) {
	whole := append([]control.Resource{
		kinds.ControllerRevisions.Resource, kinds.Namespaces.Resource, kinds.Nodes.Resource, kinds.PersistentVolumes.Resource,
		kinds.ResourceQuotas.Resource, ingresses.Resource, mutatingWebhooks.Resource, validatingWebhooks.Resource,
	}, ownable...)
	for resource, served := range a.discover().All {
		resource = inKnownVersion(resource)
		if isListable(served) && !slices.Contains(unsurveyed, resource.String()) && (resource.Namespaced || namespace == "") {
			all = append(all, reader.Collection{
				Resource:     resource,
				Namespace:    namespace,
				MetadataOnly: reader.IsBuiltIn(resource) && !slices.Contains(whole, resource),
			})
		}
	}
	return all
}

var errNoNamespace = errors.New("there is no namespace")

// survey examines all objects in a namespace, or in the cluster for "". It returns the unsettled ones, except for
// those that already appear in their owner's finding. It keeps those that cannot be judged for the report.
func (a *analysis) survey(namespace string) (findings []*Finding, err error) {
	if namespace != "" {
		ns, err := a.object(reader.Collection{Resource: kinds.Namespaces.Resource}, namespace)
		a.now = a.client.Now()
		if apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("%w %q", errNoNamespace, namespace)
		} else if err == nil && ns.GetDeletionTimestamp() != nil {
			return []*Finding{a.examine(kinds.Namespaces.Resource, ns)}, nil
		}
	}
	collections := a.surveyed(namespace)
	a.now = a.client.Now() // The discovery response has given the server's time.
	a.prefetch(collections)
	a.prefetchAlarms(namespace)
	type item struct {
		control.Object
		resource control.Resource
	}
	var items []item
	existing := sets.New[types.UID]()
	for _, in := range collections {
		objects, seen := a.objects(query{Collection: in})
		// Without the Pods, most problems would go unnoticed and the report would wrongly say that all is settled.
		if !seen && in.Resource == kinds.Pods.Resource && a.fatalErr == nil {
			return nil, fmt.Errorf("cannot %s: %w", describe("list", in), a.listFor(query{Collection: in}).err)
		}
		for _, obj := range objects {
			items = append(items, item{obj, in.Resource})
			existing.Insert(obj.GetUID())
		}
	}
	// Owners are examined first, because their findings include their children.
	depth := func(i item) int {
		if owner := metav1.GetControllerOfNoCopy(i); owner == nil || !existing.Has(owner.UID) {
			return 0
		} else if i.resource != kinds.Pods.Resource {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(items, func(a, b item) int { return depth(a) - depth(b) })
	for _, i := range items {
		isChild := depth(i) > 0
		f := a.examineAsked(i.resource, i.Object)
		if f.State == Unknown {
			a.unjudged = append(a.unjudged, f)
		} else if f.State != Settled && (!isChild || f.State != Failed && !a.awaited.Has(i.GetUID())) {
			findings = append(findings, f)
		}
	}
	if namespace == "" {
		findings = append(findings, a.missingDefaults()...)
	}
	slices.SortStableFunc(findings, func(a, b *Finding) int { return worstFirst(a.State, b.State) })
	slices.SortStableFunc(a.unjudged, func(a, b *Finding) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind))
	})
	return findings, nil
}

// addContents judges a Namespace that was asked about by what is in it.
func (a *analysis) addContents(f *Finding) error {
	findings, err := a.survey(f.Name)
	if f.State == Settled {
		f.setSummary("nothing in it is known to be unsettled")
	}
	if len(findings) > 0 {
		f.setSummary("it holds %s", count(len(findings), "unsettled object"))
	}
	f.waitFor(findings...)
	return err
}
