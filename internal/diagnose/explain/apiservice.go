package explain

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/conditions"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

var apiServices = control.Resource{
	GroupVersionResource: schema.GroupVersionResource{
		Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices",
	}, Kind: "APIService",
}

const unavailableAPIAdvice = "Bring its server back, or delete the APIService if it is left over. " +
	"Until then no namespace can finish deleting."

func (a *analysis) apiService(f *Finding, content map[string]any) {
	for _, c := range conditions.Of(content) {
		f.setSummary("it is available")
		if c.Reason == "Simulated" {
			f.setSummary("it is available, with no resources: simulated Pods stand in for its server")
			f.Simulated = true
		}
		if c.Type == "Available" && c.Status != metav1.ConditionTrue {
			f.setSummary("it is not available: %s", cmp.Or(c.Message, c.Reason))
			f.setCause(UnavailableAPI, c.LastTransitionTime.Time, unavailableAPIAdvice)
			if service, named, _ := unstructured.NestedMap(content, "spec", "service"); named {
				a.apiServer(f, c, fmt.Sprint(service["namespace"]), fmt.Sprint(service["name"]))
			}
			return
		}
	}
}

// apiServer follows the Service of an APIService that is not available.
func (a *analysis) apiServer(f *Finding, available metav1.Condition, namespace, name string) {
	svc, known := get(a, kinds.Services, namespace, name)
	if known != present {
		return
	}
	served := a.follow(kinds.Services.Resource, svc)
	ready, _ := a.readyPods(svc)
	if len(ready) == 0 && served != nil && served.State == Progressing { // its server is only starting
		f.State, f.Cause, f.Advice, f.Since = Progressing, "", "", time.Time{}
	}
	if available.Reason == "MissingEndpoints" && areSimulated(ready) && (served == nil || served.Cause == "") {
		f.setSummary("it is not available: the Pod %s/%s is ready, but it is simulated and does not stand in for its server",
			namespace, ready[0].Name)
		f.Simulated, f.Advice = true, notStoodInAdvice+" Until then no namespace can finish deleting."
	}
	f.waitFor(served)
}

// unavailableAPI explains a group version for which discovery has failed.
func (a *analysis) unavailableAPI(version schema.GroupVersion, cause error) *Finding {
	name := version.Version + "." + version.Group
	if f := a.followName(apiServices, "", name); f != nil && f.State != Settled {
		return f
	}
	f := findingFor(apiServices, "", name)
	f.setSummary("it does not answer: %v", cause)
	f.setCause(UnavailableAPI, time.Time{}, unavailableAPIAdvice)
	return f
}
