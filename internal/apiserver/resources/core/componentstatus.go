package core

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

var componentStatuses = registry.Unstored(func(env *registry.Env) registry.Routes {
	return registry.Routes{"componentstatuses": componentStatusRoute{registry.Table(
		registry.Text("Status", "Whether the component is healthy.", func(c *corev1.ComponentStatus) string {
			if c.Conditions[0].Status == corev1.ConditionTrue {
				return "Healthy"
			}
			return "Unhealthy"
		}),
		registry.Text("Message", "What its check answered.", func(c *corev1.ComponentStatus) string {
			return c.Conditions[0].Message
		}),
		registry.Text("Error", "Why its check failed.", func(c *corev1.ComponentStatus) string { return c.Conditions[0].Error }),
	), env}}
})

// A componentStatusRoute reports on the store, the one component that the server can vouch for.
// Controllers and the scheduler may run anywhere, or not at all.
type componentStatusRoute struct {
	rest.TableConvertor
	env *registry.Env
}

const storeComponent = "store"

func (componentStatusRoute) New() runtime.Object { return &corev1.ComponentStatus{} }

func (componentStatusRoute) NewList() runtime.Object { return &corev1.ComponentStatusList{} }

func (componentStatusRoute) Destroy() {}

func (componentStatusRoute) NamespaceScoped() bool { return false }

func (componentStatusRoute) GetSingularName() string { return "componentstatus" }

func (componentStatusRoute) ShortNames() []string { return []string{"cs"} }

func (r componentStatusRoute) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	if name != storeComponent {
		return nil, apierrors.NewNotFound(corev1.Resource("componentstatuses"), name)
	}
	return r.checkStore(ctx), nil
}

func (r componentStatusRoute) List(ctx context.Context, options *metainternalversion.ListOptions) (runtime.Object, error) {
	list := &corev1.ComponentStatusList{Items: []corev1.ComponentStatus{}}
	if (options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set{})) &&
		(options.FieldSelector == nil || options.FieldSelector.Matches(fields.Set{metav1.ObjectNameField: storeComponent})) {
		list.Items = append(list.Items, *r.checkStore(ctx))
	}
	return list, nil
}

// checkStore reads an object that every cluster has.
func (r componentStatusRoute) checkStore(ctx context.Context) *corev1.ComponentStatus {
	health := corev1.ComponentCondition{Type: corev1.ComponentHealthy, Status: corev1.ConditionTrue, Message: "ok"}
	if _, err := r.env.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{}); err != nil {
		health = corev1.ComponentCondition{Type: corev1.ComponentHealthy, Status: corev1.ConditionFalse, Error: err.Error()}
	}
	return &corev1.ComponentStatus{
		ObjectMeta: metav1.ObjectMeta{Name: storeComponent}, Conditions: []corev1.ComponentCondition{health},
	}
}
