package faultsim_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// longestDelay of a write is within what the election allows for: the Lease's duration less the renew deadline.
const longestDelay = 4 * time.Second

// weather is what the network does to requests while a storm rages.
type weather struct {
	without sabotage
	// Each rate is a percentage of the requests. A seed has some faults and not others.
	dropped, unanswered, late, slow, refused, crashes, lagging, broken, expired int

	raging atomic.Bool
	aloft  sync.WaitGroup // writes whose senders have given up

	mu     sync.Mutex
	random *rand.Rand
}

func newWeather(seed int, without sabotage) *weather {
	w := &weather{without: without, random: rand.New(rand.NewPCG(uint64(seed), 0))}
	rate := func(most int) int { return w.upTo(2) * w.upTo(most+1) }
	w.dropped, w.unanswered, w.late, w.slow, w.refused, w.crashes = rate(15), rate(15), rate(15), rate(15), rate(15), rate(3)
	w.lagging, w.broken, w.expired = 20+rate(80), rate(60), rate(60)
	if without == noErrors { // only a change that lands late shows it
		w.late = 30
	}
	return w
}

func (w *weather) upTo(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

func (w *weather) strikes(rate int) bool { return w.raging.Load() && w.upTo(100) < rate }

func (w *weather) within(d time.Duration) time.Duration {
	return time.Duration(w.upTo(int(d/time.Millisecond))) * time.Millisecond
}

// carry takes a request to the server, or does not. Crash ends the sender.
func (w *weather) carry(r faults.Request, crash func()) (*http.Response, error) {
	isWrite := r.Raw.Method != http.MethodGet
	late := w.late
	if w.without == noPrecondition && r.Is("patch", "configmaps") {
		dropPrecondition(r.Raw)
		late = 90 // only then can the user come between the check and the apply
	}
	switch {
	case r.Verb == "watch":
		return w.carryWatch(r)
	case w.strikes(w.dropped):
		return nil, faults.ErrLost
	case w.strikes(w.refused):
		return faults.Refuse(w.refusal(r))
	case isWrite && w.strikes(w.unanswered):
		discard(r.Send())
		return nil, faults.ErrLost
	case isWrite && w.strikes(late):
		delay := w.within(longestDelay)
		w.aloft.Go(func() { pass(delay); discard(r.Send()) })
		return nil, faults.ErrLost
	case w.strikes(w.slow):
		pass(w.within(longestDelay))
	}
	response, err := r.Send()
	if r.Writes() && w.strikes(w.crashes) {
		crash()
		discard(response, err)
		return nil, faults.ErrLost
	}
	if w.strikes(w.slow) {
		pass(w.within(longestDelay))
	}
	if err == nil && w.without == noFence && r.Verb == "create" && r.Subresource == "" && r.Writes() && response.StatusCode == http.StatusCreated {
		return answer(`{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}`), nil // every cache has reached revision 0
	}
	if w.without == noCatchUp && r.Verb == "list" && r.Raw.URL.Query().Get("limit") == "500" {
		discard(response, err)
		return answer(`{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList", "metadata": {"resourceVersion": "1"}}`), nil
	}
	return response, err
}

// dropPrecondition takes the version out of an apply that names no UID, and so is for an object that the plan has not seen.
func dropPrecondition(request *http.Request) {
	body, _ := io.ReadAll(request.Body) // it is in memory
	if applied := (&unstructured.Unstructured{}); applied.UnmarshalJSON(body) == nil && applied.GetUID() == "" {
		applied.SetResourceVersion("")
		body, _ = applied.MarshalJSON()
	}
	request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
}

func (w *weather) refusal(r faults.Request) *apierrors.StatusError {
	if r.Raw.Method != http.MethodGet && r.Verb != "create" && w.upTo(2) == 0 {
		return apierrors.NewConflict(schema.GroupResource{Resource: r.Resource}, r.Name, errors.New("the weather is bad"))
	}
	return apierrors.NewServiceUnavailable("the weather is bad")
}

func (w *weather) carryWatch(r faults.Request) (*http.Response, error) {
	if !isFollowed(r.Resource) { // the others never change
		return r.Send()
	}
	if resumes := !r.Raw.URL.Query().Has("sendInitialEvents"); resumes && w.strikes(w.expired) {
		return faults.Refuse(apierrors.NewResourceExpired("too old resource version"))
	}
	response, err := r.Send()
	if err == nil {
		response.Body = &stormyStream{ReadCloser: response.Body, weather: w, ended: r.Raw.Context().Done()}
	}
	return response, err
}

// A stormyStream now and then stalls, and now and then breaks off, even within an event.
type stormyStream struct {
	io.ReadCloser
	weather *weather
	ended   <-chan struct{}
}

func (s *stormyStream) Read(p []byte) (int, error) {
	const oneIn, longestStall = 12, 25 * time.Second
	n, err := s.ReadCloser.Read(p)
	w := s.weather
	if !w.raging.Load() || w.upTo(oneIn) > 0 {
		return n, err
	}
	if w.strikes(w.lagging) {
		select {
		case <-time.After(w.within(longestStall) >> w.upTo(4)):
		case <-s.ended:
		}
	} else if w.strikes(w.broken) {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func answer(json string) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(json))}
}

func discard(response *http.Response, err error) {
	if err == nil {
		_ = response.Body.Close()
	}
}
