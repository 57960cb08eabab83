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

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// longestDelay bounds the delay of a write. It is within what leader election allows for: the Lease's duration less
// the renew deadline.
const longestDelay = 4 * time.Second

// A network injects faults into requests while it is faulty. It is safe for concurrent use: mu guards random, and the
// rates do not change after the start.
type network struct {
	without sabotage
	// Each rate is a percentage of the requests. A seed enables some faults and not others.
	dropped, unanswered, late, slow, refused, crashes, lagging, broken, expired int

	faulty   atomic.Bool
	inFlight sync.WaitGroup // delayed writes whose senders have given up

	mu     sync.Mutex
	random *rand.Rand
}

func newNetwork(seed int, without sabotage) *network {
	n := &network{without: without, random: rand.New(rand.NewPCG(uint64(seed), 0))}
	rate := func(most int) int { return n.upTo(2) * n.upTo(most+1) }
	n.dropped, n.unanswered, n.late, n.slow, n.refused, n.crashes = rate(15), rate(15), rate(15), rate(15), rate(15), rate(3)
	n.lagging, n.broken, n.expired = 20+rate(80), rate(60), rate(60)
	if without == noErrors { // Only a change that takes effect late shows this sabotage.
		n.late = 30
	}
	return n
}

func (n *network) upTo(size int) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.random.IntN(size)
}

func (n *network) happens(rate int) bool { return n.faulty.Load() && n.upTo(100) < rate }

func (n *network) within(d time.Duration) time.Duration {
	return time.Duration(n.upTo(int(d/time.Millisecond))) * time.Millisecond
}

// carry sends a request to the server, with random faults. It calls crash to end the sender.
func (n *network) carry(r faults.Request, crash func()) (*http.Response, error) {
	isWrite := r.Raw.Method != http.MethodGet
	late := n.late
	if n.without == noPrecondition && r.Is("patch", "configmaps") {
		dropPrecondition(r.Raw)
		late = 90 // Only a late apply lets the user act between the check and the apply.
	}
	if n.without == noNodeVersion && r.Controller == "attachdetach" && r.Is("update", "nodes/status") {
		send := r.Send
		r.Send = func() (*http.Response, error) {
			r.Send = send
			return clustertest.SendMutated(r, func(node *corev1.Node) { node.ResourceVersion = "" })
		}
		late = 50 // Only a late update lets the node mount the volume again first.
	}
	switch {
	case r.Verb == "watch":
		return n.carryWatch(r)
	case n.happens(n.dropped):
		return nil, faults.ErrLost
	case n.happens(n.refused):
		return faults.Refuse(n.refusal(r))
	case isWrite && n.happens(n.unanswered):
		discard(r.Send())
		return nil, faults.ErrLost
	case isWrite && n.happens(late):
		delay := n.within(longestDelay)
		n.inFlight.Go(func() { sleep(delay); discard(r.Send()) })
		return nil, faults.ErrLost
	case n.happens(n.slow):
		sleep(n.within(longestDelay))
	}
	response, err := r.Send()
	if r.Writes() && n.happens(n.crashes) {
		crash()
		discard(response, err)
		return nil, faults.ErrLost
	}
	if n.happens(n.slow) {
		sleep(n.within(longestDelay))
	}
	if err == nil && n.without == noFence && r.Verb == "create" && r.Subresource == "" && r.Writes() &&
		response.StatusCode == http.StatusCreated {
		// This response has no resourceVersion, and every cache has reached revision 0.
		return jsonResponse(`{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}`), nil
	}
	if n.without == noCatchUp && r.Verb == "list" && r.Raw.URL.Query().Get("limit") == "500" {
		discard(response, err)
		return jsonResponse(`{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList",
			"metadata": {"resourceVersion": "1"}}`), nil
	}
	return response, err
}

// dropPrecondition removes the resourceVersion from an apply that names no UID, which is one that is meant to create.
func dropPrecondition(request *http.Request) {
	body, _ := io.ReadAll(request.Body) // it is in memory
	if applied := (&unstructured.Unstructured{}); applied.UnmarshalJSON(body) == nil && applied.GetUID() == "" {
		applied.SetResourceVersion("")
		body, _ = applied.MarshalJSON()
	}
	request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
}

func (n *network) refusal(r faults.Request) *apierrors.StatusError {
	if r.Raw.Method != http.MethodGet && r.Verb != "create" && n.upTo(2) == 0 {
		return apierrors.NewConflict(schema.GroupResource{Resource: r.Resource}, r.Name, errors.New("injected fault"))
	}
	return apierrors.NewServiceUnavailable("injected fault")
}

func (n *network) carryWatch(r faults.Request) (*http.Response, error) {
	if !isFollowed(r.Resource) { // the others never change
		return r.Send()
	}
	if resumes := !r.Raw.URL.Query().Has("sendInitialEvents"); resumes && n.happens(n.expired) {
		return faults.Refuse(apierrors.NewResourceExpired("too old resource version"))
	}
	response, err := r.Send()
	if err == nil {
		response.Body = &faultyStream{ReadCloser: response.Body, network: n, ended: r.Raw.Context().Done()}
	}
	return response, err
}

// A faultyStream is a watch that sometimes stalls, and sometimes breaks off, even within an event.
type faultyStream struct {
	io.ReadCloser
	network *network
	ended   <-chan struct{}
}

func (s *faultyStream) Read(p []byte) (int, error) {
	const oneIn, longestStall = 12, 25 * time.Second
	size, err := s.ReadCloser.Read(p)
	n := s.network
	if !n.faulty.Load() || n.upTo(oneIn) > 0 {
		return size, err
	}
	if n.happens(n.lagging) {
		select {
		case <-time.After(n.within(longestStall) >> n.upTo(4)):
		case <-s.ended:
		}
	} else if n.happens(n.broken) {
		return 0, io.ErrUnexpectedEOF
	}
	return size, err
}

func jsonResponse(json string) *http.Response {
	return &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(strings.NewReader(json)),
	}
}

func discard(response *http.Response, err error) {
	if err == nil {
		_ = response.Body.Close()
	}
}
