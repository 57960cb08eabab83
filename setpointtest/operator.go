package setpointtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testkit/settle"
)

// An Operator is a program under test. Faults touch its requests, and Settle waits for it.
type Operator struct {
	c      *Cluster
	user   string
	groups []string
	run    func(context.Context, *rest.Config) error

	// current holds the running life, or nil. Receiving from it locks the operator, and sending unlocks it. A
	// goroutine that waits for a mutex would keep virtual time from advancing.
	current chan *instance
}

// An instance is one call of an operator's function, which stands for one process from its start to its end.
type instance struct {
	stop    context.CancelFunc
	passes  *settle.Reconciles
	crashed atomic.Bool

	up     chan struct{} // closed when it first watches, or serves webhooks
	markUp func()
	ended  chan struct{}
}

type instanceKey struct{}

// StartOperator calls run in the background until the test ends, and again after each restart. Run must
// return once its context has ended, and not before. State that it keeps outside itself survives a crash.
//
// As is "NAMESPACE/NAME" of a ServiceAccount, and a right that it lacks fails the test. With "" the
// operator is an administrator.
//
// Settle knows the reconciles of control.Run, and of a manager that crtest starts. Of any other operator
// it sees only the writes. It learns of reconciles through config.Transport, so add to that with config.Wrap, and
// do not replace it.
func (c *Cluster) StartOperator(as string, run func(ctx context.Context, config *rest.Config) error) *Operator {
	c.t.Helper()
	o := &Operator{c: c, user: "operator", groups: []string{user.SystemPrivilegedGroup}, run: run, current: make(chan *instance, 1)}
	if as != "" {
		namespace, name, _ := strings.Cut(as, "/")
		if name == "" {
			c.t.Fatalf("the operator cannot run as %q: give NAMESPACE/NAME of a ServiceAccount", as)
		}
		if _, err := c.named(namespace+"/serviceaccount/"+name).Get(context.Background(), name,
			metav1.GetOptions{}); err != nil {
			c.t.Fatalf("the operator cannot run as %q: apply that ServiceAccount first: %v", as, err)
		}
		o.user, o.groups = serviceaccount.MakeUsername(namespace, name), serviceaccount.MakeGroupNames(namespace)
	}
	c.sweep.operators = append(c.sweep.operators, o.user)
	o.current <- nil
	c.atFinish = append(c.atFinish, func() { o.replace(nil) })
	o.Restart()
	return o
}

// Stop ends the operator as SIGTERM would, and waits for it.
func (o *Operator) Stop() {
	o.c.t.Helper()
	o.replace(nil)
	o.c.wait(0)
}

// Restart stops the operator if it runs, and starts it afresh.
func (o *Operator) Restart() {
	o.c.t.Helper()
	next := o.replace(o.begin)
	select {
	case <-next.up:
	case <-next.ended:
	case <-time.After(o.c.clock.quiet): // it may not watch at all
	}
	o.c.wait(0)
}

// replace ends the current life, and then calls begin unless that is nil.
func (o *Operator) replace(begin func() *instance) (next *instance) {
	if last := <-o.current; last != nil {
		o.end(last)
	}
	if begin != nil {
		next = begin()
	}
	o.current <- next
	return next
}

// stopTimeout outlasts a manager's own time to shut down.
const stopTimeout = time.Minute

func (o *Operator) end(l *instance) {
	l.stop()
	select {
	case <-l.ended:
	case <-time.After(stopTimeout):
		if !l.crashed.Load() {
			o.c.tracker.AddFailure(fmt.Sprintf("%s still runs, %v after its context has ended", o.user, stopTimeout), true)
		}
	}
	l.crashed.Store(true) // whatever it has left behind must not write
	l.passes.Forget()
}

func (o *Operator) begin() *instance {
	l := &instance{passes: o.c.tracker.NewReconciles(o.user), up: make(chan struct{}), ended: make(chan struct{})}
	l.markUp = sync.OnceFunc(func() { close(l.up) })
	ctx := logr.NewContextWithSlogLogger(context.WithValue(context.Background(), instanceKey{}, l), o.c.log)
	ctx, l.stop = context.WithCancel(ctx)
	config := o.c.cluster.InProcess(o.user, o.groups...)
	config.Transport = &engine.ObservedTransport{RoundTripper: o.connect(l, config.Transport), Observer: l.passes}
	go func() {
		defer close(l.ended)
		if err := o.run(ctx, config); ctx.Err() == nil {
			o.c.tracker.AddFailure(fmt.Sprintf("%s has stopped by itself, with the error: %v", o.user, err), true)
		}
	}()
	return l
}

// errCrash, from an interceptor, ends the operator's process at that request.
var errCrash = errors.New("the operator has crashed")

func (o *Operator) connect(l *instance, server http.RoundTripper) http.RoundTripper {
	var own faults.Chain
	own.Add(func(r faults.Request) (*http.Response, error) {
		if l.crashed.Load() {
			if r.Resource == "events" { // client-go's recorder would complain on stderr, and try again
				runtime.Goexit()
			}
			return nil, errCrash
		}
		if r.Verb == "watch" {
			l.markUp()
		}
		response, err := r.Send()
		if err == nil && r.DeniedByRBAC(response) {
			o.c.tracker.AddFailure(missingRule(o.user, r), false) // the next requests often lack rights too
		}
		if errors.Is(err, errCrash) {
			o.crash(l)
			runtime.Goexit() // a process that has crashed handles no error
		}
		return response, err
	})
	return own.Before(o.c.faults.Before(server, o.user), o.user)
}

// crash restarts the operator, unless the test has stopped or restarted it meanwhile.
func (o *Operator) crash(l *instance) {
	l.crashed.Store(true)
	l.stop()
	l.passes.Began("the restart after a crash")
	go func() {
		current := <-o.current
		if current == l {
			o.end(l)
			current = o.begin()
		}
		o.current <- current
	}()
}

func missingRule(user string, r faults.Request) string {
	where := "cluster-wide"
	if r.Namespace != "" {
		where = "in the namespace " + r.Namespace
	}
	return fmt.Sprintf("%s lacks this RBAC rule %s: {apiGroups: [%q], resources: [%s], verbs: [%s]}", user, where,
		r.APIGroup, r.FullResource(), r.Verb)
}
