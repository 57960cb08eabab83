package garbagecollector_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
	orphan     = metav1.DeletePropagationOrphan

	hold = "example.com/hold"
)

var collectorAlone = clustertest.Options{Controllers: []string{"garbagecollector"}}

// A fixture is a cluster whose objects are Leases and ServiceAccounts: two kinds that mean nothing to
// the collector, and can lag or fail apart.
type fixture struct {
	*clustertest.Cluster
	t *testing.T
}

func bothFeeds(t *testing.T, test func(f fixture)) {
	clustertest.Run(t, collectorAlone, func(t *testing.T, c *clustertest.Cluster) { test(fixture{c, t}) })
}

// withClientGoFeed is for faults that the embedded feed cannot have.
func withClientGoFeed(t *testing.T, test func(f fixture)) {
	clustertest.RunWith(t, clustertest.ClientGo, collectorAlone,
		func(t *testing.T, c *clustertest.Cluster) { test(fixture{c, t}) })
}

type option func(*metav1.ObjectMeta)

func referenceTo(owner control.Object, blocking bool) metav1.OwnerReference {
	reference := *metav1.NewControllerRef(owner, owner.GetObjectKind().GroupVersionKind())
	reference.Controller, reference.BlockOwnerDeletion = nil, &blocking
	return reference
}

func referring(reference metav1.OwnerReference) option {
	return func(meta *metav1.ObjectMeta) { meta.OwnerReferences = append(meta.OwnerReferences, reference) }
}

func ownedBy(owner control.Object) option  { return referring(referenceTo(owner, false)) }
func blocking(owner control.Object) option { return referring(referenceTo(owner, true)) }

func finalizer(name string) option {
	return func(meta *metav1.ObjectMeta) { meta.Finalizers = append(meta.Finalizers, name) }
}

func (f fixture) object(apiVersion, kind, name string, options ...option) control.Object {
	f.t.Helper()
	obj := metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}, ObjectMeta: metav1.ObjectMeta{Name: name},
	}
	for _, apply := range options {
		apply(&obj.ObjectMeta)
	}
	manifest, err := yaml.Marshal(obj)
	if err != nil {
		f.t.Fatal(err)
	}
	return f.Create(string(manifest))
}

func (f fixture) lease(name string, options ...option) control.Object {
	f.t.Helper()
	return f.object("coordination.k8s.io/v1", "Lease", name, options...)
}

func (f fixture) account(name string, options ...option) control.Object {
	f.t.Helper()
	return f.object("v1", "ServiceAccount", name, options...)
}

func (f fixture) editLease(name string, edit option) {
	f.t.Helper()
	clustertest.Edit(f.Cluster, name, func(lease *coordinationv1.Lease) { edit(&lease.ObjectMeta) })
}

func released(meta *metav1.ObjectMeta) { meta.Finalizers = nil }

func (f fixture) remove(obj control.Object, policy metav1.DeletionPropagation) {
	f.t.Helper()
	f.Settle()
	f.Delete(obj, metav1.DeleteOptions{PropagationPolicy: &policy})
	f.Settle()
}

// restartWithout restarts the collector on a server that fails every request for a resource.
func (f fixture) restartWithout(resource string) (repair func()) {
	f.StopControllers()
	defer f.StartControllers()
	return f.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Resource == resource {
			return faults.Refuse(apierrors.NewServiceUnavailable("conversion is down"))
		}
		return r.Send()
	})
}

// want settles, and compares all objects with descriptions such as "child of a,b (deleting)".
func (f fixture) want(want ...string) {
	f.t.Helper()
	f.Settle()
	var got []string
	for _, lease := range clustertest.List[*coordinationv1.Lease](f.Cluster, "") {
		got = append(got, describe(lease))
	}
	for _, account := range clustertest.List[*corev1.ServiceAccount](f.Cluster, "") {
		got = append(got, describe(account))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		f.t.Fatalf("objects are %q, want %q", got, want)
	}
}

func describe(obj control.Object) string {
	description := obj.GetName()
	var owners []string
	for _, reference := range obj.GetOwnerReferences() {
		owners = append(owners, reference.Name)
	}
	if owners != nil {
		description = fmt.Sprintf("%s of %s", description, strings.Join(owners, ","))
	}
	if obj.GetDeletionTimestamp() != nil {
		description += " (deleting)"
	}
	return description
}

func (f fixture) wantEvent(about, reason string) {
	f.t.Helper()
	if events := f.Events(about); len(events) != 1 || !strings.HasPrefix(events[0], reason+":") {
		f.t.Fatalf("events about %s are %q, want one %s", about, events, reason)
	}
}
