//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// costPerPod returns the CPU time that it takes to bring up one of the workload's Pods and to write its Events.
func (b *bench) costPerPod(
	ctx context.Context, w workload, create func(context.Context) (time.Duration, error),
) (float64, error) {
	if err := w.createNamespace(ctx, w.namespace); err != nil {
		return 0, err
	}
	defer b.profile(ctx, w.controlPlane, w.namespace, time.Duration(min(2+w.pods()/2000, 50))*time.Second)()
	before := w.total(process.cpu)
	if _, err := create(ctx); err != nil {
		return 0, err
	}
	if err := w.awaitQuiet(ctx); err != nil {
		return 0, err
	}
	return (w.total(process.cpu) - before) / float64(w.pods()), w.check(ctx, w.pods(), 1)
}

func (b *bench) growth(ctx context.Context) error {
	const podsPerNode = 30
	var costs []float64
	for _, pods := range []int{10_000, 100_000} {
		err := b.with(ctx, b.up(pods/podsPerNode), func(ctx context.Context, p *controlPlane) error {
			w := workload{
				controlPlane: p,
				namespace:    fmt.Sprint("growth-", pods),
				deployments:  pods / 10,
				replicas:     10,
				createExtras: p.serviceAndBudget,
			}
			cost, err := b.costPerPod(ctx, w, w.create)
			costs = append(costs, cost)
			return err
		})
		if err != nil {
			return err
		}
	}
	b.table.addFigure("CPU per Pod at 10,000, with Services and PodDisruptionBudgets", seconds, costs[0])
	b.table.addRelative("the same at 100,000", seconds, costs[1], costs[0])
	return nil
}

func (p *controlPlane) serviceAndBudget(ctx context.Context, d *appsv1.Deployment) error {
	named := metav1.ObjectMeta{Name: d.Name}
	service := &corev1.Service{
		ObjectMeta: named,
		Spec:       corev1.ServiceSpec{Selector: d.Spec.Selector.MatchLabels, Ports: []corev1.ServicePort{{Port: 8080}}},
	}
	if _, err := p.CoreV1().Services(d.Namespace).Create(ctx, service, metav1.CreateOptions{}); err != nil {
		return err
	}
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: named,
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: d.Spec.Selector, MaxUnavailable: new(intstr.FromInt32(1))},
	}
	_, err := p.PolicyV1().PodDisruptionBudgets(d.Namespace).Create(ctx, budget, metav1.CreateOptions{})
	return err
}
