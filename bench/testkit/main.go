// Testkit compares Setpoint's test clusters with envtest on upstream's programs, in one run on one machine.
// docs/performance.md has the method.
//
//	go run ./bench/testkit -upstream "$(conformance/upstream-programs)"
//
// It runs as one test, because a benchmark cannot enter a synctest bubble.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"
)

func main() {
	upstream := flag.String("upstream", "", "`folder` with upstream's kube-apiserver and etcd")
	standIn := flag.String("stand-in", "", "`folder` that setpoint envtest has printed; optional")
	bench := func(t *testing.T) {
		if *upstream == "" {
			t.Fatal(`name upstream's programs: -upstream "$(conformance/upstream-programs)"`)
		}
		measures := []measure{
			{"envtest starts, on upstream's programs", 5, startEnvtest(*upstream)},
			{"the first cluster of a process starts", 1, startCluster},
			{"a further cluster starts", 51, startCluster},
			{"a virtual day passes, with three nodes", 3, passDay},
		}
		if *standIn != "" {
			measures = append(measures, measure{"envtest starts, on setpoint envtest", 5, startEnvtest(*standIn)})
		}
		compare(t, measures)
	}
	everything := func(_, _ string) (bool, error) { return true, nil }
	testing.Main(everything, []testing.InternalTest{{Name: "bench", F: bench}}, nil, nil)
}

// compare prints how each measure relates to the first.
func compare(t *testing.T, measures []measure) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "MEASURE\tRUNS\tMEDIAN\tRANGE\tTHE FIRST MEASURE TAKES")
	var yardstick time.Duration
	for _, m := range measures {
		times := m.take(t)
		median := times[len(times)/2]
		if yardstick == 0 {
			yardstick = median
		}
		_, _ = fmt.Fprintf(table, "%s\t%d\t%v\t%v to %v\t%.2f times as long\n", m.name, m.runs, median, times[0],
			times[len(times)-1], yardstick.Seconds()/median.Seconds())
	}
	must(t, table.Flush())
}

// A measure is one thing to time. Its function returns how long the relevant part took.
type measure struct {
	name string
	runs int
	once func(*testing.T) time.Duration
}

// take returns the sorted times.
func (m measure) take(t *testing.T) (times []time.Duration) {
	for range m.runs {
		if !t.Run(m.name, func(t *testing.T) { times = append(times, m.once(t).Round(100*time.Microsecond)) }) {
			t.FailNow()
		}
	}
	slices.Sort(times)
	return times
}
