package faultsim_test

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

const (
	disksPath      = "/apis/example.com/v1/namespaces/default/disks"
	configMapsPath = "/api/v1/namespaces/default/configmaps"
	// ownLabel marks a ConfigMap that the user has made under the name of a Disk.
	ownLabel = "own"
)

// diskUsers plays the users of the operator, and holds the true state of their Disks and volumes. The world's lock
// guards the maps.
type diskUsers struct {
	*user
	disks, configMaps map[string]*unstructured.Unstructured
	volumes           map[volumeID]int
	had               map[volumeID]sets.Set[int] // each size that a volume has had
}

func newDiskUsers(u *user) *diskUsers {
	return &diskUsers{
		user: u, disks: map[string]*unstructured.Unstructured{}, configMaps: map[string]*unstructured.Unstructured{},
		volumes: map[volumeID]int{}, had: map[volumeID]sets.Set[int]{},
	}
}

// A changeCheck checks one change. old is nil for a new object, and cur is nil for a deleted one.
type changeCheck func(old, cur *unstructured.Unstructured)

// follow checks every change. Its watches get no faults, so no virtual time passes before they show one.
func (w *diskUsers) follow(config *rest.Config) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var following sync.WaitGroup
	follow := func(
		objects dynamic.NamespaceableResourceInterface, known map[string]*unstructured.Unstructured, check changeCheck,
	) {
		changes, err := objects.Namespace("default").Watch(ctx,
			metav1.ListOptions{TimeoutSeconds: new(int64(3 * recovery.Seconds()))})
		if err != nil {
			w.t.Fatal(err)
		}
		following.Go(func() {
			for change := range changes.ResultChan() {
				if cur, isObject := change.Object.(*unstructured.Unstructured); isObject {
					w.see(known, cur, change.Type == watch.Deleted, check)
				}
			}
		})
	}
	client := dynamic.NewForConfigOrDie(config)
	follow(client.Resource(disks.GroupVersionResource), w.disks, w.checkDisk)
	follow(client.Resource(configMaps.GroupVersionResource), w.configMaps, w.checkConfigMap)
	return func() { cancel(); following.Wait() }
}

func (w *diskUsers) see(
	known map[string]*unstructured.Unstructured, obj *unstructured.Unstructured, removed bool, check changeCheck,
) {
	w.model.mu.Lock()
	defer w.model.mu.Unlock()
	name := obj.GetName()
	text := fmt.Sprint(obj.GetKind(), " ", obj.Object["spec"], obj.Object["data"], obj.Object["status"], " ", obj.GetUID()[:4])
	w.model.changed, w.model.history = time.Now(), append(w.model.history, entry{time.Since(w.model.began), text, obj, removed})
	old := known[name]
	known[name] = obj
	if removed {
		delete(known, name)
	}
	check(old, known[name])
}

func idOf(disk metav1.Object) volumeID { return volumeID{disk.GetName(), disk.GetUID()} }

func (w *diskUsers) typed(obj *unstructured.Unstructured) (d Disk) {
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &d); err != nil {
		w.t.Error(err)
	}
	return d
}

func (w *diskUsers) checkDisk(old, cur *unstructured.Unstructured) {
	if cur == nil {
		if w.volumes[idOf(old)] > 0 {
			w.model.addViolation("the volume %s has outlived its Disk", old.GetName())
		}
		return
	}
	if _, had := statusOf(old)["audited"]; had && statusOf(cur)["audited"] == nil {
		w.model.addViolation("the Disk %s has lost a field that the operator's type lacks", cur.GetName())
	}
	d := w.typed(cur)
	switch ready := meta.FindStatusCondition(d.Status.Conditions, "Ready"); {
	case ready == nil:
	case ready.Message != "" && ready.Message != errCloud.Error():
		w.model.addViolation("the status of %s is from a plan that had no answer yet: %s", d.Name, ready.Message)
	case isReady(d) && !w.had[idOf(&d)].Has(d.Spec.Size):
		w.model.addViolation("%s is Ready, and its volume has never had the size %d", d.Name, d.Spec.Size)
	}
}

func statusOf(obj *unstructured.Unstructured) (status map[string]any) {
	if obj != nil {
		status, _ = obj.Object["status"].(map[string]any)
	}
	return status
}

func isReady(d Disk) bool {
	ready := meta.FindStatusCondition(d.Status.Conditions, "Ready")
	return ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == d.Generation
}

func dataOf(configMap *unstructured.Unstructured) map[string]string {
	data, _, _ := unstructured.NestedStringMap(configMap.Object, "data")
	return data
}

func (w *diskUsers) checkConfigMap(old, cur *unstructured.Unstructured) {
	if old == nil || cur == nil {
		return
	}
	was, is := metav1.GetControllerOfNoCopy(old), metav1.GetControllerOfNoCopy(cur)
	switch {
	case old.GetLabels()[ownLabel] != "" && (is != nil || dataOf(cur)["size"] != ""):
		w.model.addViolation("the operator has taken over the user's own ConfigMap %s", cur.GetName())
	case is != nil && (was == nil || was.UID != is.UID):
		w.model.addViolation("the ConfigMap %s has passed to another Disk", cur.GetName())
	case dataOf(old)["note"] != "" && dataOf(cur)["note"] == "":
		w.model.addViolation("the ConfigMap %s has lost the user's note", cur.GetName())
	}
}

