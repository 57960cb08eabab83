package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
	"github.com/setpoint/setpoint/internal/engine/queue"
)

// A plan must not block, so it gets no answer the first time that it asks the server, or a system outside the cluster.
// That plan is dropped, the answers are fetched in the background, and the object is planned again with them.

// A question is a request that changes nothing.
type question struct {
	verb object.Verb
	apiclient.Query
	outsideKey any // names a thing in an outside system, and has that system's key type
}

type reply struct {
	body  []byte
	state any // of a thing in an outside system
	err   error
}

// An Answer is the reply to a question, given in advance to an evaluation.
type Answer struct {
	question question
	reply    reply
}

// A fetch gets a reply.
type fetch func(context.Context, *Handle) reply

// questions are those of the reconciles that lead to one plan.
type questions struct {
	replies map[question]reply
	open    map[question]fetch
	began   time.Time // when the first of the replies was asked for
}

var errNotAskedYet = errors.New("the question has not been sent yet")

// Ask returns the JSON with which the server answers a query. It panics if the controller has not declared the verb,
// which fails the reconcile with the reason.
func (p *Reconcile) Ask(verb object.Verb, query apiclient.Query) ([]byte, error) {
	if err := p.handle.uses.Check(verb, query.Of.Resource, query.Subresource); err != nil {
		panic(err)
	}
	return p.ask(verb, query)
}

// AskDiscovery returns the JSON of a group version's APIResourceList, which needs no declaration and no rights.
func (p *Reconcile) AskDiscovery(version schema.GroupVersion) ([]byte, error) {
	root := object.Resource{GroupVersionResource: version.WithResource("")}
	return p.ask(object.Get, apiclient.Query{Of: object.Ref{Resource: root}})
}

func (p *Reconcile) ask(verb object.Verb, query apiclient.Query) ([]byte, error) {
	known := p.questions.put(question{verb: verb, Query: query}, func(ctx context.Context, h *Handle) (r reply) {
		if verb == object.List {
			r.body, r.err = h.client.QueryList(ctx, query)
		} else {
			r.body, r.err = h.client.Query(ctx, query)
		}
		return r
	})
	return known.body, known.err
}

// Decode decodes what Ask returns.
func Decode[A any](of object.Resource, body []byte, err error) (*A, error) {
	if err != nil {
		return nil, err
	}
	answer := new(A)
	err = quantity.CheckJSON(body, reflect.TypeOf(answer))
	if err == nil {
		err = json.Unmarshal(body, answer)
	}
	if err != nil {
		return nil, fmt.Errorf("the answer of %s is malformed: %w", of, err)
	}
	return answer, nil
}

// put returns the reply to a question, or notes that it has to be fetched.
func (q *questions) put(r question, how fetch) reply {
	if known, asked := q.replies[r]; asked {
		return known
	}
	if q.open == nil {
		q.open = map[question]fetch{}
	}
	q.open[r] = how
	return reply{err: errNotAskedYet}
}

// fetchAll sends the open questions, and returns all replies so far for the next reconcile.
func (q questions) fetchAll(ctx context.Context, h *Handle) questions {
	next := questions{replies: map[question]reply{}, began: cmp.Or(q.began, time.Now())}
	maps.Copy(next.replies, q.replies)
	var (
		asking sync.WaitGroup
		mu     sync.Mutex // guards next.replies
		slots  = make(chan struct{}, maxWave)
	)
	for r, fetch := range q.open {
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

// errQuestionFailed brings a retry. It is routine, because the plan has been given the cause and reports it.
var errQuestionFailed = fmt.Errorf("%w: a question failed", apiclient.ErrCacheBehind)

func (q questions) err() (err error) {
	for asked, r := range q.replies {
		switch system := asked.Of.Resource; {
		case r.err == nil:
		case system.Group == outsideGroup:
			return fmt.Errorf("looking at %s: %w", system.Resource, r.err)
		default:
			err = errQuestionFailed
		}
	}
	return err
}

// fetchAnswers holds a task until its questions are answered, and leaves the worker free. The hold also hands the
// task's state to the background goroutine, so the caller must not touch it again.
func (r *reconciler) fetchAnswers(ctx context.Context, t *task, q questions, reason queue.Reason) {
	release := r.queue.Hold(t)
	r.background.Go(func() {
		t.State.questions = q.fetchAll(ctx, r.handle)
		r.queue.Add(t.Key, reason.Trigger == trace.Resync, reason.Causes...)
		release()
	})
}
