package faultsim_test

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/attachdetach"
)

// In the world of volumes, the user moves Pods with volumes from node to node, faster than the controllers can follow.
var volumes = world{
	controllers: "attachdetach persistentvolume-binder nodelifecycle",
	begin:       (*user).createVolumes, act: (*user).moveVolumes, finish: (*user).repairNode,
	unsettled: (*model).unsettledVolumes,
}

// Each of these is the name of a claim, of its volume and of that volume's handle.
const (
	exclusiveDisk = "exclusive"
	sharedDisk    = "shared"
)

const podsPath = "/api/v1/namespaces/default/pods"

func uniqueName(disk string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/disks.example.com^" + disk)
}

func (u *user) createVolumes() {
	u.create("/api/v1/namespaces/default/serviceaccounts", `{"metadata": {"name": "default"}}`)
	for _, disk := range [][2]string{{exclusiveDisk, "ReadWriteOnce"}, {sharedDisk, "ReadWriteMany"}} {
		u.create("/api/v1/persistentvolumes", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"accessModes": [%q],
			"capacity": {"storage": "1Gi"}, "csi": {"driver": "disks.example.com", "volumeHandle": %[1]q}}}`, disk[0], disk[1]))
		u.create("/api/v1/namespaces/default/persistentvolumeclaims", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {
			"accessModes": [%q], "volumeName": %[1]q, "resources": {"requests": {"storage": "1Gi"}}}}`, disk[0], disk[1]))
	}
	sleep(5 * time.Second)
}

func (u *user) moveVolumes() {
	type placed struct{ pod, node, disk string }
	var live []placed
	for step := range 10 + u.random.IntN(10) {
		next := placed{fmt.Sprint("pod-", step), fmt.Sprint("node-", 1+u.random.IntN(nodes)), pick(u, exclusiveDisk, sharedDisk)}
		if len(live) > u.random.IntN(3) {
			i := u.random.IntN(len(live))
			old := live[i]
			live = slices.Delete(live, i, i+1)
			u.removePod(old.pod, old.node)
			sleep(time.Duration(u.random.IntN(2_000)) * time.Millisecond)
			next.node, next.disk = pick(u, old.node, next.node), old.disk
		}
		live = append(live, next)
		u.model.note(fmt.Sprintf("the user creates %+v", next))
		u.create(podsPath, fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"nodeName": %q,
			"automountServiceAccountToken": false, "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": %q}}],
			"containers": [{"name": "c", "image": "app", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]}}`,
			next.pod, next.node, next.disk))
		if u.random.IntN(12) == 0 {
			u.failNode()
		}
		sleep(time.Duration(u.random.IntN(8_000)) * time.Millisecond)
	}
}

// removePod forces the deletion if the node would not confirm it.
func (u *user) removePod(name, node string) {
	request := u.client.Delete().AbsPath(podsPath, name)
	if u.model.isSilent(node) {
		request = request.Param("gracePeriodSeconds", "0")
	}
	u.model.note("the user deletes " + name)
	u.do(request)
}

// failNode takes the victim one step further: it falls silent, and then is declared out of service or is waited for.
func (u *user) failNode() {
	switch {
	case !u.model.isSilent(u.victim):
		u.silence(true)
	case u.random.IntN(2) == 0:
		u.patch("/api/v1/nodes", u.victim,
			`{"spec": {"taints": [{"key": "`+corev1.TaintNodeOutOfService+`", "effect": "NoExecute"}]}}`)
	default:
		sleep(attachdetach.UnmountTimeout)
	}
}

func (u *user) repairNode() {
	u.patch("/api/v1/nodes", u.victim, `{"spec": {"taints": null}}`)
	u.silence(false)
}

// diskOf returns the disk of a Pod, or "".
func diskOf(pod *corev1.Pod) string {
	if len(pod.Spec.Volumes) == 0 || pod.Spec.Volumes[0].PersistentVolumeClaim == nil {
		return ""
	}
	return pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName
}

func hasMounted(pod *corev1.Pod) bool {
	return pod != nil && diskOf(pod) != "" && pod.Status.Phase == corev1.PodRunning
}

// nodesOf returns the nodes to which a disk has a VolumeAttachment.
func (w *model) nodesOf(disk string) (names []string) {
	for _, obj := range w.objects["volumeattachments"] {
		if attachment := obj.(*storagev1.VolumeAttachment); *attachment.Spec.Source.PersistentVolumeName == disk {
			names = append(names, attachment.Spec.NodeName)
		}
	}
	return names
}

// checkVolumes checks that no volume is detached while it is in use, and that no ReadWriteOnce volume is on two nodes.
func (w *model) checkVolumes(old, cur metav1.Object) {
	if was, is := as[*corev1.Node](old), as[*corev1.Node](cur); was != nil && is != nil {
		w.checkUnlisted(was, is)
	}
	if pod := as[*corev1.Pod](cur); hasMounted(pod) && !hasMounted(as[*corev1.Pod](old)) &&
		!w.outOfService[pod.Spec.NodeName] && !slices.Contains(w.nodesOf(diskOf(pod)), pod.Spec.NodeName) {
		w.addViolation("%s has started without its volume", pod.Name)
	}
	if attachment := as[*storagev1.VolumeAttachment](old); attachment != nil && cur == nil {
		w.checkDetached(*attachment.Spec.Source.PersistentVolumeName, attachment.Spec.NodeName)
	}
	if holders := w.nodesOf(exclusiveDisk); len(holders) > 1 {
		w.addViolation("the ReadWriteOnce volume is attached to %v", holders)
	}
}

// checkUnlisted allows a volume in use to be taken only from a node that is out of service, or has long been silent.
func (w *model) checkUnlisted(old, cur *corev1.Node) {
	if slices.ContainsFunc(old.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) {
		w.outOfService[old.Name] = true
		return
	}
	unready := slices.ContainsFunc(old.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
	for _, name := range old.Status.VolumesInUse {
		if volumestate.IsAttached(old, name) && !volumestate.IsAttached(cur, name) &&
			(!unready || time.Since(w.began) < attachdetach.UnmountTimeout) {
			w.addViolation("%s is taken from %s, which has it in use", name, cur.Name)
		}
	}
}

func (w *model) checkDetached(disk, nodeName string) {
	if volumestate.IsAttached(w.objects["nodes"][nodeName].(*corev1.Node), uniqueName(disk)) {
		w.addViolation("%s is detached from %s, which is still allowed to mount it", disk, nodeName)
	}
	users := w.pods(func(pod *corev1.Pod) bool {
		return hasMounted(pod) && pod.Spec.NodeName == nodeName && diskOf(pod) == disk
	})
	if len(users) > 0 && !w.outOfService[nodeName] {
		w.addViolation("%s is detached from %s, where %s runs on it", disk, nodeName, users[0].Name)
	}
}

// unsettledVolumes demands that each disk is attached just where it can be, and that the Pods there run.
func (w *model) unsettledVolumes() string {
	if why := w.unsettled(); why != "" {
		return why
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, disk := range []string{exclusiveDisk, sharedDisk} {
		holders := w.nodesOf(disk)
		pods := w.pods(func(pod *corev1.Pod) bool { return diskOf(pod) == disk })
		for _, pod := range pods {
			waits := disk == exclusiveDisk && len(holders) == 1 && holders[0] != pod.Spec.NodeName
			if !waits && (!podstate.Ready(pod) || !slices.Contains(holders, pod.Spec.NodeName)) {
				return pod.Name + " does not run on its volume"
			}
		}
		for _, holder := range holders {
			if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == holder }) {
				return disk + " is still attached to " + holder
			}
		}
	}
	return ""
}
