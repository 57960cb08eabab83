package batch

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

const (
	legacyNameLabel = "job-name"
	legacyUIDLabel  = "controller-uid"
)

var jobs = &registry.Kind[*batchv1.Job]{
	Resource:      "jobs",
	FastPath:      true,
	Categories:    []string{"all"},
	Default:       defaultJob,
	DefaultGated:  defaultGatedJob,
	Drop:          dropFromJob,
	PrepareCreate: generateSelector,
	Generation:    func(job, old *batchv1.Job) bool { return !objectwalk.Equal(&job.Spec, &old.Spec) },
	Validate:      check.Rules(validateJob),
	ValidateCreate: check.Rules(func(at check.Field, job *batchv1.Job) {
		validateIdentity(at, job, batchv1.JobNameLabel, batchv1.ControllerUidLabel)
	}),
	ValidateUpdate: check.UpdateRules(validateJobUpdate),
	Warn: func(job *batchv1.Job, set features.Set) []string {
		return append(podspec.NameWarnings(job), specWarnings(field.NewPath("spec"), &job.Spec, set)...)
	},
	DefaultPropagation: rest.OrphanDependents,
	Fields: map[string]func(*batchv1.Job) string{
		"status.successful": func(job *batchv1.Job) string { return strconv.Itoa(int(job.Status.Succeeded)) },
	},
	Columns: jobColumns,
	Status:  &registry.Status[*batchv1.Job]{Prepare: keepLabelled, Validate: check.UpdateRules(validateJobStatus)},
	Routes:  func(s *registry.Storage[*batchv1.Job]) registry.Routes { return registry.Routes{"": jobStorage{s}} },
}

func defaultJob(job *batchv1.Job) {
	spec := &job.Spec
	poddefaults.Spec(&spec.Template.Spec)
	defaultFailurePolicy(spec)
	if spec.Parallelism == nil {
		spec.Parallelism, spec.Completions = new(int32(1)), cmp.Or(spec.Completions, new(int32(1)))
	}
	if spec.BackoffLimitPerIndex != nil {
		spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(math.MaxInt32)))
	}
	spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(6)))
	spec.CompletionMode = cmp.Or(spec.CompletionMode, new(batchv1.NonIndexedCompletion))
	spec.Suspend = cmp.Or(spec.Suspend, new(false))
	spec.ManualSelector = cmp.Or(spec.ManualSelector, new(false))
	if len(job.Labels) == 0 {
		job.Labels = spec.Template.Labels // not a copy, so that the Job also gets what generateSelector adds
	}
}

func defaultGatedJob(job *batchv1.Job, set features.Set) {
	podspec.DefaultGated(&job.Spec.Template.Spec, set)
	if spec := &job.Spec; spec.PodReplacementPolicy == nil && set.Enabled(features.JobPodReplacementPolicy) {
		spec.PodReplacementPolicy = new(batchv1.TerminatingOrFailed)
		if spec.PodFailurePolicy != nil {
			spec.PodReplacementPolicy = new(batchv1.Failed)
		}
	}
}

// dropFromJob clears more than a CronJob does from its template, as upstream does.
func dropFromJob(at check.Field, job *batchv1.Job) {
	at, spec := at.Child("spec"), &job.Spec
	dropFromSpec(at, spec)
	if job.ResourceVersion == "" {
		check.Drop(at.Child("managedBy"), features.JobManagedBy, &spec.ManagedBy)
	} else if spec.ManagedBy != nil { // an update that adds it is refused instead
		at.Uses(features.JobManagedBy)
	}
	check.Drop(at.Child("successPolicy"), features.JobSuccessPolicy, &spec.SuccessPolicy)
	check.Drop(at.Child("podReplacementPolicy"), features.JobPodReplacementPolicy, &spec.PodReplacementPolicy)
	check.Drop(at.Child("maxFailedIndexes"), features.JobBackoffLimitPerIndex, &spec.MaxFailedIndexes)
	if check.Drop(at.Child("backoffLimitPerIndex"), features.JobBackoffLimitPerIndex, &spec.BackoffLimitPerIndex) &&
		spec.PodFailurePolicy != nil {
		spec.PodFailurePolicy.Rules = slices.DeleteFunc(spec.PodFailurePolicy.Rules,
			func(rule batchv1.PodFailurePolicyRule) bool {
				return rule.Action == batchv1.PodFailurePolicyActionFailIndex
			})
	}
}

// keepLabelled gives a Job without labels those of its stored template, as the next read from storage would.
// The defaults of a status write have only seen the template that was sent.
func keepLabelled(job, old *batchv1.Job) {
	if len(job.Labels) == 0 {
		job.Labels = old.Spec.Template.Labels
	}
}

// identityLabels tie a Pod to its Job, under the current keys and the older ones.
func identityLabels(job *batchv1.Job) labels.Set {
	return labels.Set{
		batchv1.JobNameLabel: job.Name, legacyNameLabel: job.Name,
		batchv1.ControllerUidLabel: string(job.UID), legacyUIDLabel: string(job.UID),
	}
}

