//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// A shape is a way to ask for 5,000 Pods.
type shape struct {
	name, namespace string
	replicas        int
	adapt           func(*corev1.PodSpec, *metav1.LabelSelector)
	create          func(workload, context.Context) (time.Duration, error)
}

var shapes = []shape{
	{"CPU per Pod on 5,000 nodes: 500 Deployments of 10", "ordinary", 10, nil, workload.create},
	{"one Deployment of 5,000", "large", fullNodes, nil, workload.create},
	{"a Job of 5,000 indexes", "job", fullNodes, nil, workload.createJob},
	{"a DaemonSet", "daemons", fullNodes, nil, workload.createDaemonSet},
	{"50 Deployments of 100, one Pod to a node", "apart", 100, keepApart, workload.create},
	{"50 Deployments of 100, spread over zones and nodes", "spread", 100, spreadOut, workload.create},
}

// shapes measures each shape on a new cluster, so that none pays for the heap of those before it.
func (b *bench) shapes(ctx context.Context) error {
	var ordinary float64
	for _, s := range shapes {
		err := b.with(ctx, b.up(fullNodes), func(ctx context.Context, p *controlPlane) error {
			if err := p.assignZones(ctx); err != nil {
				return err
			}
			w := workload{
				controlPlane: p,
				namespace:    s.namespace,
				deployments:  fullNodes / s.replicas,
				replicas:     s.replicas,
				adapt:        s.adapt,
			}
			cost, err := b.costPerPod(ctx, w, func(ctx context.Context) (time.Duration, error) { return s.create(w, ctx) })
			if ordinary == 0 {
				ordinary = cost
				b.table.addFigure(s.name, seconds, cost)
			} else {
				b.table.addRelative(s.name, seconds, cost, ordinary)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

func (p *controlPlane) assignZones(ctx context.Context) error {
	err := inParallel(ctx, fullNodes, func(ctx context.Context, i int) error {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"zone-%d"}}}`, corev1.LabelTopologyZone, i%3)
		_, err := p.CoreV1().Nodes().Patch(ctx, fmt.Sprint("node-", i+1), types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return p.awaitQuiet(ctx)
}

func keepApart(pods *corev1.PodSpec, own *metav1.LabelSelector) {
	pods.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{LabelSelector: own, TopologyKey: corev1.LabelHostname},
		},
	}}
}

func spreadOut(pods *corev1.PodSpec, own *metav1.LabelSelector) {
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelHostname} {
		pods.TopologySpreadConstraints = append(pods.TopologySpreadConstraints,
			corev1.TopologySpreadConstraint{
				MaxSkew:           1,
				TopologyKey:       key,
				WhenUnsatisfiable: corev1.DoNotSchedule,
				LabelSelector:     own,
			})
	}
}

// createJob keeps its Pods running, as the other shapes do.
func (w workload) createJob(ctx context.Context) (time.Duration, error) {
	jobs, size := w.BatchV1().Jobs(w.namespace), int32(w.replicas)
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: "app"},
		Spec:       batchv1.JobSpec{Completions: &size, Parallelism: &size, CompletionMode: new(batchv1.IndexedCompletion)},
	}
	job.Spec.Template, _ = templateOf(job.Name)
	job.Spec.Template.Annotations, job.Spec.Template.Spec.RestartPolicy = map[string]string{
		"simulate.setpoint.dev/run-for": "forever",
	}, corev1.RestartPolicyNever
	return w.timed(ctx, jobs.Watch, func() error {
		_, err := jobs.Create(ctx, job, metav1.CreateOptions{})
		return err
	}, func(event watch.Event) bool {
		ready := event.Object.(*batchv1.Job).Status.Ready
		return ready != nil && *ready == size
	})
}

func (w workload) createDaemonSet(ctx context.Context) (time.Duration, error) {
	sets, set := w.AppsV1().DaemonSets(w.namespace), &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
	set.Spec.Template, set.Spec.Selector = templateOf(set.Name)
	return w.timed(ctx, sets.Watch, func() error {
		_, err := sets.Create(ctx, set, metav1.CreateOptions{})
		return err
	}, func(event watch.Event) bool {
		return event.Object.(*appsv1.DaemonSet).Status.NumberAvailable == int32(w.replicas)
	})
}
