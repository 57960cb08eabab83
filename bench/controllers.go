//go:build linux

package main

import (
	"context"
	"path/filepath"
	"regexp"
)

// withOurControllers starts upstream's API server and scheduler, and `setpoint controllers` as the last process.
func (b *bench) withOurControllers(ctx context.Context, folder string) (*controlPlane, error) {
	p, err := b.upstream("scheduler")(ctx, folder)
	if err != nil {
		return nil, err
	}
	in := func(name string) string { return filepath.Join(folder, name) }
	controllers, stop, err := b.launch(folder, "controllers", "--kubeconfig", in("kubeconfig"), "--leader-elect=false",
		"--secure-port", "0",
		"--kube-api-qps=100000", "--kube-api-burst=100000", "--service-account-private-key-file", in("sa.key"),
		"--root-ca-file", in("tls.crt"),
		"--cluster-signing-cert-file", in("tls.crt"), "--cluster-signing-key-file", in("tls.key"))
	if err != nil {
		p.stop()
		return nil, err
	}
	stopUpstream := p.stop
	p.processes, p.stop = append(p.processes, controllers), func() { stop(); stopUpstream() }
	return p, nil
}

var (
	writeVerb     = regexp.MustCompile(`verb="(POST|PUT|PATCH|APPLY|DELETE|DELETECOLLECTION)"`)
	schedulersOwn = regexp.MustCompile(`subresource="binding"|group="events.k8s.io"`)
)

// controllersWrites counts the write requests, including refused ones, that are neither the benchmark's nor the
// scheduler's.
func controllersWrites(ctx context.Context, p *controlPlane) (float64, error) {
	all, err := p.metric(ctx, "apiserver_request_total", func(line string) bool {
		return writeVerb.MatchString(line) && !schedulersOwn.MatchString(line)
	})
	return all - float64(p.writes.Load()), err
}

func (b *bench) controllers(ctx context.Context) error {
	cpu := b.table.compareAndChart("the controllers alone: CPU", seconds)
	peak := b.table.compareAndChart("the controllers alone: peak memory", mebibytes)
	writes := b.table.compare("the controllers alone: writes", count)
	if b.alone {
		return nil
	}
	for _, c := range b.sides(b.upstream("scheduler", "controllers"), b.withOurControllers) {
		err := b.with(ctx, c.start, func(ctx context.Context, p *controlPlane) error {
			if err := p.runKubelets(ctx, workloadNodes); err != nil {
				return err
			}
			before, err := controllersWrites(ctx, p)
			if err != nil {
				return err
			}
			if _, err := runWorkload(ctx, p); err != nil {
				return err
			}
			after, err := controllersWrites(ctx, p)
			manager := p.processes[len(p.processes)-1]
			cpu.record(c.side, manager.cpu())
			peak.record(c.side, manager.peak())
			writes.record(c.side, after-before)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
