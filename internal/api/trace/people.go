package trace

import (
	"slices"
	"strings"
)

// componentPrefixes begin the user names of the control plane and the nodes, upstream's included.
var componentPrefixes = []string{"system:apiserver", "system:kube-", "system:node:", "system:serviceaccount:kube-system:"}

// IsByPerson reports whether a change says what somebody wants, as one by kubectl, Helm or a pipeline does. The others
// are the cluster's response: the writes of reconciles and of Kubernetes' components, and any write of a status.
func (c Change) IsByPerson() bool {
	return c.Pass == nil && c.Subresource != "status" &&
		!slices.ContainsFunc(componentPrefixes, func(prefix string) bool { return strings.HasPrefix(c.User, prefix) })
}
