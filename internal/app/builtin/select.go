package builtin

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// A Selection is the controllers that are to run.
type Selection struct {
	Controllers []Controller
	// MissingFlags has, for each controller that was asked for and cannot run, the flags that it needs.
	MissingFlags map[string]string
	Tuning       Tuning
	// HasWildcard says that the list has "*". Otherwise Unmentioned has those that "*" would add.
	HasWildcard bool
	Unmentioned []string
	// SwitchedOff has the short names of those that the list switches off, unimplemented ones included.
	SwitchedOff sets.Set[string]

	config Config
}

// simulatedLoadBalancer is another name for the controller "service". On somebody else's cluster it is the only one
// that switches it on: in a command line that was written for upstream, "service" asks for a cloud's load balancers.
const simulatedLoadBalancer = "simulated-load-balancer"

// StandaloneNames is Names for a standalone process, which takes simulatedLoadBalancer in place of "service".
func StandaloneNames() []string {
	names := Names()
	names[slices.Index(names, "service")] = simulatedLoadBalancer
	slices.Sort(names)
	return names
}

// Select reads upstream's syntax: "name" switches one on, "-name" off, and "*" stands for all that are
// on by default and not named. The first mention of a name counts. Nil means "*", and "none" none.
func Select(list []string, config Config) (Selection, error) {
	if list == nil {
		list = []string{"*"}
	}
	all, s := All(config), Selection{MissingFlags: map[string]string{}, Tuning: config.tuning(), config: config}
	enabled, err := parseList(list, all, config.Standalone)
	if err != nil {
		return s, err
	}
	s.HasWildcard, s.SwitchedOff = enabled["*"], sets.New[string]()
	for name, on := range enabled {
		if !on {
			s.SwitchedOff.Insert(name)
		}
	}
	for _, c := range all {
		switch on, mentioned := enabled[c.Name]; {
		case !on && (mentioned || c.optIn):
		case !on && !s.HasWildcard:
			s.Unmentioned = append(s.Unmentioned, c.Name)
		case c.lacks != "":
			s.MissingFlags[c.Name] = c.lacks
		default:
			s.Controllers = append(s.Controllers, c)
		}
	}
	return s, nil
}

func parseList(list []string, all []Controller, standalone bool) (map[string]bool, error) {
	enabled := map[string]bool{}
	for _, item := range list {
		name, off := strings.CutPrefix(strings.TrimSpace(item), "-")
		known := slices.IndexFunc(all, func(c Controller) bool { return name == c.Name || name == c.LongName })
		switch {
		case name == simulatedLoadBalancer:
			name = "service"
		case known >= 0 && all[known].Name == "service" && standalone && !off:
			return nil, fmt.Errorf("upstream's controller %q needs a cloud provider, so it can only be switched off: "+
				"for addresses that are not real, name %s", name, simulatedLoadBalancer)
		case known >= 0:
			name = all[known].Name
		case name == "none":
			if len(list) > 1 {
				return nil, errors.New(`the controller list has "none" beside other names: give it alone`)
			}
		case IsUnimplemented(name):
			if !off {
				return nil, fmt.Errorf("upstream's controller %q has no counterpart in Setpoint, so it can only be "+
					"switched off", name)
			}
			name = unimplementedName(name)
		case name != "*" || off:
			names := Names()
			if standalone {
				names = StandaloneNames()
			}
			return nil, fmt.Errorf("unknown controller %q: the names are %s, or * for all, or none", name,
				strings.Join(names, ", "))
		}
		if _, mentioned := enabled[name]; !mentioned {
			enabled[name] = !off
		}
	}
	return enabled, nil
}

// Runners returns the runners of all selected controllers.
func (s Selection) Runners() (runners []control.Runner) {
	for _, c := range s.Controllers {
		runners = append(runners, c.Runners...)
	}
	return runners
}

// The Leases that upstream's programs use for leader election.
var (
	ManagerLease   = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "kube-controller-manager"}
	SchedulerLease = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "kube-scheduler"}
)

// Elections are those that controllers must win. Without one they just run.
type Elections struct{ Manager, Scheduler *leaderelection.Candidate }

// Of returns the election of a controller.
func (e Elections) Of(c Controller) *leaderelection.Candidate {
	if c.Name == Scheduler {
		return e.Scheduler
	}
	return e.Manager
}

// Settings returns how each runner runs.
func (s Selection) Settings(elections Elections) map[string]engine.Settings {
	settings := map[string]engine.Settings{}
	for _, c := range s.Controllers {
		for _, runner := range c.Runners {
			id, _ := runner.Describe()
			settings[id.Name] = engine.Settings{
				Election: elections.Of(c), Workers: s.Tuning.Workers[c.Name], Resync: s.Tuning.resyncOf(c.Name),
			}
		}
	}
	return settings
}
