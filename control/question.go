package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/api/trace"
)

// A Question is a GET for what no watch can tell, such as a metric. A is the type of its JSON answer.
// Declare its resource in Uses with [Resource.Ask].
type Question[A any] struct {
	Resource Resource
	// Without a Name the question is for a list. Unless the Query has a limit, the answer has all of its pages.
	Namespace, Name, Subresource string
	Query                        url.Values
}

// Ask returns the server's answer or its error, and does not block. The first time, it fails and the
// pass's plan is dropped: the runtime puts all of that pass's questions to the server, and plans again
// with the answers. Other objects do not wait for that.
//
// Answers serve one plan, and the next one asks anew. Nothing tells when an answer changes, so a plan
// that cares comes back by [View.Reached]. After an error it also comes back as after a failed write.
func (q Question[A]) Ask(v View) (*A, error) {
	r := request{verb: getVerb, of: Ref{Resource: q.Resource, Namespace: q.Namespace, Name: q.Name}, subresource: q.Subresource, query: q.Query.Encode()}
	if q.Name == "" {
		r.verb = listVerb
	}
	return askDeclared[A](v, r)
}

// Ask declares questions about the resource. The resource "*" stands for all that its group serves.
func (r Resource) Ask() Access { return Access{Resource: r, Verbs: []Verb{getVerb, listVerb}} }

var accessReviews = ClusterScoped[*authorizationv1.SubjectAccessReview](authorizationv1.SchemeGroupVersion, "subjectaccessreviews")

// ReviewAccess declares the use of [View.Allows].
func ReviewAccess() Access { return Access{Resource: accessReviews.Resource, Verbs: []Verb{Create}} }

// Allows asks whether a user may do something, in the way of [Question.Ask].
func (v View) Allows(spec authorizationv1.SubjectAccessReviewSpec) (bool, error) {
	review := authorizationv1.SubjectAccessReview{Spec: spec}
	review.SetGroupVersionKind(accessReviews.GroupVersionKind())
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	answer, err := askDeclared[authorizationv1.SubjectAccessReview](v, request{verb: Create, of: Ref{Resource: accessReviews.Resource}, body: string(body)})
	return err == nil && answer.Status.Allowed, err
}

// A request is a question as it is sent. None changes anything in the cluster.
type request struct {
	verb                     Verb
	of                       Ref
	subresource, query, body string
	key                      any // of a thing in an Outside, whose type is that Outside's
}

type reply struct {
	body  []byte
	state any // of a thing in an Outside
	err   error
}

// A fetch gets a reply.
type fetch func(context.Context, *Handle) reply

// An inquiry is the questions of the passes that lead to one plan.
type inquiry struct {
	replies map[request]reply
	open    map[request]fetch
	began   time.Time // when the first of the replies was asked for
}

var errNotAskedYet = errors.New("the question has not been put yet")

// askDeclared panics on an undeclared question, which fails the pass with the reason.
func askDeclared[A any](v View, r request) (*A, error) {
	if err := v.pass.handle.uses.check(r.verb, r.of.Resource, r.subresource); err != nil {
		panic(err)
	}
	return ask[A](v, r)
}

// put returns the reply to a question, or notes that it has to be fetched.
func (i *inquiry) put(r request, how fetch) reply {
	if known, asked := i.replies[r]; asked {
		return known
	}
	if i.open == nil {
		i.open = map[request]fetch{}
	}
	i.open[r] = how
	return reply{err: errNotAskedYet}
}

func ask[A any](v View, r request) (*A, error) {
	known := v.pass.inquiry.put(r, func(ctx context.Context, h *Handle) reply {
		fetch := h.client.fetch
		if r.verb == listVerb {
			fetch = h.client.fetchList
		}
		body, err := fetch(ctx, r)
		return reply{body: body, err: err}
	})
	if known.err != nil {
		return nil, known.err
	}
	answer := new(A)
	err := quantity.CheckJSON(known.body, reflect.TypeOf(answer))
	if err == nil {
		err = json.Unmarshal(known.body, answer)
	}
	if err != nil {
		return nil, fmt.Errorf("the answer of %s is malformed: %w", r.of.Resource, err)
	}
	return answer, nil
}

// pursue puts the open questions, and returns the inquiry for the next pass.
func (i inquiry) pursue(ctx context.Context, h *Handle) inquiry {
	next := inquiry{replies: map[request]reply{}, began: cmp.Or(i.began, time.Now())}
	maps.Copy(next.replies, i.replies)
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
		slots  = make(chan struct{}, widestWave)
	)
	for r, fetch := range i.open {
		slots <- struct{}{}
		asking.Go(func() {
			fetched := fetch(ctx, h)
			<-slots
			mu.Lock()
			defer mu.Unlock()
			next.replies[r] = fetched
		})
	}
	asking.Wait()
	return next
}

// errQuestionFailed brings a retry. It is routine, because the plan has heard the cause and tells it.
var errQuestionFailed = fmt.Errorf("%w: a question failed", errCacheBehind)

func (i inquiry) err() (err error) {
	for asked, r := range i.replies {
		switch system := asked.of.Resource; {
		case r.err == nil:
		case system.Group == outsideGroup:
			return fmt.Errorf("looking at %s: %w", system.Resource, r.err)
		default:
			err = errQuestionFailed
		}
	}
	return err
}

// inquire parks a task until its questions are answered, and leaves the worker free.
func (r *reconciler[T]) inquire(ctx context.Context, t *task, i inquiry, o occasion) {
	release := r.queue.hold(t)
	r.aside.Go(func() {
		t.inquiry = i.pursue(ctx, r.handle)
		r.queue.add(t.id, o.trigger == trace.Resync, o.causes...)
		release()
	})
}
