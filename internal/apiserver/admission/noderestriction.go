package admission

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	kubeletapis "k8s.io/kubelet/pkg/apis"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/auth/nodes"
)

// nodeRestriction holds a node to its own Node and its own Pods, and keeps it from attracting others' Pods
// or credentials. It runs in the mutating phase, to judge what the node sent and not what later plugins add.
func nodeRestriction(env *Env) plugin {
	return plugin{mutate: func(ctx context.Context, r request) error {
		name, isNode := nodes.Name(r.GetUserInfo())
		if !isNode {
			return nil
		}
		if name == "" {
			return r.forbid("could not determine node from user %q", r.GetUserInfo().GetName())
		}
		err := nodeWrite{r, env, name}.check(ctx)
		if err != nil && isStale(r) { // the forbidden difference may be another writer's change
			return apierrors.NewConflict(r.resource(), r.GetName(), errors.New(genericregistry.OptimisticLockErrorMsg))
		}
		return err
	}}
}

func isStale(r request) bool {
	sent, isObject := r.GetObject().(metav1.Object)
	old, isUpdate := r.GetOldObject().(metav1.Object)
	return isObject && isUpdate && sent.GetResourceVersion() != "" && sent.GetResourceVersion() != old.GetResourceVersion()
}

// A nodeWrite is a request from the node of that name.
type nodeWrite struct {
	request
	env  *Env
	node string
}

func (w nodeWrite) check(ctx context.Context) error {
	switch w.resource().String() {
	case "nodes":
		return w.checkNode()
	case "pods":
		return w.checkPod()
	case "persistentvolumeclaims":
		return w.checkClaim()
	case "serviceaccounts":
		return w.checkToken(ctx)
	case "leases.coordination.k8s.io":
		if w.GetNamespace() != corev1.NamespaceNodeLease {
			return w.forbid("can only access leases in the %q system namespace", corev1.NamespaceNodeLease)
		}
		return w.checkOwn("node lease")
	case "csinodes.storage.k8s.io":
		return w.checkOwn("CSINode")
	case "resourceslices.resource.k8s.io":
		return w.checkSlice()
	case "certificatesigningrequests.certificates.k8s.io":
		return w.checkSigningRequest()
	case "podcertificaterequests.certificates.k8s.io":
		return w.checkPodCertificateRequest(ctx)
	}
	return nil
}

func (w nodeWrite) checkOwn(what string) error {
	if w.GetName() != w.node {
		return w.forbid("can only access %s with the same name as the requesting node", what)
	}
	return nil
}

func (w nodeWrite) checkNode() error {
	if w.GetName() != w.node {
		return w.forbid("node %q is not allowed to modify node %q", w.node, w.GetName())
	}
	node, isWritten := w.GetObject().(*corev1.Node)
	if !isWritten {
		return nil
	}
	old, isUpdate := w.GetOldObject().(*corev1.Node)
	if !isUpdate || w.GetOperation() != admission.Update {
		old = &corev1.Node{Spec: corev1.NodeSpec{Taints: node.Spec.Taints}}
	}
	switch labels := reservedLabelsChanged(old.Labels, node.Labels); {
	case !equality.Semantic.DeepEqual(node.Spec.Taints, old.Spec.Taints):
		return w.forbid("node %q is not allowed to modify taints", w.node)
	case w.GetOperation() == admission.Update && !equality.Semantic.DeepEqual(node.OwnerReferences, old.OwnerReferences):
		return w.forbid("node %q is not allowed to modify ownerReferences", w.node)
	case len(labels) > 0:
		return w.forbid("node %q is not allowed to set the following labels: %s", w.node, strings.Join(labels, ", "))
	}
	return nil
}

// reservedLabelsChanged lists those by which an administrator may choose nodes without trusting them.
func reservedLabelsChanged(old, cur map[string]string) (changed []string) {
	both := maps.Clone(old)
	if both == nil {
		both = map[string]string{}
	}
	maps.Copy(both, cur)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		was, had := old[key]
		is, has := cur[key]
		prefix, _, _ := strings.Cut(key, "/")
		reserved := strings.Contains(key, "/") && (inDomain(prefix, "kubernetes.io") || inDomain(prefix, "k8s.io"))
		if (was != is || had != has) && reserved && !kubeletapis.IsKubeletLabel(key) {
			changed = append(changed, key)
		}
	}
	return changed
}

func inDomain(name, domain string) bool { return name == domain || strings.HasSuffix(name, "."+domain) }

// checkClaim lets a node tell how a volume has grown, and nothing else.
func (w nodeWrite) checkClaim() error {
	claim, old, ok := updated[*corev1.PersistentVolumeClaim](w.request, "status")
	if !ok {
		return w.forbid("may only update PVC status")
	}
	rest := func(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
		claim = claim.DeepCopy()
		claim.TypeMeta, claim.ResourceVersion, claim.ManagedFields = metav1.TypeMeta{}, "", nil
		status := &claim.Status
		status.Capacity, status.Conditions, status.AllocatedResources, status.AllocatedResourceStatuses = nil, nil, nil, nil
		return claim
	}
	if !equality.Semantic.DeepEqual(rest(claim), rest(old)) {
		return w.forbid("node %q is not allowed to update fields other than status.quantity and status.conditions", w.node)
	}
	return nil
}

func (w nodeWrite) checkToken(ctx context.Context) error {
	token, ok := w.GetObject().(*authenticationv1.TokenRequest)
	if !ok {
		return nil
	}
	ref := token.Spec.BoundObjectRef
	if ref == nil || ref.APIVersion != "v1" || ref.Kind != "Pod" || ref.Name == "" {
		return w.forbid("node requested token not bound to a pod")
	}
	pod, found := w.pod(ref.Name)
	switch {
	case ref.UID == "":
		return w.forbid("node requested token with a pod binding without a uid")
	case !found || pod.UID != ref.UID:
		return w.forbid("node requested token bound to a pod that does not exist")
	case pod.Spec.NodeName != w.node:
		return w.forbid("node requested token bound to a pod scheduled on a different node")
	}
	if !w.env.Features.Enabled(features.ServiceAccountNodeAudienceRestriction) {
		return nil
	}
	for _, audience := range token.Spec.Audiences {
		if !w.mayAskFor(ctx, pod, audience) {
			return w.forbid(
				"audience %q not found in pod spec volume, and the node is not authorized to request tokens for it", audience)
		}
	}
	return nil
}

func (w nodeWrite) checkSlice() error {
	slice, ok := w.GetObject().(*resourcev1.ResourceSlice)
	if w.GetOperation() == admission.Delete {
		slice, ok = w.GetOldObject().(*resourcev1.ResourceSlice)
	}
	if ok && ptr.Deref(slice.Spec.NodeName, "") != w.node {
		return w.forbid("can only create or delete ResourceSlice with the same NodeName as the requesting node")
	}
	return nil
}

func (w nodeWrite) checkSigningRequest() error {
	csr, ok := created[*signingRequest](w.request)
	if !ok || csr.Spec.SignerName != certificatesv1.KubeletServingSignerName &&
		csr.Spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName {
		return nil
	}
	if w.env.Features.Enabled(features.AllowInsecureKubeletCertificateSigningRequests) {
		return nil
	}
	parsed, err := parseSigningRequest(w.request, csr)
	if err == nil && parsed.Subject.CommonName != w.GetUserInfo().GetName() {
		return w.forbid("can only create a node CSR with CN=%s", w.GetUserInfo().GetName())
	}
	return err
}
