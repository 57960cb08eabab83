package clustertest

import "time"

// Poll returns once a condition holds that cannot be watched.
func (c *API) Poll(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(c.timeout); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("waited %v for %s", c.timeout, what)
		}
	}
}

// AwaitServed returns once discovery lists a kind in the group version, as it does soon after a
// CustomResourceDefinition is created.
func (c *API) AwaitServed(groupVersion string) {
	c.t.Helper()
	c.Poll(groupVersion+" to be served", func() bool {
		served, err := c.Client.Discovery().ServerResourcesForGroupVersion(groupVersion)
		return err == nil && len(served.APIResources) > 0
	})
}
