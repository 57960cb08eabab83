package setpointtest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/setpoint/setpoint/internal/testonly/expectfail"
	"github.com/setpoint/setpoint/setpointtest"
)

// sweepEnds sweeps a scenario whose undisturbed runs end with one manifest, and the others with another.
func sweepEnds(t *testing.T, undisturbed, disturbed string) {
	runs := 0
	setpointtest.Options{Nodes: new(0), SweepRuns: 1}.Sweep(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(crdManifest("Lamp") + "\n---\n" + aSecret)
		startLoop(c, time.Hour, stampSecret)
		end := undisturbed
		runs++
		if runs > 2 {
			end = disturbed
			c.Advance(time.Minute)
			c.Patch("secret/a", "stringData: {stamp: later}")
		}
		c.ApplyYAML(fmt.Sprintf(`{apiVersion: example.com/v1, kind: Lamp, %s}`, end))
	})
}

func TestASweepIgnoresRandomDifferences(t *testing.T) {
	t.Parallel()
	sweepEnds(t, `metadata: {name: a, finalizers: [a.io/a, b.io/b]}`, `metadata: {name: a, finalizers: [b.io/b, a.io/a]}`)
}

func TestASweepNoticesAStatusThatIsBehind(t *testing.T) {
	t.Parallel()
	expectfail.Test(t, func(t *testing.T) {
		sweepEnds(t, `metadata: {name: a}, status: {observedGeneration: 1}`,
			`metadata: {name: a}, status: {observedGeneration: 0}`)
	}, `status.observedGeneration is behind, want current`)
}
