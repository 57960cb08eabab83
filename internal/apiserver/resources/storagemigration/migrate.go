package storagemigration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

var errNoResource = errors.New("the resource is not served, or cannot be listed and patched")

// Migrate carries out the migrations until the context ends. Each object gets an empty patch, which stores it in the
// present storage version. That can be repeated, so replicas and restarts need no agreement.
func Migrate(ctx context.Context, env *registry.Env, objects dynamic.Interface) {
	m := migrator{env, objects}
	env.Repeat(ctx, "Cannot finish a storage version migration", func() (_ time.Duration, failures error) {
		for _, stored := range registry.List[migration](env.Cache, "") {
			if !is(stored, succeeded) && !is(stored, failed) {
				failures = errors.Join(failures, m.run(ctx, stored.DeepCopy()))
			}
		}
		return registry.Never, failures
	}, registry.Trigger{Resource: Group.Version.WithResource(migrations.Resource).GroupResource()})
}

type migrator struct {
	env     *registry.Env
	objects dynamic.Interface
}

func (m migrator) run(ctx context.Context, job migration) (err error) {
	if !is(job, running) {
		if job, err = m.enter(ctx, job, running, "StorageVersionMigrationInProgress", ""); err != nil {
			return err
		}
	}
	switch err = m.rewriteAll(ctx, schema.GroupResource(job.Spec.Resource)); {
	case err == nil:
		_, err = m.enter(ctx, job, succeeded, "StorageVersionMigrationSucceeded", "")
	case errors.Is(err, errNoResource) || apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err):
		_, err = m.enter(ctx, job, failed, "StorageVersionMigrationFailed", fmt.Sprintf("%.1000s", err))
	}
	return err
}

func (m migrator) enter(ctx context.Context, job migration, state, reason, message string) (migration, error) {
	if job.Status.ResourceVersion == "" {
		job.Status.ResourceVersion = job.ResourceVersion
	}
	for _, condition := range []metav1.Condition{
		{Type: running, Status: metav1.ConditionFalse, Reason: reason},
		{Type: state, Status: metav1.ConditionTrue, Reason: reason, Message: message},
	} {
		meta.SetStatusCondition(&job.Status.Conditions, condition)
	}
	return m.env.Client.StoragemigrationV1().StorageVersionMigrations().UpdateStatus(ctx, job, metav1.UpdateOptions{})
}

func (m migrator) rewriteAll(ctx context.Context, resource schema.GroupResource) error {
	version, err := m.versionOf(resource)
	if err != nil {
		return err
	}
	definitions := m.objects.Resource(crdv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
	definition, err := definitions.Get(ctx, resource.String(), metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	objects := m.objects.Resource(resource.WithVersion(version))
	err = pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return objects.List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		obj := item.(metav1.Object)
		_, err := objects.Namespace(obj.GetNamespace()).
			Patch(ctx, obj.GetName(), types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if err != nil || definition == nil {
		return err
	}
	return forgetOldVersions(ctx, definitions, definition)
}

// forgetOldVersions fails with a conflict if the definition has changed since the migration began, which repeats that.
func forgetOldVersions(ctx context.Context, definitions dynamic.ResourceInterface, read *unstructured.Unstructured) error {
	var definition crdv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(read.Object, &definition); err != nil {
		return err
	}
	i := slices.IndexFunc(definition.Spec.Versions, func(v crdv1.CustomResourceDefinitionVersion) bool { return v.Storage })
	stored := []string{definition.Spec.Versions[i].Name} // validation requires one
	if err := unstructured.SetNestedStringSlice(read.Object, stored, "status", "storedVersions"); err != nil {
		return err
	}
	_, err := definitions.UpdateStatus(ctx, read, metav1.UpdateOptions{})
	return err
}

func (m migrator) versionOf(resource schema.GroupResource) (string, error) {
	lists, err := m.env.Client.Discovery().ServerPreferredResources()
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists) {
		version, _ := schema.ParseGroupVersion(list.GroupVersion) // the server has made it
		if version.Group == resource.Group && slices.ContainsFunc(list.APIResources,
			func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
			return version.Version, nil
		}
	}
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return "", err
	}
	return "", errNoResource
}