// generateSelector overwrites nothing, so that validation can object to labels copied from another Job.
func generateSelector(_ context.Context, job *batchv1.Job) {
	spec := &job.Spec
	if *spec.ManualSelector {
		return
	}
	for key, value := range identityLabels(job) {
		if !metav1.HasLabel(spec.Template.ObjectMeta, key) {
			metav1.SetMetaDataLabel(&spec.Template.ObjectMeta, key, value)
		}
	}
	spec.Selector = cmp.Or(spec.Selector, &metav1.LabelSelector{})
	spec.Selector.MatchLabels = labels.Merge(labels.Set{batchv1.ControllerUidLabel: string(job.UID)}, spec.Selector.MatchLabels)
}

func validateJob(at check.Field, job *batchv1.Job) {
	validateIdentity(at, job, legacyNameLabel, legacyUIDLabel)
	name, at, spec := at.Child("metadata", "name"), at.Child("spec"), &job.Spec
	validateSpec(at, spec)
	if indexed(spec) && spec.Completions != nil && *spec.Completions > 0 {
		host := fmt.Sprintf("%s-%d", job.Name, *spec.Completions-1)
		name.Must(len(check.DNSLabel(host)) == 0, job.Name, "the host name of the last Pod would not be a DNS label: "+host)
	}
	at.Child("selector").Require(spec.Selector != nil)
	at.Child("selector").Selector(spec.Selector)
	if selector, err := metav1.LabelSelectorAsSelector(spec.Selector); err == nil {
		podspec.ValidateSelected(at.Child("template"), selector, &spec.Template)
		generated := spec.Selector != nil && !*spec.ManualSelector
		at.Child("selector").Must(!generated || selector.Matches(identityLabels(job)),
			spec.Selector, "`selector` not auto-generated")
	}
}

// validateIdentity checks some of the generated labels.
func validateIdentity(at check.Field, job *batchv1.Job, keys ...string) {
	if *job.Spec.ManualSelector || job.Spec.Selector == nil {
		return
	}
	for _, key := range keys {
		at, want := at.Child("spec", "template", "metadata", "labels").Key(key), identityLabels(job)[key]
		if value, set := job.Spec.Template.Labels[key]; at.Require(set) {
			at.Must(value == want, value, "must be '"+want+"'")
		}
	}
}

func validateJobUpdate(at check.Field, job, old *batchv1.Job) {
	if metav1.HasLabel(old.Spec.Template.ObjectMeta, batchv1.JobNameLabel) &&
		metav1.HasLabel(old.Spec.Template.ObjectMeta, batchv1.ControllerUidLabel) {
		validateIdentity(at, job, batchv1.JobNameLabel, batchv1.ControllerUidLabel)
	}
	at, spec, was := at.Child("spec"), &job.Spec, &old.Spec
	if !indexed(spec) {
		check.Immutable(at.Child("completions"), spec.Completions, was.Completions)
	} else if n := spec.Completions; n != nil && !equality.Semantic.DeepEqual(n, was.Completions) {
		at.Child("completions").Must(*n == *spec.Parallelism, *n, "can only be modified in tandem with spec.parallelism")
	}
	validateTemplateUpdate(at.Child("template"), spec.Template, old)
	validateSchedulingUpdate(at.Child("scheduling"), spec.Scheduling, was.Scheduling)
	check.Immutable(at.Child("selector"), spec.Selector, was.Selector)
	check.Immutable(at.Child("completionMode"), spec.CompletionMode, was.CompletionMode)
	check.Immutable(at.Child("podFailurePolicy"), spec.PodFailurePolicy, was.PodFailurePolicy)
	check.Immutable(at.Child("backoffLimitPerIndex"), spec.BackoffLimitPerIndex, was.BackoffLimitPerIndex)
	check.Immutable(at.Child("managedBy"), spec.ManagedBy, was.ManagedBy)
	check.Immutable(at.Child("successPolicy"), spec.SuccessPolicy, was.SuccessPolicy)
}

// jobStorage warns of a delete that leaves the Pods behind without having asked for that.
type jobStorage struct {
	*registry.Storage[*batchv1.Job]
}

func (s jobStorage) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	warnOfOrphans(ctx, options)
	return s.Storage.Delete(ctx, name, admit, options)
}

func (s jobStorage) DeleteCollection(
	ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, which *metainternalversion.ListOptions,
) (runtime.Object, error) {
	warnOfOrphans(ctx, options)
	return s.Storage.DeleteCollection(ctx, admit, options, which)
}

func warnOfOrphans(ctx context.Context, options *metav1.DeleteOptions) {
	if options != nil && options.PropagationPolicy == nil && options.OrphanDependents == nil {
		warning.AddWarning(ctx, "", "child pods are preserved by default when jobs are deleted; "+
			"set propagationPolicy=Background to remove them or set propagationPolicy=Orphan to suppress this warning")
	}
}
