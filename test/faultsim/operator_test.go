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

// These storms run an operator that is written as docs/writing-controllers.md says, with the public API alone.
// It keeps, for each Disk, a ConfigMap by Ensure and a volume in a cloud by an Outside and a finalizer.

func TestOperatorStorms(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			if broken, history := operatorStorm(t, seed, intact); len(broken) > 0 {
				t.Errorf("%s\nRun it again with: go test ./test/faultsim -run TestOperatorStorms -seed %d -seeds 1 -count 20\n%s",
					strings.Join(broken, "\n"), seed, history)
			}
		})
	}
}

func TestTheOperatorChecksBite(t *testing.T) {
	for without, want := range map[sabotage]string{noPrecondition: "the user's own ConfigMap", noErrors: "has outlived its Disk"} {
		t.Run(string(without), func(t *testing.T) {
			t.Parallel()
			const patience = 400
			for seed := range patience {
				if broken, _ := operatorStorm(t, seed, without); len(broken) > 0 && strings.Contains(broken[0], want) {
					t.Logf("seed %d: %s", seed, broken[0])
					return
				}
			}
			t.Errorf("%d storms found nothing", patience)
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
		"names": {"kind": "Disk", "plural": "disks"}, "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
		"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`
)

// A volumeID names a volume after its Disk.
type volumeID struct {
	name string
	uid  types.UID
}

// dataFor has a key that comes and goes.
func dataFor(size int) map[string]string {
	data := map[string]string{"size": fmt.Sprint(size)}
	if size%2 == 0 {
		data["even"] = "true"
	}
	return data
}

func diskController(sky cloudClient) control.Runner {
	volumes := control.Outside[volumeID, int]{Name: "volumes", Look: sky.size, Recheck: 20 * time.Second}
	resize := func(id volumeID, size int) control.Write {
		return volumes.Change(fmt.Sprint("resize to ", size), func(ctx context.Context) error { return sky.resize(ctx, id, size) })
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
		if len(v.Failures()) > 0 { // a question that only the plan after a failure asks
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

// A cloudClient is one replica's way to the cloud. It suffers what requests do.
type cloudClient struct {
	*fleet
	from    *replica
	tenants *tenants
}

func (c cloudClient) call(ctx context.Context, isChange bool, do func()) error {
	switch {
	case ctx.Err() != nil || c.from.dead.Load() || c.strikes(c.dropped):
		return errCloud
	case isChange && c.strikes(c.unanswered):
		do()
		return errCloud
	case isChange && c.strikes(3*c.late): // a change is rarer than a request
		delay := c.within(longestDelay)
		c.aloft.Go(func() { pass(delay); do() })
		if c.without == noErrors {
			return nil
		}
		return errCloud
	}
	do()
	if isChange && c.strikes(5*c.crashes) {
		c.world.note("the leader crashes")
		c.from.kill()
		return errCloud
	}
	if c.strikes(c.slow) { // the answer is old by the time that it arrives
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
	err = c.call(ctx, false, func() { size = c.tenants.sizeOf(id) })
	return size, err
}

func (c cloudClient) resize(ctx context.Context, id volumeID, size int) error {
	if c.forbidden.Load() {
		c.world.report("in a settled world, the operator wants to resize %s", id.name)
	}
	return c.call(ctx, true, func() { c.tenants.resize(id, size) })
}

// startOperator runs one replica.
func (f *fleet) startOperator(config *rest.Config, opts control.Options, world *tenants, r *replica) (stop func()) {
	chain := &faults.Chain{}
	chain.Add(func(request faults.Request) (*http.Response, error) { return f.send(r, request) })
	config = rest.CopyConfig(config)
	config.Transport = chain.Before(config.Transport, "disk")
	if opts.Lease.Name == "" {
		f.leader.Store(r)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		defer r.terminate()
		if err := control.Run(ctx, config, opts, diskController(cloudClient{f, r, world})); err != nil {
			f.world.note("a replica does not start: " + err.Error())
		}
	})
	return func() { cancel(); running.Wait() }
}

func operatorStorm(t *testing.T, seed int, without sabotage) (broken []string, history string) {
	defer func() {
		if cause := recover(); cause != nil { // the bubble tells of a leaked goroutine so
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
		w := newWorld()
		u := newUser(t, c.Config(), w, rand.New(rand.NewPCG(uint64(seed), 1)))
		u.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", diskDefinition)
		pass(3 * time.Second)
		world := newTenants(u)
		defer world.follow(c.Config())()

		f := &fleet{world: w, weather: newWeather(seed, without)}
		opts, replicas := control.Options{Log: quiet, Lease: builtin.ManagerLease}, 2
		if seed%3 == 2 {
			opts.Lease, replicas = types.NamespacedName{}, 1
		}
		defer f.supervise(replicas, func(r *replica) func() { return f.startOperator(c.Config(), opts, world, r) })()
		pass(time.Second)
		calm := f.rage()
		world.meddle()
		calm()
		converges(w, f, world.unsettled)
		broken, history = w.verdict()
	})
	return broken, history
}
