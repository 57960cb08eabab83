package volumebinder_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func createStaticVolume(c *clustertest.Cluster, name, spec string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
		spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}, %s}}`, name, spec))
}

func TestALaggingWatchBindsNoVolumeTwice(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		createStaticVolume(c, "only", "")
		c.Settle()
		release := c.Lag("persistentvolumes")
		controllertest.CreateClaim(c, "first", "")
		c.Settle()
		controllertest.CreateClaim(c, "second", "")
		c.Advance(time.Minute)
		release()
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Bound", "claim Pending", "volume Bound")
	})
}

func TestALaggingWatchReleasesAndLosesNothing(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		release := c.Lag("persistentvolumeclaims")
		controllertest.CreateClaim(c, "unseen", "")
		createStaticVolume(c, "made", fmt.Sprintf("claimRef: {namespace: default, name: unseen, uid: %q}",
			clustertest.Get[*corev1.PersistentVolumeClaim](c, "unseen").UID))
		c.Advance(time.Minute)
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Pending", "volume Pending")
		release()
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Bound", "volume Bound")

		release = c.Lag("persistentvolumes")
		createStaticVolume(c, "restored", "")
		c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim,
			metadata: {name: restored, annotations: {pv.kubernetes.io/bind-completed: "yes"}},
			spec: {volumeName: restored, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		c.Advance(time.Minute)
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Pending", "claim Bound",
			"volume Bound", "volume Pending")
		release()
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Bound", "claim Bound", "volume Bound",
			"volume Bound")
	})
}

func TestAVolumeReservedInVainIsFreed(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, controllertest.StorageOnly, func(t *testing.T, c *clustertest.Cluster) {
		createStaticVolume(c, "first", "")
		c.Settle()
		var late func() (*http.Response, error)
		stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if !r.Is("update", "persistentvolumes") || r.Name != "first" {
				return r.Send()
			}
			late = r.Send
			return nil, faults.ErrLost
		})
		controllertest.CreateClaim(c, "data", "")
		c.Settle()
		createStaticVolume(c, "second", "claimRef: {namespace: default, name: data}")
		c.Advance(10 * time.Second) // the first write's outcome stays unknown for a while
		controllertest.WantSettled(t, c, controllertest.StoragePhases(c), "claim Bound", "volume Available", "volume Bound")
		stop()

		response, err := late()
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("the late write got %v, %v", response, err)
		}
		_ = response.Body.Close()
		c.Settle()
		if volume := clustertest.Get[*corev1.PersistentVolume](c, "first"); volume.Spec.ClaimRef != nil ||
			len(volume.Annotations) > 0 {
			t.Errorf("the volume still has %v and %v", volume.Spec.ClaimRef, volume.Annotations)
		}
	})
}
