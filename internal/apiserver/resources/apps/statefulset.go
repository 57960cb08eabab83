package apps

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var statefulSets = &registry.Kind[*appsv1.StatefulSet]{
	Resource:       "statefulsets",
	FastPath:       true,
	ShortNames:     []string{"sts"},
	Categories:     []string{"all"},
	Default:        defaultStatefulSet,
	DefaultGated:   defaultGatedStatefulSet,
	Drop:           dropFromStatefulSet,
	Generation:     func(set, old *appsv1.StatefulSet) bool { return !objectwalk.Equal(&set.Spec, &old.Spec) },
	ValidName:      validation.NameIsDNSLabel,
	Validate:       check.Rules(validateStatefulSet),
	ValidateCreate: check.Rules(validateNewStatefulSet),
	ValidateUpdate: check.UpdateRules(validateStatefulSetUpdate),
	Warn:           statefulSetWarnings,
	Columns: []registry.Column[*appsv1.StatefulSet]{
		registry.Text("Ready", "How many of the desired Pods are ready.", func(set *appsv1.StatefulSet) string {
			return fmt.Sprintf("%d/%d", set.Status.ReadyReplicas, *set.Spec.Replicas)
		}),
		registry.Age[*appsv1.StatefulSet](),
		podspec.ContainersColumn(statefulSetPodSpec),
		podspec.ImagesColumn(statefulSetPodSpec),
	},
	Status: &registry.Status[*appsv1.StatefulSet]{Validate: check.UpdateRules(validateStatefulSetStatus)},
	Scale: &registry.Scale[*appsv1.StatefulSet]{
		Parts: func(set *appsv1.StatefulSet) (desired, actual *int32, selector *metav1.LabelSelector) {
			return set.Spec.Replicas, &set.Status.Replicas, set.Spec.Selector
		},
	},
}

const (
	retainClaims = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	deleteClaims = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
)

func statefulSetPodSpec(set *appsv1.StatefulSet) *corev1.PodSpec { return &set.Spec.Template.Spec }

func defaultStatefulSet(set *appsv1.StatefulSet) {
	spec := &set.Spec
	poddefaults.Spec(&spec.Template.Spec)
	spec.Replicas = cmp.Or(spec.Replicas, new(int32(1)))
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	spec.PodManagementPolicy = cmp.Or(spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)

	// Unlike a Deployment, a StatefulSet that names its strategy gets no rollingUpdate.
	strategy := &spec.UpdateStrategy
	if strategy.Type == "" {
		strategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		strategy.RollingUpdate = cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if rolling := strategy.RollingUpdate; rolling != nil && strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
		rolling.Partition = cmp.Or(rolling.Partition, new(int32(0)))
	}

	retention := cmp.Or(spec.PersistentVolumeClaimRetentionPolicy, &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	retention.WhenDeleted, retention.WhenScaled = cmp.Or(retention.WhenDeleted, retainClaims),
		cmp.Or(retention.WhenScaled, retainClaims)
	spec.PersistentVolumeClaimRetentionPolicy = retention
	for i := range spec.VolumeClaimTemplates {
		claim := &spec.VolumeClaimTemplates[i]
		claim.APIVersion, claim.Kind = "v1", "PersistentVolumeClaim"
		claim.Status.Phase = cmp.Or(claim.Status.Phase, corev1.ClaimPending)
		poddefaults.ClaimSpec(&claim.Spec)
	}
}

func defaultGatedStatefulSet(set *appsv1.StatefulSet, on features.Set) {
	podspec.DefaultGated(&set.Spec.Template.Spec, on)
	strategy := set.Spec.UpdateStrategy
	if rolling := strategy.RollingUpdate; rolling != nil &&
		strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && on.Enabled(features.MaxUnavailableStatefulSet) {
		rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromInt32(1)))
	}
}

func dropFromStatefulSet(at check.Field, set *appsv1.StatefulSet) {
	podspec.Drop(at.Child("spec", "template", "spec"), &set.Spec.Template.Spec)
	if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		check.Drop(at.Child("spec", "updateStrategy", "rollingUpdate", "maxUnavailable"),
			features.MaxUnavailableStatefulSet, &rolling.MaxUnavailable)
	}
	if set.Spec.UpdateStrategy.Type == appsv1.RecreateStatefulSetStrategyType {
		at.Uses(features.StatefulSetRecreateStrategy)
	}
}

// statefulSetWarnings says nothing of the name, which validation holds to a DNS label.
func statefulSetWarnings(set *appsv1.StatefulSet, on features.Set) []string {
	all := podspec.Warnings(field.NewPath("spec", "template"), &set.Spec.Template, on)
	for i, claim := range set.Spec.VolumeClaimTemplates {
		// upstream reports this field path
		all = append(all, podspec.ClaimSpecWarnings(field.NewPath("spec", "volumeClaimTemplates").Index(i), &claim.Spec)...)
	}
	if *set.Spec.RevisionHistoryLimit < 0 && on.Enabled(features.StatefulSetMutableHistoryLimit) {
		all = append(all, "spec.revisionHistoryLimit: a negative value keeps every revision")
	}
	return all
}

