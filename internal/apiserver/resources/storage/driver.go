package storage

import (
	"cmp"
	"context"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	minTokenSeconds  = 10 * 60
	maxTokenSeconds  = 1 << 32
	minUpdateSeconds = 10
)

var drivers = &registry.Kind[*storagev1.CSIDriver]{
	Resource:            "csidrivers",
	ClusterScoped:       true,
	UpdateNeedsVersion:  true,
	DeleteReturnsObject: true,
	Default:             defaultDriver,
	DefaultGated:        defaultGatedDriver,
	Drop:                dropFromDriver,
	Warn:                driverWarnings,
	// Not Generation, because upstream counts a driver's from 0.
	PrepareUpdate: func(_ context.Context, d, old *storagev1.CSIDriver) {
		if !equality.Semantic.DeepEqual(d.Spec, old.Spec) {
			d.Generation = old.Generation + 1
		}
	},
	Validate: check.Rules(validateDriver),
	ValidateUpdate: check.UpdateRules(func(at check.Field, d, old *storagev1.CSIDriver) {
		// upstream's spelling
		check.Immutable(at.Child("spec", "attachedRequired"), d.Spec.AttachRequired, old.Spec.AttachRequired)
		check.Immutable(at.Child("spec", "volumeLifecycleModes"), d.Spec.VolumeLifecycleModes, old.Spec.VolumeLifecycleModes)
	}),
	Columns: []registry.Column[*storagev1.CSIDriver]{
		registry.Flag("AttachRequired", "Whether its volumes must be attached.", func(d *storagev1.CSIDriver) bool {
			return *d.Spec.AttachRequired
		}),
		registry.Flag("PodInfoOnMount", "Whether a mount names the Pod.", func(d *storagev1.CSIDriver) bool {
			return *d.Spec.PodInfoOnMount
		}),
		registry.Flag("StorageCapacity", "Whether scheduling heeds its capacity.", func(d *storagev1.CSIDriver) bool {
			return *d.Spec.StorageCapacity
		}),
		registry.Text("TokenRequests", "The audiences of the tokens that it gets.", tokenAudiences),
		registry.Flag("RequiresRepublish", "Whether mounts are repeated.", func(d *storagev1.CSIDriver) bool {
			return *d.Spec.RequiresRepublish
		}),
		registry.Text("Modes", "The lifecycles of its volumes.", func(d *storagev1.CSIDriver) string {
			var modes []string
			for _, mode := range d.Spec.VolumeLifecycleModes {
				modes = append(modes, string(mode))
			}
			return strings.Join(modes, ",")
		}),
		registry.Age[*storagev1.CSIDriver](),
	},
}

func defaultDriver(d *storagev1.CSIDriver) {
	spec := &d.Spec
	spec.AttachRequired = cmp.Or(spec.AttachRequired, new(true))
	spec.PodInfoOnMount = cmp.Or(spec.PodInfoOnMount, new(false))
	spec.StorageCapacity = cmp.Or(spec.StorageCapacity, new(false))
	spec.RequiresRepublish = cmp.Or(spec.RequiresRepublish, new(false))
	spec.FSGroupPolicy = cmp.Or(spec.FSGroupPolicy, new(storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy))
	if len(spec.VolumeLifecycleModes) == 0 {
		spec.VolumeLifecycleModes = []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
	}
}

func defaultGatedDriver(d *storagev1.CSIDriver, set features.Set) {
	if set.Enabled(features.SELinuxMountReadWriteOncePod) {
		d.Spec.SELinuxMount = cmp.Or(d.Spec.SELinuxMount, new(false))
	}
	if set.Enabled(features.VolumeLimitScaling) {
		d.Spec.PreventPodSchedulingIfMissing = cmp.Or(d.Spec.PreventPodSchedulingIfMissing, new(false))
	}
}

func dropFromDriver(at check.Field, d *storagev1.CSIDriver) {
	at, spec := at.Child("spec"), &d.Spec
	check.Drop(at.Child("seLinuxMount"), features.SELinuxMountReadWriteOncePod, &spec.SELinuxMount)
	check.Drop(at.Child("nodeAllocatableUpdatePeriodSeconds"),
		features.MutableCSINodeAllocatableCount, &spec.NodeAllocatableUpdatePeriodSeconds)
	check.Drop(at.Child("serviceAccountTokenInSecrets"),
		features.CSIServiceAccountTokenSecrets, &spec.ServiceAccountTokenInSecrets)
	check.Drop(at.Child("preventPodSchedulingIfMissing"), features.VolumeLimitScaling, &spec.PreventPodSchedulingIfMissing)
}

func driverWarnings(d *storagev1.CSIDriver, set features.Set) []string {
	if len(d.Spec.TokenRequests) > 0 && d.Spec.ServiceAccountTokenInSecrets == nil &&
		set.Enabled(features.CSIServiceAccountTokenSecrets) {
		return []string{"spec.serviceAccountTokenInSecrets: without it, tokens go into the volume context, which may be logged"}
	}
	return nil
}

func validateDriver(at check.Field, d *storagev1.CSIDriver) {
	at = at.Child("spec")
	check.MinIfSet(at.Child("nodeAllocatableUpdatePeriodSeconds"), d.Spec.NodeAllocatableUpdatePeriodSeconds, minUpdateSeconds)
	inSecrets := d.Spec.ServiceAccountTokenInSecrets
	at.Child("serviceAccountTokenInSecrets").Must(inSecrets == nil || len(d.Spec.TokenRequests) > 0,
		inSecrets, "needs tokenRequests")
	check.OneOfIfSet(at.Child("fsGroupPolicy"), d.Spec.FSGroupPolicy, storagev1.FileFSGroupPolicy,
		storagev1.NoneFSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	for _, mode := range d.Spec.VolumeLifecycleModes {
		check.OneOf(at.Child("volumeLifecycleModes"), mode,
			storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral)
	}
	audiences := check.Unique[string]{}
	for at, token := range check.Each(at.Child("tokenRequests"), d.Spec.TokenRequests) {
		if audiences.Add(at.Child("audience"), token.Audience) {
			check.RangeIfSet(at.Child("expirationSeconds"), token.ExpirationSeconds, minTokenSeconds, maxTokenSeconds)
		}
	}
}

func tokenAudiences(d *storagev1.CSIDriver) string {
	if len(d.Spec.TokenRequests) == 0 {
		return unset
	}
	var audiences []string
	for _, token := range d.Spec.TokenRequests {
		audiences = append(audiences, token.Audience)
	}
	return strings.Join(audiences, ",")
}
