package flowcontrol

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apply "k8s.io/client-go/applyconfigurations/flowcontrol/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

const (
	// restoreDelay is how long a built-in object may differ, as upstream. Whoever edits one has that long to turn its
	// updates off, and a program that keeps changing it back causes no busy loop.
	restoreDelay = time.Minute

	specManager   = "api-priority-and-fairness-config-producer-v1"
	statusManager = "api-priority-and-fairness-config-consumer-v1"
)

// Maintain keeps the Dangling condition of each FlowSchema true to the facts, and restores the built-in objects, until
// the context ends. It has no timer while all is well.
func Maintain(ctx context.Context, env *registry.Env) {
	due := time.Now() // when the repairs are made, or zero while there are none
	env.Repeat(ctx, "Cannot maintain the objects of flow control", func() (time.Duration, error) {
		err := updateConditions(ctx, env)
		repairs := findRepairs(ctx, env)
		if len(repairs) == 0 {
			due = time.Time{}
			return registry.Never, err
		}
		if due.IsZero() {
			due = time.Now().Add(restoreDelay)
		}
		if pause := time.Until(due); pause > 0 {
			return pause, err
		}
		for _, repair := range repairs {
			err = errors.Join(err, repair())
		}
		if err == nil {
			due = time.Time{}
		}
		return registry.Never, err
	}, registry.Trigger{Resource: flowcontrolv1.Resource(flowSchemas.Resource)},
		registry.Trigger{Resource: flowcontrolv1.Resource(priorityLevels.Resource)})
}

func updateConditions(ctx context.Context, env *registry.Env) (failures error) {
	for _, stored := range registry.List[flowSchema](env.Cache, "") {
		_, found := registry.Get[priorityLevel](env.Cache, "", stored.Spec.PriorityLevelConfiguration.Name)
		if schema := stored.DeepCopy(); setDangling(schema, !found) {
			failures = errors.Join(failures, applyDangling(ctx, env, schema))
		}
	}
	return failures
}

// applyDangling leaves the other conditions to their owners.
func applyDangling(ctx context.Context, env *registry.Env, schema flowSchema) error {
	c := schema.Status.Conditions[slices.IndexFunc(schema.Status.Conditions, isDangling)]
	condition := apply.FlowSchemaCondition().WithType(c.Type).WithStatus(c.Status).
		WithReason(c.Reason).WithMessage(c.Message).WithLastTransitionTime(c.LastTransitionTime)
	_, err := env.Client.FlowcontrolV1().FlowSchemas().ApplyStatus(ctx,
		apply.FlowSchema(schema.Name).WithStatus(apply.FlowSchemaStatus().WithConditions(condition)),
		metav1.ApplyOptions{FieldManager: statusManager, Force: true})
	return err
}

func isDangling(condition flowcontrolv1.FlowSchemaCondition) bool {
	return condition.Type == flowcontrolv1.FlowSchemaConditionDangling
}

func setDangling(schema flowSchema, dangling bool) (changed bool) {
	level := schema.Spec.PriorityLevelConfiguration.Name
	wanted := flowcontrolv1.FlowSchemaCondition{
		Type: flowcontrolv1.FlowSchemaConditionDangling, LastTransitionTime: metav1.Now().Rfc3339Copy(),
		Status: flowcontrolv1.ConditionFalse, Reason: "Found", Message: fmt.Sprintf("The priority level %q exists.", level),
	}
	if dangling {
		wanted.Status, wanted.Reason = flowcontrolv1.ConditionTrue, "NotFound"
		wanted.Message = fmt.Sprintf("The priority level %q does not exist, so this FlowSchema matches no request.", level)
	}
	i := slices.IndexFunc(schema.Status.Conditions, isDangling)
	if i < 0 {
		schema.Status.Conditions = append(schema.Status.Conditions, wanted)
		return true
	}
	current := &schema.Status.Conditions[i]
	if current.Status == wanted.Status {
		wanted.LastTransitionTime = current.LastTransitionTime
	}
	changed, *current = *current != wanted, wanted
	return changed
}

// findRepairs returns the writes that would make the built-in objects what they should be.
func findRepairs(ctx context.Context, env *registry.Env) []func() error {
	client := env.Client.FlowcontrolV1()
	return append(
		repairsOf(ctx, env, client.PriorityLevelConfigurations(), builtInLevels(), func(level, builtIn priorityLevel) {
			if level.Spec.Type != flowcontrolv1.PriorityLevelEnablementExempt { // whose shares are the administrator's
				level.Spec = *builtIn.Spec.DeepCopy()
			}
		}),
		repairsOf(ctx, env, client.FlowSchemas(), builtInSchemas(env), func(schema, builtIn flowSchema) {
			schema.Spec = *builtIn.Spec.DeepCopy()
		})...)
}

// A writer is the part of a typed client that repairs need.
type writer[T registry.Object] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

func repairsOf[T registry.Object](
	ctx context.Context, env *registry.Env, client writer[T], builtIn []T, restoreSpec func(obj, builtIn T),
) (repairs []func() error) {
	for _, wanted := range builtIn {
		stored, found := registry.Get[T](env.Cache, "", wanted.GetName())
		if !found {
			repairs = append(repairs, func() error {
				_, err := client.Create(ctx, wanted.DeepCopyObject().(T), metav1.CreateOptions{FieldManager: specManager})
				return err
			})
			continue
		}
		restored := stored.DeepCopyObject().(T)
		restoreSpec(restored, wanted)
		if isUpdatedAutomatically(stored) && !equality.Semantic.DeepEqual(restored, stored) {
			repairs = append(repairs, func() error {
				_, err := client.Update(ctx, restored, metav1.UpdateOptions{FieldManager: specManager})
				return err
			})
		}
	}
	for _, stored := range registry.List[T](env.Cache, "") {
		// Another version of Kubernetes has suggested it, and nobody has claimed it.
		retired := stored.GetAnnotations()[flowcontrolv1.AutoUpdateAnnotationKey] == "true" &&
			!slices.ContainsFunc(builtIn, func(wanted T) bool { return wanted.GetName() == stored.GetName() })
		if retired && stored.GetDeletionTimestamp() == nil {
			repairs = append(repairs, func() error {
				return client.Delete(ctx, stored.GetName(), *metav1.NewRVDeletionPrecondition(stored.GetResourceVersion()))
			})
		}
	}
	return repairs
}

// isUpdatedAutomatically goes by the annotation, or else by whether anybody has changed the spec.
func isUpdatedAutomatically(obj metav1.Object) bool {
	wanted, err := strconv.ParseBool(obj.GetAnnotations()[flowcontrolv1.AutoUpdateAnnotationKey])
	if err != nil {
		return obj.GetGeneration() == 1
	}
	return wanted
}
