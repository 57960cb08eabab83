package faultsim_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// A fleet keeps the replicas of the controllers running, as a supervisor would.
type fleet struct {
	*weather
	world *world
	// fewKinds hides the kinds that no storm touches from the garbage collector, which halves a storm's time.
	fewKinds bool

	leader    atomic.Pointer[replica] // the last to have written the Lease
	forbidden atomic.Bool
	ended     chan struct{}
}

// A replica is one process.
type replica struct {
	exit                chan struct{}
	terminate           func()
	dead, cutOff, muted atomic.Bool // muted is cut off from the Lease alone
}

func (r *replica) kill() {
	r.dead.Store(true)
	r.terminate()
}

// launch runs the nodes undisturbed, and all else in the replicas.
func (f *fleet) launch(config cluster.Control, runners []control.Runner) (stop func()) {
	var ofNodes, ofReplicas []control.Runner
	for _, runner := range runners {
		if id, _ := runner.Describe(); id.Component == simulated.Account {
			ofNodes = append(ofNodes, runner)
		} else {
			ofReplicas = append(ofReplicas, runner)
		}
	}
	stopNodes := through(config, withoutEvents).Start(ofNodes...)
	config.Local, config.FastPath = nil, nil
	stopReplicas := f.supervise(2, func(r *replica) func() { return f.startControllers(config, ofReplicas, r) })
	return func() { stopReplicas(); stopNodes() }
}

// supervise starts each replica again soon after it has ended.
func (f *fleet) supervise(replicas int, start func(*replica) (stop func())) (stop func()) {
	f.ended = make(chan struct{})
	var supervising sync.WaitGroup
	for range replicas {
		supervising.Go(func() {
			for f.runReplica(start) {
				pass(f.within(5 * time.Second))
			}
		})
	}
	return func() {
		close(f.ended)
		supervising.Wait()
		f.aloft.Wait()
	}
}

// runReplica reports whether another is wanted.
func (f *fleet) runReplica(start func(*replica) (stop func())) bool {
	r := &replica{exit: make(chan struct{})}
	r.terminate = sync.OnceFunc(func() { close(r.exit) })
	defer start(r)()
	select {
	case <-r.exit:
		return true
	case <-f.ended:
		return false
	}
}

func (f *fleet) startControllers(config cluster.Control, runners []control.Runner, r *replica) (stop func()) {
	candidate := &leaderelection.Candidate{Lease: builtin.ManagerLease}
	config.Settings = maps.Clone(config.Settings)
	for name, settings := range config.Settings {
		settings.Election, settings.Workers = candidate, 4
		config.Settings[name] = settings
	}
	return through(config, func(request faults.Request) (*http.Response, error) { return f.send(r, request) }).Start(runners...)
}

func through(config cluster.Control, interceptor faults.Interceptor) cluster.Control {
	chain, writer := &faults.Chain{}, config.Writer
	chain.Add(interceptor)
	wrap := func(client *rest.Config, controller string) *rest.Config {
		client = rest.CopyConfig(client)
		client.Transport = chain.Before(client.Transport, controller)
		return client
	}
	config.Reader = wrap(config.Reader, "")
	config.Writer = func(controller, component string) *rest.Config {
		return wrap(writer(controller, component), controller)
	}
	return config
}

// withoutEvents saves a third of a storm's time. No rule is about events.
func withoutEvents(r faults.Request) (*http.Response, error) {
	if r.Resource == "events" && r.Raw.Method != http.MethodGet {
		return faults.Refuse(apierrors.NewNotFound(schema.GroupResource{}, ""))
	}
	return r.Send()
}

