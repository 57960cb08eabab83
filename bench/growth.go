//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
)

// costPerPod is the CPU that it takes to bring up the fleet's Pods and to write their events.
func (b *bench) costPerPod(ctx context.Context, f fleet, create func(context.Context) (time.Duration, error)) (float64, error) {
	if err := f.openNamespace(ctx, f.namespace); err != nil {
		return 0, err
	}
	defer b.profile(ctx, f.plane, f.namespace, time.Duration(min(2+f.pods()/2000, 50))*time.Second)()
	before := f.total(process.cpu)
	if _, err := create(ctx); err != nil {
		return 0, err
	}
	if err := f.awaitQuiet(ctx); err != nil {
		return 0, err
	}
	return (f.total(process.cpu) - before) / float64(f.pods()), f.check(ctx, f.pods(), 1)
}

func (b *bench) growth(ctx context.Context) error {
	const podsPerNode = 30
	var costs []float64
	for _, pods := range []int{10_000, 100_000} {
		err := b.with(ctx, b.up(pods/podsPerNode), func(ctx context.Context, p *plane) error {
			f := fleet{plane: p, namespace: fmt.Sprint("growth-", pods), deployments: pods / 10, replicas: 10, accompany: p.serviceAndBudget}
			cost, err := b.costPerPod(ctx, f, f.create)
			costs = append(costs, cost)
			return err
		})
		if err != nil {
			return err
		}
	}
	b.table.fact("CPU per Pod at 10,000, with Services and budgets", seconds, costs[0])
	b.table.limit("the same at 100,000", seconds, costs[1], 1.5*costs[0])
	return nil
}

func (p *plane) serviceAndBudget(ctx context.Context, d *appsv1.Deployment) error {
	named := metav1.ObjectMeta{Name: d.Name}
	service := &corev1.Service{ObjectMeta: named, Spec: corev1.ServiceSpec{Selector: d.Spec.Selector.MatchLabels, Ports: []corev1.ServicePort{{Port: 8080}}}}
	if _, err := p.CoreV1().Services(d.Namespace).Create(ctx, service, metav1.CreateOptions{}); err != nil {
		return err
	}
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: named, Spec: policyv1.PodDisruptionBudgetSpec{Selector: d.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(1))}}
	_, err := p.PolicyV1().PodDisruptionBudgets(d.Namespace).Create(ctx, budget, metav1.CreateOptions{})
	return err
}

// A shape is a way to ask for 5,000 Pods.
type shape struct {
	name, namespace string
	replicas        int
	adapt           func(*corev1.PodSpec, *metav1.LabelSelector)
	create          func(fleet, context.Context) (time.Duration, error)
}

var shapes = []shape{
	{"CPU per Pod on 5,000 nodes: 500 Deployments of 10", "ordinary", 10, nil, fleet.create},
	{"one Deployment of 5,000", "large", fullNodes, nil, fleet.create},
	{"a Job of 5,000 indexes", "job", fullNodes, nil, fleet.createJob},
	{"a DaemonSet", "daemons", fullNodes, nil, fleet.createDaemonSet},
	{"50 Deployments of 100, one Pod to a node", "apart", 100, keepApart, fleet.create},
	{"50 Deployments of 100, spread over zones and nodes", "spread", 100, spreadOut, fleet.create},
}

// shapes gives each a new cluster, so that none pays for the heap of those before it.
func (b *bench) shapes(ctx context.Context) error {
	var ordinary float64
	for _, s := range shapes {
		err := b.with(ctx, b.up(fullNodes), func(ctx context.Context, p *plane) error {
			if err := p.assignZones(ctx); err != nil {
				return err
			}
			f := fleet{plane: p, namespace: s.namespace, deployments: fullNodes / s.replicas, replicas: s.replicas, adapt: s.adapt}
			cost, err := b.costPerPod(ctx, f, func(ctx context.Context) (time.Duration, error) { return s.create(f, ctx) })
			if ordinary == 0 {
				ordinary = cost
				b.table.fact(s.name, seconds, cost)
			} else {
				b.table.limit(s.name, seconds, cost, 2*ordinary)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

func (p *plane) assignZones(ctx context.Context) error {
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
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: own, TopologyKey: corev1.LabelHostname}},
	}}
}

func spreadOut(pods *corev1.PodSpec, own *metav1.LabelSelector) {
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelHostname} {
		pods.TopologySpreadConstraints = append(pods.TopologySpreadConstraints,
			corev1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: own})
	}
}

// createJob keeps its Pods running, as the other shapes do.
func (f fleet) createJob(ctx context.Context) (time.Duration, error) {
	jobs, size := f.BatchV1().Jobs(f.namespace), int32(f.replicas)
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "app"}, Spec: batchv1.JobSpec{Completions: &size, Parallelism: &size, CompletionMode: new(batchv1.IndexedCompletion)}}
	job.Spec.Template, _ = templateOf(job.Name)
	job.Spec.Template.Annotations, job.Spec.Template.Spec.RestartPolicy = map[string]string{"simulate.setpoint.dev/run-for": "forever"}, corev1.RestartPolicyNever
	return f.timed(ctx, jobs.Watch, func() error { _, err := jobs.Create(ctx, job, metav1.CreateOptions{}); return err }, func(event watch.Event) bool {
		ready := event.Object.(*batchv1.Job).Status.Ready
		return ready != nil && *ready == size
	})
}

func (f fleet) createDaemonSet(ctx context.Context) (time.Duration, error) {
	sets, set := f.AppsV1().DaemonSets(f.namespace), &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
	set.Spec.Template, set.Spec.Selector = templateOf(set.Name)
	return f.timed(ctx, sets.Watch, func() error { _, err := sets.Create(ctx, set, metav1.CreateOptions{}); return err }, func(event watch.Event) bool {
		return event.Object.(*appsv1.DaemonSet).Status.NumberAvailable == int32(f.replicas)
	})
}
