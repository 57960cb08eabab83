package explain

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

var causeOfMissing = map[control.Resource]Cause{
	kinds.ConfigMaps.Resource:             MissingConfigMap,
	kinds.PersistentVolumeClaims.Resource: MissingClaim,
	kinds.Secrets.Resource:                MissingSecret,
	kinds.Services.Resource:               MissingService,
	kinds.ServiceAccounts.Resource:        MissingServiceAccount,
}

func missing(resource control.Resource, namespace, name string, since time.Time) *Finding {
	return missingFor("the Pod's spec", resource, namespace, name, since)
}

func missingFor(referrer string, resource control.Resource, namespace, name string, since time.Time) *Finding {
	f := findingFor(resource, namespace, name)
	f.setSummary("it does not exist")
	f.setCause(causeOfMissing[resource], since,
		fmt.Sprintf("Create the %s in the namespace %s, or correct its name in %s.", resource.Kind, namespace, referrer))
	return f
}

// These match the kubelet's messages, which are the only evidence for a user who may not read Secrets.
var (
	objectNotFound = regexp.MustCompile(`(configmap|secret) "([^"]+)" not found`)
	keyNotFound    = regexp.MustCompile(`couldn't find key (\S+) in (ConfigMap|Secret) [^/]+/(\S+)`)
	itemNotFound   = regexp.MustCompile(`references non-existent (config|secret) key`)
)

func configOrSecret(word string) control.Resource {
	if strings.EqualFold(word, "secret") {
		return kinds.Secrets.Resource
	}
	return kinds.ConfigMaps.Resource
}

// missingByMessage reports whether a kubelet's message is about a missing ConfigMap, Secret or key, and adds the
// finding.
func (a *analysis) missingByMessage(f *Finding, pod *corev1.Pod, message string, since time.Time) bool {
	const addKey = "Add the key, or correct its name in the Pod's spec."
	if object := objectNotFound.FindStringSubmatch(message); object != nil {
		resource := configOrSecret(object[1])
		if _, err := a.object(reader.Collection{Resource: resource, Namespace: pod.Namespace}, object[2]); err == nil {
			f.escalate(Progressing)
			f.Summary += "; it exists now, and the kubelet will try again"
		} else {
			f.waitFor(missing(resource, pod.Namespace, object[2], since))
		}
	} else if key := keyNotFound.FindStringSubmatch(message); key != nil {
		holder := findingFor(configOrSecret(key[2]), pod.Namespace, key[3])
		holder.setSummary("it has no key %s", key[1])
		holder.setCause(causeOfMissing[configOrSecret(key[2])], since, addKey)
		f.waitFor(holder)
	} else if item := itemNotFound.FindStringSubmatch(message); item != nil {
		f.setCause(causeOfMissing[configOrSecret(item[1])], since, addKey)
	} else {
		return false
	}
	return true
}

// missingVolumes reports whether a ConfigMap or a Secret that the Pod mounts does not exist. It looks the objects up,
// because the Events that say so expire.
func (a *analysis) missingVolumes(f *Finding, pod *corev1.Pod, since time.Time) bool {
	need := func(resource control.Resource, volume, name string, optional *bool) {
		if ptr.Deref(optional, false) || name == rootCA || resource == kinds.Secrets.Resource && assumesSecret(pod, name) {
			return
		}
		_, known := a.lookUpReferenced(reader.Collection{Resource: resource, Namespace: pod.Namespace}, name)
		if known == absent {
			f.setSummary("Pending on %s: its volume %s cannot be mounted", pod.Spec.NodeName, volume)
			f.waitFor(missing(resource, pod.Namespace, name, since))
		}
	}
	for _, v := range filter(pod.Spec.Volumes, isMountedBy(pod)) {
		if from := v.ConfigMap; from != nil {
			need(kinds.ConfigMaps.Resource, v.Name, from.Name, from.Optional)
		}
		if from := v.Secret; from != nil {
			need(kinds.Secrets.Resource, v.Name, from.SecretName, from.Optional)
		}
		for _, source := range ptr.Deref(v.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if from := source.ConfigMap; from != nil {
				need(kinds.ConfigMaps.Resource, v.Name, from.Name, from.Optional)
			}
			if from := source.Secret; from != nil {
				need(kinds.Secrets.Resource, v.Name, from.Name, from.Optional)
			}
		}
	}
	return len(f.WaitingFor) > 0
}

// isMountedBy returns a filter for the volumes that a container of the Pod mounts. A kubelet does not set up the
// others.
func isMountedBy(pod *corev1.Pod) func(corev1.Volume) bool {
	return func(v corev1.Volume) bool {
		return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == v.Name })
		})
	}
}

// rootCA is not looked up: nearly every Pod mounts it, simulated nodes do not need it, and a kubelet that misses it
// emits an Event.
const rootCA = "kube-root-ca.crt"

// awaitsClaims reports whether an unscheduled Pod waits for one of its PersistentVolumeClaims.
func (a *analysis) awaitsClaims(f *Finding, pod *corev1.Pod) bool {
	for i, v := range pod.Spec.Volumes {
		var name string
		switch {
		case v.PersistentVolumeClaim != nil:
			name = v.PersistentVolumeClaim.ClaimName
		case v.Ephemeral != nil:
			name = ephemeral.VolumeClaimName(pod, &pod.Spec.Volumes[i])
		default:
			continue
		}
		switch claim, known := get(a, kinds.PersistentVolumeClaims, pod.Namespace, name); {
		case known == present:
			f.waitFor(a.follow(kinds.PersistentVolumeClaims.Resource, claim))
		case known == absent && (v.Ephemeral == nil || a.now.Sub(pod.CreationTimestamp.Time) >= shortGrace):
			f.waitFor(missing(kinds.PersistentVolumeClaims.Resource, pod.Namespace, name, pod.CreationTimestamp.Time))
		}
	}
	return len(f.WaitingFor) > 0
}