func validateStatefulSet(at check.Field, set *appsv1.StatefulSet) {
	at, spec := at.Child("spec"), &set.Spec
	if podspec.ValidateSelector(at, spec.Selector, &spec.Template) {
		validateStatefulTemplate(at.Child("template"), spec)
	}
	check.MinIfSet(at.Child("replicas"), spec.Replicas, 0)
	check.Min(at.Child("minReadySeconds"), spec.MinReadySeconds, 0)
	if spec.Ordinals != nil {
		check.Min(at.Child("ordinals", "start"), spec.Ordinals.Start, 0)
	}
	order := spec.PodManagementPolicy
	at.Child("podManagementPolicy").Must(order == appsv1.OrderedReadyPodManagement || order == appsv1.ParallelPodManagement,
		order, "must be 'OrderedReady' or 'Parallel'")

	retention := at.Child("persistentVolumeClaimRetentionPolicy")
	check.OneOf(retention.Child("whenDeleted"), spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted, retainClaims, deleteClaims)
	check.OneOf(retention.Child("whenScaled"), spec.PersistentVolumeClaimRetentionPolicy.WhenScaled, retainClaims, deleteClaims)
	validateStatefulStrategy(at.Child("updateStrategy"), spec.UpdateStrategy)
}

func validateStatefulStrategy(at check.Field, strategy appsv1.StatefulSetUpdateStrategy) {
	switch rolling := strategy.RollingUpdate; {
	case strategy.Type == appsv1.OnDeleteStatefulSetStrategyType ||
		strategy.Type == appsv1.RecreateStatefulSetStrategyType && at.Enabled(features.StatefulSetRecreateStrategy):
		at.Child("rollingUpdate").Must(rolling == nil, rolling, "only allowed for updateStrategy 'RollingUpdate'")
	case strategy.Type != appsv1.RollingUpdateStatefulSetStrategyType:
		at.Invalid(strategy, "must be 'RollingUpdate' or 'OnDelete'")
	case rolling != nil:
		check.MinIfSet(at.Child("rollingUpdate", "partition"), rolling.Partition, 0)
		if at, limit := at.Child("rollingUpdate", "maxUnavailable"), rolling.MaxUnavailable; limit != nil {
			at.Must(at.CountOrShare(*limit) != 0, limit, "cannot be 0")
		}
	}
}

func validateStatefulTemplate(at check.Field, spec *appsv1.StatefulSetSpec) {
	podspec.ValidateNeverEnds(at, &spec.Template)
	if !at.Enabled(features.StatefulSetTemplateValidation) {
		at.Child("labels").Labels(spec.Template.Labels)
		podspec.ValidateTemplateAnnotations(at, &spec.Template)
		return
	}
	template := templateWithClaims(spec)
	template.Spec.Hostname, template.Spec.Subdomain = "", "" // the controller sets them
	podspec.ValidateTemplate(at, template)
}

// templateWithClaims gives the template the volumes that its Pods will have: a claim replaces a volume of its name.
func templateWithClaims(spec *appsv1.StatefulSetSpec) *corev1.PodTemplateSpec {
	var claimed []corev1.Volume
	isClaimed := map[string]bool{}
	for _, claim := range spec.VolumeClaimTemplates {
		if !isClaimed[claim.Name] {
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}
			claimed = append(claimed, corev1.Volume{Name: claim.Name, VolumeSource: source})
		}
		isClaimed[claim.Name] = true
	}
	template := spec.Template
	own := slices.DeleteFunc(slices.Clone(template.Spec.Volumes), func(v corev1.Volume) bool { return isClaimed[v.Name] })
	template.Spec.Volumes = slices.Concat(claimed, own)
	return &template
}

// validateNewStatefulSet checks the fields that cannot change later.
func validateNewStatefulSet(at check.Field, set *appsv1.StatefulSet) {
	if at.Enabled(features.StatefulSetServiceNameValidation) {
		at.Child("spec", "serviceName").IsIfSet(set.Spec.ServiceName, check.DNSLabel)
	}
	if !at.Enabled(features.StatefulSetTemplateValidation) {
		return
	}
	for at, claim := range check.Each(at.Child("spec", "volumeClaimTemplates"), set.Spec.VolumeClaimTemplates) {
		podspec.ValidateClaimSpec(at.Child("spec"), &claim.Spec)
	}
}

func validateStatefulSetUpdate(at check.Field, set, old *appsv1.StatefulSet) {
	fixed := func(spec appsv1.StatefulSetSpec) appsv1.StatefulSetSpec {
		return appsv1.StatefulSetSpec{
			Selector: spec.Selector, ServiceName: spec.ServiceName,
			PodManagementPolicy: spec.PodManagementPolicy, VolumeClaimTemplates: spec.VolumeClaimTemplates,
		}
	}
	at.Child("spec").ForbidIf(*set.Spec.RevisionHistoryLimit != *old.Spec.RevisionHistoryLimit &&
		!at.Enabled(features.StatefulSetMutableHistoryLimit), "revisionHistoryLimit may not be changed")
	at.Child("spec").ForbidIf(!equality.Semantic.DeepEqual(fixed(set.Spec), fixed(old.Spec)),
		"updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', "+
			"'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden")
}

func validateStatefulSetStatus(at check.Field, set, old *appsv1.StatefulSet) {
	at, status := at.Child("status"), &set.Status
	check.Min(at.Child("observedGeneration"), status.ObservedGeneration, 0)
	validateCounts(at, status.Replicas, status.ReadyReplicas, status.AvailableReplicas)
	validateShare(at.Child("currentReplicas"), status.CurrentReplicas, status.Replicas)
	validateShare(at.Child("updatedReplicas"), status.UpdatedReplicas, status.Replicas)
	check.Min(at.Child("collisionCount"), ptr.Deref(status.CollisionCount, 0), ptr.Deref(old.Status.CollisionCount, 0))
}
