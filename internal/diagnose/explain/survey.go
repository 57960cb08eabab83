package explain

import (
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

// chatter is never unsettled, and plentiful.
var chatter = []string{"events", "events.events.k8s.io", "leases.coordination.k8s.io", "endpoints", "endpointslices.discovery.k8s.io", "ipaddresses.networking.k8s.io"}

// surveyed returns what to list. Of a built-in kind that has no status to speak of, metadata tells all: whether a finalizer holds it.
func (q *inquiry) surveyed(namespace string) (all []reader.Collection) {
	whole := append([]control.Resource{kinds.ControllerRevisions.Resource, kinds.Namespaces.Resource, kinds.Nodes.Resource, kinds.PersistentVolumes.Resource}, ownable...)
	for resource, served := range q.discover().All {
		if resource = inKnownVersion(resource); isListable(served) && !slices.Contains(chatter, resource.String()) && (resource.Namespaced || namespace == "") {
			all = append(all, reader.Collection{Resource: resource, Namespace: namespace, MetadataOnly: reader.IsBuiltIn(resource) && !slices.Contains(whole, resource)})
		}
	}
	return all
}

var errNoNamespace = errors.New("there is no namespace")

// survey returns the unsettled objects that nothing unsettled owns.
func (q *inquiry) survey(namespace string) (findings []*Finding, err error) {
	if namespace != "" {
		ns, err := q.object(reader.Collection{Resource: kinds.Namespaces.Resource}, namespace)
		q.now = q.client.Now()
		if apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("%w %q", errNoNamespace, namespace)
		} else if err == nil && ns.GetDeletionTimestamp() != nil {
			return []*Finding{q.examine(kinds.Namespaces.Resource, ns)}, nil
		}
	}
	collections := q.surveyed(namespace)
	q.now = q.client.Now() // discovery has told the server's time
	q.prefetch(collections)
	q.fetchAlarms(namespace)
	type item struct {
		control.Object
		resource control.Resource
	}
	var items []item
	existing := sets.New[types.UID]()
	for _, in := range collections {
		objects, seen := q.objects(query{Collection: in})
		if !seen && in.Resource == kinds.Pods.Resource && q.broken == nil { // without which most trouble would pass for none
			return nil, fmt.Errorf("cannot %s: %w", describe("list", in), q.shelfFor(query{Collection: in}).err)
		}
		for _, obj := range objects {
			items = append(items, item{obj, in.Resource})
			existing.Insert(obj.GetUID())
		}
	}
	depth := func(i item) int { // owners first, since they speak for their children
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
		if f := q.examineAsked(i.resource, i.Object); f.State != Settled && (!isChild || f.State != Failed && !q.awaited.Has(i.GetUID())) {
			findings = append(findings, f)
		}
	}
	if namespace == "" {
		findings = append(findings, q.missingDefaults()...)
	}
	slices.SortStableFunc(findings, func(a, b *Finding) int { return worstFirst(a.State, b.State) })
	return findings, nil
}
