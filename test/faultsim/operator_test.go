package faultsim_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// This simulation runs an operator that is written as docs/writing-controllers.md says, with only the public API. For
// each Disk it keeps a ConfigMap, with Ensure, and a volume in a cloud, with an Outside and a finalizer.

func TestOperatorUnderFaults(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			if broken, history := simulateOperator(t, seed, intact); len(broken) > 0 {
				t.Errorf("%s\nRun it again with: go test ./test/faultsim -run TestOperatorUnderFaults -seed %d "+
					"-seeds 1 -count 20\n%s",
					strings.Join(broken, "\n"), seed, history)
			}
		})
	}
}

func TestTheOperatorChecksDetectSabotage(t *testing.T) {
	for without, want := range map[sabotage]string{
		noPrecondition: "the user's own ConfigMap", noErrors: "has outlived its Disk",
	} {
		t.Run(string(without), func(t *testing.T) {
			t.Parallel()
			const maxSeeds = 400
			for seed := range maxSeeds {
				if broken, _ := simulateOperator(t, seed, without); len(broken) > 0 && strings.Contains(broken[0], want) {
					t.Logf("seed %d: %s", seed, broken[0])
					return
				}
			}
			t.Errorf("%d runs found no violation", maxSeeds)
		})
	}
}

type Disk struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Size int `json:"size"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

func (d *Disk) DeepCopyObject() runtime.Object {
	copied := *d
	d.DeepCopyInto(&copied.ObjectMeta)
	copied.Status.Conditions = slices.Clone(d.Status.Conditions)
	return &copied
}

var (
	disks      = control.Namespaced[*Disk](schema.GroupVersion{Group: "example.com", Version: "v1"}, "disks")
	configMaps = control.Namespaced[*corev1.ConfigMap](corev1.SchemeGroupVersion, "configmaps")
)

const (
	diskFinalizer  = "example.com/volume"
	diskDefinition = `{"metadata": {"name": "disks.example.com"}, "spec": {"group": "example.com", "scope": "Namespaced",
		"names": {"kind": "Disk", "plural": "disks"}, "versions": [{"name": "v1", "served": true, "storage": true,
		"subresources": {"status": {}},
		"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`
)

// A volumeID names a volume after its Disk.
type volumeID struct {
	name string
	uid  types.UID
}

// dataFor returns a ConfigMap's data. One key exists only for even sizes, so that removing a key is tested too.
func dataFor(size int) map[string]string {
	data := map[string]string{"size": fmt.Sprint(size)}
	if size%2 == 0 {
		data["even"] = "true"
	}
	return data
}

func diskController(cloud cloudClient) control.Runner {
	volumes := control.Outside[volumeID, int]{Name: "volumes", Look: cloud.size, Recheck: 20 * time.Second}
	resize := func(id volumeID, size int) control.Write {
		return volumes.Change(fmt.Sprint("resize to ", size), func(ctx context.Context) error {
			return cloud.resize(ctx, id, size)
		})
	}
	plan := func(v control.View, d *Disk) (p control.Plan[*Disk]) {
		id, held := volumeID{d.Name, d.UID}, slices.Contains(d.Finalizers, diskFinalizer)
		if !held {
			if d.DeletionTimestamp == nil {
				p.Add(disks.AddFinalizer(d, diskFinalizer))
			}
			return p
		}
		size, err := volumes.See(v, id)
		switch {
		case err != nil:
		case d.DeletionTimestamp == nil && size != d.Spec.Size:
			p.Add(resize(id, d.Spec.Size).Provided(control.Alive(disks.Ref(d))))
		case d.DeletionTimestamp != nil && size > 0:
			p.Add(resize(id, 0))
		case d.DeletionTimestamp != nil:
			p.Add(disks.RemoveFinalizer(d, diskFinalizer))
		}
		if d.DeletionTimestamp != nil {
			return p
		}
		p.Add(configMaps.Ensure(v, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name, OwnerReferences: disks.ControlledBy(d)},
			Data:       dataFor(d.Spec.Size),
		})...)
		// Only a reconcile after a failure makes this lookup, which tests a lookup that is new at that point.
		if len(v.Failures()) > 0 {
			if _, lookErr := volumes.See(v, volumeID{name: "the cloud's health"}); lookErr != nil {
				err = lookErr
			}
		}
		ready := control.Condition("Ready", err == nil && len(p.Writes) == 0, "Planned", "")
		if err != nil {
			ready.Message = err.Error()
		}
		p.Status = &Disk{}
		p.Status.Status.Conditions = []metav1.Condition{ready}
		return p
	}
	return control.Controller[*Disk]{
		Identity: control.Identity{Name: "disk"}, For: disks, Plan: plan,
		Uses: []control.Access{disks.Read(control.Patch), configMaps.Own(), volumes.Use()},
	}
}

var errCloud = errors.New("the cloud has failed")

// A cloudClient is one replica's client for the cloud. Its calls get the same faults as API requests.
type cloudClient struct {
	*supervisor
	from      *replica
	diskUsers *diskUsers
}

func (c cloudClient) call(ctx context.Context, isChange bool, do func()) error {
	switch {
	case ctx.Err() != nil || c.from.dead.Load() || c.happens(c.dropped):
		return errCloud
	case isChange && c.happens(c.unanswered):
		do()
		return errCloud
	case isChange && c.happens(3*c.late): // Changes are rarer than requests, so the rate is higher.
		delay := c.within(longestDelay)
		c.inFlight.Go(func() { sleep(delay); do() })
		if c.without == noErrors {
			return nil
		}
		return errCloud
	}
	do()
	if isChange && c.happens(5*c.crashes) {
		c.model.note("the leader crashes")
		c.from.kill()
		return errCloud
	}
	if c.happens(c.slow) { // The response is stale when it arrives.
		select {
		case <-time.After(c.within(2 * longestDelay)):
		case <-ctx.Done():
			return errCloud
		}
	}
	return nil
}

// size is 0 for a volume that does not exist.
func (c cloudClient) size(ctx context.Context, id volumeID) (size int, err error) {
	err = c.call(ctx, false, func() { size = c.diskUsers.sizeOf(id) })
	return size, err
}

func (c cloudClient) resize(ctx context.Context, id volumeID, size int) error {
	if c.forbidden.Load() {
		c.model.report("in a settled cluster, the operator wants to resize %s", id.name)
	}
	return c.call(ctx, true, func() { c.diskUsers.resize(id, size) })
}

// startOperator runs one replica.
func (s *supervisor) startOperator(config *rest.Config, opts control.Options, model *diskUsers, r *replica) (stop func()) {
	chain := &faults.Chain{}
	chain.Add(func(request faults.Request) (*http.Response, error) { return s.send(r, request) })
	config = rest.CopyConfig(config)
	config.Transport = chain.Before(config.Transport, "disk")
	if opts.Lease.Name == "" {
		s.leader.Store(r)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		defer r.terminate()
		if err := control.Run(ctx, config, opts, diskController(cloudClient{s, r, model})); err != nil {
			s.model.note("a replica does not start: " + err.Error())
		}
	})
	return func() { cancel(); running.Wait() }
}

