package clustertest

import "time"

// Poll returns once something holds that no watch can tell of.
func (c *API) Poll(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(c.patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("waited %v for %s", c.patience, what)
		}
	}
}

// AwaitServed returns once discovery lists a kind in the group version, as it does soon after the
// definition of a custom one.
func (c *API) AwaitServed(groupVersion string) {
	c.t.Helper()
	c.Poll(groupVersion+" to be served", func() bool {
		served, err := c.Client.Discovery().ServerResourcesForGroupVersion(groupVersion)
		return err == nil && len(served.APIResources) > 0
	})
}
