package protection_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func claimConditions(c *clustertest.Cluster) func() []string {
	return func() (all []string) {
		for _, condition := range clustertest.Get[*corev1.PersistentVolumeClaim](c, "data").Status.Conditions {
			all = append(all, fmt.Sprintf("%s=%s %s for %v", condition.Type, condition.Status, condition.Reason,
				time.Since(condition.LastTransitionTime.Time).Truncate(time.Minute)))
		}
		return all
	}
}

func TestAClaimSaysSinceWhenItIsUnused(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`)
		controllertest.CreateClaim(c, "data", "")
		c.Advance(time.Hour)
		controllertest.WantSettled(t, c, claimConditions(c), "Unused=True NoPodsUsingPVC for 1h0m0s")
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: user},
			spec: {containers: [{name: c, image: i}], volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}`)
		controllertest.WantSettled(t, c, claimConditions(c), "Unused=False PodUsingPVC for 0s")
		clustertest.EditStatus(c, "user", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
		c.Advance(time.Minute)
		c.StopControllers()
		c.StartControllers()
		controllertest.WantSettled(t, c, claimConditions(c), "Unused=True NoPodsUsingPVC for 1m0s")
	})
}

func TestAClaimOfAnOlderVersionHasNoUnusedCondition(t *testing.T) {
	opts := controllertest.StorageOnly
	opts.Features = features.MustNew("1.36")
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		controllertest.CreateClaim(c, "data", "")
		controllertest.WantSettled(t, c, claimConditions(c))
	})
}
