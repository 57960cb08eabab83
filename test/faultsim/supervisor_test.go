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

// A supervisor keeps replicas of the controllers running, and injects faults into them.
//
// Its fields are atomic, or are set before the first replica starts. It takes the locks of the network and of the
// world one at a time, and never holds one during a request.
type supervisor struct {
	*network
	model *model
	// fewKinds hides the kinds that the simulation does not use from the garbage collector, which halves the time of
	// a run.
	fewKinds bool

	leader    atomic.Pointer[replica] // the replica that last wrote the Lease
	forbidden atomic.Bool
	ended     chan struct{}
}

// A replica stands for one process.
type replica struct {
	exit      chan struct{}
	terminate func()
	// A replica that is cutOff can send no request. One that is muted only cannot reach the Lease.
	dead, cutOff, muted atomic.Bool
}

func (r *replica) kill() {
	r.dead.Store(true)
	r.terminate()
}

// launch runs the simulated nodes without faults, and all other controllers in two replicas.
func (s *supervisor) launch(config cluster.Control, runners []control.Runner) (stop func()) {
	var ofNodes, ofReplicas []control.Runner
	for _, runner := range runners {
		if id, _ := runner.Describe(); id.Component == simulated.Account {
			ofNodes = append(ofNodes, runner)
		} else {
			ofReplicas = append(ofReplicas, runner)
		}
	}
	stopNodes := intercepted(config, withoutEvents).Start(ofNodes...)
	config.Local, config.FastPath = nil, nil
	stopReplicas := s.supervise(2, func(r *replica) func() { return s.startControllers(config, ofReplicas, r) })
	return func() { stopReplicas(); stopNodes() }
}

// supervise starts each replica again soon after it has ended.
func (s *supervisor) supervise(replicas int, start func(*replica) (stop func())) (stop func()) {
	s.ended = make(chan struct{})
	var supervising sync.WaitGroup
	for range replicas {
		supervising.Go(func() {
			for s.runReplica(start) {
				sleep(s.within(5 * time.Second))
			}
		})
	}
	return func() {
		close(s.ended)
		supervising.Wait()
		s.inFlight.Wait()
	}
}

// runReplica runs one replica until it exits, and reports whether it should be restarted.
func (s *supervisor) runReplica(start func(*replica) (stop func())) bool {
	r := &replica{exit: make(chan struct{})}
	r.terminate = sync.OnceFunc(func() { close(r.exit) })
	defer start(r)()
	select {
	case <-r.exit:
		return true
	case <-s.ended:
		return false
	}
}

func (s *supervisor) startControllers(config cluster.Control, runners []control.Runner, r *replica) (stop func()) {
	candidate := &leaderelection.Candidate{Lease: builtin.ManagerLease}
	config.Settings = maps.Clone(config.Settings)
	for name, settings := range config.Settings {
		settings.Election, settings.Workers = candidate, 4
		config.Settings[name] = settings
	}
	return intercepted(config, func(request faults.Request) (*http.Response, error) { return s.send(r, request) }).
		Start(runners...)
}

func intercepted(config cluster.Control, interceptor faults.Interceptor) cluster.Control {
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

// withoutEvents drops writes of Events, which saves a third of the time of a run. No invariant is about Events.
func withoutEvents(r faults.Request) (*http.Response, error) {
	if r.Resource == "events" && r.Raw.Method != http.MethodGet {
		return faults.Refuse(apierrors.NewNotFound(schema.GroupResource{}, ""))
	}
	return r.Send()
}

func discoveryOfFew(path string) (*http.Response, error) {
	list := discoveryv2.APIGroupDiscoveryList{}
	for group, kinds := range map[string][]string{
		"":      {"Pod", "Node"},
		"batch": {"Job"},
		"apps":  {"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision"},
	} {
		version := discoveryv2.APIVersionDiscovery{Version: "v1"}
		for _, kind := range kinds {
			version.Resources = append(version.Resources, discoveryv2.APIResourceDiscovery{
				Resource: strings.ToLower(kind) + "s", ResponseKind: &metav1.GroupVersionKind{Kind: kind},
				Verbs: []string{"list", "watch", "delete"},
				Scope: map[bool]discoveryv2.ResourceScope{
					true:  discoveryv2.ScopeCluster,
					false: discoveryv2.ScopeNamespace,
				}[kind == "Node"],
			})
		}
		if (group == "") == (path == "/api") {
			list.Items = append(list.Items, discoveryv2.APIGroupDiscovery{
				ObjectMeta: metav1.ObjectMeta{Name: group},
				Versions:   []discoveryv2.APIVersionDiscovery{version},
			})
		}
	}
	body, err := json.Marshal(list)
	response := jsonResponse(string(body))
	response.Header.Set("Content-Type", discovery.AcceptV2)
	return response, err
}

func (s *supervisor) send(from *replica, r faults.Request) (*http.Response, error) {
	if r.Resource == "events" {
		return withoutEvents(r)
	}
	if s.fewKinds && !r.IsResourceRequest {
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
	if r.Writes() && s.forbidden.Load() {
		s.model.report("in a settled cluster, %s wants to %s %s", r.Controller, r.Verb, r.Path)
	}
	toServer := r.Send
	r.Send = func() (*http.Response, error) {
		protected := r.Controller == "garbagecollector" && r.Verb == "delete" && s.model.isProtected(r.Resource, r.Name)
		response, err := toServer()
		switch {
		case err != nil:
		case slices.Contains([]int{http.StatusBadRequest, http.StatusUnprocessableEntity}, response.StatusCode) ||
			r.DeniedByRBAC(response):
			s.model.report("the server refused %s %s from %s: %q", r.Verb, r.Path, r.Controller,
				strings.ToValidUTF8(string(faults.Peek(response)), ""))
		case response.StatusCode >= http.StatusMultipleChoices:
		case protected:
			s.model.report("%s was collected, though it has a live owner or none", r.Path)
		case isElection && r.Raw.Method != http.MethodGet:
			if s.leader.Swap(from) != from {
				s.model.note("another replica leads")
			}
		}
		return response, err
	}
	return s.carry(r, func() { s.model.note("the leader crashes"); from.kill() })
}

// startFaults begins to inject faults into the network and into the leader, until stopFaults is called.
func (s *supervisor) startFaults() (stopFaults func()) {
	s.faulty.Store(true)
	stopped := make(chan struct{})
	wait := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-stopped:
			return false
		}
	}
	during := func(what string, fault *atomic.Bool) {
		s.model.note(what)
		fault.Store(true)
		wait(s.within(30 * time.Second))
		fault.Store(false)
	}
	var faulty sync.WaitGroup
	faulty.Go(func() {
		for wait(s.within(40 * time.Second)) {
			switch leader, fault := s.leader.Load(), s.upTo(5); {
			case leader == nil:
			case fault == 0:
				s.model.note("the leader is killed")
				leader.kill()
			case fault == 1:
				during("the leader is cut off", &leader.cutOff)
			case fault == 2:
				during("the leader's requests for the Lease hang", &leader.muted)
			default:
				s.model.note("the leader is told to stop")
				leader.terminate()
			}
		}
	})
	return func() {
		close(stopped)
		faulty.Wait()
		s.faulty.Store(false)
		s.model.note("the faults have ended")
	}
}

func (s *supervisor) forbidWrites() { s.forbidden.Store(true) }

func (s *supervisor) replaceLeader() { s.leader.Load().terminate() }

func (s *supervisor) hasLeader() bool {
	select {
	case <-s.leader.Load().exit:
		return false
	default:
		return true
	}
}
