package explain

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/api/identities"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// This file detects that one of a cluster's default namespaces, roles or bindings has been deleted. Few users may read
// those objects, and their reports are complete without them, so a forbidden read is not recorded here.

var (
	clusterRoles        = control.ClusterScoped[*rbacv1.ClusterRole](rbacv1.SchemeGroupVersion, "clusterroles")
	clusterRoleBindings = control.ClusterScoped[*rbacv1.ClusterRoleBinding](rbacv1.SchemeGroupVersion, "clusterrolebindings")
)

// These components have a default role, but no plan that this package evaluates.
const (
	schedulerComponent = corev1.DefaultSchedulerName
	nodesComponent     = identities.NodeComponent
	cacheComponent     = "shared-cache"
)

const noNodesAdvice = "Add a node. If simulated nodes were deleted, setpoint up creates them again at its next start."

func missingNode(name string, since time.Time) *Finding {
	f := findingFor(kinds.Nodes.Resource, "", name)
	f.setSummary("it does not exist")
	f.setCause(MissingNode, since, "Pods on a missing node are removed after a while. Correct a nodeName that is wrong. "+
		"If simulated nodes were deleted, setpoint up creates them again at its next start.")
	return f
}

// isGone reports whether a cluster-scoped object is known not to exist.
func (a *analysis) isGone(resource control.Resource, name string) bool {
	_, err := a.object(reader.Collection{Resource: resource, MetadataOnly: true}, name)
	return apierrors.IsNotFound(err)
}

// missingNamespace returns a finding if a system namespace is known not to exist, and nil otherwise.
func (a *analysis) missingNamespace(name string) *Finding {
	if !a.isGone(kinds.Namespaces.Resource, name) {
		return nil
	}
	f := findingFor(kinds.Namespaces.Resource, "", name)
	f.setSummary("this system namespace does not exist")
	if name == corev1.NamespaceNodeLease {
		f.Summary += ", so no node can renew its Lease"
	}
	f.setCause(MissingNamespace, time.Time{},
		"The API server should create it again. If it does not: kubectl create namespace "+name)
	return f
}

// leaseNamespace returns a finding if the namespace of the nodes' Leases is missing or terminating, and nil otherwise.
func (a *analysis) leaseNamespace() *Finding {
	ns, err := a.object(reader.Collection{Resource: kinds.Namespaces.Resource}, corev1.NamespaceNodeLease)
	switch {
	case apierrors.IsNotFound(err):
		return a.missingNamespace(corev1.NamespaceNodeLease)
	case err == nil && ns.GetDeletionTimestamp() != nil:
		return a.follow(kinds.Namespaces.Resource, ns)
	}
	return nil
}

// missingRole returns a finding if a default ClusterRole or ClusterRoleBinding is known not to exist, and nil
// otherwise.
func (a *analysis) missingRole(resource control.Resource, name string) *Finding {
	if !a.isGone(resource, name) {
		return nil
	}
	f := findingFor(resource, "", name)
	f.setSummary("this default %s does not exist", resource.Kind)
	if component, found := strings.CutPrefix(name, defaultroles.ComponentPrefix); found {
		f.Summary += ", so " + component + " has no rights"
	}
	f.setCause(MissingRole, time.Time{}, "Restart the API server, which creates the default roles and bindings at each start.")
	return f
}

// lacksRights reports whether a component of Setpoint has lost its role. It can then write neither a status nor an
// Event, so nothing else would show the problem. Work that has been due for less than two seconds is not worth the
// requests.
func (a *analysis) lacksRights(f *Finding, component string, dueSince time.Time) bool {
	const notYet = 2 * time.Second
	if a.now.Sub(dueSince) < notYet || !a.isSetpoint() {
		return false
	}
	var lacks bool
	for _, resource := range []control.Resource{clusterRoles.Resource, clusterRoleBindings.Resource} {
		if gone := a.missingRole(resource, defaultroles.ComponentPrefix+component); gone != nil {
			f.waitFor(gone)
			lacks = true
		}
	}
	return lacks
}

// missingDefaults returns the missing defaults for a survey of the whole cluster. It checks roles only on Setpoint's
// API server, because those of other servers vary by version and vendor.
func (a *analysis) missingDefaults() []*Finding {
	var all []*Finding
	for _, name := range []string{
		metav1.NamespaceDefault, corev1.NamespaceNodeLease, metav1.NamespacePublic, metav1.NamespaceSystem,
	} {
		all = append(all, a.missingNamespace(name))
	}
	if a.hasListed(clusterRoles.Resource) && a.hasListed(clusterRoleBindings.Resource) && a.isSetpoint() {
		components := []defaultroles.Component{{Name: cacheComponent}, {Name: schedulerComponent}, {Name: nodesComponent}}
		for _, name := range evaluatedComponents() {
			components = append(components, defaultroles.Component{Name: name})
		}
		defaults := defaultroles.Common(components)
		for _, role := range defaults.ClusterRoles {
			all = append(all, a.missingRole(clusterRoles.Resource, role.Name))
		}
		for _, binding := range defaults.ClusterRoleBindings {
			all = append(all, a.missingRole(clusterRoleBindings.Resource, binding.Name))
		}
	}
	return filter(all, func(f *Finding) bool { return f != nil })
}

func (a *analysis) hasListed(resource control.Resource) bool {
	all := a.coveringList(query{Collection: reader.Collection{Resource: resource, MetadataOnly: true}})
	return all != nil && all.err == nil
}

func componentOf(controller control.Runner) string {
	id, _ := controller.Describe()
	return id.Component
}

func evaluatedComponents() []string {
	names := sets.New[string]()
	for _, controller := range evaluatedControllers {
		names.Insert(componentOf(controller))
	}
	return sets.List(names)
}
