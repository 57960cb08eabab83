//go:build linux

package main

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"time"
)

const (
	workloadNodes = 20
	replacements  = 41
	// idleAfter is how long a control plane is left alone before its memory counts as idle.
	idleAfter = 5 * time.Second
)

func (b *bench) start(ctx context.Context) error {
	row := b.table.add("process start to ready", seconds, 15)
	for range b.runs {
		for _, side := range b.sides(b.upstream(), b.up(3)) {
			if err := b.with(ctx, side.start, func(_ context.Context, p *plane) error { row.note(side.side, p.startedIn.Seconds()); return nil }); err != nil {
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

// times are those of one workload, in seconds.
type times struct{ create, roll, replace, collect float64 }

// runWorkload creates 100 Deployments of 10 replicas, rolls them, replaces single Pods, and deletes all.
func runWorkload(ctx context.Context, p *plane) (t times, err error) {
	f := fleet{plane: p, namespace: "workload", deployments: 100, replicas: 10}
	if err := p.openNamespace(ctx, f.namespace); err != nil {
		return t, err
	}
	replace := func(ctx context.Context) (time.Duration, error) {
		samples := make([]float64, replacements)
		for i := range samples {
			took, err := f.replace(ctx, i)
			if samples[i] = float64(took); err != nil {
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
		{&t.create, f.create, f.pods(), 1},
		{&t.roll, func(ctx context.Context) (time.Duration, error) { return f.roll(ctx, 2) }, f.pods(), 2},
		{&t.replace, replace, f.pods(), 2},
		{&t.collect, f.collect, 0, 2},
	} {
		serverCPU, ownCPU := p.total(process.cpu), process(os.Getpid()).cpu()
		took, err := phase.run(ctx)
		revision, _ := p.revision(ctx)
		slog.Info("A phase has ended", "took", took.Round(time.Millisecond), "cpu", seconds(p.total(process.cpu)-serverCPU),
			"clientCPU", seconds(process(os.Getpid()).cpu()-ownCPU), "revision", revision)
		if *phase.took = took.Seconds(); err != nil {
			return t, err
		}
		if err := f.check(ctx, phase.pods, phase.version); err != nil {
			return t, err
		}
	}
	return t, nil
}

func (b *bench) workload(ctx context.Context) error {
	phases := func(nodes string, goal float64) (note func(side, times)) {
		create, roll, collect := b.table.add("create, "+nodes, seconds, goal), b.table.add("roll, "+nodes, seconds, goal), b.table.add("collect, "+nodes, seconds, goal)
		return func(s side, t times) { create.note(s, t.create); roll.note(s, t.roll); collect.note(s, t.collect) }
	}
	outside, simulated := phases("outside nodes", 8), phases("simulated nodes", 25)
	replace, cpu := b.table.add("replace one Pod", seconds, 8), b.table.add("CPU for the whole run", seconds, 10)
	idle, peak := b.table.add("memory, idle", mebibytes, 5), b.table.add("memory, peak", mebibytes, 5)
	anonymous := b.table.add("memory, idle, without mapped files", mebibytes, 0)
	for range b.runs {
		for _, c := range b.sides(b.upstream("controllers", "scheduler"), b.up(0)) {
			err := b.with(ctx, c.start, func(ctx context.Context, p *plane) error {
				if err := p.playNodes(ctx, workloadNodes); err != nil {
					return err
				}
				if err := rest(ctx, idleAfter); err != nil {
					return err
				}
				idle.note(c.side, p.total(process.resident))
				anonymous.note(c.side, p.total(process.anonymous))
				if c.side == setpoint {
					defer b.profile(ctx, p, "outside", 12*time.Second)()
				}
				t, err := runWorkload(ctx, p)
				if outside(c.side, t); c.side == upstream { // which has no other nodes
					simulated(upstream, t)
				}
				replace.note(c.side, t.replace)
				cpu.note(c.side, p.total(process.cpu))
				peak.note(c.side, p.total(process.peak))
				return err
			})
			if err != nil {
				return err
			}
		}
		err := b.with(ctx, b.up(workloadNodes), func(ctx context.Context, p *plane) error {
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

// standIn is upstream with `setpoint controllers` as its last process.
func (b *bench) standIn(ctx context.Context, folder string) (*plane, error) {
	p, err := b.upstream("scheduler")(ctx, folder)
	if err != nil {
		return nil, err
	}
	in := func(name string) string { return filepath.Join(folder, name) }
	controllers, stop, err := b.launch(folder, "controllers", "--kubeconfig", in("kubeconfig"), "--leader-elect=false", "--secure-port", "0",
		"--kube-api-qps=100000", "--kube-api-burst=100000", "--service-account-private-key-file", in("sa.key"), "--root-ca-file", in("tls.crt"),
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

// controllersWrites counts the requests to write, refused ones too, that are neither the benchmark's nor the scheduler's.
func controllersWrites(ctx context.Context, p *plane) (float64, error) {
	all, err := p.metric(ctx, "apiserver_request_total", func(line string) bool { return writeVerb.MatchString(line) && !schedulersOwn.MatchString(line) })
	return all - float64(p.writes.Load()), err
}

func (b *bench) controllers(ctx context.Context) error {
	cpu, peak := b.table.add("the controllers alone: CPU", seconds, 2), b.table.add("the controllers alone: peak memory", mebibytes, 2)
	writes := b.table.add("the controllers alone: writes", count, 1)
	if b.alone {
		return nil
	}
	for _, c := range b.sides(b.upstream("scheduler", "controllers"), b.standIn) {
		err := b.with(ctx, c.start, func(ctx context.Context, p *plane) error {
			if err := p.playNodes(ctx, workloadNodes); err != nil {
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
			cpu.note(c.side, manager.cpu())
			peak.note(c.side, manager.peak())
			writes.note(c.side, after-before)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
