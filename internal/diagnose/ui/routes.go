package ui

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/diagnose/traceview"
)

// routes returns the handlers of the web UI. They serve only its own script, and are not a stable API.
func (s *Site) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", page())
	mux.Handle("GET /rows", jsonHandler(s.rows))
	mux.Handle("GET /unsettled", jsonHandler(s.unsettled))
	mux.Handle("GET /why", jsonHandler(s.why))
	mux.Handle("GET /trace", jsonHandler(s.trace))
	mux.Handle("GET /controllers", jsonHandler(s.controllers))
	return mux
}

// An answer holds either a value, or the error that the cluster gave. The web UI shows that error, so the HTTP
// request still succeeds.
type answer[T any] struct {
	Value   T      `json:"value"`
	Problem string `json:"problem,omitempty"`
}

func jsonHandler[T any](ask func(context.Context, url.Values) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		value, err := ask(req.Context(), req.URL.Query())
		reply := answer[T]{Value: value}
		if err != nil {
			reply = answer[T]{Problem: err.Error()}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // The browser may have disconnected.
	}
}

func (s *Site) rows(_ context.Context, params url.Values) (update, error) {
	after, _ := strconv.ParseUint(params.Get("after"), 10, 64) // 0 gets everything
	u := s.mirror.since(after)
	u.Server = s.server
	return u, nil
}

type survey struct {
	Groups []*explain.Group `json:"groups,omitempty"`
	Unseen []string         `json:"unseen,omitempty"`
}

func (s *Site) unsettled(ctx context.Context, _ url.Values) (survey, error) {
	report, err := s.explainer.Namespace(ctx, s.mirror.namespace)
	if err != nil {
		return survey{}, err
	}
	return survey{report.Groups(), report.Unseen}, nil
}

func (s *Site) why(ctx context.Context, params url.Values) (*explain.Report, error) {
	ref, err := s.resolve(ctx, params)
	if err != nil {
		return nil, err
	}
	return s.explainer.Object(ctx, ref)
}

// timelineChanges is how many of the latest changes a timeline shows.
const timelineChanges = 150

type timeline struct {
	Steps   []*traceview.Step `json:"steps,omitempty"`
	Omitted int               `json:"omitted"`
	Hidden  int               `json:"hidden"`
}

func (s *Site) trace(ctx context.Context, params url.Values) (timeline, error) {
	ref, err := s.resolve(ctx, params)
	if err != nil {
		return timeline{}, err
	}
	t, err := traceview.Fetch(ctx, s.explainer.Client, ref, 0, timelineChanges)
	formatter := traceview.Formatter{Namespace: ref.Namespace}
	return timeline{formatter.Steps(t.Changes), t.Omitted, t.Hidden}, err
}

func (s *Site) resolve(ctx context.Context, params url.Values) (control.Ref, error) {
	resource, err := s.resourceOf(ctx, schema.GroupKind{Group: params.Get("group"), Kind: params.Get("kind")})
	ref := control.Ref{Resource: resource, Name: params.Get("name")}
	if resource.Namespaced { // An owner reference does not say whether its kind is namespaced.
		ref.Namespace = params.Get("namespace")
	}
	return ref, err
}

func (s *Site) resourceOf(ctx context.Context, kind schema.GroupKind) (control.Resource, error) {
	for _, resource := range mirrored {
		if resource.GroupVersionKind().GroupKind() == kind {
			return resource, nil
		}
	}
	served, err := s.explainer.Discover(ctx)
	resource, found := served.Kind(kind.Group+"/", kind.Kind)
	if err == nil && !found {
		err = fmt.Errorf("the cluster serves no kind named %q", kind)
	}
	return resource, err
}
