package extension

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration"
	servicev1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// managedLabel marks the APIServices that the server makes for what it serves itself.
const (
	managedLabel   = "kube-aggregator.kubernetes.io/automanaged"
	managedBuiltIn = "onstart"
	managedCustom  = "true"
)

// A priority orders discovery. The higher group or version comes first, and wins an ambiguous name.
type priority struct{ group, version int32 }

var customPriority = priority{1000, 100}

// builtInPriorities are upstream's. Aggregated servers choose theirs to fit among them.
var builtInPriorities = map[string]priority{
	"v1":                              {18000, 1},
	"apiregistration.k8s.io/v1":       {18000, 15},
	"apps/v1":                         {17800, 15},
	"events.k8s.io/v1":                {17750, 15},
	"authentication.k8s.io/v1":        {17700, 15},
	"authorization.k8s.io/v1":         {17600, 15},
	"autoscaling/v2":                  {17500, 30},
	"autoscaling/v1":                  {17500, 15},
	"batch/v1":                        {17400, 15},
	"certificates.k8s.io/v1":          {17300, 15},
	"networking.k8s.io/v1":            {17200, 15},
	"policy/v1":                       {17100, 15},
	"rbac.authorization.k8s.io/v1":    {17000, 15},
	"storage.k8s.io/v1":               {16800, 15},
	"admissionregistration.k8s.io/v1": {16700, 15},
	"apiextensions.k8s.io/v1":         {16700, 15},
	"scheduling.k8s.io/v1":            {16600, 15},
	"coordination.k8s.io/v1":          {16500, 15},
	"node.k8s.io/v1":                  {16300, 15},
	"discovery.k8s.io/v1":             {16200, 15},
	"resource.k8s.io/v1":              {16200, 21},
}

func builtInPriority(version schema.GroupVersion) priority {
	if p, listed := builtInPriorities[version.String()]; listed {
		return p
	}
	return priority{16000, 15}
}

func newAPIService() runtime.Object { return &apiregistration.APIService{} }

func serviceName(version schema.GroupVersion) string { return version.Version + "." + version.Group }

func versionOf(service *apiregistration.APIService) schema.GroupVersion {
	return schema.GroupVersion{Group: service.Spec.Group, Version: service.Spec.Version}
}

func (a *API) apiService(name string) (*apiregistration.APIService, bool) {
	return registry.Get[*apiregistration.APIService](a.config.Env.Cache, "", name)
}

func (a *API) apiServices() []*apiregistration.APIService {
	return registry.List[*apiregistration.APIService](a.config.Env.Cache, "")
}

func (a *API) isBuiltIn(version schema.GroupVersion) bool {
	return slices.Contains(a.config.BuiltIn, version)
}

func managedMeta(version schema.GroupVersion, managed string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: serviceName(version), Labels: map[string]string{managedLabel: managed}}
}

// registerBuiltIn creates the APIServices of the built-in groups. Like upstream's, the group of
// APIServices itself has none.
func (a *API) registerBuiltIn(ctx context.Context) error {
	var creates errgroup.Group // all at once, to share a commit
	for _, version := range a.config.BuiltIn {
		if _, found := a.apiService(serviceName(version)); found || version == servicev1.SchemeGroupVersion {
			continue
		}
		creates.Go(func() error {
			p := builtInPriority(version)
			wanted := &servicev1.APIService{ObjectMeta: managedMeta(version, managedBuiltIn), Spec: servicev1.APIServiceSpec{
				Group: version.Group, Version: version.Version, GroupPriorityMinimum: p.group, VersionPriority: p.version,
			}}
			registry.OwnAs(registry.ServerManager, wanted, servicev1.SchemeGroupVersion)
			service := &apiregistration.APIService{}
			if err := LoadTypes().Scheme.Convert(wanted, service, nil); err != nil {
				return err
			}
			if _, err := a.serviceStore.Create(request.WithNamespace(ctx, ""),
				service, nil, &metav1.CreateOptions{}); ignoreLostRace(err) != nil {
				return fmt.Errorf("creating the APIService %s: %w", service.Name, err)
			}
			return nil
		})
	}
	return creates.Wait()
}

// registerLocal keeps an APIService for each served version of a definition, unless a user has made one.
func (a *API) registerLocal(ctx context.Context) (failures error) {
	note := func(_ *servicev1.APIService, err error) { failures = errors.Join(failures, ignoreLostRace(err)) }
	wanted := customVersions(a.allDefinitions())
	for _, service := range a.apiServices() {
		_, isWanted := wanted[versionOf(service)]
		delete(wanted, versionOf(service))
		switch {
		case !isWanted && service.DeletionTimestamp == nil && (service.Labels[managedLabel] == managedCustom ||
			service.Labels[managedLabel] == managedBuiltIn && !a.isBuiltIn(versionOf(service))): // of an earlier start
			note(nil, a.serviceClient.Delete(ctx, service.Name, *metav1.NewRVDeletionPrecondition(service.ResourceVersion)))
		case service.Spec.Service == nil: // it may have been a remote one
			note(nil, a.setAvailable(ctx, service, apiregistration.NewLocalAvailableAPIServiceCondition()))
		}
	}
	for version := range wanted {
		if a.isBuiltIn(version) {
			continue
		}
		note(a.serviceClient.Create(ctx,
			&servicev1.APIService{ObjectMeta: managedMeta(version, managedCustom), Spec: servicev1.APIServiceSpec{
				Group: version.Group, Version: version.Version,
				GroupPriorityMinimum: customPriority.group, VersionPriority: customPriority.version,
			}}, metav1.CreateOptions{}))
	}
	return failures
}

// setAvailable writes the condition if it says something new.
func (a *API) setAvailable(
	ctx context.Context, service *apiregistration.APIService, desired apiregistration.APIServiceCondition,
) error {
	last := apiregistration.GetAPIServiceConditionByType(service, apiregistration.Available)
	if last != nil && last.Status == desired.Status && last.Reason == desired.Reason && last.Message == desired.Message {
		return nil
	}
	desired.Type, desired.LastTransitionTime = apiregistration.Available, metav1.Now()
	next, sent := service.DeepCopy(), &servicev1.APIService{}
	apiregistration.SetAPIServiceCondition(next, desired)
	if err := LoadTypes().Scheme.Convert(next, sent, nil); err != nil {
		return err
	}
	_, err := a.serviceClient.UpdateStatus(ctx, sent, metav1.UpdateOptions{})
	return err
}
