package extension

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/transport"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

const (
	probePeriod   = 30 * time.Second
	probeTimeout  = 5 * time.Second
	maxProbeBytes = 16 << 20
)

// An probeResult is what an aggregated server said when it last answered.
type probeResult struct {
	resources    []discoveryv2.APIResourceDiscovery // nil if its list made no sense
	hasDocument  bool
	documentHash string
	// swagger is its /openapi/v2, or nil.
	swagger     []byte
	swaggerHash string
	// simulated is true if there is no server, and simulated Pods stand in for it.
	simulated bool
}

// monitors has a job for each aggregated server, so that one that hangs holds up no other.
func (a *API) monitors() jobs {
	wanted := jobs{}
	for _, r := range a.allRemotes() {
		wanted[r.key] = r.monitor
	}
	return wanted
}

func (r *remote) monitor(ctx context.Context) {
	defer r.transport.CloseIdleConnections()
	r.api.config.Env.Repeat(ctx, "Cannot update the APIService "+serviceName(r.version),
		func() (time.Duration, error) { return probePeriod, r.updateAvailable(ctx) },
		registry.Trigger{Resource: corev1.Resource("services"), Namespace: r.service.Namespace, Name: r.service.Name},
		registry.Trigger{Resource: corev1.Resource("endpoints"), Namespace: r.service.Namespace, Name: r.service.Name},
		registry.Trigger{Resource: discoveryv1.Resource("endpointslices"), Namespace: r.service.Namespace})
}

// updateAvailable records the probe's result before the condition, so that discovery is right once that is seen.
func (r *remote) updateAvailable(ctx context.Context) error {
	probeResult, reason, failure := r.probe(ctx)
	service, found := r.api.apiService(serviceName(r.version))
	if ctx.Err() != nil || !found || r.api.remote(r.version) != r {
		return nil
	}
	r.probeResult.Store(probeResult)
	desired := apiregistration.APIServiceCondition{
		Status: apiregistration.ConditionTrue, Reason: reason, Message: "all checks passed",
	}
	if failure != nil {
		desired.Status, desired.Message = apiregistration.ConditionFalse, failure.Error()
	} else if probeResult.simulated {
		desired.Message = "only simulated Pods serve it, so it has no resources"
		if r.api.standIn(r.version) != nil {
			desired.Message = "only simulated Pods serve it, so the API server answers for them"
		}
	}
	if err := r.api.setAvailable(ctx, service, desired); err != nil {
		return err
	}
	if reason == failedDiscovery { // no change of an object will announce its end
		return registry.ErrNotYet
	}
	return nil
}

const failedDiscovery = "FailedDiscoveryCheck"

func (r *remote) probe(ctx context.Context) (_ *probeResult, reason string, _ error) {
	described := fmt.Sprintf("service/%s in %q", r.service.Name, r.service.Namespace)
	service, found := registry.Get[*corev1.Service](r.api.config.Env.Cache, r.service.Namespace, r.service.Name)
	if !found {
		return nil, "ServiceNotFound", errors.New(described + " is not present")
	}
	if service.Spec.Type != corev1.ServiceTypeExternalName &&
		!slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == r.service.Port }) {
		return nil, "ServicePortError", fmt.Errorf("%s is not listening on port %d", described, r.service.Port)
	}
	endpoint, err := r.api.config.Services.ResolveEndpoint(r.service.Namespace, r.service.Name, r.service.Port)
	if r.api.config.IsStoodIn(err) {
		return &probeResult{resources: []discoveryv2.APIResourceDiscovery{}, simulated: true}, "Simulated", nil
	} else if err != nil {
		return nil, "MissingEndpoints", fmt.Errorf("%s has no ready endpoint for port %d", described, r.service.Port)
	}
	path := "apis/" + r.version.String()
	list, err := r.get(ctx, endpoint.JoinPath(path))
	if err != nil {
		return nil, failedDiscovery, fmt.Errorf("failing or missing response from %s: %w", endpoint.JoinPath(path), err)
	}
	probeResult := &probeResult{resources: r.parseResources(list)}
	var index handler3.OpenAPIV3Discovery // which a server need not have
	if body, err := r.get(ctx, endpoint.JoinPath("openapi/v3")); err == nil && json.Unmarshal(body, &index) == nil {
		if document, err := url.Parse(index.Paths[path].ServerRelativeURL); err == nil && document.Path != "" {
			probeResult.hasDocument, probeResult.documentHash = true, document.Query().Get("hash")
		}
	}
	if body, err := r.get(ctx, endpoint.JoinPath("openapi/v2")); err == nil {
		probeResult.swagger, probeResult.swaggerHash = body, fmt.Sprintf("%X", sha256.Sum256(body))
	}
	return probeResult, "Passed", nil
}

func (r *remote) parseResources(body []byte) []discoveryv2.APIResourceDiscovery {
	var list metav1.APIResourceList
	if json.Unmarshal(body, &list) != nil {
		return nil
	}
	resources, err := toAggregated(r.version, list.APIResources)
	if err != nil {
		return nil
	}
	return resources
}

func (r *remote) get(ctx context.Context, target *url.URL) ([]byte, error) {
	if r.unusable != nil {
		return nil, r.unusable
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	transport.SetAuthProxyHeaders(req, "system:kube-aggregator", "", []string{user.SystemPrivilegedGroup}, nil)
	response, err := r.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("bad status: %d", response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxProbeBytes))
}
