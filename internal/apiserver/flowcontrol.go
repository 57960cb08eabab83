package apiserver

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/overload"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/flowcontrol"
)

// FlowControlConfig is upstream's flags for API Priority and Fairness. The zero value has their defaults.
type FlowControlConfig struct {
	// Off leaves only the fixed limits. The objects are still served.
	Off bool
	// Seats are what the priority levels divide among them.
	Seats int
}

// flowRules has the stored FlowSchemas and priority levels. A commit only drops the rules, and the next request makes
// them anew, so a change is in force as soon as it is acknowledged.
type flowRules struct {
	current atomic.Pointer[func() *overload.Rules]
}

func (r *flowRules) get() *overload.Rules { return (*r.current.Load())() }

func (r *flowRules) drop(cache registry.Cache) {
	r.current.Store(new(sync.OnceValue(func() *overload.Rules {
		return overload.NewRules(registry.List[*flowcontrolv1.FlowSchema](cache, ""),
			registry.List[*flowcontrolv1.PriorityLevelConfiguration](cache, ""))
	})))
}

func (s *Server) setUpFlowControl() error {
	seats := overload.DefaultSeats()
	seats.Levels = cmp.Or(s.config.FlowControl.Seats, seats.Levels)
	s.limiter = overload.NewLimiter(seats)
	s.flowRules.current.Store(new(sync.OnceValue(func() *overload.Rules { return overload.NewRules(nil, nil) })))
	s.env.OnStart(func(context.Context) error {
		if !s.config.FlowControl.Off {
			s.followFlowRules()
		}
		if s.routes[flowcontrolv1.SchemeGroupVersion.String()+"/flowschemas"] != nil {
			s.background.Go(func() { flowcontrol.Maintain(s.running, s.env) })
		}
		return nil
	})
	return nil
}

func (s *Server) followFlowRules() {
	for _, resource := range []string{"flowschemas", "prioritylevelconfigurations"} {
		stop := s.subscribeToChanges(flowcontrolv1.Resource(resource), func(metav1.Object) { s.flowRules.drop(s.env.Cache) })
		s.background.Go(func() {
			<-s.running.Done()
			stop()
		})
	}
	s.flowRules.drop(s.env.Cache)
}

// withFlowHeaders comes before authorization, since upstream sets them on a forbidden request too.
func (s *Server) withFlowHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !isOwnRequest(req) {
			info, _ := request.RequestInfoFrom(req.Context())
			s.flowRules.get().SetHeaders(req.Context(), info, w.Header())
		}
		next.ServeHTTP(w, req)
	})
}