func discoveryOfFew(path string) (*http.Response, error) {
	list := discoveryv2.APIGroupDiscoveryList{}
	for group, kinds := range map[string][]string{"": {"Pod", "Node"}, "batch": {"Job"}, "apps": {"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision"}} {
		version := discoveryv2.APIVersionDiscovery{Version: "v1"}
		for _, kind := range kinds {
			version.Resources = append(version.Resources, discoveryv2.APIResourceDiscovery{
				Resource: strings.ToLower(kind) + "s", ResponseKind: &metav1.GroupVersionKind{Kind: kind}, Verbs: []string{"list", "watch", "delete"},
				Scope: map[bool]discoveryv2.ResourceScope{true: discoveryv2.ScopeCluster, false: discoveryv2.ScopeNamespace}[kind == "Node"],
			})
		}
		if (group == "") == (path == "/api") {
			list.Items = append(list.Items, discoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: group}, Versions: []discoveryv2.APIVersionDiscovery{version}})
		}
	}
	body, err := json.Marshal(list)
	response := answer(string(body))
	response.Header.Set("Content-Type", discovery.AcceptV2)
	return response, err
}

func (f *fleet) send(from *replica, r faults.Request) (*http.Response, error) {
	if r.Resource == "events" {
		return withoutEvents(r)
	}
	if f.fewKinds && !r.IsResourceRequest {
		return discoveryOfFew(r.Path)
	}
	isElection := r.Resource == "leases" && r.Namespace == builtin.ManagerLease.Namespace
	if from.dead.Load() || from.cutOff.Load() {
		return nil, faults.ErrLost
	}
	if from.muted.Load() && isElection {
		<-r.Raw.Context().Done()
		return nil, r.Raw.Context().Err()
	}
	if r.Writes() && f.forbidden.Load() {
		f.world.report("in a settled world, %s wants to %s %s", r.Controller, r.Verb, r.Path)
	}
	toServer := r.Send
	r.Send = func() (*http.Response, error) {
		protected := r.Controller == "garbagecollector" && r.Verb == "delete" && f.world.isProtected(r.Resource, r.Name)
		response, err := toServer()
		switch {
		case err != nil:
		case slices.Contains([]int{http.StatusBadRequest, http.StatusUnprocessableEntity}, response.StatusCode) || r.DeniedByRBAC(response):
			f.world.report("the server refused %s %s from %s: %q", r.Verb, r.Path, r.Controller, strings.ToValidUTF8(string(faults.Peek(response)), ""))
		case response.StatusCode >= http.StatusMultipleChoices:
		case protected:
			f.world.report("%s was collected, though it has a live owner or none", r.Path)
		case isElection && r.Raw.Method != http.MethodGet:
			if f.leader.Swap(from) != from {
				f.world.note("another replica leads")
			}
		}
		return response, err
	}
	return f.carry(r, func() { f.world.note("the leader crashes"); from.kill() })
}

// rage begins the storm.
func (f *fleet) rage() (calm func()) {
	f.raging.Store(true)
	calmed := make(chan struct{})
	wait := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-calmed:
			return false
		}
	}
	during := func(what string, fault *atomic.Bool) {
		f.world.note(what)
		fault.Store(true)
		wait(f.within(30 * time.Second))
		fault.Store(false)
	}
	var raging sync.WaitGroup
	raging.Go(func() {
		for wait(f.within(40 * time.Second)) {
			switch leader, fate := f.leader.Load(), f.upTo(5); {
			case leader == nil:
			case fate == 0:
				f.world.note("the leader is killed")
				leader.kill()
			case fate == 1:
				during("the leader is cut off", &leader.cutOff)
			case fate == 2:
				during("the leader's requests for the Lease hang", &leader.muted)
			default:
				f.world.note("the leader is told to stop")
				leader.terminate()
			}
		}
	})
	return func() {
		close(calmed)
		raging.Wait()
		f.raging.Store(false)
		f.world.note("the storm is over")
	}
}

func (f *fleet) forbidWrites() { f.forbidden.Store(true) }

func (f *fleet) replaceLeader() { f.leader.Load().terminate() }

func (f *fleet) hasLeader() bool {
	select {
	case <-f.leader.Load().exit:
		return false
	default:
		return true
	}
}
