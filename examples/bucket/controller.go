package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
)

var (
	buckets      = control.Namespaced[*Bucket](schema.GroupVersion{Group: "example.setpoint.dev", Version: "v1"}, "buckets")
	statefulSets = control.Namespaced[*appsv1.StatefulSet](appsv1.SchemeGroupVersion, "statefulsets")
	services     = control.Namespaced[*corev1.Service](corev1.SchemeGroupVersion, "services")
)

const finalizer = "example.setpoint.dev/folder"

type planner struct {
	disk    disk
	folders control.Outside[string, folder]
}

func newController(d disk) control.Controller[*Bucket] {
	folders := control.Outside[string, folder]{
		Name:      "folders",
		Look:      func(_ context.Context, name string) (folder, error) { return d.look(name) },
		Recheck:   30 * time.Second,
		PerSecond: 50,
	}
	return control.Controller[*Bucket]{
		Identity: control.Identity{Name: "bucket"},
		For:      buckets,
		Uses:     []control.Access{buckets.Read(control.Patch), statefulSets.Own(), services.Own(), folders.Use()},
		Plan:     planner{d, folders}.plan,
	}
}

// folderOf derives the folder's name, because a crash could lose one that had to be recorded. With the UID in it, no
// Bucket can reach another's folder.
func folderOf(b *Bucket) string { return fmt.Sprintf("%s_%s_%s", b.Namespace, b.Name, b.UID) }

func (c planner) plan(v control.View, b *Bucket) (p control.Plan[*Bucket]) {
	if b.DeletionTimestamp != nil {
		return c.cleanUp(v, b)
	}
	if problem := check(b); problem != "" {
		p.Warn("InvalidSpec", problem)
		p.Status = status(b, "InvalidSpec", problem)
		return p
	}
	if !slices.Contains(b.Finalizers, finalizer) { // first, or a Bucket could go and leave its folder behind
		p.Add(buckets.AddFinalizer(b, finalizer))
		return p
	}

	p.Add(services.Ensure(v, serviceFor(b))...)
	p.Add(statefulSets.Ensure(v, serversFor(b))...)
	found, err := c.folders.See(v, folderOf(b))
	if err == nil {
		p.Add(c.repairs(b, found)...)
	}

	switch servers, exist := statefulSets.Get(v, b.Namespace, b.Name); {
	case err != nil:
		p.Status = status(b, "FolderUnreadable", err.Error())
	case len(v.Failures()) > 0:
		p.Status = status(b, "WriteFailed", v.Failures()[0].Err.Error())
	case len(p.Writes) > 0 || !exist ||
		servers.Status.ObservedGeneration < servers.Generation || servers.Status.ReadyReplicas < b.Spec.Replicas:
		p.Status = status(b, "Progressing", "The folder or the servers are not ready yet.")
	default:
		p.Status = status(b, "Ready", "")
	}
	return p
}

func (c planner) repairs(b *Bucket, found folder) (writes []control.Write) {
	name := folderOf(b)
	if !found.exists {
		create := c.folders.Change("create "+name, func(context.Context) error { return c.disk.create(name) })
		// A stale cache may still show a Bucket whose folder has been removed for good.
		create = create.Provided(control.Alive(buckets.Ref(b)))
		return []control.Write{create.OnSuccess(control.Normal("FolderCreated", "Created the folder "+name))}
	}
	for file, content := range b.Spec.Files {
		if !found.has(file, content) {
			write := c.folders.Change("write "+file, func(context.Context) error { return c.disk.write(name, file, content) })
			writes = append(writes, write.OnSuccess(control.Normal("FileWritten", "Wrote "+file)))
		}
	}
	return writes
}

// cleanUp lets the Bucket go once its folder is seen to be gone. The garbage collector deletes the StatefulSet and the Service.
func (c planner) cleanUp(v control.View, b *Bucket) (p control.Plan[*Bucket]) {
	if !slices.Contains(b.Finalizers, finalizer) {
		return p
	}
	name := folderOf(b)
	switch found, err := c.folders.See(v, name); {
	case err != nil:
		p.Status = status(b, "FolderUnreadable", err.Error())
	case found.exists:
		p.Add(c.folders.Change("remove "+name, func(context.Context) error { return c.disk.remove(name) }))
	default:
		p.Add(buckets.RemoveFinalizer(b, finalizer))
	}
	return p
}

func status(b *Bucket, reason, message string) *Bucket {
	ready := control.Condition("Ready", reason == "Ready", reason, message)
	return &Bucket{Status: BucketStatus{Folder: folderOf(b), Conditions: []metav1.Condition{ready}}}
}
