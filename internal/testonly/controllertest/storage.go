package controllertest

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// StorageOnly selects the volume binder, the simulated provisioner and the protection controllers.
var StorageOnly = clustertest.Options{
	Controllers: []string{"persistentvolume-binder", "simulated-provisioner", "pv-protection", "pvc-protection"},
}

// CreateClaim creates a PersistentVolumeClaim of 1Gi, with more fields of its spec in YAML flow style.
func CreateClaim(c *clustertest.Cluster, name, spec string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, %s}}`, name, spec))
}

// StoragePhases returns a function that lists the phases of the claims, and then those of the volumes.
func StoragePhases(c *clustertest.Cluster) func() []string {
	return func() (phases []string) {
		for _, claim := range clustertest.List[*corev1.PersistentVolumeClaim](c, "") {
			phases = append(phases, "claim "+string(claim.Status.Phase))
		}
		for _, volume := range clustertest.List[*corev1.PersistentVolume](c, "") {
			phases = append(phases, "volume "+string(volume.Status.Phase))
		}
		return phases
	}
}
