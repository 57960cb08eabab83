package simulated

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/admit"
)

// rootCA is the ConfigMap that admission mounts into every Pod. It is assumed to exist, so that Pods run even if the
// controller that publishes it is off.
const rootCA = "kube-root-ca.crt"

// A reference names a ConfigMap or a Secret that a Pod uses, and the keys that it must have.
type reference struct {
	of       control.Resource
	name     string
	optional *bool
	keys     []corev1.KeyToPath
}

// findMissing is like missing, but passes over a Secret that is assumed, and records that the Pod waits for the object.
func (s *simulation) findMissing(n reference) (key string, err error) {
	key, err = n.missing(s.view, s.pod.Namespace)
	if key == "" && err == nil ||
		n.isUnwrittenSecret(s.view, s.pod.Namespace) && assumes(s.pod, n.name) && s.node.settings.standsIn(s.view) {
		return "", nil
	}
	s.missing = append(s.missing, control.Ref{Resource: n.of, Namespace: s.pod.Namespace, Name: n.name})
	return key, err
}

// missing returns an error if the object is missing, or else the first key that it lacks.
func (n reference) missing(v control.View, namespace string) (key string, err error) {
	if ptr.Deref(n.optional, false) || n.of == kinds.ConfigMaps.Resource && n.name == rootCA {
		return "", nil
	}
	has, found := n.keysIn(v, namespace)
	if !found {
		return "", fmt.Errorf("%s %q not found", strings.ToLower(n.of.Kind), n.name)
	}
	if i := slices.IndexFunc(n.keys, func(item corev1.KeyToPath) bool { return !has(item.Key) }); i >= 0 {
		key = n.keys[i].Key
	}
	return key, nil
}

// isUnwrittenSecret reports whether it is a Secret that is missing, or that a chart has left empty for a program to fill.
func (n reference) isUnwrittenSecret(v control.View, namespace string) bool {
	if n.of != kinds.Secrets.Resource {
		return false
	}
	secret, found := kinds.Secrets.Get(v, namespace, n.name)
	return !found || len(secret.Data) == 0
}

func (n reference) keysIn(v control.View, namespace string) (has func(key string) bool, found bool) {
	if n.of == kinds.Secrets.Resource {
		secret, found := kinds.Secrets.Get(v, namespace, n.name)
		return func(key string) bool { _, has := secret.Data[key]; return has }, found
	}
	configMap, found := kinds.ConfigMaps.Get(v, namespace, n.name)
	return func(key string) bool {
		_, text := configMap.Data[key]
		_, binary := configMap.BinaryData[key]
		return text || binary
	}, found
}

// mountVolumes reports whether every ConfigMap, Secret and key in the Pod's volumes exists.
func (s *simulation) mountVolumes() bool { return s.setUpEach(s.mount) }

// setUpEach calls setUp for each volume that a container uses, and reports whether none has failed.
func (s *simulation) setUpEach(setUp func(*corev1.Volume) error) bool {
	done := true
	for _, volume := range usedVolumes(s.pod) {
		if err := setUp(volume); err != nil {
			s.waitFor(control.Warning("FailedMount",
				fmt.Sprintf("MountVolume.SetUp failed for volume %q : %v", volume.Name, err)))
			done = false
		}
	}
	return done
}

func usedVolumes(pod *corev1.Pod) (used []*corev1.Volume) {
	for i := range pod.Spec.Volumes {
		if mounted, asDevice := admit.UseOf(pod, pod.Spec.Volumes[i].Name); mounted || asDevice {
			used = append(used, &pod.Spec.Volumes[i])
		}
	}
	return used
}

func (s *simulation) mount(volume *corev1.Volume) error {
	for _, n := range volumeReferences(volume) {
		switch key, err := s.findMissing(n); {
		case err != nil:
			return err
		case key != "" && n.of == kinds.Secrets.Resource:
			return fmt.Errorf("references non-existent secret key: %s", key)
		case key != "":
			return fmt.Errorf("configmap references non-existent config key: %s", key)
		}
	}
	return nil
}

func volumeReferences(volume *corev1.Volume) (references []reference) {
	if from := volume.ConfigMap; from != nil {
		references = append(references, reference{kinds.ConfigMaps.Resource, from.Name, from.Optional, from.Items})
	}
	if from := volume.Secret; from != nil {
		references = append(references, reference{kinds.Secrets.Resource, from.SecretName, from.Optional, from.Items})
	}
	for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
		if from := source.ConfigMap; from != nil {
			references = append(references, reference{kinds.ConfigMaps.Resource, from.Name, from.Optional, from.Items})
		}
		if from := source.Secret; from != nil {
			references = append(references, reference{kinds.Secrets.Resource, from.Name, from.Optional, from.Items})
		}
	}
	return references
}

// checkEnvironment returns an error unless every ConfigMap, Secret and key in the container's environment exists.
func (s *simulation) checkEnvironment(c container) error {
	for _, n := range environmentReferences(c.Spec) {
		switch key, err := s.findMissing(n); {
		case err != nil:
			return err
		case key != "":
			return fmt.Errorf("couldn't find key %s in %s %s/%s", key, n.of.Kind, s.pod.Namespace, n.name)
		}
	}
	return nil
}

func environmentReferences(c *corev1.Container) (references []reference) {
	for _, source := range c.EnvFrom {
		if from := source.ConfigMapRef; from != nil {
			references = append(references, reference{kinds.ConfigMaps.Resource, from.Name, from.Optional, nil})
		}
		if from := source.SecretRef; from != nil {
			references = append(references, reference{kinds.Secrets.Resource, from.Name, from.Optional, nil})
		}
	}
	for _, variable := range c.Env {
		source := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{})
		if from := source.ConfigMapKeyRef; from != nil {
			references = append(references, reference{
				kinds.ConfigMaps.Resource, from.Name, from.Optional, []corev1.KeyToPath{{Key: from.Key}},
			})
		}
		if from := source.SecretKeyRef; from != nil {
			references = append(references, reference{
				kinds.Secrets.Resource, from.Name, from.Optional, []corev1.KeyToPath{{Key: from.Key}},
			})
		}
	}
	return references
}
