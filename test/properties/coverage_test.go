package properties_test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// writers records which controllers have written in some scenario.
var writers = writerSet{wrote: map[string]bool{}}

type writerSet struct {
	// mu guards wrote, since scenarios run in parallel.
	mu    sync.Mutex
	wrote map[string]bool
}

func (r *writerSet) watch(c *clustertest.Cluster) {
	for _, name := range c.Controllers() {
		r.note(name, false)
	}
	c.Intercept(func(request faults.Request) (*http.Response, error) {
		if request.Writes() || request.Is("update", "leases") {
			r.note(request.Controller, true)
		}
		return request.Send()
	})
}

func (r *writerSet) note(name string, wrote bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wrote[name] = r.wrote[name] || wrote
}

// TestMain fails if some controller wrote in no scenario, since the properties would hold for it trivially.
func TestMain(m *testing.M) {
	status := m.Run()
	var idle []string
	for name, wrote := range writers.wrote {
		if !wrote {
			idle = append(idle, name)
		}
	}
	ranAll := flag.Lookup("test.run").Value.String() == "" && flag.Lookup("test.skip").Value.String() == ""
	if ranAll && len(idle) > 0 {
		slices.Sort(idle)
		fmt.Println("FAIL: no scenario makes these controllers write:", idle)
		status = 1
	}
	os.Exit(status)
}
