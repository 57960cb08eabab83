//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

// clients is how many requests the benchmark has in flight at once.
const clients = 8

func inParallel(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(clients)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// A workload is a number of identical Deployments in a namespace of their own.
type workload struct {
	*controlPlane
	namespace             string
	deployments, replicas int
	// adapt optionally changes each Deployment's Pods, and createExtras optionally creates the objects that go with
	// it.
	adapt        func(pods *corev1.PodSpec, own *metav1.LabelSelector)
	createExtras func(context.Context, *appsv1.Deployment) error
}

func (w workload) pods() int { return w.deployments * w.replicas }

func nameOf(i int) string { return fmt.Sprint("app-", i) }

func imageOf(version int) string { return fmt.Sprint("example.com/app:", version) }

func templateOf(name string) (corev1.PodTemplateSpec, *metav1.LabelSelector) {
	labels := map[string]string{"app": name}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "app", Image: imageOf(1), Ports: []corev1.ContainerPort{{ContainerPort: 8080}},
			Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{
					corev1.ResourceCPU:    resource.MustParse("10m"),
					corev1.ResourceMemory: resource.MustParse("16Mi"),
				},
			},
		}}},
	}, &metav1.LabelSelector{MatchLabels: labels}
}

// createNamespace creates a namespace, and returns once Pods can be created in it.
func (p *controlPlane) createNamespace(ctx context.Context, name string) error {
	if _, err := p.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}},
		metav1.CreateOptions{}); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		_, err := p.CoreV1().ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{})
		return err == nil, nil
	})
}

// revision returns the latest resourceVersion of the whole store.
func (p *controlPlane) revision(ctx context.Context) (string, error) {
	list, err := p.CoreV1().PodTemplates(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "", err
	}
	return list.ResourceVersion, nil
}

// A watchFunc is the Watch method of a client.
type watchFunc func(context.Context, metav1.ListOptions) (watch.Interface, error)

// timed measures the time from the start of act until done returns true for an event of the watch.
func (p *controlPlane) timed(
	ctx context.Context, open watchFunc, act func() error, done func(watch.Event) bool,
) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	from, err := p.revision(ctx)
	if err != nil {
		return 0, err
	}
	events, err := watchtools.NewRetryWatcherWithContext(ctx, from,
		&cache.ListWatch{WatchFuncWithContext: cache.WatchFuncWithContext(open)})
	if err != nil {
		return 0, err
	}
	if err := sleep(ctx, 50*time.Millisecond); err != nil { // Give the watch time to open.
		return 0, err
	}
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	group.Go(act)
	group.Go(func() error {
		_, err := watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) {
			if event.Type == watch.Error {
				return false, fmt.Errorf("the watch has failed: %v", event.Object)
			}
			return done(event), nil
		})
		return err
	})
	err = group.Wait()
	return time.Since(began), err
}

// rollOut changes each Deployment, and measures the time until all have only available Pods of the version.
func (w workload) rollOut(
	ctx context.Context, version int, change func(ctx context.Context, i int) error,
) (time.Duration, error) {
	complete, replicas := sets.New[string](), int32(w.replicas)
	return w.timed(ctx, w.AppsV1().Deployments(w.namespace).Watch, func() error {
		return inParallel(ctx, w.deployments, change)
	}, func(event watch.Event) bool {
		d := event.Object.(*appsv1.Deployment)
		s := d.Status
		if d.Spec.Template.Spec.Containers[0].Image == imageOf(version) && s.ObservedGeneration == d.Generation &&
			s.Replicas == replicas && s.UpdatedReplicas == replicas && s.AvailableReplicas == replicas {
			complete.Insert(d.Name)
		} else {
			complete.Delete(d.Name)
		}
		return complete.Len() == w.deployments
	})
}

func (w workload) create(ctx context.Context) (time.Duration, error) {
	return w.rollOut(ctx, 1, func(ctx context.Context, i int) error {
		d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: nameOf(i)}}
		d.Spec.Template, d.Spec.Selector = templateOf(d.Name)
		d.Spec.Replicas = new(int32(w.replicas))
		if w.adapt != nil {
			w.adapt(&d.Spec.Template.Spec, d.Spec.Selector)
		}
		_, err := w.AppsV1().Deployments(w.namespace).Create(ctx, d, metav1.CreateOptions{})
		if err != nil || w.createExtras == nil {
			return err
		}
		return w.createExtras(ctx, d)
	})
}

