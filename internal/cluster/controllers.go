package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/host"
)

// selectControllers reads upstream's syntax: "name" switches one on, "-name" off, and "*" stands for
// all that are not named. The first mention of a name counts. Nil means all, and "none" none.
func selectControllers(selection []string, k keys) ([]control.Runner, error) {
	if selection == nil {
		selection = []string{"*"}
	}
	all, enabled := builtIn(k), map[string]bool{}
	for _, item := range selection {
		name, off := strings.CutPrefix(strings.TrimSpace(item), "-")
		if name == "none" && len(selection) == 1 {
			return nil, nil
		}
		known := slices.IndexFunc(all, func(c switchable) bool { return name == c.name || name == c.longName })
		switch {
		case known >= 0:
			name = all[known].name
		case name == "none":
			return nil, errors.New(`the controller list has "none" beside other names: give it alone`)
		case slices.Contains(absent, name):
			if !off {
				return nil, fmt.Errorf("upstream's controller %q has no counterpart in Setpoint, so it can only be switched off", name)
			}
		case name != "*" || off:
			return nil, fmt.Errorf("unknown controller %q: the names are %s, or * for all, or none", name, strings.Join(ControllerNames(), ", "))
		}
		if _, mentioned := enabled[name]; !mentioned {
			enabled[name] = !off
		}
	}
	var runners []control.Runner
	for _, c := range all {
		if on, mentioned := enabled[c.name]; on || !mentioned && enabled["*"] {
			runners = append(runners, c.runners...)
		}
	}
	return runners, nil
}

// ControllerNames lists what Options.Controllers can switch.
func ControllerNames() []string {
	var names []string
	for _, c := range builtIn(keys{}) {
		names = append(names, c.name)
	}
	return names
}

// A Control is what controllers need to run inside a cluster's process.
type Control struct {
	host.Host
	// Reader lists and watches for the shared cache.
	Reader *rest.Config
	Log    *slog.Logger
}

// Control returns this cluster's.
func (c *Cluster) Control() Control {
	return Control{Reader: c.asComponent(cacheAccount), Log: c.log, Host: host.Host{
		Writer: func(_, component string) *rest.Config { return c.asComponent(component) },
		ShortCut: func(ctx context.Context, component, manager string, obj runtime.Object) (runtime.Object, bool, error) {
			return c.server.ShortCut(ctx, accountOf(component), manager, obj)
		},
		Local: func(resource schema.GroupResource, into host.Sink) (func(), bool) {
			stored := c.server.Stored(resource)
			if stored == nil {
				return nil, false
			}
			return stored.Follow(into), true
		},
	}}
}

// Start runs controllers until stop is called, which waits for them.
func (c Control) Start(runners ...control.Runner) (stop func()) {
	ctx, cancel := context.WithCancel(host.With(context.Background(), c.Host))
	var running sync.WaitGroup
	running.Go(func() {
		if err := control.Run(ctx, c.Reader, control.Options{Log: c.Log}, runners...); err != nil {
			c.Log.Error("The controllers cannot run", "err", err)
		}
	})
	return func() { cancel(); running.Wait() }
}
