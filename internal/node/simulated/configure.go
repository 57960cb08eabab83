package simulated

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// configure reports whether a runtime's configuration could be made for the container.
func (s *simulation) configure(c container) bool {
	err := cmp.Or(s.checkEnvironment(c), s.checkEnvFiles(c), s.checkSubPaths(c), admit.CheckNonRoot(s.pod, c.Spec, nil))
	if err != nil {
		c.SetWaiting(podstatus.ConfigError, err.Error())
		s.recordState(c.warning("Failed", "Error: "+err.Error()))
	}
	return err == nil
}

// checkEnvFiles refuses a variable from a file that no container can have written by now. It assumes any other.
func (s *simulation) checkEnvFiles(c container) error {
	for _, variable := range c.Spec.Env {
		from := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{}).FileKeyRef
		if from == nil || ptr.Deref(from.Optional, false) {
			continue
		}
		writes := func(m corev1.VolumeMount) bool { return m.Name == from.VolumeName && !m.ReadOnly }
		if !slices.ContainsFunc(s.containers, func(other container) bool {
			return podstatus.HasRun(*other.Status) && slices.ContainsFunc(other.Spec.VolumeMounts, writes)
		}) {
			return fmt.Errorf("cannot use the file %s of the volume %q: no container that has run can write to the volume",
				from.Path, from.VolumeName)
		}
	}
	return nil
}

func (s *simulation) checkSubPaths(c container) error {
	for i := range c.Spec.VolumeMounts {
		lookUp := func(name string) (string, bool) { return s.variable(c.Spec, name), true }
		if _, err := admit.SubPath(&c.Spec.VolumeMounts[i], lookUp); err != nil {
			return err
		}
	}
	return nil
}

// variable returns the value of one of a container's variables as far as the spec has it. For one that comes from
// elsewhere it returns a harmless word, and "" only if it cannot be set.
func (s *simulation) variable(c *corev1.Container, name string) string {
	const unknown = "unknown"
	for _, variable := range slices.Backward(c.Env) {
		if variable.Name == name && variable.ValueFrom == nil {
			return variable.Value
		} else if variable.Name == name {
			return unknown
		}
	}
	for i, from := range environmentReferences(&corev1.Container{EnvFrom: c.EnvFrom}) {
		key, prefixed := strings.CutPrefix(name, c.EnvFrom[i].Prefix)
		has, found := from.keysIn(s.view, s.pod.Namespace)
		if prefixed && (found && has(key) || assumes(s.pod, from.name)) {
			return unknown
		}
	}
	if strings.Contains(name, "_SERVICE_") || strings.Contains(name, "_PORT") { // it may be a Service's
		return unknown
	}
	return ""
}
