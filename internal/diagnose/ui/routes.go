package ui

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// routes returns the handlers of the web UI. They serve only its own script, and are not a stable API.
func (s *Site) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", page())
	mux.Handle("GET /rows", jsonHandler(s, s.rows))
	mux.Handle("GET /unsettled", jsonHandler(s, s.unsettled))
	mux.Handle("GET /why", jsonHandler(s, why))
	mux.Handle("GET /trace", jsonHandler(s, timelineOf))
	mux.Handle("GET /controllers", jsonHandler(s, controllers))
	return mux
}

// An answer holds either a value, or the error that the cluster gave. The web UI shows that error, so the HTTP
// request still succeeds.
type answer[T any] struct {
	Value   T      `json:"value"`
	Problem string `json:"problem,omitempty"`
}

// answerTimeout ends a question that one part of a live cluster leaves open, such as an aggregated API.
const answerTimeout = 2 * time.Minute

func jsonHandler[T any](s *Site, ask func(context.Context, *connection, url.Values) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		c := s.connection.Load()
		ctx, cancel := context.WithTimeout(req.Context(), answerTimeout)
		defer cancel()
		defer context.AfterFunc(c.open, cancel)()
		value, err := ask(ctx, c, req.URL.Query())
		reply := answer[T]{Value: value}
		var unreached *url.Error
		if errors.As(err, &unreached) || err != nil && ctx.Err() != nil {
			reply = answer[T]{Problem: describe(err)}
		} else if err != nil {
			reply = answer[T]{Problem: err.Error()}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // The browser may have disconnected.
	}
}

func (s *Site) rows(_ context.Context, c *connection, params url.Values) (update, error) {
	after, _ := strconv.ParseUint(params.Get("after"), 10, 64) // 0 gets everything
	u := s.mirror.since(after)
	u.Server, u.Limits = c.config.Host, s.limits(u.Forbidden)
	return u, nil
}

// limits says what the user may not see, and how to see more.
func (s *Site) limits(forbidden []string) string {
	var sentences []string
	if s.isNarrowed {
		sentences = append(sentences,
			fmt.Sprintf("You may not list the Pods of all namespaces, so this shows the namespace %s.", s.mirror.namespace))
	}
	if len(forbidden) == len(mirrored) {
		sentences = append(sentences, "You may not watch any workloads here.")
	} else if len(forbidden) > 0 {
		sentences = append(sentences, "You may not watch "+strings.Join(forbidden, ", ")+".")
	}
	if s.isNarrowed || slices.Contains(forbidden, kinds.Pods.Resource.Resource) {
		sentences = append(sentences, "For another namespace, run setpoint ui -n NAMESPACE.")
	}
	return strings.Join(sentences, " ")
}

// resolve finds the object that a request names.
func (c *connection) resolve(ctx context.Context, params url.Values) (control.Ref, error) {
	resource, err := c.resourceOf(ctx, trace.Ref{Group: params.Get("group"), Kind: params.Get("kind")})
	ref := control.Ref{Resource: resource, Name: params.Get("name")}
	if resource.Namespaced { // An owner reference does not say whether its kind is namespaced.
		ref.Namespace = params.Get("namespace")
	}
	return ref, err
}

func (c *connection) resourceOf(ctx context.Context, of trace.Ref) (control.Resource, error) {
	if resource, found := mirroredKind(of); found {
		return resource, nil
	}
	served, err := c.Discover(ctx)
	resource, found := served.Kind(of.Group+"/", of.Kind)
	if err == nil && !found {
		err = fmt.Errorf("the cluster serves no kind named %q", schema.GroupKind{Group: of.Group, Kind: of.Kind})
	}
	return resource, err
}
