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

func (q *inquiry) apiService(f *Finding, content map[string]any) {
	for _, c := range conditions.Of(content) {
		f.say("it is available")
		if c.Type == "Available" && c.Status != metav1.ConditionTrue {
			f.say("it is not available: %s", cmp.Or(c.Message, c.Reason))
			f.blame(UnavailableAPI, c.LastTransitionTime.Time, unavailableAPIAdvice)
			if service, named, _ := unstructured.NestedMap(content, "spec", "service"); named {
				f.waitFor(q.followName(kinds.Services.Resource, fmt.Sprint(service["namespace"]), fmt.Sprint(service["name"])))
			}
			return
		}
	}
}

// unavailableAPI explains a group version for which discovery has failed.
func (q *inquiry) unavailableAPI(version schema.GroupVersion, cause error) *Finding {
	name := version.Version + "." + version.Group
	if f := q.followName(apiServices, "", name); f != nil && f.State != Settled {
		return f
	}
	f := findingFor(apiServices, "", name)
	f.say("it does not answer: %v", cause)
	f.blame(UnavailableAPI, time.Time{}, unavailableAPIAdvice)
	return f
}
