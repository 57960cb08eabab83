package admission

import (
	"cmp"
	"context"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/warning"
	podsecurity "k8s.io/pod-security-admission/admission"
	"k8s.io/pod-security-admission/admission/api/load"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/metrics"
	"k8s.io/pod-security-admission/policy"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// podSecurity holds Pods to the standard that their namespace's labels name, and checks those labels.
func podSecurity(env *Env) plugin {
	library := sync.OnceValues(func() (*podsecurity.Admission, error) { return newPodSecurity(env) })
	return plugin{validate: func(ctx context.Context, r request) error {
		writes := r.GetOperation() == admission.Create || r.GetOperation() == admission.Update
		if !writes || r.resource() != namespacesResource && !(podsecurity.DefaultPodSpecExtractor{}).HasPodSpec(r.resource()) {
			return nil
		}
		checker, err := library()
		if err != nil {
			return apierrors.NewInternalError(err)
		}
		response := checker.Validate(ctx, &api.AttributesRecord{
			Name: r.GetName(), Namespace: r.GetNamespace(), Kind: r.GetKind(),
			Resource: r.GetResource(), Subresource: r.GetSubresource(),
			Operation: admissionv1.Operation(r.GetOperation()), Object: r.GetObject(),
			OldObject: r.GetOldObject(), Username: r.GetUserInfo().GetName(),
		})
		for _, text := range response.Warnings {
			warning.AddWarning(ctx, "", text)
		}
		for key, text := range response.AuditAnnotations {
			audit.AddAuditAnnotation(ctx, api.AuditAnnotationPrefix+key, text)
		}
		if !response.Allowed {
			return &apierrors.StatusError{ErrStatus: *response.Result}
		}
		return nil
	}}
}

func newPodSecurity(env *Env) (*podsecurity.Admission, error) {
	defaults, err := load.LoadFromData(nil)
	if err != nil {
		return nil, err
	}
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), new(api.MajorMinorVersion(1, env.Features.Minor())))
	if err != nil {
		return nil, err
	}
	stored := podSecurityReader{env.Cache}
	checker := &podsecurity.Admission{
		Configuration: cmp.Or(env.podSecurity, defaults), Evaluator: evaluator, Metrics: noMetrics{}, NamespaceGetter: stored, PodLister: stored,
	}
	return checker, checker.CompleteConfiguration()
}

type podSecurityReader struct{ cache registry.Cache }

func (r podSecurityReader) GetNamespace(_ context.Context, name string) (*corev1.Namespace, error) {
	return namespaceLister(r.cache).Get(name)
}

func (r podSecurityReader) ListPods(_ context.Context, namespace string) ([]*corev1.Pod, error) {
	return registry.List[*corev1.Pod](r.cache, namespace), nil
}

type noMetrics struct{}

func (noMetrics) RecordEvaluation(metrics.Decision, api.LevelVersion, metrics.Mode, api.Attributes) {}
func (noMetrics) RecordExemption(api.Attributes)                                                    {}
func (noMetrics) RecordError(bool, api.Attributes)                                                  {}