func (w *diskUsers) sizeOf(id volumeID) int {
	w.model.mu.Lock()
	defer w.model.mu.Unlock()
	return w.volumes[id]
}

// resize changes a volume. It gets the Disk from the server, because the watch may not have run yet in this instant.
func (w *diskUsers) resize(id volumeID, size int) {
	disk := &unstructured.Unstructured{}
	body, err := w.client.Get().AbsPath(disksPath, id.name).DoRaw(context.Background())
	exists := err == nil && disk.UnmarshalJSON(body) == nil && disk.GetUID() == id.uid

	w.model.mu.Lock()
	defer w.model.mu.Unlock()
	w.model.log(fmt.Sprintf("the volume %s %s gets the size %d", id.name, id.uid[:4], size))
	w.volumes[id], w.had[id] = size, sets.New(size).Union(w.had[id])
	switch {
	case size > 0 && !exists:
		w.model.addViolation("the volume %s has outlived its Disk", id.name)
	case size > 0 && len(disk.GetFinalizers()) == 0:
		w.model.addViolation("the volume %s is made while no finalizer holds its Disk", id.name)
	case size == 0 && exists && disk.GetDeletionTimestamp() == nil:
		w.model.addViolation("the volume of the live Disk %s is removed", id.name)
	}
}

// act makes random changes. It uses few names and short pauses, so that many changes overlap with earlier writes.
func (w *diskUsers) act() {
	for range 25 + w.random.IntN(15) {
		name, size := pick(w.user, "a", "b"), 1+w.random.IntN(4)
		do := func(what string) { w.model.note(fmt.Sprintf("the user %s %s (%d)", what, name, size)) }
		switch action := w.random.IntN(20); {
		case action < 6:
			do("creates")
			w.create(disksPath,
				fmt.Sprintf(`{"apiVersion": "example.com/v1", "kind": "Disk", "metadata": {"name": %q},
					"spec": {"size": %d}}`, name, size))
		case action < 9:
			do("resizes")
			w.patch(disksPath, name, fmt.Sprintf(`{"spec": {"size": %d}}`, size))
		case action < 13:
			policy := pick(w.user, "Background", "Background", "Foreground", "Orphan")
			do("deletes, with the policy " + policy + ",")
			w.do(w.client.Delete().AbsPath(disksPath, name).Param("propagationPolicy", policy))
		case action < 14:
			do("audits")
			w.patch(disksPath+"/"+name, "status", `{"status": {"audited": true}}`)
		case action < 15:
			do("edits the ConfigMap")
			w.patch(configMapsPath, name, `{"data": {"note": "mine"}}`)
		case action < 16:
			do("loses the volume")
			w.model.mu.Lock()
			maps.DeleteFunc(w.volumes, func(id volumeID, _ int) bool { return id.name == name })
			w.model.mu.Unlock()
		default:
			do("deletes the ConfigMap")
			w.do(w.client.Delete().AbsPath(configMapsPath, name))
			sleep(time.Duration(w.random.IntN(500)) * time.Millisecond)
			if action < 18 {
				do("makes a ConfigMap of their own for")
				w.create(configMapsPath, fmt.Sprintf(`{"metadata": {"name": %q, "labels": {%q: "true"}}}`, name, ownLabel))
			}
		}
		sleep(time.Duration(w.random.IntN(8_000)>>w.random.IntN(4)) * time.Millisecond)
	}
}

// unsettled describes something that is not yet as the users asked, or returns "".
func (w *diskUsers) unsettled() string {
	w.model.mu.Lock()
	defer w.model.mu.Unlock()
	for name, configMap := range w.configMaps {
		owner := metav1.GetControllerOfNoCopy(configMap)
		if owner != nil && (w.disks[name] == nil || w.disks[name].GetUID() != owner.UID) {
			return "the ConfigMap " + name + " has outlived its owner"
		}
	}
	for name, obj := range w.disks {
		d, configMap := w.typed(obj), w.configMaps[name]
		switch {
		case d.DeletionTimestamp != nil:
			return name + " is still being deleted"
		case w.volumes[idOf(&d)] != d.Spec.Size:
			return fmt.Sprintf("the volume %s has the size %d of %d", name, w.volumes[idOf(&d)], d.Spec.Size)
		case configMap == nil:
			return name + " has no ConfigMap"
		}
		data, owned := dataOf(configMap), metav1.IsControlledBy(configMap, &d)
		delete(data, "note")
		if owned && !maps.Equal(data, dataFor(d.Spec.Size)) || isReady(d) != owned {
			return fmt.Sprintf("%s has the size %d, the conditions %v, and a ConfigMap with %v (its own: %t)", name,
				d.Spec.Size, d.Status.Conditions, data, owned)
		}
	}
	return ""
}