func (w workload) setImage(ctx context.Context, i, version int) error {
	patch := fmt.Appendf(nil, `{"spec":{"template":{"spec":{"containers":[{"name":"app","image":%q}]}}}}`, imageOf(version))
	_, err := w.AppsV1().Deployments(w.namespace).Patch(ctx, nameOf(i), types.StrategicMergePatchType, patch,
		metav1.PatchOptions{})
	return err
}

func (w workload) roll(ctx context.Context, version int) (time.Duration, error) {
	return w.rollOut(ctx, version, func(ctx context.Context, i int) error { return w.setImage(ctx, i, version) })
}

// replace deletes one of a Deployment's Pods, and measures the time until its replacement runs.
func (w workload) replace(ctx context.Context, i int) (time.Duration, error) {
	pods, selector := w.CoreV1().Pods(w.namespace), "app="+nameOf(i)
	list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return 0, err
	}
	known := sets.New[types.UID]()
	for _, pod := range list.Items {
		known.Insert(pod.UID)
	}
	return w.timed(ctx, func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		options.LabelSelector = selector
		return pods.Watch(ctx, options)
	}, func() error { return pods.Delete(ctx, list.Items[0].Name, metav1.DeleteOptions{}) }, func(event watch.Event) bool {
		pod := event.Object.(*corev1.Pod)
		return !known.Has(pod.UID) && pod.Status.Phase == corev1.PodRunning
	})
}

// collect deletes all Deployments, and measures the time until no Pod is left.
func (w workload) collect(ctx context.Context) (time.Duration, error) {
	left := w.pods()
	return w.timed(ctx,
		w.metadata.Resource(corev1.SchemeGroupVersion.WithResource("pods")).Namespace(w.namespace).Watch, func() error {
			return inParallel(ctx, w.deployments, func(ctx context.Context, i int) error {
				return w.AppsV1().Deployments(w.namespace).Delete(ctx, nameOf(i), metav1.DeleteOptions{})
			})
		}, func(event watch.Event) bool {
			if event.Type == watch.Deleted {
				left--
			}
			return left == 0
		})
}

// awaitQuiet returns once no more Events are written. They trail the work that they report.
func (p *controlPlane) awaitQuiet(ctx context.Context) error {
	const quiet = 400 * time.Millisecond
	return wait.PollUntilContextTimeout(ctx, quiet/2, timeout, true, func(ctx context.Context) (bool, error) {
		from, err := p.revision(ctx)
		if err != nil {
			return false, err
		}
		events, err := p.CoreV1().Events("").Watch(ctx, metav1.ListOptions{ResourceVersion: from})
		if err != nil {
			return false, err
		}
		defer events.Stop()
		select {
		case <-events.ResultChan():
			return false, nil
		case <-time.After(quiet):
			return true, nil
		}
	})
}

// check waits until the cluster is quiet, and then checks that the wanted number of Pods exist, are ready and have
// the version.
func (w workload) check(ctx context.Context, want, version int) error {
	if err := w.awaitQuiet(ctx); err != nil {
		return err
	}
	var found, good int
	for range 20 { // the last old Pods may still be going
		found, good = 0, 0
		err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return w.CoreV1().Pods(w.namespace).List(ctx, options)
		}).EachListItem(ctx, metav1.ListOptions{}, func(obj runtime.Object) error {
			pod := obj.(*corev1.Pod)
			found++
			if podstate.Active(pod) && podstate.Ready(pod) && pod.Spec.Containers[0].Image == imageOf(version) {
				good++
			}
			return nil
		})
		if err != nil || found == want && good == want {
			return err
		}
		if err := sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return fmt.Errorf("it has not converged: there are %d Pods, of which %d are ready at version %d, "+
		"and there should be %d", found, good, version, want)
}
