package simulated

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/podstatus"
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

// findMissing returns an error if the object is missing, or else the first key that it lacks. In both cases it records
// that the Pod waits for the object.
func (s *simulation) findMissing(n reference) (key string, err error) {
	if ptr.Deref(n.optional, false) || n.of == kinds.ConfigMaps.Resource && n.name == rootCA {
		return "", nil
	}
	has, found := s.keysOf(n)
	if !found {
		err = fmt.Errorf("%s %q not found", strings.ToLower(n.of.Kind), n.name)
	} else if i := slices.IndexFunc(n.keys, func(item corev1.KeyToPath) bool { return !has(item.Key) }); i >= 0 {
		key = n.keys[i].Key
	}
	if key != "" || err != nil {
		s.missing = append(s.missing, control.Ref{Resource: n.of, Namespace: s.pod.Namespace, Name: n.name})
	}
	return key, err
}

func (s *simulation) keysOf(n reference) (has func(key string) bool, found bool) {
	if n.of == kinds.Secrets.Resource {
		secret, found := kinds.Secrets.Get(s.view, s.pod.Namespace, n.name)
		return func(key string) bool { _, has := secret.Data[key]; return has }, found
	}
	configMap, found := kinds.ConfigMaps.Get(s.view, s.pod.Namespace, n.name)
	return func(key string) bool {
		_, text := configMap.Data[key]
		_, binary := configMap.BinaryData[key]
		return text || binary
	}, found
}

// mountVolumes reports whether every ConfigMap, Secret and key in the Pod's mounted volumes exists.
func (s *simulation) mountVolumes() bool {
	mounted := true
	for _, volume := range s.pod.Spec.Volumes {
		if err := s.mount(volume); err != nil {
			s.waitFor(control.Warning("FailedMount",
				fmt.Sprintf("MountVolume.SetUp failed for volume %q : %v", volume.Name, err)))
			mounted = false
		}
	}
	return mounted
}

func (s *simulation) mount(volume corev1.Volume) error {
	if !slices.ContainsFunc(s.containers, func(c container) bool {
		return slices.ContainsFunc(c.Spec.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name })
	}) {
		return nil
	}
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

func volumeReferences(volume corev1.Volume) (references []reference) {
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

// checkEnvironment reports whether every ConfigMap, Secret and key in the container's environment exists.
func (s *simulation) checkEnvironment(c container) bool {
	for _, n := range environmentReferences(c.Spec) {
		key, err := s.findMissing(n)
		if key != "" {
			err = fmt.Errorf("couldn't find key %s in %s %s/%s", key, n.of.Kind, s.pod.Namespace, n.name)
		}
		if err != nil {
			c.SetWaiting(podstatus.ConfigError, err.Error())
			s.recordState(c.warning("Failed", "Error: "+err.Error()))
			return false
		}
	}
	return true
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
