package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// A cluster's version and gates are a record in its store, so that they go with the objects: into a folder, into a
// backup, and to every replica on etcd. The record is a ConfigMap that no route serves.
const (
	versionPrefix = "/setpointversion"
	versionKey    = versionPrefix + "/cluster"
	versionEntry  = "config"
)

// unrecorded is what a cluster without the record is. The releases that wrote none reported this version.
var unrecorded = features.Config{Version: "1.37"}

// Features returns the version of Kubernetes that the cluster is, with its gates.
func (c *Cluster) Features() features.Set { return c.features }

// decideFeatures fills in from the store what the options leave open. Record has the next start do the same, and is
// for when this one has succeeded.
func (c *Cluster) decideFeatures(opts Options) (record func(context.Context) error, err error) {
	codec := runtime.NewCodec(scheme.Codecs.LegacyCodec(corev1.SchemeGroupVersion), scheme.Codecs.UniversalDeserializer())
	records, err := c.store.Resource(store.ResourceConfig{
		Prefix: versionPrefix, Codec: codec,
		New: func() runtime.Object { return &corev1.ConfigMap{} },
	})
	if err != nil {
		return nil, err
	}
	last := unrecorded
	if stored, found := records.Peek(versionKey).(*corev1.ConfigMap); found {
		if err := json.Unmarshal([]byte(stored.Data[versionEntry]), &last); err != nil && opts.Kubernetes.Version == "" {
			return nil, fmt.Errorf("the record of the cluster's version is damaged (%w): give --kubernetes-version", err)
		}
	}
	if c.features, err = features.New(opts.Kubernetes.Or(last)); err != nil {
		return nil, err
	}
	if err := c.features.CheckGates(opts.ignored()); err != nil {
		return nil, err
	}
	before, _ := json.Marshal(last) // strings and maps of them always encode
	now, _ := json.Marshal(c.features.Config())
	return func(ctx context.Context) error {
		if string(now) == string(before) {
			return nil
		}
		if !c.isNew && last.Version != c.features.Version() && len(last.Gates)+len(last.RuntimeConfig) > 0 {
			c.log.Warn("The version has changed, so the gates and APIs of the last start are not kept", "last", string(before))
		}
		next := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: "cluster"}, Data: map[string]string{versionEntry: string(now)},
		}
		return records.GuaranteedUpdate(ctx, versionKey, &corev1.ConfigMap{}, true, nil,
			storage.SimpleUpdate(func(runtime.Object) (runtime.Object, error) { return next, nil }), nil)
	}, nil
}

func (o Options) ignored() features.Ignored {
	return cmp.Or(o.Ignored, features.Ignored(os.Getenv(features.IgnoreVariable)))
}