func simulateOperator(t *testing.T, seed int, without sabotage) (broken []string, history string) {
	defer func() {
		if cause := recover(); cause != nil { // synctest reports a leaked goroutine by a panic.
			broken = append(broken, fmt.Sprint(cause))
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		quiet := slog.New(slog.DiscardHandler)
		c, err := cluster.Start(t.Context(), cluster.Options{Controllers: []string{"garbagecollector"}, Log: quiet})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		w := newModel()
		u := newUser(t, c.Config(), w, rand.New(rand.NewPCG(uint64(seed), 1)))
		u.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", diskDefinition)
		sleep(3 * time.Second)
		model := newDiskUsers(u)
		defer model.follow(c.Config())()

		s := &supervisor{model: w, network: newNetwork(seed, without)}
		opts, replicas := control.Options{Log: quiet, Lease: builtin.ManagerLease}, 2
		if seed%3 == 2 {
			opts.Lease, replicas = types.NamespacedName{}, 1
		}
		defer s.supervise(replicas, func(r *replica) func() { return s.startOperator(c.Config(), opts, model, r) })()
		sleep(time.Second)
		stopFaults := s.startFaults()
		model.act()
		stopFaults()
		converges(w, s, model.unsettled)
		broken, history = w.verdict()
	})
	return broken, history
}
