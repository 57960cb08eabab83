// Package config reads a KubeSchedulerConfiguration, the file that kube-scheduler takes with --config. It refuses by name
// whatever the scheduler cannot honour.
package config

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/scheduler"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// A File is a configuration that the scheduler can honour.
type File struct {
	Options scheduler.Options
	// Flags has the settings that are about the process, by the name of the flag of kube-scheduler that means the same.
	Flags []Flag
}

// A Flag is a field of the file, with the flag that it stands for and the value to give that.
type Flag struct{ Field, Name, Value string }

// Load reads a file in YAML or JSON.
func Load(path string) (*File, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the scheduler's configuration: %w", err)
	}
	file, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("the scheduler's configuration %s: %w", path, err)
	}
	return file, nil
}

// Parse is Load for the content of a file.
func Parse(text []byte) (*File, error) {
	document, err := onlyDocument(text)
	if err != nil {
		return nil, err
	}
	var kind metav1.TypeMeta
	if err := strictjson.UnmarshalCaseSensitivePreserveInts(document, &kind); err != nil {
		return nil, err
	}
	if want := configv1.SchemeGroupVersion.WithKind("KubeSchedulerConfiguration"); kind.GroupVersionKind() != want {
		return nil, fmt.Errorf("it has apiVersion %q and kind %q, and must be a %s of %s", kind.APIVersion, kind.Kind,
			want.Kind, want.GroupVersion())
	}
	var c configv1.KubeSchedulerConfiguration
	if err := decode(document, &c); err != nil {
		return nil, err
	}
	options, err := optionsOf(&c)
	return &File{Options: options, Flags: flagsOf(&c)}, err
}

// onlyDocument returns, as JSON, the one YAML document that is not empty.
func onlyDocument(text []byte) (document []byte, err error) {
	documents := utilyaml.NewYAMLReader(bufio.NewReader(
		transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(transform.Nop))))
	for {
		next, err := documents.Read()
		switch {
		case errors.Is(err, io.EOF) && document == nil:
			return nil, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return document, nil
		case err != nil:
			return nil, err
		}
		switch next, err = yaml.YAMLToJSONStrict(next); {
		case err != nil:
			return nil, err
		case string(next) == "null":
		case document != nil:
			return nil, errors.New("it has more than one YAML document")
		default:
			document = next
		}
	}
}

// decode refuses unknown fields.
func decode[T any](document []byte, into *T) error {
	unknown, err := strictjson.UnmarshalStrict(document, into)
	return errors.Join(append(unknown, err)...)
}

func optionsOf(c *configv1.KubeSchedulerConfiguration) (o scheduler.Options, err error) {
	const day = 24 * 60 * 60
	initial, most := ptr.Deref(c.PodInitialBackoffSeconds, 1), ptr.Deref(c.PodMaxBackoffSeconds, 10)
	switch {
	case len(c.Extenders) > 0:
		return o, errors.New("extenders are not supported: keep kube-scheduler for the Pods that need one")
	case ptr.Deref(c.Parallelism, 1) <= 0:
		return o, errors.New("parallelism must be greater than 0")
	case initial <= 0:
		return o, errors.New("podInitialBackoffSeconds must be greater than 0")
	case most < initial || most > day:
		return o, fmt.Errorf("podMaxBackoffSeconds must be from podInitialBackoffSeconds to %d", day)
	}
	o.InitialBackOff = time.Duration(ptr.Deref(c.PodInitialBackoffSeconds, 0)) * time.Second
	o.MaxBackOff = time.Duration(most) * time.Second
	profiles := c.Profiles
	if len(profiles) == 0 {
		profiles = []configv1.KubeSchedulerProfile{{}}
	}
	o.Profiles = map[string]*placement.Profile{}
	for i, given := range profiles {
		name := ptr.Deref(given.SchedulerName, "")
		if given.SchedulerName == nil && len(profiles) == 1 {
			name = corev1.DefaultSchedulerName
		}
		if name == "" || o.Profiles[name] != nil {
			return o, fmt.Errorf("profiles[%d] needs a schedulerName of its own", i)
		}
		if given.PercentageOfNodesToScore == nil {
			given.PercentageOfNodesToScore = c.PercentageOfNodesToScore
		}
		if o.Profiles[name], err = profileOf(given); err != nil {
			return o, fmt.Errorf("the profile %s: %w", name, err)
		}
	}
	return o, nil
}

func profileOf(given configv1.KubeSchedulerProfile) (*placement.Profile, error) {
	profile := placement.DefaultProfile()
	profile.PercentageOfNodesToScore = int(ptr.Deref(given.PercentageOfNodesToScore, 0))
	return profile, errors.Join(
		inRange("percentageOfNodesToScore", profile.PercentageOfNodesToScore, 0, 100),
		applyPlugins(profile, ptr.Deref(given.Plugins, configv1.Plugins{})), applyArguments(profile, given.PluginConfig))
}

func inRange[N int | int32 | int64](field string, value, low, high N) error {
	if value < low || value > high {
		return fmt.Errorf("%s is %d, and must be from %d to %d", field, value, low, high)
	}
	return nil
}

// flagsOf leaves out what only tunes upstream's speed and decides nothing: parallelism, delayCacheUntilActive, the content
// types and contention profiling.
func flagsOf(c *configv1.KubeSchedulerConfiguration) (flags []Flag) {
	election, client := c.LeaderElection, c.ClientConnection
	add := func(field, name string, given bool, value string) {
		if given {
			flags = append(flags, Flag{field, name, value})
		}
	}
	text := func(field, name, value string) { add(field, name, value != "", value) }
	duration := func(field, name string, value metav1.Duration) {
		add(field, name, value.Duration != 0, value.Duration.String())
	}
	boolean := func(field, name string, value *bool) {
		add(field, name, value != nil, fmt.Sprint(ptr.Deref(value, false)))
	}

	boolean("leaderElection.leaderElect", "leader-elect", election.LeaderElect)
	duration("leaderElection.leaseDuration", "leader-elect-lease-duration", election.LeaseDuration)
	duration("leaderElection.renewDeadline", "leader-elect-renew-deadline", election.RenewDeadline)
	duration("leaderElection.retryPeriod", "leader-elect-retry-period", election.RetryPeriod)
	text("leaderElection.resourceLock", "leader-elect-resource-lock", election.ResourceLock)
	text("leaderElection.resourceName", "leader-elect-resource-name", election.ResourceName)
	text("leaderElection.resourceNamespace", "leader-elect-resource-namespace", election.ResourceNamespace)
	text("clientConnection.kubeconfig", "kubeconfig", client.Kubeconfig)
	add("clientConnection.qps", "kube-api-qps", client.QPS != 0, fmt.Sprint(max(client.QPS, -1)))
	add("clientConnection.burst", "kube-api-burst", client.Burst != 0, fmt.Sprint(client.Burst))
	boolean("enableProfiling", "profiling", c.EnableProfiling)
	return flags
}
