package placement_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

func TestVolumes(t *testing.T) {
	const (
		bound = `{metadata: {name: one, namespace: default, annotations: {pv.kubernetes.io/bind-completed: "yes"}},
			spec: {volumeName: v}}`
		late = `{metadata: {name: %s, namespace: default},
			spec: {storageClassName: local, resources: {requests: {storage: %d}}}}`
		zoned   = `{metadata: {name: v, labels: {%s}}}`
		offered = `{metadata: {name: %s}, status: {phase: Available}, spec: {storageClassName: local, capacity: {storage: %d},
			nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: [%s]}]}]}}}}`
		nowhere = "0/1 nodes are available: "
	)
	for _, test := range []struct {
		name            string
		claims, volumes []string
		want            string
	}{
		{
			"an unbound claim", []string{`{metadata: {name: one, namespace: default}}`}, nil,
			nowhere + "pod has unbound immediate PersistentVolumeClaims.",
		},
		{"a lost claim", []string{
			`{metadata: {name: one, namespace: default}, spec: {volumeName: v}, status: {phase: Lost}}`,
		}, nil,
			nowhere + `persistentvolumeclaim "one" bound to non-existent persistentvolume "v".`},
		{
			"a missing volume", []string{bound}, nil,
			nowhere + "1 node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s).",
		},
		{
			"a volume elsewhere", []string{bound}, []string{fmt.Sprintf(offered, "v", 1, "b")},
			nowhere + "1 node(s) didn't match PersistentVolume's node affinity.",
		},
		{
			"another zone", []string{bound}, []string{fmt.Sprintf(zoned, "topology.kubernetes.io/zone: west")},
			nowhere + "1 node(s) had no available volume zone.",
		},
		{
			"one of two zones, by the old label", []string{bound}, []string{
				fmt.Sprintf(zoned, "failure-domain.beta.kubernetes.io/zone: west__east"),
			}, "a",
		},
		{"two claims and one volume", []string{fmt.Sprintf(late, "one", 1), fmt.Sprintf(late, "two", 1)},
			[]string{fmt.Sprintf(offered, "v", 9, "a")},
			nowhere + "1 node(s) didn't find available persistent volumes to bind."},
		{"each claim gets the least that will do", []string{fmt.Sprintf(late, "one", 5), fmt.Sprintf(late, "two", 1)},
			[]string{
				fmt.Sprintf(offered, "far", 1, "b"), fmt.Sprintf(offered, "small", 2, "a"),
				fmt.Sprintf(offered, "medium", 5, "a"), fmt.Sprintf(offered, "large", 9, "a"),
			},
			"a two=small one=medium"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := placement.NewCluster()
			c.SetNode(parse[corev1.Node](t, `{metadata: {name: a, labels: {host: a, topology.kubernetes.io/zone: east}},
				status: {allocatable: {pods: 1}}}`))
			c.SetClass(parse[storagev1.StorageClass](t, `{metadata: {name: local},
				provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}`))
			mounts := ""
			for _, manifest := range test.claims {
				claim := parse[corev1.PersistentVolumeClaim](t, manifest)
				c.SetClaim(claim)
				mounts += "{persistentVolumeClaim: {claimName: " + claim.Name + "}}, "
			}
			for _, manifest := range test.volumes {
				c.SetVolume(parse[corev1.PersistentVolume](t, manifest))
			}
			choice := c.Choose(webPod(t, "new", "volumes: ["+mounts+"]"), "")
			got := outcome(choice)
			for _, r := range choice.Reservations {
				got += fmt.Sprintf(" %s=%s", r.Claim.Name, r.Volume.Name)
			}
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}
