package translate

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/admit"
)

// An Environment is a list of resolved variables. Names are unique, and none has a valueFrom.
type Environment []corev1.EnvVar

func (e Environment) index(name string) int {
	return slices.IndexFunc(e, func(variable corev1.EnvVar) bool { return variable.Name == name })
}

func (e Environment) lookUp(name string) (string, bool) {
	if i := e.index(name); i >= 0 {
		return e[i].Value, true
	}
	return "", false
}

func (e *Environment) set(name, value string) {
	if i := e.index(name); i >= 0 {
		(*e)[i].Value = value
	} else {
		*e = append(*e, corev1.EnvVar{Name: name, Value: value})
	}
}

// Environment returns a container's variables: those of Services, then of envFrom, then of env. A later one overrides
// an earlier.
func (m Machine) Environment(
	pod *corev1.Pod, c *corev1.Container, podIP string, services []*corev1.Service, sources Sources, read VolumeReader,
) (Environment, error) {
	e := serviceLinks(pod, services)
	for _, from := range c.EnvFrom {
		var source reference
		if ref := from.ConfigMapRef; ref != nil {
			source = reference{name: ref.Name, optional: ref.Optional}
		} else if ref := from.SecretRef; ref != nil {
			source = reference{secret: true, name: ref.Name, optional: ref.Optional}
		}
		data, err := source.read(sources, false)
		if err != nil {
			return nil, err
		}
		for _, key := range slices.Sorted(maps.Keys(data)) {
			e.set(from.Prefix+key, string(data[key]))
		}
	}
	for _, variable := range c.Env {
		value, present, err := admit.Expand(variable.Value, e.lookUp), true, error(nil)
		if from := variable.ValueFrom; from != nil && from.FileKeyRef != nil {
			value, present, err = valueFromFile(from.FileKeyRef, read)
		} else if from != nil {
			value, present, err = m.valueFrom(from, pod, c, podIP, sources)
		}
		if err != nil {
			return nil, err
		} else if present {
			e.set(variable.Name, value)
		}
	}
	for _, variable := range e {
		// The runtime would refuse it too, but its error would show the value, which may be secret.
		if strings.ContainsRune(variable.Value, 0) || !utf8.ValidString(variable.Value) {
			return nil, fmt.Errorf("the value of the variable %s is not text", variable.Name)
		}
	}
	return e, nil
}

func (m Machine) valueFrom(
	from *corev1.EnvVarSource, pod *corev1.Pod, c *corev1.Container, podIP string, sources Sources,
) (value string, present bool, err error) {
	var source reference
	var key string
	switch {
	case from.FieldRef != nil:
		value, err = m.podField(pod, podIP, from.FieldRef.FieldPath)
		return value, true, err
	case from.ResourceFieldRef != nil:
		value, err = m.resourceField(pod, c.Name, from.ResourceFieldRef)
		return value, true, err
	case from.ConfigMapKeyRef != nil:
		source = reference{name: from.ConfigMapKeyRef.Name, optional: from.ConfigMapKeyRef.Optional}
		key = from.ConfigMapKeyRef.Key
	case from.SecretKeyRef != nil:
		source = reference{secret: true, name: from.SecretKeyRef.Name, optional: from.SecretKeyRef.Optional}
		key = from.SecretKeyRef.Key
	}
	data, err := source.read(sources, false)
	content, present := data[key]
	if err == nil && !present {
		err = source.missingKey(key, pod)
	}
	return string(content), present, err
}

// serviceLinks are the variables by which a Pod finds the API server, and the Services of its namespace.
func serviceLinks(pod *corev1.Pod, services []*corev1.Service) (e Environment) {
	linked := map[string]*corev1.Service{}
	for _, service := range services {
		sameNamespace := service.Namespace == pod.Namespace && ptr.Deref(pod.Spec.EnableServiceLinks, true)
		api := service.Namespace == metav1.NamespaceDefault && service.Name == "kubernetes" && linked[service.Name] == nil
		if (sameNamespace || api) && net.ParseIP(service.Spec.ClusterIP) != nil && len(service.Spec.Ports) > 0 {
			linked[service.Name] = service
		}
	}
	envName := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	for _, name := range slices.Sorted(maps.Keys(linked)) {
		address := linked[name].Spec.ClusterIP
		add := func(suffix, value string) { e = append(e, corev1.EnvVar{Name: envName(name) + suffix, Value: value}) }
		add("_SERVICE_HOST", address)
		for i, port := range linked[name].Spec.Ports {
			number, protocol := strconv.Itoa(int(port.Port)), strings.ToLower(string(port.Protocol))
			url, link := protocol+"://"+net.JoinHostPort(address, number), "_PORT_"+number+"_"+string(port.Protocol)
			if i == 0 {
				add("_SERVICE_PORT", number)
				add("_PORT", url)
			}
			if port.Name != "" {
				add("_SERVICE_PORT_"+envName(port.Name), number)
			}
			add(link, url)
			add(link+"_PROTO", protocol)
			add(link+"_PORT", number)
			add(link+"_ADDR", address)
		}
	}
	return e
}

func (e Environment) expandAll(words []string) (expanded []string) {
	for _, word := range words {
		expanded = append(expanded, admit.Expand(word, e.lookUp))
	}
	return expanded
}

// ProbeCommand expands the variables in a probe's command. Only those with a literal value in the spec are available.
func ProbeCommand(c *corev1.Container, command []string) []string {
	var e Environment
	for _, variable := range c.Env {
		e.set(variable.Name, variable.Value)
	}
	return e.expandAll(command)
}
