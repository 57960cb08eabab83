//go:build linux

package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/pager"
)

const (
	fullNodes, fullPods         = 5_000, 150_000
	upstreamNodes, upstreamPods = 200, 10_000
)

// fill creates the given number of Pods, in Deployments of 10.
func fill(ctx context.Context, p *controlPlane, pods int) (time.Duration, error) {
	w := workload{controlPlane: p, namespace: "scale", deployments: pods / 10, replicas: 10}
	if err := p.createNamespace(ctx, w.namespace); err != nil {
		return 0, err
	}
	took, err := w.create(ctx)
	if err != nil {
		return 0, err
	}
	return took, w.check(ctx, pods, 1)
}

func (b *bench) scale(ctx context.Context) error {
	created := b.table.compare("create 10,000 Pods on 200 nodes (upstream), 150,000 on 5,000 (Setpoint)", seconds)
	if !b.alone {
		err := b.with(ctx, b.upstream("controllers", "scheduler"), func(ctx context.Context, p *controlPlane) error {
			if err := p.runKubelets(ctx, upstreamNodes); err != nil {
				return err
			}
			took, err := fill(ctx, p, upstreamPods)
			created.record(upstream, took.Seconds())
			return err
		})
		if err != nil {
			return err
		}
	}
	return b.with(ctx, b.up(fullNodes), func(ctx context.Context, p *controlPlane) error {
		finish := b.profile(ctx, p, "scale", 50*time.Second)
		took, err := fill(ctx, p, fullPods)
		finish()
		if err != nil {
			return err
		}
		created.record(setpoint, took.Seconds())
		b.table.addFigure("peak memory with 150,000 Pods", mebibytes, p.total(process.peak))
		events, err := p.CoreV1().Events("").List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return err
		}
		b.table.addFigure("Events stored for them", count, float64(1+*events.RemainingItemCount))
		return b.restart(ctx, p)
	})
}

// restart leaves a settled cluster alone for two heartbeats, restarts it, and gives it new work at once.
func (b *bench) restart(ctx context.Context, p *controlPlane) error {
	settledAt, err := p.revision(ctx)
	if err != nil {
		return err
	}
	if err := sleep(ctx, 20*time.Second); err != nil {
		return err
	}
	p.stop()
	next, err := b.up(fullNodes)(ctx, p.folder)
	if err != nil {
		return err
	}
	p.stop = next.stop
	ready, fresh := time.Now(), workload{controlPlane: next, namespace: "fresh", deployments: 1, replicas: 1}
	if err := next.createNamespace(ctx, fresh.namespace); err != nil {
		return err
	}
	if _, err := fresh.create(ctx); err != nil {
		return err
	}
	served := time.Since(ready)
	err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		waiting, err := next.metric(ctx, "workqueue_depth", func(string) bool { return true })
		return waiting < 10, err // The nodes' heartbeats keep the queues from being empty.
	})
	if err != nil {
		return err
	}
	b.table.addFigure("restart with 150,000 Pods: ready after", seconds, next.startedIn.Seconds())
	b.table.addFigure("from then, a new Deployment is available after", seconds, served.Seconds())
	b.table.addFigure("and the start-up backlog is done within", seconds, time.Since(ready).Seconds())
	if err := sleep(ctx, 20*time.Second); err != nil {
		return err
	}
	changed, err := next.changedSince(ctx, settledAt, fresh.namespace)
	b.table.addFigure("objects other than Leases written since it settled", count, float64(changed))
	return err
}

// changedSince counts the objects that were written after a revision, other than Leases and those of one namespace.
func (p *controlPlane) changedSince(ctx context.Context, revision, except string) (changed int, err error) {
	lists, err := p.Discovery().ServerPreferredResources()
	if err != nil {
		return 0, err
	}
	resources, err := discovery.GroupVersionResources(
		discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists))
	since, _ := strconv.ParseUint(revision, 10, 64)
	for resource := range resources {
		if err != nil || resource.Resource == "leases" || resource.Group == "events.k8s.io" {
			continue
		}
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return p.metadata.Resource(resource).List(ctx, options)
		})
		pages.PageSize, pages.PageBufferSize = 10_000, 1
		err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
			obj := item.(metav1.Object)
			version, err := strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
			if version > since && obj.GetNamespace() != except &&
				(resource.GroupResource() != corev1.Resource("namespaces") || obj.GetName() != except) {
				changed++
				if changed <= 10 {
					fmt.Printf("%s %s/%s was written\n", resource.Resource, obj.GetNamespace(), obj.GetName())
				}
			}
			return err
		})
	}
	return changed, err
}
