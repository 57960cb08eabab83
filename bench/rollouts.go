//go:build linux

package main

import (
	"context"
	"log/slog"
	"os"
	"time"
)

const (
	workloadNodes = 20
	replacements  = 41
	// idleAfter is how long a control plane is left alone before its memory counts as idle.
	idleAfter = 5 * time.Second
)

func (b *bench) start(ctx context.Context) error {
	row := b.table.compareAndChart("process start to ready", seconds)
	for range b.runs {
		for _, side := range b.sides(b.upstream(), b.up(3)) {
			if err := b.with(ctx, side.start, func(_ context.Context, p *controlPlane) error {
				row.record(side.side, p.startedIn.Seconds())
				return nil
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

// A contender is one of the two control planes.
type contender struct {
	side
	start starter
}

func (b *bench) sides(theirs, ours starter) []contender {
	if b.alone {
		return []contender{{setpoint, ours}}
	}
	return []contender{{upstream, theirs}, {setpoint, ours}}
}

// times holds the durations of the phases of one workload, in seconds.
type times struct{ create, roll, replace, collect float64 }

// runWorkload creates 100 Deployments of 10 replicas, rolls them, replaces single Pods, and deletes all.
func runWorkload(ctx context.Context, p *controlPlane) (t times, err error) {
	w := workload{controlPlane: p, namespace: "workload", deployments: 100, replicas: 10}
	if err := p.createNamespace(ctx, w.namespace); err != nil {
		return t, err
	}
	replace := func(ctx context.Context) (time.Duration, error) {
		samples := make([]float64, replacements)
		for i := range samples {
			took, err := w.replace(ctx, i)
			samples[i] = float64(took)
			if err != nil {
				return 0, err
			}
		}
		return time.Duration(median(samples)), nil
	}
	for _, phase := range []struct {
		took          *float64
		run           func(context.Context) (time.Duration, error)
		pods, version int
	}{
		{&t.create, w.create, w.pods(), 1},
		{&t.roll, func(ctx context.Context) (time.Duration, error) { return w.roll(ctx, 2) }, w.pods(), 2},
		{&t.replace, replace, w.pods(), 2},
		{&t.collect, w.collect, 0, 2},
	} {
		serverCPU, ownCPU := p.total(process.cpu), process(os.Getpid()).cpu()
		took, err := phase.run(ctx)
		revision, _ := p.revision(ctx)
		slog.Info("A phase has ended", "took", took.Round(time.Millisecond), "cpu", seconds(p.total(process.cpu)-serverCPU),
			"clientCPU", seconds(process(os.Getpid()).cpu()-ownCPU), "revision", revision)
		*phase.took = took.Seconds()
		if err != nil {
			return t, err
		}
		if err := w.check(ctx, phase.pods, phase.version); err != nil {
			return t, err
		}
	}
	return t, nil
}

func (b *bench) rollouts(ctx context.Context) error {
	phases := func(nodes string) (note func(side, times)) {
		create := b.table.compareAndChart("create, "+nodes, seconds)
		roll := b.table.compareAndChart("roll, "+nodes, seconds)
		collect := b.table.compareAndChart("collect, "+nodes, seconds)
		return func(s side, t times) {
			create.record(s, t.create)
			roll.record(s, t.roll)
			collect.record(s, t.collect)
		}
	}
	outside, simulated := phases("outside nodes"), phases("simulated nodes")
	replace := b.table.compareAndChart("replace one Pod", seconds)
	cpu := b.table.compareAndChart("CPU for the whole run", seconds)
	idle := b.table.compareAndChart("memory, idle", mebibytes)
	peak := b.table.compareAndChart("memory, peak", mebibytes)
	anonymous := b.table.compare("memory, idle, without mapped files", mebibytes)
	for range b.runs {
		for _, c := range b.sides(b.upstream("controllers", "scheduler"), b.up(0)) {
			err := b.with(ctx, c.start, func(ctx context.Context, p *controlPlane) error {
				if err := p.runKubelets(ctx, workloadNodes); err != nil {
					return err
				}
				if err := sleep(ctx, idleAfter); err != nil {
					return err
				}
				idle.record(c.side, p.total(process.resident))
				anonymous.record(c.side, p.total(process.anonymous))
				if c.side == setpoint {
					defer b.profile(ctx, p, "outside", 12*time.Second)()
				}
				t, err := runWorkload(ctx, p)
				outside(c.side, t)
				if c.side == upstream { // Upstream has no simulated nodes, so this run counts for both.
					simulated(upstream, t)
				}
				replace.record(c.side, t.replace)
				cpu.record(c.side, p.total(process.cpu))
				peak.record(c.side, p.total(process.peak))
				return err
			})
			if err != nil {
				return err
			}
		}
		err := b.with(ctx, b.up(workloadNodes), func(ctx context.Context, p *controlPlane) error {
			defer b.profile(ctx, p, "simulated", 10*time.Second)()
			t, err := runWorkload(ctx, p)
			simulated(setpoint, t)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
