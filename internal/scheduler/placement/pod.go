package placement

import (
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	nodefeatures "k8s.io/component-helpers/nodedeclaredfeatures/features"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/setpoint/setpoint/internal/api/volumestate"
)

// A Pod is an API Pod with its requests and constraints parsed, like upstream's PodInfo.
type Pod struct {
	// Pod may be replaced by a later version that is equal in all fields that this package reads.
	*corev1.Pod
	// Claims are the PersistentVolumeClaims behind its volumes.
	Claims []types.NamespacedName

	profile         *Profile
	priority        int32
	requests        amounts
	missingRequests missingRequests
	ports           []hostPort
	attachments     []attachment // of its inline volumes
	disks           []*corev1.VolumeSource
	controller      types.UID // empty without one
	hasSiblings     bool      // its controller is of a kind whose Pods are spread
	attributes      attributes
	attributesKey   string

	requiredAffinity, requiredAntiAffinity []term // required affinity and anti-affinity
	preferredTerms                         []term // the preferred ones

	// Only a Pod without a node has the rest.
	nodes                    nodeaffinity.RequiredNodeAffinity
	pinnedTo                 []string // the only nodes that its affinity can match, or nil
	nodeFeatures             []string // those that its node must declare
	hardSpreads, softSpreads []spread
	malformed                error // why a term or a spread could not be read
}

// NewPod works out what pod takes from a node. If it is yet to be placed, that is by the default profile.
func NewPod(pod *corev1.Pod) *Pod { return defaultProfile.NewPod(pod) }

// NewPod returns a Pod that is to be placed by this profile.
func (p *Profile) NewPod(pod *corev1.Pod) *Pod { return newPod(pod, p) }

func newPod(pod *corev1.Pod, profile *Profile) *Pod {
	p := &Pod{
		profile: profile, attachments: inlineAttachments(pod), disks: inlineDisks(pod),
		Pod: pod, priority: schedulinghelper.PodPriority(pod), requests: requests(pod),
		missingRequests: missingRequestsOf(pod), ports: hostPorts(pod),
		attributes: attributes{pod.Namespace, pod.Labels, pod.DeletionTimestamp != nil},
	}
	p.attributesKey = fmt.Sprintf("%s %t %s", p.attributes.namespace, p.attributes.terminating, p.attributes.labels)
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		p.controller, p.hasSiblings = owner.UID, spreadsItsPods(owner)
	}
	for i := range pod.Spec.Volumes {
		claim := types.NamespacedName{Namespace: pod.Namespace, Name: volumestate.ClaimName(pod, &pod.Spec.Volumes[i])}
		if claim.Name != "" && !slices.Contains(p.Claims, claim) {
			p.Claims = append(p.Claims, claim)
		}
	}
	p.parseAffinity()
	if pod.Spec.NodeName == "" {
		p.nodes, p.nodeFeatures = nodeaffinity.GetRequiredNodeAffinity(pod), requiredFeatures(pod)
		if profile.filters(NodeAffinity) {
			p.pinnedTo = pinnedNodes(pod)
		}
		for _, constraint := range pod.Spec.TopologySpreadConstraints {
			p.addSpread(constraint)
		}
	}
	return p
}

// Profile returns the profile by which the Pod is placed.
func (p *Pod) Profile() *Profile { return p.profile }

// SameLabelsAndRequests reports whether two Pods are equal in what affects other Pods: namespace, labels, requests, and
// whether they are terminating.
func (p *Pod) SameLabelsAndRequests(other *Pod) bool {
	return p.attributesKey == other.attributesKey && p.requests.equal(other.requests)
}

// isEquivalent reports whether two Pods are sure to fit the same nodes. That is never so with volumes or devices.
func (p *Pod) isEquivalent(other *Pod) bool {
	demands := func(p *Pod) corev1.PodSpec {
		return corev1.PodSpec{
			Priority: p.Spec.Priority, PreemptionPolicy: p.Spec.PreemptionPolicy, Tolerations: p.Spec.Tolerations,
			NodeSelector: p.Spec.NodeSelector, Affinity: p.Spec.Affinity,
			TopologySpreadConstraints: p.Spec.TopologySpreadConstraints,
		}
	}
	isPlain := func(p *Pod) bool {
		return len(p.Claims)+len(p.attachments)+len(p.disks)+len(p.Spec.ResourceClaims) == 0
	}
	return isPlain(p) && isPlain(other) && p.profile == other.profile && p.SameLabelsAndRequests(other) &&
		slices.Equal(p.nodeFeatures, other.nodeFeatures) &&
		slices.Equal(p.ports, other.ports) && reflect.DeepEqual(demands(p), demands(other))
}

// UsesStorage reports whether a change to the volumes or to the CSI drivers can change where the Pod fits.
func (p *Pod) UsesStorage() bool { return len(p.Claims)+len(p.attachments) > 0 }

// PinnedTo returns the nodes that the Pod asks for by name, as a DaemonSet's does, or nil if others may do.
func (p *Pod) PinnedTo() []string { return p.pinnedTo }

// requests counts a Pod that is being resized with the larger of its two sizes. One that was never edited has only one.
func requests(pod *corev1.Pod) amounts {
	edited := pod.Generation != 1
	asked := amountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
		UseStatusResources: edited, InPlacePodLevelResourcesVerticalScalingEnabled: edited,
	}), maxAmount+1)
	asked.common[podCount] = 1
	return asked
}

// missingRequests counts the containers that request no CPU, and those that request no memory. They fit anywhere, but
// the score gives each a default request, or they would all pile up on one node.
type missingRequests struct{ cpu, memory int }

func missingRequestsOf(pod *corev1.Pod) missingRequests {
	unstated := func(name corev1.ResourceName) (count int) {
		if whole := pod.Spec.Resources; whole != nil && !whole.Requests.Name(name, "").IsZero() {
			return 0
		}
		for i := range pod.Spec.Containers {
			if _, stated := pod.Spec.Containers[i].Resources.Requests[name]; !stated {
				count++
			}
		}
		return count
	}
	return missingRequests{unstated(corev1.ResourceCPU), unstated(corev1.ResourceMemory)}
}

// pinnedNodes returns nil unless each term of the required node affinity asks for nodes by name.
func pinnedNodes(pod *corev1.Pod) (names []string) {
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil ||
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		byName := slices.IndexFunc(term.MatchFields, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == metav1.ObjectNameField && r.Operator == corev1.NodeSelectorOpIn
		})
		if byName < 0 {
			return nil
		}
		names = append(names, term.MatchFields[byName].Values...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// requiredFeatures names the features that a node must declare to run the Pod.
func requiredFeatures(pod *corev1.Pod) (names []string) {
	info := &featuretypes.PodInfo{Spec: &pod.Spec, Status: &pod.Status}
	for _, feature := range nodefeatures.AllFeatures {
		if feature.InferForScheduling(info) {
			names = append(names, feature.Name())
		}
	}
	return names
}
